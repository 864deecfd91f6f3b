import csv
import subprocess
import sys

import numpy as np
import pytest
import yaml
from PIL import Image
from typer.testing import CliRunner

from dicom_files import save_dicom
from helpers import (
    has_label,
    make_block_mask,
    make_dataset,
    make_fundus,
    make_tiny_config,
    run_cli,
    save_image,
    save_volume,
)
from retina_vessels.cli import app
from retina_vessels.data.datasets import find_samples
from retina_vessels.pipelines.segment import plan_jobs
from retina_vessels.studies import Study
from retina_vessels.training import ablation


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_cli_import_avoids_numerical_libraries():
    code = "import sys, retina_vessels.cli; print({'torch', 'numpy', 'monai'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_segment_mirrors_directories_and_continues_after_errors(tmp_path, clean_mask):
    source, out = tmp_path / "in", tmp_path / "in" / "out"
    for name in ("a.png", "a.bmp", "sub/[red] é.v2.TIF"):
        save_image(source / name, make_fundus())
    save_dicom(source / "1.2.3", make_fundus())
    save_volume(source / "v.nii.gz", make_fundus())
    save_image(source / "blank.png", make_fundus() * 0)
    save_image(out / "old_vessels.png", clean_mask)
    (source / "[bold]bad.jpg").write_text("no")
    result = run_cli(
        "segment", source, tmp_path / "absent", "--out", out, "--overlay", "--probability"
    )
    assert result.returncode == 1
    assert "5 of 7" in result.stdout
    for expected_message in (
        "[bold]bad.jpg: the file is damaged",
        "blank.png: ",
        "absent: there is no",
    ):
        assert expected_message in result.stderr
    for stem in ("a.png", "a.bmp", "sub/[red] é.v2", "1.2.3", "v"):
        assert np.array_equal(Image.open(out / f"{stem}_vessels.png"), clean_mask * 255)
        assert Image.open(out / f"{stem}_vessels_overlay.jpg").size == clean_mask.shape[::-1]
        assert (
            np.asarray(Image.open(out / f"{stem}_vessels_probability.png"))[clean_mask].min() > 9999
        )


def test_plan_jobs_assigns_unique_targets(tmp_path):
    for name in ("x/a.jpg", "y/a.jpg", "y/A.png", "y/a.jpg.png", "y/b.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    jobs, errors = plan_jobs([tmp_path / "x", tmp_path / "y", tmp_path / "y/b.jpg"])
    assert (len({job.target.lower() for job in jobs}), len(jobs), errors) == (5, 5, [])
    assert {"x/a", "y/a"} < {job.target for job in jobs}


def test_main_prints_user_error_without_traceback(tmp_path):
    result = run_cli("export", "--studies", tmp_path, "--out", tmp_path / "out")
    assert (result.returncode, result.stderr.startswith("error: "), list(tmp_path.iterdir())) == (
        1,
        True,
        [],
    )


def test_train_evaluate_and_inspect(tmp_path, photo_file):
    data = [make_dataset(tmp_path / name, training=2) for name in ("one", "two")]
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(make_tiny_config().model_dump(mode="json")))
    trained = invoke_cli(
        "train", tmp_path / "tiny.yaml", "--data", *data, "--out", tmp_path / "run", "--steps", 6
    )
    assert "Training on 2 photographs, validating on 2" in trained

    model, report = tmp_path / "run/tiny.safetensors", tmp_path / "report"
    assert "cl_dice" in invoke_cli("evaluate", "--data", *data, "--model", model, "--out", report)
    assert [row["dataset"] for row in read_rows(report / "by_image.csv")] == [
        "one",
        "one",
        "two",
        "two",
    ]
    assert {"roc.png", "pr.png", "pooled.csv"} < {path.name for path in report.iterdir()}
    assert len(list(report.glob("errors/*/*.jpg"))) == 4

    assert "enhancement" in invoke_cli(
        "inspect", model, "--photograph", photo_file, "--out", report
    )
    assert (report / "photo_tiny_attention.png").is_file()


def test_convergence_reports_early_loss_and_increases():
    assert ablation.compute_convergence_metrics([8, 6, 5, 4, 3, 2]) == {
        "early_loss": 7,
        "setbacks": 0,
    }
    assert ablation.compute_convergence_metrics([4, 2, 5, 1, 3, 2]) == {
        "early_loss": 3,
        "setbacks": 5,
    }


def test_ablation_variants_have_equal_budget(tmp_path):
    runs = ablation.list_ablation_runs(seed_count=2, steps=2)
    assert len(runs) == 14
    assert len({config.training.model_dump_json(exclude={"seed"}) for _, config in runs}) == 1

    data = [make_dataset(tmp_path / "data", training=2, test=1)]
    samples = find_samples(data, "train"), find_samples(data, "test")
    rows = list(ablation.run_ablations(runs[:2], *samples, tmp_path / "runs"))
    assert [(row["variant"], row["seed"], row["steps"]) for row in rows] == [
        ("unet", 0, 2),
        ("unet", 1, 2),
    ]


@pytest.fixture
def study(tmp_path):
    for name in ("=1+1.jpg", "sub/a.jpg", "sub/a.png"):
        save_image(tmp_path / "study" / name, make_fundus())
    (tmp_path / "study/manifest.csv").write_text("image;subject\nsub/a.jpg;@S1\n")
    study = Study(tmp_path / "study")
    for seed, image in enumerate(("=1+1", "sub/a", "sub/a")):
        study.labels.save(
            image, save_image(tmp_path / "label.gif", make_block_mask(seed)), user_name="grader"
        )
    return study


def test_export_writes_masks_and_escapes_formulas(study, tmp_path):
    invoke_cli("export", "--studies", study.directory.root, "--out", tmp_path / "out")
    first, second = read_rows(tmp_path / "out/labels.csv")
    assert (first["image"], second["subject"], second["version"]) == ("'=1+1.jpg", "'@S1", "2")
    assert second["mask"] == "sub/a.jpg_vessels.png"
    assert np.array_equal(Image.open(tmp_path / "out" / second["mask"]), make_block_mask(2) * 255)


def test_status_history_and_restore(study):
    study_option = "--studies", study.directory.root
    study.set_removed("=1+1", removed=True)
    assert "=1+1.jpg: it was deleted" in invoke_cli("status", *study_option)
    invoke_cli("restore", "=1+1", *study_option)
    assert "3 photographs, 2 labelled" in invoke_cli("status", *study_option)
    assert "earlier" in invoke_cli("history", "sub/a.jpg", *study_option)
    invoke_cli("restore", "sub/a", "--version", 1, *study_option)
    assert has_label(study, "sub/a", 1)
