"""Artery and vein measures of drawn trees whose widths and angles are known."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from retina_vessels.inference.localizer import Localization
from retina_vessels.inference.localizer_landmarks import OpticDisc
from retina_vessels.measurement.anatomy_columns import ANATOMY_DEFINITIONS
from retina_vessels.measurement.anatomy_metrics import measure_anatomy
from retina_vessels.measurement.central_measures import compute_knudtson_equivalent
from retina_vessels.measurement.mask_input import make_frame_fov
from retina_vessels.measurement.vessel_metrics import measure_vessels
from retina_vessels.measurement.width_calibration import WidthCalibration

SIDE_PX = 600
DISC_DIAMETER_PX = 100
CENTRE = SIDE_PX / 2 * (1 + 1j)
LOCALIZATION = Localization(
    make_frame_fov((SIDE_PX, SIDE_PX)),
    disc=OpticDisc((300.5, 300.5), DISC_DIAMETER_PX, np.empty((0, 2))),
    fovea=(550.5, 300.5),
    eye="L",
)
# The width of each vessel by its bearing from the direction to the fovea, in degrees.
ARTERIES = {45: 9, -55: 8, 135: 7, -135: 6, 90: 5, 180: 4.5, 0: 3}
VEINS = {68: 12, -80: 11, 158: 8, -158: 7, 112: 6, -25: 5}
_SUPERSAMPLING = 4


def make_ray(bearing, start=0.5, stop=2.8):
    radii = np.linspace(start, stop, 200) * DISC_DIAMETER_PX
    return CENTRE + radii * np.exp(1j * math.radians(bearing))


def make_rays(widths_by_bearing):
    return [(make_ray(bearing), width) for bearing, width in widths_by_bearing.items()]


def draw_coverage(vessels):
    canvas = np.zeros((SIDE_PX * _SUPERSAMPLING,) * 2, np.uint8)
    for path, width in vessels:
        normals = 1j * np.gradient(path) / abs(np.gradient(path))
        # fillPoly includes the boundary's pixels.
        offsets = normals * (width - 1 / _SUPERSAMPLING) / 2
        outline = np.concatenate([path + offsets, (path - offsets)[::-1]])
        vertices = (np.column_stack([outline.real, outline.imag]) + 0.5) * _SUPERSAMPLING - 0.5
        cv2.fillPoly(canvas, [np.rint(vertices).astype(np.int32)], 255)
    return cv2.resize(canvas, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA) / 255


def measure_trees(arteries, veins, localization=LOCALIZATION, *, mask_width=None, unmasked=()):
    """`mask_width` maps a true width to the mask's. `unmasked` paths are only in the photograph."""
    coverages = np.stack([draw_coverage(arteries), draw_coverage(veins)])
    darkness = (
        np.maximum(coverages.max(0), draw_coverage(unmasked)) if unmasked else coverages.max(0)
    )
    green = cv2.GaussianBlur(140 - 40 * darkness, (0, 0), 0.9)
    if mask_width:
        coverages = np.stack(
            [
                draw_coverage([(path, mask_width(w)) for path, w in each])
                for each in (arteries, veins)
            ]
        )
    image, masks = np.dstack([green.round().astype(np.uint8)] * 3), coverages > 0.5
    calibres = measure_vessels(masks.any(0), localization.fov, image)[2]
    return measure_anatomy(masks, localization, calibres)


@pytest.fixture(scope="module")
def values():
    return measure_trees(make_rays(ARTERIES), make_rays(VEINS))


def test_compute_knudtson_equivalent_pairs_widest_with_narrowest():
    low, middle, high = (0.88 * math.hypot(*pair) for pair in ((6, 7), (5, 9), (4, 12)))
    expected = 0.88 * math.hypot(0.88 * math.hypot(low, high), middle)
    assert compute_knudtson_equivalent([9, 4, 12, 6, 5, 7], 0.88) == pytest.approx(expected)


def test_equivalents_combine_six_widest_vessels(values):
    crae = compute_knudtson_equivalent(sorted(ARTERIES.values())[-6:], 0.88)
    crve = compute_knudtson_equivalent(VEINS.values(), 0.95)
    actual = values["crae_px"], values["crve_px"], values["avr"]
    assert actual == pytest.approx((crae, crve, crae / crve), rel=0.02)


@pytest.mark.parametrize(
    "mask_width",
    [lambda width: 1.3 * width + 2, lambda width: 0.6 * width + 1],
    ids=["bold", "fine"],
)
def test_equivalents_do_not_follow_drawing_style(values, mask_width):
    actual = measure_trees(make_rays(ARTERIES), make_rays(VEINS), mask_width=mask_width)
    for name in ("crae_px", "crve_px"):
        assert actual[name] == pytest.approx(values[name], rel=0.04)


def test_width_calibration_follows_photograph_if_mask_has_one_width():
    fitted_widths, mask_widths = np.linspace(4, 14, 50), np.full(50, 8.0)
    calibration = WidthCalibration.from_widths(mask_widths, fitted_widths, np.ones(50))
    actual = calibration.blend_widths(mask_widths, fitted_widths)
    assert actual == pytest.approx(fitted_widths, rel=0.04)


