"""Read the optic disc, the fovea and the eye from the localizer's maps."""

import math
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from retina_vessels.inference.localizer_inputs import DISC_INDEX, FOVEA_INDEX, LEFT_EYE_INDEX
from retina_vessels.inference.localizer_network import ClassMaps
from retina_vessels.transforms.field_of_view import FieldOfView, fill_convex_outline
from retina_vessels.types import FloatArray, Mask

Eye = Literal["L", "R"]
Point = tuple[float, float]

MIN_DISC_PROBABILITY = 0.8
# Between the training annotations of IDRiD (0.55) and of HRF, whose discs are drawn 6% larger.
DISC_OUTLINE_PROBABILITY = 0.35
# The pixels that are at least this fraction of the core's radius inside the disc give its centre.
CORE_DEPTH_FRACTION = 0.9
MIN_FOVEA_PROBABILITY = 0.4
# The evidence for the eye is summed as log-odds: that of each view, and of the landmarks' order.
MAX_VIEW_PROBABILITY = 0.99
LANDMARK_LOG_ODDS = 3
MIN_EYE_LOG_ODDS = 2
# A landmark is ambiguous if its strongest candidate has less than this fraction of the total.
MIN_CANDIDATE_FRACTION = 0.65
MIN_CANDIDATE_AREA_PX = 4
# The rim of the field cuts a disc whose outline follows it for more than this fraction.
MAX_CLIPPED_OUTLINE_FRACTION = 0.25
# A disc fills at least this fraction of its enclosing circle.
MIN_DISC_ROUNDNESS = 0.6
# A fovea is at least this many disc diameters from the disc's centre.
MIN_FOVEA_DISTANCE_DIAMETERS = 1.3
_OUTLINE_UPSAMPLING = 4
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass(frozen=True)
class OpticDisc:
    """The optic disc, in the photograph's coordinates, where pixel (0, 0) spans 0 to 1.

    Attributes:
        centre: the (x, y) of its centroid.
        diameter: the diameter of a circle of the same area, in pixels.
        outline: N×2 (x, y) points of its elliptical outline.
        is_annotated: whether a grader drew or confirmed it.
    """

    centre: Point
    diameter: float
    outline: FloatArray
    is_annotated: bool = False

    def to_mask(self, shape: tuple[int, ...]) -> Mask:
        """Return the disc as a bool mask of `shape` (H, W, ...)."""
        return fill_convex_outline(self.outline, shape)

    def compute_relative_distance(self, point: Point) -> float:
        """Return the distance of the (x, y) `point` from the centre, in disc diameters."""
        return math.dist(point, self.centre) / self.diameter


