"""Anatomy labels as Segmentations in a real archive."""

import io
import subprocess

import highdicom
import numpy as np
import pytest

from anatomy_labels import (
    assert_same_classes,
    load_anatomy,
    make_classes,
    make_landmarks,
    save_anatomy,
)
from helpers import make_fundus, read_study_label, save_image
from retina_vessels.dicomweb import ArchiveSync
from retina_vessels.studies import ANATOMY, Study
from retina_vessels.studies.landmarks import Landmarks

# No frame ends on a byte's boundary.
SHAPE = 499, 597


def synchronize_study(study):
    archive = ArchiveSync(study)
    sent = list(archive.send_pending())
    list(archive.fetch_new())
    assert not archive.errors
    assert not study.list_unsent()
    return sent


@pytest.fixture
def image(orthanc):
    return orthanc.add_photograph(make_fundus()[: SHAPE[0], : SHAPE[1]])


@pytest.fixture
def studies(orthanc, image, tmp_path):
    studies = [Study(tmp_path / name, orthanc.address) for name in ("first", "second")]
    for study in studies:
        synchronize_study(study)
    return studies


def test_anatomy_segmentation_is_valid_and_round_trips(orthanc, image, studies, tmp_path):
    (first, second), classes, landmarks = studies, make_classes(SHAPE), make_landmarks()
    save_anatomy(first, image, classes, user_name="Zoë")
    assert synchronize_study(first) == [image]

    (content,) = orthanc.list_segmentations()
    (tmp_path / "seg.dcm").write_bytes(content)
    report = subprocess.run(["dciodvfy", tmp_path / "seg.dcm"], capture_output=True).stderr
    assert b"Segmentation" in report
    assert b"Error" not in report, report.decode()
    segmentation = highdicom.seg.segread(io.BytesIO(content))
    meanings = [item.segmented_property_type.meaning for item in segmentation.SegmentSequence]
    assert meanings == ["Blood vessel", "Artery", "Vein", "Optic nerve head", "Fovea centralis"]
    pixels = segmentation.get_pixels_by_source_instance([image.removeprefix("archive/")])[0]
    *masks, fovea = np.moveaxis(pixels, -1, 0)
    assert np.array_equal(masks, [classes.vessels, *classes.masks, landmarks.disc.to_mask(SHAPE)])
    assert np.argwhere(fovea).tolist() == [[280, 330]]

    synchronize_study(second)
    fetched_classes, fetched_landmarks = load_anatomy(second, image)
    assert_same_classes(fetched_classes, classes)
    assert fetched_landmarks == landmarks
    assert {tag: v.user_name for tag, v in second.get_record(image).labels.items()} == {
        ANATOMY: "Zoë"
    }


@pytest.mark.parametrize("landmarks", [Landmarks(), Landmarks(annotated=())])
def test_fetch_distinguishes_invisible_from_unknown_landmarks(image, studies, landmarks):
    first, second = studies
    save_anatomy(first, image, make_classes(SHAPE), landmarks)
    synchronize_study(first)
    synchronize_study(second)
    assert load_anatomy(second, image)[1] == landmarks


def test_anatomy_withdrawal_keeps_vessel_label(orthanc, image, studies, tmp_path):
    (first, second), classes = studies, make_classes(SHAPE)
    first.labels.save(image, save_image(tmp_path / "a.png", classes.vessels), user_name="grader")
    save_anatomy(first, image, classes)
    synchronize_study(first)
    synchronize_study(second)
    assert load_anatomy(second, image)
    first.labels.delete(image, ANATOMY, user_name="lead")
    synchronize_study(first)
    synchronize_study(second)
    assert len(orthanc.list_segmentations()) == 3
    assert load_anatomy(second, image) is None
    assert np.array_equal(read_study_label(second, image), classes.vessels)
