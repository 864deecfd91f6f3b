import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from helpers import detect_dark_lines, make_fundus, make_labelled_study, make_tiny_config
from retina_vessels.cli import app
from retina_vessels.errors import DataError
from retina_vessels.pipelines.datasets import find_evaluation_samples, find_training_samples

LABELS = [detect_dark_lines(make_fundus(variant)) for variant in range(6)]


@pytest.fixture
def study(tmp_path):
    """Images 1 and 5 are in the validation split, 6 has a mirrored label and 7 has none."""
    mirrored = np.fliplr(detect_dark_lines(make_fundus(6)))
    return make_labelled_study(tmp_path / "study", [*LABELS, mirrored, None])


def export_study(study, directory):
    arguments = ["export", "--studies", str(study.directory.root), "--out", str(directory)]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    return directory


def list_stems(samples):
    return [sample.image.stem for sample in samples]


@pytest.mark.parametrize("exported", [False, True])
def test_find_training_samples_follows_study_split_and_subjects(study, tmp_path, exported):
    root = study.directory.root
    study.set_ungradable("3", "grader")
    (root / "manifest.csv").write_text("image,subject\n0.png,=S1\n5.png,=s1\n")
    directory = export_study(study, tmp_path / "export") if exported else root
    training, validation = find_training_samples([directory], make_tiny_config())
    assert (list_stems(training), list_stems(validation)) == (["0", "2", "4", "5"], ["1"])
    for sample in find_evaluation_samples([directory]):
        assert np.array_equal(sample.read()[1], LABELS[int(sample.image.stem)])


def test_export_finds_photographs_in_images_directory(study, tmp_path):
    directory = export_study(study, tmp_path / "export")
    moved = study.directory.root.rename(tmp_path / "moved")
    with pytest.raises(DataError, match="no usable final label"):
        find_evaluation_samples([directory])
    shutil.copytree(moved, directory / "images")
    assert list_stems(find_evaluation_samples([directory])) == list("012345")
