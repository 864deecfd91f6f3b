"""Detect an artery/vein label whose classes cannot be right."""

import numpy as np

from retina_vessels.types import Mask

# Each class covers roughly half of the classified pixels.
MIN_CLASS_FRACTION = 0.05
# A label with swapped classes agrees with a model only where that model is wrong.
MIN_CLASS_AGREEMENT = 0.35


def find_class_problem(masks: Mask, reference_masks: Mask) -> str | None:
    """Return why an artery/vein label is implausible, or None.

    Args:
        masks: 2×H×W bool, the label's arteries and veins.
        reference_masks: the pretrained model's classes of the same vessels.
    """
    is_classified = masks[0] != masks[1]
    is_artery = masks[0][is_classified]
    if not is_artery.size:
        return "its label has neither arteries nor veins"
    for name, fraction in (("arteries", is_artery.mean()), ("veins", 1 - is_artery.mean())):
        if fraction < MIN_CLASS_FRACTION:
            return f"its label has hardly any {name}"
    artery, vein = reference_masks[:, is_classified]
    matches = (artery == is_artery)[artery != vein]
    if np.count_nonzero(matches) < MIN_CLASS_AGREEMENT * matches.size:
        return "its arteries and veins seem to be swapped"
    return None
