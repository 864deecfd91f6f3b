"""Arteries, veins, disc and fovea in a study and in its export."""

import csv
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from anatomy_labels import (
    assert_same_classes,
    draw_line,
    load_anatomy,
    make_classes,
    make_landmarks,
    save_anatomy,
)
from helpers import HEIGHT, WIDTH, has_label, save_image
from retina_vessels.anatomy import VesselTopology
from retina_vessels.anatomy.class_transfer import transfer_classes
from retina_vessels.errors import ConflictError, ImageError, StudyError
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.io import read_mask
from retina_vessels.pipelines.export import export_study
from retina_vessels.studies import ANATOMY, Study
from retina_vessels.studies.landmarks import DiscOutline, Landmarks

SHAPE = HEIGHT, WIDTH
BRANCH = draw_line((200, 100), (260, 220))


def save_vessels(study, mask):
    path = save_image(study.directory.internal_directory / "label.png", mask)
    return study.labels.save("a", path, user_name="grader")


def test_anatomy_label_survives_restore_rename_and_index_loss(study, root, submit_label):
    first = save_anatomy(study, "a")
    assert study.count_images()["completed"] == 0
    assert study.get_record("a").split
    save_anatomy(study, "a", landmarks=Landmarks())
    assert load_anatomy(study, "a")[1] == Landmarks()
    study.labels.delete("a", ANATOMY, user_name="lead")
    assert load_anatomy(study, "a") is None
    study.labels.restore("a", first.number, user_name="lead")
    (root / "a.jpg").rename(root / "renamed.jpg")
    (root / "_study/index.sqlite").unlink()

    classes, landmarks = load_anatomy(Study(root), "renamed.jpg")
    assert_same_classes(classes, make_classes())
    assert landmarks == make_landmarks()


def test_anatomy_label_is_set_aside_with_its_photograph(study, root):
    save_anatomy(study, "a")
    (root / "a.jpg").write_bytes((root / "b.jpg").read_bytes())
    assert load_anatomy(study, "a") is None


def test_vessel_only_study_has_no_anatomy(study, submit_label, tmp_path):
    submit_label(study, "a", 1)
    invalid = save_image(tmp_path / "invalid.png", make_classes().vessels)
    with pytest.raises(ImageError, match="values 0, 1, 2"):
        study.anatomy.save_file(study.get_record("a"), invalid, user_name="grader")
    export_study(study, tmp_path / "export")
    assert "artery_vein" not in study.list_model_names()
    assert {path.name for path in (tmp_path / "export").iterdir()} == {
        "a_vessels.png",
        "labels.csv",
    }


def test_vessel_masks_under_anatomy_tag_stay_vessel_masks(study, submit_label):
    submit_label(study, "a", 1)
    version = submit_label(study, "a", 2, tag=ANATOMY)
    study.scan()
    with pytest.raises(ConflictError, match="in use"):
        save_anatomy(study, "b")
    assert (load_anatomy(study, "a"), version.classes) == (None, ("vessels",))
    assert has_label(study, "a", 1)


def test_classes_follow_later_vessel_label(study):
    classes = make_classes()
    version = save_anatomy(study, "a")
    widening = draw_line((60, 100), (150, 100), width=11)
    vessels = classes.vessels | widening | BRANCH
    vessels[350:, 390:] = False
    save_vessels(study, vessels)

    fitted, _ = load_anatomy(study, "a")
    retained = classes.vessels & vessels
    assert np.array_equal(fitted.masks[:, retained], classes.masks[:, retained])
    assert not (fitted.masks & ~vessels).any()
    assert fitted.masks[0][widening].all()
    assert not fitted.masks[:, 130:][:, BRANCH[130:]].any()
    save_vessels(study, classes.vessels)
    assert_same_classes(load_anatomy(study, "a")[0], classes)
    assert study.get_record("a").labels[ANATOMY] == version


def test_transfer_classes_continues_parent_before_using_prediction():
    classes, island = make_classes(), draw_line((460, 300), (540, 380))
    vessels = classes.vessels | BRANCH | island
    predicted = np.stack([np.zeros_like(vessels), vessels])
    topology = VesselTopology.from_mask(vessels, WIDTH)
    artery, vein = transfer_classes(topology, classes.masks, classes.vessels, predicted)
    assert np.array_equal(artery, classes.masks[0] | BRANCH)
    assert np.array_equal(vein, classes.masks[1] | island)


