import errno
import json
import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from monailabel.datastore.local import LocalDatastore

from dicom_files import PATIENT_ID, save_dicom
from helpers import (
    has_label,
    make_block_mask,
    make_exif,
    make_fundus,
    save_image,
    save_volume,
)
from retina_vessels.errors import ConflictError, ImageError, NotFoundError, StudyError
from retina_vessels.studies import Study
from retina_vessels.studies.records import FORMAT_VERSION
from servers import invoke_command


def get_paths_by_id(study):
    return {row.id: row.path for row in study.rows()}


def backdate_file(path):
    os.utime(path, (1e9, 1e9))


def test_scan_lists_photographs_and_skips_other_files(root, submit_label):
    listed_names = ("a.png", "visit 2/é.b.JPG", "a.seg.png")
    for name in (*listed_names, "._a.jpg", "out/a_vessels.png", "labels/x.png"):
        save_image(root / name, make_fundus(2), format="JPEG")
    (root / "Thumbs.db").touch()
    study = Study(root)
    assert sorted(get_paths_by_id(study).values()) == sorted(("a.jpg", "b.jpg", *listed_names))
    for seed, image in enumerate(get_paths_by_id(study)):
        submit_label(study, image, seed)
    assert all(
        has_label(Study(root), image, seed) for seed, image in enumerate(get_paths_by_id(study))
    )
    assert (root / "labels/final/visit 2/é.b.png").is_file()


def test_id_is_stable_when_same_stem_is_added(study, root, submit_label):
    submit_label(study, "b", 1)
    save_image(root / "b.bmp", make_fundus(3))
    (root / "_study/index.sqlite").unlink()
    assert get_paths_by_id(Study(root)) == {"a": "a.jpg", "b": "b.jpg", "b.bmp": "b.bmp"}


def test_refresh_record_follows_added_removed_and_moved_files(study, root, submit_label, tmp_path):
    submit_label(study, "a", 1)
    save_image(root / "c.jpg", make_fundus(2))
    assert study.refresh_record("c").path == "c.jpg"
    (root / "a.jpg").rename(tmp_path / "away.jpg")
    with pytest.raises(NotFoundError, match="missing"):
        study.refresh_record("a")
    assert list(get_paths_by_id(study)) == ["b", "c"]
    (tmp_path / "away.jpg").rename(root / "renamed.jpg")
    assert study.refresh_record("renamed.jpg").id == "a"
    assert has_label(study, "renamed.jpg", 1)


def test_second_directory_is_read_only(root, submit_label, tmp_path, photo_file):
    before = {path: path.stat() for path in (root, *root.rglob("*"))}
    study = Study(tmp_path / "own", photographs=root)
    submit_label(study, "a", 1)
    study.add_photograph("upload", photo_file, {})
    study.set_removed("b", removed=True)
    assert {p: p.stat().st_mtime_ns for p in (root, *root.rglob("*"))} == {
        p: s.st_mtime_ns for p, s in before.items()
    }
    assert list(get_paths_by_id(Study(tmp_path / "own"))) == ["a", "upload"]


def test_copied_directory_is_complete_study(study, root, submit_label, tmp_path):
    submit_label(study, "a", 1)
    submit_label(study, "a", 2)
    copy = Study(shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copy))
    assert copy.get_record("a").versions == study.get_record("a").versions
    assert has_label(copy, "a", 2)


@pytest.mark.parametrize("while_open", [True, False])
@pytest.mark.parametrize("damage", ["deleted", "overwritten", "emptied"])
def test_index_is_rebuilt_from_files(study, root, submit_label, damage, while_open):
    for seed, image in enumerate("ba"):
        submit_label(study, image, seed)
    study.update_info("a", {"score": 0.25})
    before = [row.record for row in study.rows()]
    assert [record.split for record in before] == ["validation", "training"]
    for path in root.glob("_study/index.sqlite*"):
        path.unlink()
    if damage != "deleted":
        (root / "_study/index.sqlite").write_bytes(b"junk" * 999 * (damage == "overwritten"))
    study = study if while_open else Study(root)
    assert [row.record for row in study.rows()] == before
    assert study.count_images()["label_tags"] == {"final": 2}


def test_index_with_invalid_text_is_rebuilt(study, root, submit_label):
    submit_label(study, "a", 1)
    with sqlite3.connect(root / "_study/index.sqlite") as connection:
        connection.execute("UPDATE images SET record = CAST(x'ff' AS TEXT)")
    assert has_label(Study(root), "a", 1)


def test_study_rejects_newer_format(study, root):
    settings = root / "_study/study.json"
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"format": FORMAT_VERSION + 1})
    )
    with pytest.raises(StudyError, match="newer release"):
        Study(root)


