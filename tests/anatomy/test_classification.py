import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from retina_vessels.anatomy import VesselTopology
from retina_vessels.anatomy.belief_propagation import (
    FactorGroup,
    compute_marginals,
    list_configurations,
)
from retina_vessels.anatomy.classification import classify_pixels, compute_balancing_shift
from vessel_trees import (
    CROSSING_POINT,
    CROSSING_TREES,
    FOV_DIAMETER_PX,
    FUSED_PAIR,
    OBLIQUE_CROSSING,
    SHAPE,
    compute_agreement,
    draw_classes,
    draw_vessels,
    get_class_name,
)


def make_evidence(masks):
    artery, vein = masks.astype(np.float32)
    return 0.5 + 0.47 * (artery - vein)


def classify_mask(mask, probability, scale=1):
    topology = VesselTopology.from_mask(mask, scale * FOV_DIAMETER_PX)
    return classify_pixels(topology, probability, np.eye(2, 3) / scale)


def test_balancing_shift_equalises_lengths_within_its_limit():
    lengths = np.full(2, 4000)
    assert compute_balancing_shift(np.array([2.5, -1.5]), lengths) == pytest.approx(-0.5)
    assert compute_balancing_shift(np.array([-4.0, -3.0]), lengths) == 1
    assert compute_balancing_shift(np.array([2.0]), np.array([300])) == 0


@given(st.integers(0, 2**32))
def test_marginals_match_enumeration_on_a_tree(seed):
    rng = np.random.default_rng(seed)
    unary_costs = rng.normal(0, 2, (5, 3))
    groups = [
        FactorGroup(np.array([[0, 1, 2]]), rng.normal(0, 2, (1, 27))),
        FactorGroup(np.array([[2, 3], [4, 1]]), rng.normal(0, 2, (2, 9))),
    ]
    states = list_configurations(3, 5)
    costs = unary_costs[np.arange(5), states].sum(1)
    for group in groups:
        for variables, table in zip(group.variables, group.costs, strict=True):
            costs += table.reshape((3,) * len(variables))[tuple(states[:, variables].T)]
    expected = [np.bincount(column, softmax(-costs)) for column in states.T]
    np.testing.assert_allclose(compute_marginals(unary_costs, groups), expected, atol=1e-4)


@pytest.mark.parametrize("scale", [1, 4])
def test_classes_pass_through_a_crossing_from_evidence_on_the_trunks_only(scale):
    probability = make_evidence(draw_classes(CROSSING_TREES))
    probability[:, 200:] = 0.5
    expected = draw_classes(CROSSING_TREES, scale)
    masks = classify_mask(expected.any(0), probability, scale)
    assert compute_agreement(masks, expected) > 0.98
    assert get_class_name(masks, np.multiply(CROSSING_POINT, scale)) == "both"


def test_tree_overrules_weak_wrong_evidence_on_a_branch():
    expected = draw_classes(CROSSING_TREES)
    probability = make_evidence(expected)
    probability[:100, 220:] = 0.42
    assert compute_agreement(classify_mask(expected.any(0), probability), expected) > 0.98


def test_class_is_constant_along_a_segment():
    mask = draw_vessels([[(40, 200), (500, 200)]])
    probability = np.full(SHAPE, 0.95, np.float32)
    probability[:, 250:290] = 0.05
    masks = classify_mask(mask, probability)
    assert np.array_equal(masks[0], mask)
    assert not masks[1].any()


def test_oblique_crossing_belongs_to_both_classes():
    expected = draw_classes(OBLIQUE_CROSSING)
    masks = classify_mask(expected.any(0), make_evidence(expected))
    assert compute_agreement(masks, expected) > 0.97
    assert get_class_name(masks, (280, 200)) == "both"


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize("has_local_evidence", [False, True])
def test_fused_pair_is_split_lengthwise(is_swapped, has_local_evidence):
    expected = draw_classes(FUSED_PAIR[::-1] if is_swapped else FUSED_PAIR)
    probability = make_evidence(expected)
    if not has_local_evidence:
        probability[:, 210:330] = 0.5
    masks = classify_mask(expected.any(0), probability)
    assert compute_agreement(masks[..., 230:310], expected[..., 230:310]) > 0.9


def test_class_continues_over_a_gap():
    mask = draw_vessels([[(40, 200), (300, 200)], [(316, 200), (360, 200)]], thickness=3)
    probability = np.full(SHAPE, 0.5, np.float32)
    probability[:, :305] = 0.03
    assert np.array_equal(classify_mask(mask, probability)[1], mask)


def test_uncertain_vessel_and_speck_stay_unclassified():
    mask = draw_vessels([[(40, 100), (500, 100)], [(40, 300), (500, 300)]])
    mask[115:117, 200:202] = True
    probability = np.full(SHAPE, 0.5, np.float32)
    probability[:200] = 0.95
    masks = classify_mask(mask, probability)
    assert get_class_name(masks, (200, 100)) == "artery"
    assert not masks[:, 110:].any()


@pytest.mark.parametrize("value", [False, True])
def test_uniform_mask_is_classified_without_error(value):
    mask = np.full(SHAPE, value)
    assert not classify_mask(mask, np.full(SHAPE, 0.5, np.float32)).any()


@given(st.integers(0, 2**32))
def test_classes_lie_inside_any_mask_and_swap_with_the_evidence(seed):
    rng = np.random.default_rng(seed)
    mask = draw_vessels(rng.integers(-20, 200, (8, 3, 2)), thickness=int(rng.integers(1, 8)))
    probability = cv2.resize(rng.random((20, 28)), SHAPE[::-1])
    masks = classify_mask(mask, probability)
    assert not (masks & ~mask).any()
    # Only the pixels on the centre line of a shared segment break the symmetry.
    assert np.sum(classify_mask(mask, 1 - probability) != masks[::-1]) <= 0.03 * mask.sum()