def test_load_anatomy_applies_landmarks_without_study(study):
    save_anatomy(study, "a", landmarks=make_landmarks(centre=(500, 300)))
    photograph = study.load_image(record := study.get_record("a"))
    label = pickle.loads(pickle.dumps(study.anatomy.get_label(record)))
    anatomy = label.load_anatomy(photograph, locate_fundus(photograph.pixels))
    assert np.array_equal(anatomy.masks, make_classes().masks)
    assert anatomy.localization.disc.diameter == pytest.approx(2 * np.sqrt(40 * 46), abs=1)
    assert anatomy.localization.disc.centre == pytest.approx((500.5, 300.5), abs=0.3)
    assert (anatomy.fovea, anatomy.eye) == ((330.5, 280.5), "R")


@pytest.mark.parametrize("is_coloured", [True, False], ids=["red and blue", "0, 1 and 2"])
def test_scan_imports_artery_vein_map(study, root, is_coloured):
    artery, vein = make_classes().masks
    artery = artery & ~vein
    pixels = np.dstack([artery, artery & vein, vein]) * 255 if is_coloured else artery + 2 * vein
    save_image(root / "labels/anatomy/a.png", pixels.astype(np.uint8))
    study.scan()
    classes, landmarks = load_anatomy(study, "a")
    assert np.array_equal(classes.masks, [artery, vein])
    assert landmarks.annotated == ()


def test_export_writes_fitted_classes_disc_and_fovea(study, root, tmp_path):
    classes, landmarks = make_classes(), make_landmarks()
    save_anatomy(study, "a")
    vessels = classes.vessels.copy()
    vessels[350:, 390:] = False
    save_vessels(study, vessels)
    export_study(study, output := tmp_path / "export")

    (row,) = csv.DictReader((output / "labels_anatomy.csv").read_text("utf-8-sig").splitlines())
    assert (row["mask"], row["disc_mask"]) == ("a_artery_vein.png", "a_disc.png")
    assert (row["fovea_x"], row["fovea_y"]) == ("330.0", "280.0")
    assert float(row["disc_diameter_px"]) == pytest.approx(2 * np.sqrt(40 * 46), abs=2)
    assert np.array_equal(read_mask(output / "a_disc.png"), landmarks.disc.to_mask(SHAPE))
    pixels = np.array(Image.open(output / "a_artery_vein.png"))
    assert np.array_equal(pixels.any(2), vessels)
    colours = pixels[[100, 200, 100, 300], [200, 400, 400, 120]] // 255
    assert colours.tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0], [1, 1, 1]]

    for name in ("artery_vein", "disc"):
        (root / f"labels/anatomy/b_{name}.png").write_bytes((output / f"a_{name}.png").read_bytes())
    study.scan()
    assert np.array_equal(load_anatomy(study, "b")[0].vessels, vessels)
    assert not study.list_file_problems()
    study.labels.delete("a", ANATOMY, user_name="lead")
    assert export_study(study, output).removed == ["a_artery_vein.png", "a_disc.png"]


def test_export_retains_edited_disc(study, tmp_path):
    save_anatomy(study, "a")
    export_study(study, tmp_path)
    save_image(tmp_path / "a_disc.png", BRANCH)
    (row,) = export_study(study, tmp_path).rows
    assert "was edited" in row["error"]
    assert np.array_equal(read_mask(tmp_path / "a_disc.png"), BRANCH)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(-30, WIDTH + 30), st.integers(0, HEIGHT - 1))
def test_disc_outline_is_clipped_and_stable(x, y):
    disc = make_landmarks(centre=(x, y)).disc
    (centre_x, centre_y), _ = disc.measure_circle()
    assert disc.to_mask(SHAPE)[round(centre_y), round(centre_x)]
    assert DiscOutline.from_polygon(disc.vertices, SHAPE) == disc
    assert DiscOutline.from_mask(disc.to_mask(SHAPE)) == disc


@pytest.mark.parametrize("offset", [-100, 1e300])
def test_disc_outline_rejects_polygon_outside_photograph(offset):
    with pytest.raises(StudyError, match="within 600×500"):
        DiscOutline.from_polygon(np.add([(0, 0), (9, 0), (0, 9)], offset), SHAPE)


def test_prioritize_images_precedes_every_order(study, submit_label):
    assert study.queue.prioritize_images(["b"]) == ["b"]
    assert study.assign_next_image("first", "grader") == "b"
    submit_label(study, "a", 1)
    assert study.assign_next_image("first", "other") is None
    assert study.queue.prioritize_images(["a", "b"]) == ["a", "b"]
    assert study.assign_next_image("first", "other") == "a"
    submit_label(study, "a", 2)
    assert study.assign_next_image("first", "other") is None