def test_upstream_directory_opens_with_labels(tmp_path):
    root = tmp_path / "upstream"
    save_image(root / "a.png", make_fundus())
    save_image(root / "turned.jpg", np.rot90(make_fundus(1)), exif=make_exif(6))
    upstream = LocalDatastore(str(root), extensions=["*.png", "*.jpg", "*.nii.gz", "*.nrrd"])
    upstream.save_label(
        "a",
        str(save_volume(tmp_path / "l.nii.gz", make_block_mask(1))),
        "final",
        {"client_id": "g"},
    )
    upstream.save_label(
        "a", str(save_volume(tmp_path / "l.nrrd", make_block_mask(2))), "original", {"model": "m"}
    )
    upstream.save_label(
        "turned", str(save_volume(tmp_path / "l.nii.gz", np.rot90(make_block_mask(3)))), "final", {}
    )
    save_image(root / "a.jpg", make_fundus(2))

    for study in (Study(root), Study(root)):
        assert get_paths_by_id(study) == {"a": "a.png", "a.jpg": "a.jpg", "turned": "turned.jpg"}
        assert has_label(study, "a", 1)
        assert has_label(study, "turned", 3)
        final = study.get_record("a").labels["final"]
        assert (final.user_name, final.prediction.model, final.number) == ("g", "m", 2)


def test_scan_imports_edited_and_deleted_label_files(study, root, submit_label):
    submit_label(study, "a", 1)
    save_image(root / "labels/final/a.png", make_block_mask(2))
    save_image(root / "labels/final/b.png", make_block_mask(3))
    study.scan()
    assert has_label(study, "a", 2)
    assert has_label(study, "b", 3)

    backdate_file(save_image(root / "labels/final/a.png", make_block_mask(4).T))
    study.scan()
    assert has_label(study, "a", 2)

    (root / "labels/final/a.png").unlink()
    study.scan()
    assert not study.get_record("a").labels
    study.labels.restore("a", 1, user_name="lead")
    assert has_label(study, "a", 1)


def test_scan_reports_and_keeps_invalid_label_files(root):
    path = save_image(root / "labels/final/a.png", make_block_mask(1).T)
    save_image(root / "labels/final/c_manual.png", make_block_mask(1))
    unpaired, wrong_size = Study(root).list_file_problems()
    assert unpaired.startswith("labels/final/c_manual.png")
    assert wrong_size.startswith("labels/final/a.png")
    assert "500×600" in wrong_size
    assert path.exists()


def test_upload_never_replaces_photograph(study, root, photo_file):
    for _ in range(2):
        assert study.add_photograph("new.v2", photo_file, {}) == "new.v2"
    assert (root / "new.v2.png").read_bytes() == photo_file.read_bytes()
    for name in ("b", "B", "b.jpg"):
        with pytest.raises(ConflictError):
            study.add_photograph(name, photo_file, {})


@pytest.mark.parametrize(
    "name",
    [
        "../x",
        "/tmp/x",
        "a/../../x",
        "..\\x",
        "C:x",
        ".x",
        "labels/final/x",
        "_study/x",
        "x\0",
        "x" * 300,
        "link/x",
        "x_vessels",
        "a.jpg/x",
    ],
)
def test_upload_rejects_path_outside_photographs(study, root, photo_file, tmp_path, name):
    (tmp_path / "outside").mkdir()
    (root / "link").symlink_to(tmp_path / "outside")
    with pytest.raises(StudyError):
        study.add_photograph(name, photo_file, {})


def test_queue_assigns_all_photographs_before_repeating(study, root, submit_label):
    for name in "cde":
        shutil.copy(root / "a.jpg", root / f"{name}.jpg")
    submit_label(study, "c", 1)
    assert [study.assign_next_image("first") for _ in range(5)] == ["a", "b", "d", "e", "a"]
    assert {study.assign_next_image("random") for _ in range(4)} == {"a", "b", "d", "e"}


def test_split_groups_subjects_and_duplicates(tmp_path, submit_label):
    root = tmp_path / "study"
    for number in range(4):
        for eye, name in enumerate("LR"):
            save_image(root / f"m{number}{name}.jpg", make_fundus(2 * number + eye))
            save_dicom(
                root / f"d{number}{name}.dcm",
                make_fundus(8 + 2 * number + eye),
                PatientID=f"{PATIENT_ID}{number}",
            )
        save_image(root / f"p{number}L.png", make_fundus(20 + number), compress_level=1)
        save_image(root / f"p{number}R.bmp", make_fundus(20 + number))
    rows = "".join(f"m{n}{eye}.jpg,S{n},{eye}\n" for n in range(4) for eye in "LR")
    (root / "manifest.csv").write_text("image,subject,eye\n" + rows)
    study = Study(root)
    for image in sorted(get_paths_by_id(study), key=lambda image: image[::-1]):
        submit_label(study, image, 1)
    splits = {row.id: row.record.split for row in study.rows()}
    assert set(splits.values()) == {"training", "validation"}
    assert all(split == splits[image[:2] + "L"] for image, split in splits.items())
    assert not any(PATIENT_ID.encode() in p.read_bytes() for p in root.glob("_study/**/*.*"))


def test_split_is_deferred_while_manifest_is_invalid(root, submit_label):
    (root / "manifest.csv").write_text("image,eye\na.jpg,middle\n")
    study = Study(root)
    submit_label(study, "a", 1)
    assert study.get_record("a").split is None
    assert "line 2" in study.list_file_problems()[0]
    (root / "manifest.csv").write_text("image,eye\na.jpg,OD\n")
    study.scan()
    assert (study.get_record("a").split, study.get_metadata(study.get_record("a")).eye) == (
        "training",
        "right",
    )


