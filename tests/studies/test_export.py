import csv
import functools

import numpy as np
import pytest

from helpers import make_block_mask, make_fundus, run_cli, save_image
from retina_vessels import Segmenter
from retina_vessels.errors import ConflictError
from retina_vessels.io import read_mask
from retina_vessels.pipelines import export
from retina_vessels.pipelines.export import export_study
from retina_vessels.studies import Study


@pytest.fixture
def output(tmp_path, monkeypatch):
    """The export directory. The label check is skipped, except in subprocesses."""
    monkeypatch.setattr(export, "_create_reference_loader", lambda: lambda _: None)
    monkeypatch.setattr(export, "find_label_problem", lambda *_: None)
    return tmp_path / "export"


def read_index(directory):
    lines = (directory / "labels.csv").read_text("utf-8-sig").splitlines()
    return {row["image"]: row for row in csv.DictReader(lines)}


def list_masks(directory):
    return sorted(path.name for path in directory.glob("*.png"))


def test_export_command_checks_labels_and_lists_ungradable_images(root, output, tmp_path):
    save_image(root / "c.jpg", make_fundus(2))
    study, segmenter = Study(root), Segmenter.load()
    save_label = functools.partial(study.labels.save, user_name="grader")
    save_label("a", save_image(tmp_path / "l.png", segmenter(root / "a.jpg").mask))
    save_label("b", save_image(tmp_path / "l.png", np.fliplr(segmenter(root / "b.jpg").mask)))
    study.set_ungradable("c", "grader")
    result = run_cli("export", "--studies", root, "--out", output)
    assert (result.returncode, "b.jpg: suspect" in result.stdout) == (0, True)
    rows = read_index(output)
    assert (rows["a.jpg"]["suspect"], rows["a.jpg"]["photograph"]) == ("", str(root / "a.jpg"))
    assert "mirrored" in rows["b.jpg"]["suspect"]
    assert [rows["c.jpg"][column] for column in ("mask", "ungradable", "error")] == ["", "yes", ""]


@pytest.mark.parametrize("index", ["current", "format 1", "missing"])
@pytest.mark.parametrize("withdrawal", ["label deleted", "image deleted", "image replaced"])
def test_export_removes_withdrawn_mask(study, root, output, submit_label, index, withdrawal):
    submit_label(study, "a", 1)
    submit_label(study, "b", 2)
    export_study(study, output)
    if index == "format 1":
        lines = (output / "labels.csv").read_bytes().splitlines()
        (output / "labels.csv").write_bytes(b"\n".join(line.rsplit(b",", 3)[0] for line in lines))
    elif index == "missing":
        (output / "labels.csv").unlink()
    save_image(output / "own_vessels.png", make_block_mask(1))
    submit_label(study, "b", 3)
    if withdrawal == "label deleted":
        study.labels.delete("a", "final", user_name="lead")
    elif withdrawal == "image deleted":
        study.set_removed("a", removed=True)
    else:
        save_image(root / "a.jpg", make_fundus(5))
        study.scan()
    assert export_study(study, output).removed == ["a_vessels.png"]
    assert list_masks(output) == ["b_vessels.png", "own_vessels.png"]
    assert np.array_equal(read_mask(output / "b_vessels.png"), make_block_mask(3))


def test_export_keeps_edited_masks(study, output, submit_label):
    submit_label(study, "a", 1)
    submit_label(study, "b", 2)
    export_study(study, output)
    for name in list_masks(output):
        save_image(output / name, make_block_mask(7))
    study.labels.delete("a", "final", user_name="lead")
    result = export_study(study, output)
    assert (result.retained, "--overwrite" in result.rows[0]["error"]) == (["a_vessels.png"], True)
    assert all(np.array_equal(read_mask(p), make_block_mask(7)) for p in output.glob("*.png"))
    export_study(study, output, overwrite=True)
    assert np.array_equal(read_mask(output / "a_vessels.png"), make_block_mask(7))
    assert np.array_equal(read_mask(output / "b_vessels.png"), make_block_mask(2))


def test_export_names_masks_after_swapped_photographs(study, root, output, submit_label):
    submit_label(study, "a", 1)
    export_study(study, output)
    for source, target in (("a", "t"), ("b", "a"), ("t", "b")):
        (root / f"{source}.jpg").rename(root / f"{target}.jpg")
    export_study(Study(root), output)
    assert list_masks(output) == ["b_vessels.png"]


def test_export_keeps_foreign_index(study, output):
    output.mkdir()
    (output / "labels.csv").write_text("image,diagnosis\na.jpg,glaucoma\n")
    with pytest.raises(ConflictError, match="not an export's index"):
        export_study(study, output)
    assert "glaucoma" in (output / "labels.csv").read_text()
