"""Labels of several classes, with points and reviewed regions."""

import csv

import numpy as np
import pytest

from helpers import has_label, make_block_mask, save_image
from retina_vessels.errors import ConflictError, ImageError, StudyError
from retina_vessels.io import encode_label, read_label
from retina_vessels.labels import ARTERY_VEIN_SCHEMA, VESSEL_SCHEMA, LabelClass, LabelSchema
from retina_vessels.pipelines.export import export_study
from retina_vessels.studies import Study

TAG = "structures"
FILE_SCHEMA = LabelSchema(
    classes=(*ARTERY_VEIN_SCHEMA.classes, LabelClass(name="disc", value=3, colour=(255, 255, 0)))
)
SCHEMA = LabelSchema(
    classes=(*FILE_SCHEMA.classes, LabelClass(name="fovea", value=4, kind="point"))
)


def make_masks(seed):
    """Three classes that overlap."""
    return np.stack([make_block_mask(seed + index) for index in range(3)])


@pytest.fixture
def save_masks(study, tmp_path):
    study.labels.add_schema(TAG, SCHEMA)

    def save_masks(masks, tag=TAG, **options):
        (tmp_path / "label.png").write_bytes(encode_label(masks, FILE_SCHEMA))
        return study.labels.save("a", tmp_path / "label.png", user_name="g", tag=tag, **options)

    return save_masks


def test_default_schema_is_vessels(study, submit_label):
    assert list(study.directory.settings.label_schemas.values()) == [VESSEL_SCHEMA]
    assert submit_label(study, "a", 1).classes == ("vessels",)


def test_multi_class_label_is_versioned_beside_vessel_label(study, root, save_masks, submit_label):
    first = save_masks(make_masks(1), points={"fovea": (300.5, 250)})
    assert study.count_images()["completed"] == 0
    submit_label(study, "a", 9)
    assert save_masks(make_masks(4)).classes == ("artery", "vein", "disc")
    study.labels.delete("a", TAG, user_name="lead")
    study.labels.restore("a", first.number, user_name="lead")
    (root / "a.jpg").rename(root / "renamed.jpg")
    (root / "_study/index.sqlite").unlink()

    reopened = Study(root)
    record, version = reopened.labels.current("renamed.jpg", TAG)
    assert np.array_equal(reopened.labels.load_label(record, version).masks, make_masks(1))
    assert (version.classes, version.points) == (SCHEMA.names, {"fovea": (300.5, 250)})
    assert has_label(reopened, "a", 9)
    with pytest.raises(StudyError, match="one class, got 3"):
        reopened.labels.mask(record, version)


def test_scan_imports_label_map_by_schema(study, root, save_masks):
    label_map = make_block_mask(1) * np.uint8(2)
    save_image(root / f"labels/{TAG}/b.png", label_map)
    study.scan()
    masks = study.labels.load_label(*study.labels.current("b", TAG)).masks
    assert np.array_equal(masks, [label_map == value for value in (1, 2, 3)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["artery", "vein"]}, "marks disc"),
        ({"classes": ["lesion"]}, "expected classes from"),
        ({"points": {"disc": (1, 1)}}, "expected points of the classes"),
        ({"points": {"fovea": (600, 1)}}, "within 600×500"),
        ({"points": {"fovea": (float("nan"), 1)}}, "within 600×500"),
        ({"reviewed_regions": [(0, 0, 9, 9)]}, "is for finished labels"),
        ({"reviewed_regions": [(590, 0, 11, 9)], "tag": f"{TAG}.partial"}, "within 600×500"),
    ],
)
def test_save_rejects_invalid_option(study, save_masks, options, message):
    with pytest.raises(StudyError, match=message):
        save_masks(make_masks(1), **options)
    assert not study.get_record("a").versions


def test_save_rejects_unknown_class_value(study, save_masks, tmp_path):
    path = save_image(tmp_path / "map.png", make_block_mask(1) * np.uint8(7))
    with pytest.raises(ImageError, match="values 0, 1, 2, 3"):
        study.labels.save("a", path, user_name="g", tag=TAG)


def test_partly_reviewed_label_is_not_finished(study, root, submit_label):
    submit_label(study, "a", 1, tag="final.partial", reviewed_regions=[(10, 20, 64, 32)])
    reopened = Study(root)
    (region,) = reopened.labels.current("a", "final.partial")[1].reviewed_regions
    assert (region.x, region.height) == (10, 32)
    assert (reopened.list_labelled_records(), reopened.assign_next_image("first")) == ([], "a")


def test_add_schema_rejects_tag_in_use(study, submit_label):
    submit_label(study, "a", 1, tag="second")
    for _ in range(2):
        study.labels.add_schema(TAG, SCHEMA)
    for tag in ("final", "original", "second", TAG):
        with pytest.raises(ConflictError, match="in use"):
            study.labels.add_schema(tag, ARTERY_VEIN_SCHEMA)


def test_export_writes_and_withdraws_multi_class_label(study, save_masks, tmp_path):
    save_masks(make_masks(1), points={"fovea": (3, 4)})
    export_study(study, output := tmp_path / "export")
    (row,) = csv.DictReader((output / "labels_structures.csv").read_text("utf-8-sig").splitlines())
    assert (row["classes"], row["fovea_x"]) == ("artery vein disc fovea", "3.0")
    assert np.array_equal(read_label(output / row["mask"], FILE_SCHEMA), make_masks(1))
    study.labels.delete("a", TAG, user_name="lead")
    assert export_study(study, output).removed == ["a_structures.png"]