def find_disc(maps: ClassMaps, fov: FieldOfView, fov_mask: Mask) -> OpticDisc | None:
    """Return the disc, or None if it is absent, uncertain or cut by the rim of the field.

    `fov_mask` is `fov` at the size of `maps`.
    """
    probability = _select_candidate(maps.probabilities[DISC_INDEX] * fov_mask, MIN_DISC_PROBABILITY)
    if probability is None:
        return None
    left, top, width, height = cv2.boundingRect((probability > 0).view(np.uint8))
    crop = probability[top : top + height, left : left + width]
    enlarged = cv2.resize(crop, None, fx=_OUTLINE_UPSAMPLING, fy=_OUTLINE_UPSAMPLING)
    contours, _ = cv2.findContours(
        (enlarged > DISC_OUTLINE_PROBABILITY).view(np.uint8),
        cv2.RETR_EXTERNAL,
        cv2.CHAIN_APPROX_NONE,
    )
    contour = max(contours, key=len)[:, 0] + 0.5
    offsets = contour - contour.mean(0)
    # A contour passes through pixel centres, half a pixel inside the boundary.
    contour += 0.5 * offsets / np.maximum(np.hypot(*offsets.T), 1)[:, None]
    points = maps.map_to_photograph(contour / _OUTLINE_UPSAMPLING + (left, top)).astype(np.float32)
    rim = fov.outline.astype(np.float32)
    depths = [
        cv2.pointPolygonTest(rim, point, True)
        for point in points[:: len(points) // 24 + 1].tolist()
    ]
    is_clipped = np.array(depths) < maps.pixel_size.max()
    moments = cv2.moments(points)
    is_round = moments["m00"] > MIN_DISC_ROUNDNESS * np.pi * cv2.minEnclosingCircle(points)[1] ** 2
    if is_clipped.mean() > MAX_CLIPPED_OUTLINE_FRACTION or not is_round:
        return None
    return _fit_ellipse(moments)


def find_disc_core(maps: ClassMaps, fov_mask: Mask) -> tuple[FloatArray, float] | None:
    """Return the (x, y) centre and the radius of the largest circle inside the predicted disc.

    Unlike the outline, it does not follow a tail of the prediction into adjacent glare. It is None
    if the disc is absent or uncertain.
    """
    probability = _select_candidate(maps.probabilities[DISC_INDEX] * fov_mask, MIN_DISC_PROBABILITY)
    if probability is None:
        return None
    is_disc = np.pad(probability > probability.max() / 2, 1)
    depths = cv2.distanceTransform(is_disc.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    depths = depths[1:-1, 1:-1]
    centre = np.argwhere(depths >= CORE_DEPTH_FRACTION * depths.max()).mean(0)[::-1] + 0.5
    return maps.map_to_photograph(centre), float(depths.max() * maps.pixel_size.mean())


def _fit_ellipse(moments: dict[str, float]) -> OpticDisc:
    """Return the ellipse of the same area and axes as a region, without its bulges on vessels."""
    centre = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    radius = math.sqrt(moments["m00"] / math.pi)
    covariance = [[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]
    shape = np.linalg.cholesky(covariance)
    shape *= radius / math.sqrt(np.linalg.det(shape))
    return OpticDisc(centre, 2 * radius, _UNIT_CIRCLE @ shape.T + centre)


def find_fovea(maps: ClassMaps, fov_mask: Mask, disc: OpticDisc | None) -> Point | None:
    """Return the fovea's (x, y), or None if it is absent, uncertain or too close to `disc`."""
    probability = _select_candidate(
        maps.probabilities[FOVEA_INDEX] * fov_mask, MIN_FOVEA_PROBABILITY
    )
    if probability is None:
        return None
    moments = cv2.moments(probability)
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    x, y = maps.map_to_photograph(centroid).tolist()
    if disc and disc.compute_relative_distance((x, y)) < MIN_FOVEA_DISTANCE_DIAMETERS:
        return None
    return x, y


def compute_left_eye_log_odds(maps: ClassMaps, fov_mask: Mask) -> float:
    """Return the network's log-odds of a left eye, from its mean probability in `fov_mask`."""
    probability = cv2.mean(maps.probabilities[LEFT_EYE_INDEX], fov_mask.view(np.uint8))[0]
    probability = min(max(probability, 1 - MAX_VIEW_PROBABILITY), MAX_VIEW_PROBABILITY)
    return math.log(probability / (1 - probability)) if fov_mask.any() else 0


def find_eye(left_log_odds: float, disc: OpticDisc | None, fovea: Point | None) -> Eye | None:
    """Return `L` or `R` from the network's log-odds and the landmarks, or None if uncertain."""
    if disc and fovea:
        offset_x, offset_y = np.subtract(fovea, disc.centre)
        if abs(offset_x) < abs(offset_y):
            return None
        # In a left eye, the fovea is to the right of the disc.
        left_log_odds += math.copysign(LANDMARK_LOG_ODDS, offset_x)
    if not (disc or fovea) or abs(left_log_odds) < MIN_EYE_LOG_ODDS:
        return None
    return "L" if left_log_odds > 0 else "R"


def is_nasal(point: Point, disc: OpticDisc, eye: Eye) -> bool:
    """Return whether `point` is on the side of `disc` where the fovea of `eye` cannot be."""
    return (point[0] > disc.centre[0]) != (eye == "L")


def _select_candidate(probability: FloatArray, min_peak: float) -> FloatArray | None:
    """Return `probability` with all but its strongest component zeroed, if that is certain."""
    if probability.max() < min_peak:
        return None
    is_candidate = probability > min_peak / 4
    labels = cv2.connectedComponents(is_candidate.view(np.uint8))[1]
    masses = np.bincount(labels[is_candidate], probability[is_candidate] ** 2)
    selected = probability * (labels == masses.argmax())
    is_certain = (
        masses.max() >= MIN_CANDIDATE_FRACTION * masses.sum()
        and np.count_nonzero(selected >= min_peak) >= MIN_CANDIDATE_AREA_PX
    )
    return selected if is_certain else None
