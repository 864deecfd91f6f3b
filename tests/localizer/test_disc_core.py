import cv2
import numpy as np
import pytest

from retina_vessels.inference.localizer_inputs import CLASS_NAMES, DISC_INDEX
from retina_vessels.inference.localizer_landmarks import find_disc_core
from retina_vessels.inference.localizer_network import ClassMaps

SHAPE = 96, 96


def find_core(disc_probability):
    probabilities = np.zeros((len(CLASS_NAMES), *SHAPE), np.float32)
    probabilities[DISC_INDEX] = disc_probability
    maps = ClassMaps(np.zeros((*SHAPE, 3), np.uint8), probabilities, np.zeros(2), np.full(2, 10.0))
    return find_disc_core(maps, np.ones(SHAPE, bool))


@pytest.mark.parametrize("tail_probability", [0, 0.4, 0.9])
def test_disc_core_ignores_tail_of_prediction(tail_probability):
    probability = np.zeros(SHAPE, np.float32)
    cv2.line(probability, (30, 40), (70, 60), tail_probability, 9)
    cv2.circle(probability, (30, 40), 10, 1, -1)
    centre, radius = find_core(probability)
    assert centre == pytest.approx((305, 405), abs=8)
    assert radius == pytest.approx(105, rel=0.06)


def test_disc_core_is_none_for_uncertain_prediction():
    assert find_core(cv2.circle(np.zeros(SHAPE, np.float32), (30, 40), 10, 0.6, -1)) is None