def test_equivalents_resist_dark_lesion_along_a_vessel(values):
    lesion = make_ray(45, 0.8, 1.7) + 5 * np.exp(1j * math.radians(135)), 8
    actual = measure_trees(make_rays(ARTERIES), make_rays(VEINS), unmasked=[lesion])
    assert actual["crae_px"] == pytest.approx(values["crae_px"], rel=0.03)


def test_artery_and_vein_that_touch_both_count(values):
    # The widest vein runs along the widest artery, so neither has a fitted width.
    offset = (VEINS[68] + ARTERIES[45]) / 2 * np.exp(1j * math.radians(135))
    veins = [(make_ray(45) + offset, VEINS[68]), *make_rays(VEINS)[1:]]
    actual = measure_trees(make_rays(ARTERIES), veins)
    for name in ("crae_px", "crve_px"):
        assert actual[name] == pytest.approx(values[name], rel=0.03)


def test_landmarks_and_temporal_angles(values):
    assert list(values) == list(ANATOMY_DEFINITIONS)
    assert None not in values.values()
    assert (values["disc_x"], values["fovea_x"], values["disc_fovea_distance_px"]) == (
        300,
        550,
        250,
    )
    assert values["artery_temporal_angle"] == pytest.approx(45 + 55, abs=1)
    assert values["vein_temporal_angle"] == pytest.approx(68 + 80, abs=1)


@pytest.mark.parametrize(("zone", "outer_radius"), [("b", 150), ("c", 250)])
def test_zone_density_is_relative_to_ring(values, zone, outer_radius):
    expected = sum(VEINS.values()) / (math.pi * (100 + outer_radius))
    assert values[f"vein_zone_{zone}_vessel_density"] == pytest.approx(expected, rel=0.03)


def test_branch_that_turns_back_does_not_count_with_its_trunk(values):
    # It leaves the widest vein outside zone B, and crosses all circles inwards.
    branch = np.concatenate(
        [
            CENTRE + 170 * np.exp(1j * np.radians(np.linspace(68, 24, 60))),
            make_ray(22, 1.64, 0.9),
        ]
    )
    actual = measure_trees(make_rays(ARTERIES), [*make_rays(VEINS), (branch, 10)])
    assert actual["crve_px"] == pytest.approx(values["crve_px"], rel=0.02)


def test_bending_measures_distinguish_straight_from_wavy(values):
    along = np.linspace(50, 280, 300)
    wave = along + 5j * np.sin(2 * np.pi * along / 60)
    veins = [(CENTRE + wave * np.exp(1j * math.radians(bearing)), 5) for bearing in (68, -80, 158)]
    actual = measure_trees(make_rays(ARTERIES), veins)
    expected = abs(np.diff(wave)).sum() / 230
    assert actual["vein_tortuosity_median"] == pytest.approx(expected, abs=0.01)
    assert actual["vein_tortuosity_weighted"] == pytest.approx(expected, abs=0.015)
    # About seven half waves in a stretch, each with that ratio.
    density = 6 * (expected - 1) * SIDE_PX / (230 * expected)
    assert actual["vein_tortuosity_density"] == pytest.approx(density, rel=0.25)
    assert values["vein_tortuosity_weighted"] < 1.006
    assert values["vein_tortuosity_density"] < 0.05
    assert actual["vein_curvature_mean"] > 5 * values["vein_curvature_mean"]
    # Three veins are too few.
    assert (actual["crve_px"], actual["avr"]) == (None, None)


def test_equivalents_include_vessels_that_leave_field_inside_zone(values):
    outline = np.array([[215.0, 0], [600, 0], [600, 600], [215, 600]])
    localization = replace(LOCALIZATION, fov=replace(LOCALIZATION.fov, outline=outline))
    actual = measure_trees(make_rays(ARTERIES), make_rays(VEINS), localization)
    assert actual["crve_px"] == pytest.approx(values["crve_px"], rel=0.02)


def test_zone_measures_are_empty_if_zone_is_outside_field():
    fov = replace(
        LOCALIZATION.fov, outline=np.array([[270.0, 0], [600, 0], [600, 600], [270, 600]])
    )
    actual = measure_trees(make_rays(ARTERIES), make_rays(VEINS), replace(LOCALIZATION, fov=fov))
    assert {actual[name] for name in actual if "zone" in name or name == "crae_px"} == {None}
    assert actual["artery_vessel_density"] > 0


def test_measures_are_empty_without_disc_or_class():
    actual = measure_trees(make_rays(ARTERIES), [], replace(LOCALIZATION, disc=None))
    known_names = {name for name, value in actual.items() if value is not None}
    assert all(name.startswith(("artery", "fovea", "detected")) for name in known_names)
    assert "artery_width_median_px" in known_names
    assert not any("zone" in name or "angle" in name for name in known_names)
