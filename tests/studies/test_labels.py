import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import has_label, make_block_mask, make_fundus, save_image, save_volume
from retina_vessels.errors import ConflictError, ImageError, NotFoundError, StudyError
from retina_vessels.io import VoxelGeometry, encode_nrrd, read_mask
from retina_vessels.studies import Study


def list_states(study, image):
    record = study.get_record(image, include_removed=True)
    return [record.get_version_state(version) for version in record.versions]


def show_prediction(study, image, seed, user_name):
    photograph = study.load_image(study.get_record(image))
    nrrd = encode_nrrd(make_block_mask(seed), VoxelGeometry())
    study.labels.record_opened(image, photograph, user_name, nrrd, f"model {seed}")


def test_restore_makes_earlier_version_current(study, root, submit_label, tmp_path):
    submit_label(study, "a", 1, user_name="first")
    study.labels.save(
        "a", save_volume(tmp_path / "l.nii.gz", make_block_mask(2)), user_name="second"
    )
    assert [path.name for path in (root / "labels/final").iterdir()] == ["a.nii.gz"]
    study.labels.delete("a", "final", user_name="third")
    assert (study.count_images()["completed"], list((root / "labels/final").iterdir())) == (0, [])

    study.labels.restore("a", 1, user_name="fourth")
    assert np.array_equal(read_mask(root / "labels/final/a.png"), make_block_mask(1))
    reopened = Study(root)
    assert list_states(reopened, "a") == ["earlier", "earlier", "deletion", "current"]
    assert [v.user_name for v in reopened.get_record("a").versions] == [
        "first",
        "second",
        "third",
        "fourth",
    ]


@pytest.mark.parametrize(("array", "cause"), [(make_block_mask(2).T, "500×600"), (None, "damaged")])
def test_save_rejects_invalid_file_and_keeps_current_label(
    study, submit_label, tmp_path, array, cause
):
    submit_label(study, "a", 1)
    path = tmp_path / "bad.png"
    path.write_bytes(b"nonsense") if array is None else save_image(path, array)
    with pytest.raises(ImageError, match=cause):
        study.labels.save("a", path, user_name="grader")
    assert has_label(study, "a", 1)
    assert list_states(study, "a") == ["current"]


def test_save_keeps_each_graders_prediction(study, submit_label):
    show_prediction(study, "a", 7, user_name="first")
    show_prediction(study, "a", 8, user_name="second")
    version = submit_label(study, "a", 1, user_name="first")
    assert version.prediction.model == "model 7"
    assert np.array_equal(
        read_mask(study.directory.get_history_directory("a") / version.prediction.file),
        make_block_mask(7),
    )
    assert submit_label(study, "a", 2, user_name="first").prediction == version.prediction
    assert submit_label(study, "a", 3, user_name="second").prediction.model == "model 8"
    assert submit_label(study, "b", 1).prediction is None


def test_changed_pixels_set_label_aside_until_they_return(study, root, submit_label):
    submit_label(study, "a", 1)
    original = (root / "a.jpg").read_bytes()
    save_image(root / "a.jpg", make_fundus(5))
    with pytest.raises(NotFoundError, match="no label"):
        study.labels.current("a")
    study.scan()
    assert (list_states(study, "a"), study.count_images()["completed"]) == (["set aside"], 0)
    assert not (root / "labels/final/a.png").exists()
    with pytest.raises(ConflictError):
        study.labels.restore("a", 1, user_name="lead")
    (root / "a.jpg").write_bytes(original)
    assert has_label(Study(root), "a", 1)


def test_changed_file_metadata_keeps_label(study, root, submit_label):
    submit_label(study, "a", 1)
    jpeg = (root / "a.jpg").read_bytes()
    (root / "a.jpg").write_bytes(jpeg[:2] + b"\xff\xfe\x00\x06note" + jpeg[2:])
    assert has_label(study, "a", 1)


