"""Decide whether a fine-tuned candidate replaces its parent as the serving version.

A corrected label consists mostly of the parent's own pixels, so plain F1 favours the parent. The
two are compared around the corrections, and elsewhere the candidate must only stay close. Labels
that were corrected thoroughly have little such bias, so on them its overall F1 must not fall.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from retina_vessels.data.sample import Sample
from retina_vessels.inference import Segmenter
from retina_vessels.io import read_mask
from retina_vessels.quality.centerline_agreement import (
    CenterlineAgreement,
    dilate_mask,
    to_working_mask,
)
from retina_vessels.types import FloatArray, Mask

# At the working scale. The margin makes false positives beside a correction count.
CORRECTION_MARGIN_PX = 2
MIN_F1_GAIN = 0.002
# Graders correct only some of the errors, so a better model also differs from them elsewhere.
MAX_F1_LOSS_ELSEWHERE = 0.08
# Corrected pixels per vessel pixel. A few dozen clicks in a photograph give about 0.01.
MIN_THOROUGH_FRACTION = 0.12
# The centre-line agreement with the pretrained model. Every drawing style is well above it.
MIN_PRETRAINED_AGREEMENT = 0.4


@dataclass(frozen=True)
class PromotionDecision:
    """Whether the candidate serves, and why.

    `regressed_outside_corrections` means that it failed only on the pixels away from corrections.
    `is_thorough` means that the validation labels were corrected thoroughly.
    """

    promoted: bool
    reason: str
    metrics: dict[str, float]
    regressed_outside_corrections: bool = False
    is_thorough: bool = False


def evaluate_candidate(
    candidate: Segmenter, parent: Segmenter, pretrained: Segmenter, validation: Iterable[Sample]
) -> PromotionDecision:
    """Compare two vessel models on the annotated pixels of samples that have a `corrected` mask."""
    counts, agreements = [], []
    corrected_count = vessel_count = 0
    for sample in validation:
        data = sample.read_annotated(parent.schema)
        reference = pretrained(data.image, force=True)
        masks = [segmenter(data.image, force=True).mask for segmenter in (parent, candidate)]
        params, region = reference.crop_params, reference.field_of_view
        if data.annotated is not None:
            region = region & data.annotated[0]
        assert sample.corrected
        margin = CORRECTION_MARGIN_PX / params.to_working[0, 0]
        corrected = read_mask(sample.corrected) & region
        corrected_count += np.count_nonzero(corrected)
        vessel_count += np.count_nonzero(data.masks[0] & region)
        is_near = dilate_mask(corrected, margin)
        counts.append(
            [
                [count_overlap(mask, data.masks[0], part) for mask in masks]
                for part in (region & is_near, region & ~is_near)
            ]
        )
        working_mask = to_working_mask(masks[1], params)
        agreement = CenterlineAgreement.from_working_mask(working_mask, reference)
        agreements.append(min(agreement.precision, agreement.recall))
    is_thorough = corrected_count >= MIN_THOROUGH_FRACTION * vessel_count
    max_loss_elsewhere = 0 if is_thorough else MAX_F1_LOSS_ELSEWHERE
    decision = decide_promotion(
        np.sum(counts, axis=0), float(np.mean(agreements)), max_loss_elsewhere
    )
    return replace(decision, is_thorough=is_thorough)


def count_overlap(mask: Mask, label: Mask, region: Mask) -> tuple[int, int]:
    """Return the numerator and the denominator of F1 inside `region`."""
    mask, label = mask & region, label & region
    return 2 * np.count_nonzero(mask & label), np.count_nonzero(mask) + np.count_nonzero(label)


def decide_promotion(
    counts: FloatArray, agreement: float, max_loss_elsewhere: float = MAX_F1_LOSS_ELSEWHERE
) -> PromotionDecision:
    """Apply the promotion rules.

    Args:
        counts: 2×2×2: (near the corrections, elsewhere) × (parent, candidate) × `count_overlap`.
        agreement: the candidate's agreement with the pretrained model, up to 1.
        max_loss_elsewhere: the F1 that it may lose away from the corrections, if its overall F1
            is lower than the parent's.
    """
    (before, after), (elsewhere_before, elsewhere_after) = compute_f1(counts).tolist()
    overall_before, overall_after = compute_f1(counts.sum(0)).tolist()
    metrics = {
        "corrected_f1_before": before,
        "corrected_f1": after,
        "elsewhere_f1_before": elsewhere_before,
        "elsewhere_f1": elsewhere_after,
        "f1_before": overall_before,
        "f1": overall_after,
        "agreement_with_shipped": agreement,
    }
    change = f"F1 around the graders' corrections went from {before:.3f} to {after:.3f}"
    if agreement < MIN_PRETRAINED_AGREEMENT:
        reason = (
            f"it has collapsed: its agreement with the pretrained model is {agreement:.2f}, "
            f"below {MIN_PRETRAINED_AGREEMENT}"
        )
        return PromotionDecision(False, reason, metrics)
    if after < before + MIN_F1_GAIN:
        return PromotionDecision(False, f"it is no better: {change}", metrics)
    # For labels drawn afresh, "elsewhere" holds few pixels, so the overall F1 decides.
    elsewhere_loss = elsewhere_before - elsewhere_after
    if overall_after < overall_before and elsewhere_loss > max_loss_elsewhere:
        reason = (
            f"{change}, but elsewhere it fell from {elsewhere_before:.3f} to {elsewhere_after:.3f}"
        )
        return PromotionDecision(False, reason, metrics, regressed_outside_corrections=True)
    return PromotionDecision(True, change, metrics)


def compute_f1(counts: FloatArray) -> FloatArray:
    """Return F1 from `count_overlap` results in the last axis; 1 for two empty masks."""
    return (counts[..., 0] + 1) / (counts[..., 1] + 1)
