import gzip

import numpy as np
import pytest

from helpers import make_block_mask, make_exif, save_image
from retina_vessels.data import datasets
from retina_vessels.data.datasets import find_samples
from retina_vessels.data.splits import split_validation
from retina_vessels.errors import DataError

IMAGE, LABEL = np.full((20, 24, 3), 90, np.uint8), make_block_mask(0, (20, 24))

# (photograph, annotation, FOV mask), then the training and the test identifiers.
LAYOUTS = {
    "CHASE_DB1": (
        ("Image_{}.jpg", "Image_{}_1stHO.png", "fov/Image_{}.gif"),
        ["01L", "10R"],
        ["11L"],
    ),
    "HRF": (("images/{}.JPG", "manual1/{}.tif", "mask/{}_mask.tif"), ["01_h", "05_dr"], ["06_g"]),
    "DRIVE": (
        ("{1}/images/{0}_{1}.tif", "{1}/1st_manual/{0}_manual1.gif", "{1}/mask/{0}_{1}_mask.gif"),
        ["21 training", "40 training"],
        ["01 test"],
    ),
    "FIVES": (
        ("{1}/Original/{0}.png", "{1}/Ground truth/{0}.png"),
        ["1_A train", "2_N train"],
        ["1_A test"],
    ),
    "flat": (
        ("{1}/{0}.jpg", "{1}/{0}_vessels.png", "{1}/{0}_fov.png"),
        ["a train", "x/a train"],
        ["c test"],
    ),
    "own": (
        ("{1}/images/{0}.jpg", "{1}/masks/{0}_vessels.png"),
        ["a.b train", "x/a train"],
        ["c test"],
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_find_samples_reads_layout(tmp_path, name):
    patterns, training, test = LAYOUTS[name]
    for identifier in training + test:
        for pattern, array in zip(patterns, (IMAGE, LABEL, LABEL | True), strict=False):
            save_image(tmp_path / name / pattern.format(*identifier.split()), array)
    for split, identifiers in (("train", training), ("test", test)):
        samples = find_samples([tmp_path / name], split)
        found = [(s.image, s.label, s.fov)[: len(patterns)] for s in samples]
        assert found == [
            tuple(tmp_path / name / p.format(*i.split()) for p in patterns) for i in identifiers
        ]
        assert {sample.dataset for sample in samples} == {name}


def test_find_samples_reads_gzipped_stare(tmp_path):
    for name, array in (
        ("images/im0001", IMAGE),
        ("ah/im0001.ah", LABEL),
        ("vk/im0001.vk", ~LABEL),
    ):
        plain = save_image(tmp_path / f"{name}.ppm", array)
        plain.with_suffix(".ppm.gz").write_bytes(gzip.compress(plain.read_bytes()))
        plain.unlink()
    (sample,) = find_samples([tmp_path], "train")
    assert sample.dataset == "STARE"
    assert np.array_equal(sample.read()[1], LABEL)


def test_find_samples_reports_all_errors(tmp_path):
    for name in ("good", "unlabelled", "resized", "empty", "truncated"):
        save_image(tmp_path / "images" / f"{name}.png", IMAGE)
    labels = {
        "good": LABEL,
        "orphan": LABEL,
        "resized": LABEL.T,
        "empty": LABEL & False,
        "truncated": LABEL,
    }
    for name, label in labels.items():
        save_image(tmp_path / "masks" / f"{name}.png", label)
    (tmp_path / "images" / "truncated.png").write_bytes(b"\x89PNG")
    with pytest.raises(DataError) as caught:
        find_samples([tmp_path], "train")
    named = {name for name in (*labels, "unlabelled") if f"{name}.png" in str(caught.value)}
    assert named == {"unlabelled", "orphan", "resized", "empty", "truncated"}


def test_find_samples_excludes_test_split_from_training(tmp_path):
    save_image(tmp_path / "test/Original/1_A.png", IMAGE)
    save_image(tmp_path / "test/Ground truth/1_A.png", LABEL)
    for directory in (tmp_path, tmp_path / "test"):
        with pytest.raises(DataError, match="no train photographs"):
            find_samples([directory], "train")


def test_split_keeps_both_eyes_together(tmp_path):
    identifiers = [f"{child:02}{eye}" for child in range(1, 11) for eye in "LR"]
    for index, identifier in enumerate(identifiers):
        save_image(tmp_path / f"Image_{identifier}.jpg", IMAGE + 4 * index)
        save_image(tmp_path / f"Image_{identifier}_1stHO.png", LABEL)
    training, validation = split_validation(find_samples([tmp_path], "train"), 0.2)
    assert (len(training), len(validation)) == (16, 4)
    assert not {s.name[:8] for s in training} & {s.name[:8] for s in validation}


def test_fives_skips_empty_masks_and_keeps_duplicates_together(tmp_path):
    for number in range(1, 10):
        save_image(tmp_path / f"train/Original/{number}_A.png", IMAGE + number % 4)
        save_image(tmp_path / f"train/Ground truth/{number}_A.png", LABEL & (number < 9))
    training, validation = split_validation(find_samples([tmp_path], "train"), 0.25)
    assert (len(training), len(validation)) == (6, 2)
    assert len({sample.image.read_bytes() for sample in validation}) == 1


def test_find_samples_decodes_only_doubtful_photographs(tmp_path, monkeypatch):
    save_image(tmp_path / "images/a.png", IMAGE)
    save_image(tmp_path / "images/b.jpg", np.rot90(IMAGE), exif=make_exif(6))
    path = save_image(tmp_path / "images/c.png", IMAGE)
    path.write_bytes(path.read_bytes()[:-30])
    for name in "abc":
        save_image(tmp_path / f"masks/{name}.png", LABEL)
    decoded, read_photograph = [], datasets.read_photograph
    monkeypatch.setattr(
        datasets, "read_photograph", lambda path: decoded.append(path) or read_photograph(path)
    )
    with pytest.raises(DataError, match=r"c\.png: .*truncated"):
        find_samples([tmp_path], "train")
    assert decoded == [path]
