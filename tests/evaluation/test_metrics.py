"""Pixel and topology metrics, confidence intervals, and network inspection."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torch.utils.flop_counter import FlopCounterMode

from helpers import make_fundus
from retina_vessels.data.sample import Sample
from retina_vessels.evaluation.evaluator import (
    ClassEvaluation,
    compute_confidence_intervals,
    compute_pooled_metrics,
)
from retina_vessels.evaluation.pixel_metrics import ProbabilityHistogram
from retina_vessels.evaluation.topology import TopologyCounts
from retina_vessels.models.registry import get_weights_path
from retina_vessels.models.serialization import Model
from retina_vessels.networks.profiling import compute_part_costs
from retina_vessels.visualization.attention_maps import compute_attention_maps


def make_prediction(seed, separation=0.3):
    rng = np.random.default_rng(seed)
    truth, fov_mask = rng.random((2, 60, 70)) < [[[0.15]], [[0.8]]]
    return (
        np.clip(rng.normal(0.3 + separation * truth, 0.2), 0, 1).astype(np.float32),
        truth,
        fov_mask,
    )


@given(st.integers(0, 999), st.sampled_from([0.25, 0.375, 0.5, 0.75]))
def test_pooled_metrics_agree_with_scikit_learn(seed, threshold):
    parts = make_prediction(seed), make_prediction(seed + 1, separation=0.1)
    actual = (
        ProbabilityHistogram.from_prediction(*parts[0])
        + ProbabilityHistogram.from_prediction(*parts[1])
    ).compute_metrics(threshold)
    probability, truth = (np.concatenate([part[n][part[2]] for part in parts]) for n in (0, 1))
    mask = probability >= threshold
    expected = {
        "f1": metrics.f1_score(truth, mask),
        "accuracy": metrics.accuracy_score(truth, mask),
        "sensitivity": metrics.recall_score(truth, mask),
        "specificity": metrics.recall_score(~truth, ~mask),
        "precision": metrics.precision_score(truth, mask),
        "mean_iou": metrics.jaccard_score(truth, mask, average="macro"),
    }
    assert actual.pop("roc_auc") == pytest.approx(
        metrics.roc_auc_score(truth, probability), abs=1e-4
    )
    assert actual.pop("pr_auc") == pytest.approx(
        metrics.average_precision_score(truth, probability), abs=2e-3
    )
    assert actual == pytest.approx(expected)


def make_evaluations(subjects):
    return [
        ClassEvaluation(
            Sample("set", "", None, None, None, str(subject)),
            "vessels",
            0.5,
            ProbabilityHistogram.from_prediction(*make_prediction(index, 0.2 + index % 3 / 10)),
            TopologyCounts(),
        )
        for index, subject in enumerate(subjects)
    ]


def test_confidence_intervals_contain_the_pooled_value_and_narrow_with_more_subjects():
    def compute_width(subject_count):
        evaluations = make_evaluations(range(subject_count))
        low, high = compute_confidence_intervals(evaluations)["f1"]
        assert low < compute_pooled_metrics(evaluations)["f1"] < high
        return high - low

    assert compute_width(24) < 0.7 * compute_width(6)


def test_confidence_intervals_are_absent_for_two_eyes_of_one_subject():
    assert compute_confidence_intervals(make_evaluations("AA")) == {}


def test_topology_counts_detect_breaks_and_missed_thin_vessels():
    truth = np.zeros((60, 220), bool)
    truth[10:19, 10:210] = truth[40, 10:210] = True
    assert TopologyCounts.from_masks(truth, truth, 768).compute_metrics() == {
        "cl_dice": 1,
        "thin_recall": 1,
        "piece_error": 0,
    }
    broken = truth.copy()
    broken[40, 60:160] = False
    expected = {"cl_dice": 2 * 0.75 / 1.75, "thin_recall": 0.5, "piece_error": 1}
    assert TopologyCounts.from_masks(broken, truth, 768).compute_metrics() == pytest.approx(
        expected, abs=0.01
    )


@pytest.mark.parametrize("name", ["lea_unet", "dau2net"])
def test_part_costs_sum_to_the_cost_of_one_head(name):
    model = Model.load(get_weights_path(name))
    network, channels = (
        model.select_style().network,
        len(model.metadata.config.preprocessing.channels),
    )
    costs = compute_part_costs(model.network, channels, 64).values()
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, channels, 64, 64))
    assert sum(cost.flop_count for cost in costs) == counter.get_total_flops()
    assert sum(cost.parameter_count for cost in costs) == sum(
        p.numel() for p in network.parameters()
    )


@pytest.mark.parametrize(("name", "count"), [("lea_unet", 3), ("dau2net", 19)])
def test_attention_maps_cover_the_photograph(name, count):
    model = Model.load(get_weights_path(name))
    small = model.metadata.config.with_changes({"preprocessing": {"diameter": 200}})
    image, maps = compute_attention_maps(
        Model(model.network, model.metadata.model_copy(update={"config": small})), make_fundus()
    )
    assert len(maps) == count
    assert all(m.shape == image.shape[:2] and 0 <= m.min() < m.max() <= 1 for m in maps.values())
