import numpy as np
import pytest

from retina_vessels.anatomy import VesselTopology, find_uncertain_class_regions, set_vessel_class
from retina_vessels.errors import EditError
from vessel_trees import (
    CROSSING_POINT,
    CROSSING_TREES,
    DISC_CENTRE,
    FOV_DIAMETER_PX,
    FUSED_PAIR,
    OBLIQUE_CROSSING,
    compute_agreement,
    draw_classes,
    get_class_name,
)

ARTERY_TRUNK = (90, 145)
ARTERY_UPPER_BRANCH = (285, 80)
ARTERY_BEFORE_CROSSING = (200, 156)
ARTERY_AFTER_CROSSING = (350, 264)


def build_topology(masks, scale=1):
    return VesselTopology.from_mask(masks.any(0), scale * FOV_DIAMETER_PX)


def apply_click(masks, point, class_name=None, scale=1, **options):
    edited = masks.copy()
    options.setdefault("disc_centre", np.multiply(DISC_CENTRE, scale))
    topology, point = build_topology(masks, scale), np.multiply(point, scale)
    set_vessel_class(topology, masks, point, class_name, **options).apply_in_place(edited)
    return edited


def label_all_as_vein(masks):
    return np.stack([np.zeros_like(masks[0]), masks.any(0)])


def test_click_toggles_one_segment_and_a_second_click_restores_it():
    masks = draw_classes(CROSSING_TREES)
    edited = apply_click(masks, ARTERY_UPPER_BRANCH)
    assert get_class_name(edited, ARTERY_UPPER_BRANCH) == "vein"
    assert np.array_equal(edited[:, 130:], masks[:, 130:])
    assert np.array_equal(apply_click(edited, ARTERY_UPPER_BRANCH), masks)


@pytest.mark.parametrize("scale", [1, 4])
@pytest.mark.parametrize(
    ("trees", "point"),
    [(CROSSING_TREES, ARTERY_TRUNK), (OBLIQUE_CROSSING, (80, 150))],
    ids=["crossing", "oblique crossing"],
)
def test_subtree_click_recovers_an_artery_without_leaking_into_the_vein(trees, point, scale):
    expected = draw_classes(trees, scale)
    edited = apply_click(label_all_as_vein(expected), point, "artery", scale, subtree=True)
    assert compute_agreement(edited, expected) > 0.96


def test_subtree_click_follows_its_own_side_of_a_fused_pair():
    masks = draw_classes(FUSED_PAIR)
    edited = apply_click(masks, (110, 150), "unclassified", subtree=True)
    assert get_class_name(edited, (430, 150)) == "unclassified"
    assert get_class_name(edited, (430, 250)) == "vein"


def test_subtree_excludes_what_is_nearer_the_disc():
    masks = label_all_as_vein(draw_classes(CROSSING_TREES))
    edited = apply_click(masks, ARTERY_BEFORE_CROSSING, "artery", subtree=True)
    points = ARTERY_TRUNK, ARTERY_UPPER_BRANCH, CROSSING_POINT, ARTERY_AFTER_CROSSING
    assert [get_class_name(edited, point) for point in points] == ["vein", "vein", "both", "artery"]


def test_subtree_click_corrects_a_wrong_branch_below_a_correct_trunk():
    expected = draw_classes(CROSSING_TREES)
    masks = apply_click(expected, ARTERY_UPPER_BRANCH, "vein")
    assert (
        compute_agreement(apply_click(masks, ARTERY_TRUNK, "artery", subtree=True), expected) > 0.99
    )


def test_subtree_follows_the_given_disc():
    masks = label_all_as_vein(draw_classes(OBLIQUE_CROSSING))
    edited = apply_click(masks, (80, 150), "artery", subtree=True, disc_centre=(540, 200))
    assert get_class_name(edited, (480, 250)) == "vein"


def test_crossing_disappears_when_both_vessels_get_one_class():
    masks = draw_classes(CROSSING_TREES)
    edited = apply_click(masks, ARTERY_TRUNK, "vein", subtree=True)
    assert np.array_equal(edited, label_all_as_vein(masks))


def test_click_that_changes_nothing_returns_an_empty_patch():
    masks = draw_classes(CROSSING_TREES)
    patch = set_vessel_class(build_topology(masks), masks, ARTERY_UPPER_BRANCH, "artery")
    assert patch.changed.shape == (0, 0)


def test_click_classifies_a_speck_without_a_segment():
    masks = draw_classes(CROSSING_TREES)
    masks[1, 20:22, 20:22] = True
    edited = apply_click(masks, (20, 20), subtree=True)
    assert np.argwhere((edited != masks).any(0)).tolist() == [
        [20, 20],
        [20, 21],
        [21, 20],
        [21, 21],
    ]


@pytest.mark.parametrize(
    ("point", "class_name", "message"),
    [
        ((500, 200), None, "no vessel within"),
        ((-5, 200), None, "inside the 560×400"),
        ((np.nan, 200), None, "inside the 560×400"),
        (ARTERY_TRUNK, "capillary", "class_name"),
    ],
)
def test_click_rejects_invalid_arguments(point, class_name, message):
    with pytest.raises(EditError, match=message):
        apply_click(draw_classes(CROSSING_TREES), point, class_name)


def test_click_rejects_masks_of_another_size():
    masks = draw_classes(CROSSING_TREES)
    with pytest.raises(EditError, match="shape"):
        set_vessel_class(build_topology(masks), masks[:, 1:], ARTERY_TRUNK)


def test_uncertain_regions_lie_on_unclassified_vessels_near_the_disc():
    masks = draw_classes(CROSSING_TREES)
    topology = build_topology(masks)
    assert not find_uncertain_class_regions(topology, masks, DISC_CENTRE, 60)
    for point in (ARTERY_TRUNK, ARTERY_AFTER_CROSSING):
        set_vessel_class(topology, masks, point, "unclassified").apply_in_place(masks)
    (region,) = find_uncertain_class_regions(topology, masks, DISC_CENTRE, 60)
    assert np.hypot(*np.subtract((region.x, region.y), ARTERY_TRUNK)) < 20
    set_vessel_class(topology, masks, (region.x, region.y)).apply_in_place(masks)
    assert not find_uncertain_class_regions(topology, masks, DISC_CENTRE, 60)
