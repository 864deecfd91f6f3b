from dataclasses import replace

import pytest

from helpers import make_fundus
from retina_vessels import measure
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.measurement import image_measurement
from retina_vessels.quality.disc_check import DISC_SIZE_FLAG, is_disc_size_plausible


def scale_disc(localization, factor):
    disc = localization.disc
    return replace(localization, disc=replace(disc, diameter=factor * disc.diameter))


@pytest.mark.parametrize(
    ("factor", "has_fovea", "expected"),
    [(1, True, True), (1.8, True, False), (0.5, True, False), (1, False, True), (2, False, False)],
)
def test_is_disc_size_plausible(factor, has_fovea, expected):
    localization = scale_disc(locate_fundus(make_fundus()), factor)
    if not has_fovea:
        localization = replace(localization, fovea=None)
    assert is_disc_size_plausible(localization) == expected


def test_measure_flags_oversized_disc(monkeypatch):
    monkeypatch.setattr(
        image_measurement, "refine_landmarks", lambda _, coarse: scale_disc(coarse, 1.8)
    )
    assert DISC_SIZE_FLAG in measure(make_fundus()).flags


@pytest.mark.parametrize("is_annotated", [False, True])
def test_corrected_anatomy_is_flagged_unless_its_disc_is_annotated(is_annotated):
    image = make_fundus()
    anatomy = measure(image).anatomy
    localization = scale_disc(anatomy.localization, 1.8)
    localization = replace(localization, disc=replace(localization.disc, is_annotated=is_annotated))
    flags = measure(image, anatomy=replace(anatomy, localization=localization)).flags
    assert (DISC_SIZE_FLAG in flags) != is_annotated
