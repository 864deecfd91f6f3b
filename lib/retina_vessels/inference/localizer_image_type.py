"""Decide the type of an image from the localizer's maps and the thumbnail's colours."""

import cv2
import numpy as np

from retina_vessels.inference.localizer_inputs import (
    FOV_INDEX,
    FUNDUS_TYPES,
    PREDICTED_TYPES,
    TYPE_SLICE,
    ImageType,
)
from retina_vessels.inference.localizer_network import ClassMaps
from retina_vessels.types import Mask, RgbImage

# Below the first fundus score an image is refused, and below the second it is flagged.
# The second is the 2nd percentile of frames that were synthesised from the validation photographs.
MIN_FUNDUS_SCORE = 0.2
MIN_UNFLAGGED_SCORE = 0.8
# Without and with a circular aperture: the 99.5th percentile of standard fields that were
# synthesised from the validation photographs, rounded up.
MIN_WIDE_FIELD_PROBABILITY = 0.3
MIN_ROUND_WIDE_FIELD_PROBABILITY = 0.5
# A line polarity of this magnitude overrules the network. Green channels of training
# photographs reach at most -0.05.
MIN_DECISIVE_POLARITY = 0.05
# A field whose levels span less than this in every channel is blank.
MIN_LEVEL_RANGE = 4
# A field whose blue exceeds ratio × its red and green + offset has swapped channels.
MAX_BLUE_RATIO = 1.3
MAX_BLUE_OFFSET = 20

_MONOCHROME_TYPES = (ImageType.RED_FREE, ImageType.INFRARED, ImageType.ANGIOGRAM)


def _exclude_rim(fov_mask: Mask) -> Mask:
    """Erode `fov_mask` by 4 px, also where its rim touches the frame."""
    kernel = np.ones((9, 9), np.uint8)
    return cv2.erode(fov_mask.view(np.uint8), kernel, borderValue=(0,)).view(bool)


def sample_field_colours(thumbnail: RgbImage, fov_mask: Mask) -> RgbImage:
    """Return 3×N colours from inside the field, away from its rim."""
    interior = _exclude_rim(fov_mask)
    return thumbnail[::3, ::3][interior[::3, ::3]].T.copy()


def is_blank(colours: RgbImage) -> bool:
    """Return whether 3×N `colours`, without 0.5% at each end, span under `MIN_LEVEL_RANGE`."""
    if not colours.size:
        return True
    ordered, margin = np.sort(colours, kind="stable"), colours.shape[1] // 200
    return int((ordered[:, -1 - margin] - ordered[:, margin]).max()) < MIN_LEVEL_RANGE


def is_mostly_green(colours: RgbImage) -> bool:
    """Return whether 3×N `colours` are those of a red-free image that was saved in green."""
    red, green, blue = colours.mean(1)
    return bool(green > 2 * max(red, blue))


def check_channel_order(colours: RgbImage) -> str | None:
    """Return a rejection reason if 3×N `colours` are a fundus with red and blue swapped."""
    red, green, blue = colours.mean(1)
    if blue > MAX_BLUE_RATIO * max(red, green) + MAX_BLUE_OFFSET:
        return "it is mostly blue: expected RGB channels, and these appear to be BGR"
    return None


def _pool_scores(maps: ClassMaps, fov_mask: Mask) -> tuple[dict[ImageType, float], float]:
    """Return the probability of each type, and the score from 0 to 1 that a fundus is shown.

    The score is the geometric mean of the fundus types' total and of the field's probability.
    """
    means = maps.probabilities[:, ::3, ::3][:, fov_mask[::3, ::3]].mean(1)
    normalised = means[TYPE_SLICE] / max(means[TYPE_SLICE].sum(), 1e-6)
    probabilities = dict(zip(PREDICTED_TYPES, normalised.tolist(), strict=True))
    fundus_probability = sum(probabilities[image_type] for image_type in FUNDUS_TYPES)
    return probabilities, float(np.sqrt(fundus_probability * means[FOV_INDEX]))


def classify_image(maps: ClassMaps, fov_mask: Mask, *, is_round: bool) -> tuple[ImageType, float]:
    """Return the image's type and its fundus score."""
    probabilities, fundus_score = _pool_scores(maps, fov_mask)
    is_fundus = fundus_score >= MIN_FUNDUS_SCORE
    candidates = [kind for kind in PREDICTED_TYPES if (kind in FUNDUS_TYPES) == is_fundus]
    if is_fundus:
        threshold = MIN_ROUND_WIDE_FIELD_PROBABILITY if is_round else MIN_WIDE_FIELD_PROBABILITY
        if probabilities[ImageType.WIDE_FIELD] >= threshold:
            return ImageType.WIDE_FIELD, fundus_score
        candidates.remove(ImageType.WIDE_FIELD)
    first, second, *_ = sorted(candidates, key=probabilities.__getitem__, reverse=True)
    if first not in _MONOCHROME_TYPES:
        return first, fundus_score
    # The network is unreliable on polarity, and a wrong one loses every vessel.
    polarity = _compute_line_polarity(maps.thumbnail, fov_mask)
    if polarity > MIN_DECISIVE_POLARITY * (-1 if first is ImageType.ANGIOGRAM else 1):
        return ImageType.ANGIOGRAM, fundus_score
    return second if first is ImageType.ANGIOGRAM else first, fundus_score


def _compute_line_polarity(thumbnail: RgbImage, fov_mask: Mask) -> float:
    """Return the balance of bright lines (up to 1) and dark lines (down to -1) in the field.

    On a line, the sum and the difference of the Hessian's eigenvalues are equal in magnitude.
    Spots and saddles, where they differ, have no weight.
    """
    green = cv2.GaussianBlur(cv2.extractChannel(thumbnail, 1).astype(np.float32), (0, 0), 0.6)
    xx, yy, xy = (cv2.Sobel(green, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
    trace, gap = xx + yy, cv2.magnitude(xx - yy, 2 * xy)
    interior = _exclude_rim(fov_mask)
    line_response = np.minimum(np.abs(trace), gap) - np.abs(np.abs(trace) - gap)
    strengths = (-np.sign(trace) * np.maximum(line_response, 0) ** 2)[interior]
    return float(strengths.sum() / max(np.abs(strengths).sum(), 1e-9))
