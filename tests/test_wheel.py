"""The built wheel, run outside the checkout with this environment's dependencies."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from helpers import make_labelled_study, run_cli
from retina_vessels.utils.files import get_file_signature
from servers import run_server

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = directory.glob("*.whl")
    assert wheel.stat().st_size < 30e6
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if "__pycache__" in name]
        archive.extractall(directory / "site packages")
    return directory / "site packages"


@pytest.fixture
def process_options(site, tmp_path):
    """Subprocess options. Root ignores permissions, so writes to `site` are detected afterwards."""
    before = {path: get_file_signature(path) for path in site.rglob("*")}
    overrides = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    yield {"cwd": tmp_path, "env": os.environ | overrides}
    assert {path: get_file_signature(path) for path in site.rglob("*")} == before


def test_wheel_serves_measures_and_retrains(process_options, tmp_path, bold_labels):
    study = make_labelled_study(tmp_path / "my study", bold_labels[:4])
    with run_server(study.directory.root, **process_options) as server:
        assert server.request("POST", "/infer/lea_unet_fast", image="0").ok
    for arguments in (["measure", "my study/0.png", "--out", "out"], ["retrain", "--steps", 2]):
        result = run_cli(*arguments, "--studies", "my study", **process_options)
        assert result.returncode == 0, result.stderr
    assert "0.png" in (tmp_path / "out/report.html").read_text()
    # Version 1 is the style that the labels select.
    assert study.models.list_version_numbers("lea_unet_fast") == [0, 1, 2]


def test_folder_prints_and_copies_app_and_extension(process_options, site, tmp_path):
    result = run_cli("folder", "app", check=True, **process_options)
    assert Path(result.stdout.strip()).is_relative_to(site)
    for part, name in (("app", "main.py"), ("extension", "Resources/Icons/RetinaVessels.png")):
        result = run_cli("folder", part, "--copy-to", "my copies", check=True, **process_options)
        copy = Path(result.stdout.strip())
        assert copy.parent == tmp_path / "my copies"
        assert (copy / name).is_file()
    result = run_cli("folder", "app", "--copy-to", "my copies", **process_options)
    assert result.returncode == 2
    assert "exists" in result.stderr


def test_doctor_runs_every_model_and_reports_missing_study(process_options):
    result = run_cli("doctor", "--studies", "absent", **process_options)
    assert result.stdout.count("of the sample is vessel") == 3
    assert "absent is not a study" in result.stderr
    assert result.returncode == 1