def test_save_sets_aside_label_of_replaced_photograph(study, root, submit_label):
    show_prediction(study, "a", 7, user_name="grader")
    save_image(root / "a.jpg", make_fundus(5))
    for _ in range(2):
        with pytest.raises(ConflictError, match="replaced"):
            submit_label(study, "a", 1)
    show_prediction(study, "a", 8, user_name="grader")
    submit_label(study, "a", 2)
    assert list_states(study, "a") == ["set aside", "set aside", "current"]


def test_set_removed_keeps_file_and_is_reversible(study, root, submit_label):
    submit_label(study, "a", 1)
    study.set_removed("a", removed=True)
    assert [row.id for row in Study(root).rows()] == ["b"]
    assert (root / "a.jpg").exists()
    study.set_removed("a", removed=False)
    assert has_label(study, "a", 1)


@pytest.mark.parametrize("tag", ["../x", "a/b", "", "..", "FINAL", "nul", "x" * 99])
def test_save_rejects_invalid_tag(study, submit_label, tag):
    with pytest.raises(StudyError, match="tag"):
        submit_label(study, "a", 1, tag=tag)


def test_label_survives_loss_of_either_copy(study, root, submit_label):
    submit_label(study, "a", 1)
    shutil.rmtree(root / "labels")
    assert has_label(Study(root), "a", 1)
    shutil.rmtree(root / "_study")
    assert has_label(Study(root), "a", 1)


def test_label_survives_damaged_record(study, root, submit_label):
    submit_label(study, "a", 1)
    for reopen in (False, True):
        study.directory.get_record_path("a").write_text("{")
        study = Study(root) if reopen else study
        assert submit_label(study, "a", 1).number == 2 + reopen
    study.directory.get_record_path("a").write_text("{")
    (root / "_study/index.sqlite").unlink()
    assert has_label(Study(root), "a", 1)


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(["png", "nrrd", "delete", "swap", "reopen", "lose index"]), max_size=9)
)
def test_current_label_is_last_saved_for_current_pixels(tmp_path_factory, actions):
    directory = tmp_path_factory.mktemp("sequence")
    root, variant, expected = directory / "study", 0, {}
    save_image(root / "a.jpg", make_fundus(variant))
    study = Study(root)
    for seed, action in enumerate(actions):
        if action in ("png", "nrrd"):
            write = save_image if action == "png" else save_volume
            study.labels.save(
                "a", write(directory / f"l.{action}", make_block_mask(seed)), user_name="grader"
            )
            expected[variant] = seed
        elif action == "delete" and expected.pop(variant, None) is not None:
            study.labels.delete("a", "final", user_name="lead")
        elif action == "swap":
            variant = 1 - variant
            save_image(root / "a.jpg", make_fundus(variant))
        elif action == "lose index":
            (root / "_study/index.sqlite").unlink()
        elif action == "reopen":
            study = Study(root)
        study.scan()
        published = [read_mask(path) for path in root.glob("labels/final/*")]
        assert len(published) == study.count_images()["completed"] == (variant in expected)
        assert all(np.array_equal(mask, make_block_mask(expected[variant])) for mask in published)


def test_ungradable_is_excluded_from_queue_until_pixels_change(study, root):
    study.set_ungradable("a", "grader")
    (root / "_study/index.sqlite").unlink()
    assert {study.assign_next_image("first") for _ in range(3)} == {"b"}
    save_image(root / "a.jpg", make_fundus(5))
    study.scan()
    assert study.assign_next_image("first") == "a"


def test_labels_stay_current_when_decoder_changes_pixels(study, root, submit_label):
    submit_label(study, "a", 1)
    path = study.directory.get_record_path("a")
    path.write_text(path.read_text().replace(study.get_record("a").fingerprint, "older decoder"))
    submit_label(Study(root), "a", 2)
    assert list_states(study, "a") == ["earlier", "current"]
