"""Anatomy labels for the tests. None depends on a model's exact output."""

import cv2
import numpy as np

from helpers import HEIGHT, WIDTH
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.landmarks import DiscOutline, Landmarks


def draw_line(start, end, width=7, shape=(HEIGHT, WIDTH)):
    return cv2.line(np.zeros(shape, np.uint8), start, end, 1, width) > 0


def make_classes(shape=(HEIGHT, WIDTH)):
    """An artery and a vein that cross, and an unclassified vessel that starts in the disc."""
    artery = draw_line((60, 100), (540, 100), shape=shape)
    vein = draw_line((400, 30), (400, 450), shape=shape)
    unclassified = draw_line((120, 300), (300, 400), shape=shape)
    return VesselClasses(np.stack([artery, vein]), artery | vein | unclassified)


def make_landmarks(centre=(120, 300), fovea=(330.0, 280.0)):
    polygon = cv2.ellipse2Poly(centre, (40, 46), 0, 0, 360, 10)
    return Landmarks(DiscOutline.from_polygon(polygon, (HEIGHT, WIDTH)), fovea)


def save_anatomy(study, image, classes=None, landmarks=None, user_name="grader"):
    return study.anatomy.save_classes(
        study.refresh_record(image),
        classes or make_classes(),
        landmarks or make_landmarks(),
        user_name=user_name,
    )


def load_anatomy(study, image):
    """Return the current classes and landmarks, or None."""
    record = study.refresh_record(image)
    label = study.anatomy.get_label(record)
    return label and (label.load_classes(study.load_image(record)), label.landmarks)


def assert_same_classes(actual, expected):
    assert np.array_equal(actual.masks, expected.masks)
    assert np.array_equal(actual.vessels, expected.vessels)