@pytest.mark.parametrize("method", ["copy, then delete", "move, and reuse the name"])
def test_label_follows_moved_photograph(study, root, submit_label, method):
    submit_label(study, "a", 1)
    shutil.copy(root / "a.jpg", root / "moved.jpg")
    if method.startswith("copy"):
        study.scan()
        (root / "a.jpg").unlink()
    else:
        save_image(root / "a.jpg", make_fundus(5))
    study.scan()
    assert {row.path for row in study.rows()} == {path.name for path in root.glob("*.jpg")}
    assert has_label(study, "moved.jpg", 1)
    assert study.count_images()["completed"] == 1


def test_label_import_waits_for_partly_copied_photograph(root):
    content = (root / "a.jpg").read_bytes()
    (root / "a.jpg").write_bytes(content[:5000])
    save_image(root / "labels/final/a.png", make_block_mask(1))
    study = Study(root)
    (root / "a.jpg").write_bytes(content)
    study.scan()
    assert has_label(study, "a", 1)
    assert study.list_file_problems() == []


def test_second_directory_is_shared_between_instances(root, tmp_path):
    first, second = Study(tmp_path / "own"), Study(tmp_path / "own", photographs=root)
    first.scan()
    assert get_paths_by_id(first) == get_paths_by_id(second) == {"a": "a.jpg", "b": "b.jpg"}


def test_scan_requeues_photograph_after_read_error(study, root, monkeypatch):
    def raise_io_error(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    record = study.get_record("a")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", raise_io_error)
        with pytest.raises(ImageError, match="cannot be opened: Input/output error"):
            study.load_image(record)
    assert {study.assign_next_image("first") for _ in range(2)} == {"b"}
    study.scan()
    assert study.assign_next_image("first") == "a"


def test_ungradable_mark_is_cleared_by_label_or_new_pixels(study, root, submit_label):
    content = (root / "a.jpg").read_bytes()
    submit_label(study, "a", 1)
    study.set_ungradable("a", "grader")
    for copied in (content[:900], content):
        (root / "a.jpg").write_bytes(copied)
        assert study.get_record("a").ungradable
    study.labels.restore("a", 1, user_name="lead")
    assert not study.get_record("a").ungradable
    study.set_ungradable("a", "grader")
    save_image(root / "a.jpg", make_fundus(4))
    assert not study.get_record("a").ungradable


def test_status_reports_rejected_file_until_next_label(study, root, submit_label):
    submit_label(study, "a", 1)
    backdate_file(save_image(root / "labels/final/a.png", make_block_mask(2)[:50]))
    study.scan()
    assert has_label(study, "a", 1)
    assert "earlier label was restored" in invoke_command("status", "--studies", root)
    submit_label(study, "a", 3)
    assert not study.get_record("a").refusal


def test_scan_imports_segment_file_names(study, root, submit_label):
    submit_label(study, "b", 2)
    save_image(root / "labels/final/a_vessels.png", make_block_mask(1))
    save_image(root / "labels/final/a_vessels_overlay.jpg", make_fundus())
    backdate_file(save_image(root / "labels/final/b_vessels.png", make_block_mask(3)))
    study.scan()
    assert has_label(study, "a", 1)
    assert has_label(study, "b", 2)
    (problem,) = study.list_file_problems()
    assert problem.startswith("labels/final/b_vessels.png: it is older than version 1")


def test_get_record_does_not_write(study, root, submit_label):
    submit_label(study, "a", 1)
    save_image(root / "a.jpg", make_fundus(5))
    study.directory.get_record_path("a").write_text("{")
    before = {path: path.read_bytes() for path in root.rglob("*.[jp]*")}
    assert not study.get_record("a").labels
    assert {path: path.read_bytes() for path in root.rglob("*.[jp]*")} == before


@pytest.mark.skipif(os.name != "posix", reason="Windows has no file modes")
def test_secret_files_are_owner_only(study, root):
    study.accounts.add("lead", "lead")
    paths = root / "_study/study.json", root / "_study/users.json"
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o600, 0o600]
    for path in paths:
        path.chmod(0o644)
    Study(root)
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o600, 0o600]


def test_split_uses_manifest_in_subdirectory_of_second_directory(tmp_path, submit_label):
    for variant in range(3):
        save_image(tmp_path / f"share/site/{variant}.jpg", make_fundus(variant))
    study = Study(tmp_path / "study", photographs=tmp_path / "share")
    (tmp_path / "share/site/manifest.csv").write_text("Filename,Subject No\n0,11\n1,11\n2,12\n")
    for variant in range(3):
        submit_label(study, f"site/{variant}", variant)
    study.scan()
    assert [row.record.split for row in study.rows()] == ["training", "training", "validation"]
    assert "subject from 'Subject No'" in invoke_command("status", "--studies", tmp_path / "study")
