"""The path along a vessel through a grader's clicks, at the working scale."""

from functools import cache

import cv2
import numpy as np
from scipy import ndimage
from skimage.graph import MCP_Geometric

from retina_vessels.editing.context import EditingContext
from retina_vessels.editing.path_refinement import PathEstimate, extend_path, refine_path
from retina_vessels.errors import EditError
from retina_vessels.types import FloatArray, Mask

# All lengths are in working pixels. The weights were chosen on training photographs.
# The standard deviation of a click's lateral error, and of the joint between two legs.
CLICK_SIGMA_PX = 1.7
JOINT_SIGMA_PX = 0.25
# A click this close to the field of view counts as inside it.
MAX_FOV_DISTANCE_PX = 5
# Added to the log likelihood of a leg that stays near the straight line between its clicks.
STRAIGHT_LEG_BONUS = 1
# The network's score is a concave, saturating function of its probability, so that a path along a
# faint vessel does not detour through the nearest large one.
SATURATION_PROBABILITY = 0.5
PROBABILITY_EXPONENT = 0.3
LINE_WEIGHT = 0.25
LINE_GAIN = 10
MIN_VESSELNESS = 0.04
GUIDE_SIGMA_PX = 4


def find_vessel_path(context: EditingContext, clicks: FloatArray) -> PathEstimate:
    """Connect K×2 (x, y) `clicks` in order. Each moves sideways onto the vessel.

    Each leg is refined around two guides, and the more likely result is kept. The minimum-cost
    path follows a winding vessel, but can detour through a clearer one nearby. The straight line
    cannot.

    Raises:
        EditError: a click is outside the field of view.
    """
    clicks = np.array([_move_into_fov(context.fov_mask, click) for click in clicks])
    legs: list[PathEstimate] = []
    for end in clicks[1:]:
        start = legs[-1].points[-1] if legs else clicks[0]
        sigmas = JOINT_SIGMA_PX if legs else CLICK_SIGMA_PX, CLICK_SIGMA_PX
        ends = np.array([start, end])
        straight, winding = (
            refine_path(context, guide, sigmas) for guide in (ends, _search_guide(context, ends))
        )
        is_straight = straight.log_likelihood + STRAIGHT_LEG_BONUS > winding.log_likelihood
        legs.append(straight if is_straight else winding)
    return PathEstimate(
        np.concatenate([leg.points for leg in legs]),
        np.concatenate([leg.deviations for leg in legs]),
        sum(leg.log_likelihood for leg in legs),
    )


def _move_into_fov(fov_mask: Mask, click: FloatArray) -> FloatArray:
    """Return the (x, y) `click`, moved to the nearest pixel of `fov_mask` if it is outside."""
    origin = np.maximum(np.rint(click).astype(int) - MAX_FOV_DISTANCE_PX, 0)
    stop = np.maximum(np.rint(click).astype(int) + MAX_FOV_DISTANCE_PX + 1, 0)
    pixels = np.argwhere(fov_mask[origin[1] : stop[1], origin[0] : stop[0]])[:, ::-1] + origin
    if not len(pixels):
        raise EditError("a point is outside the field of view: click inside the field of view")
    distances = np.abs(pixels - click).max(1)
    return click if distances.min() <= 0.5 else pixels[distances.argmin()]


def _search_guide(context: EditingContext, ends: FloatArray) -> FloatArray:
    """Return the smoothed minimum-cost path between the 2×2 (x, y) `ends`."""
    pixels = np.clip(np.rint(ends), 0, np.array(context.fov_mask.shape[::-1]) - 1).astype(int)
    margin = int(24 + 0.35 * np.hypot(*(ends[1] - ends[0])))
    origin, stop = np.maximum(pixels.min(0) - margin, 0), pixels.max(0) + margin + 1
    window = slice(origin[1], stop[1]), slice(origin[0], stop[0])
    cost = _compute_cost(context.probability[window], context.darkness[window])
    cost[~context.fov_mask[window]] = 1 / MIN_VESSELNESS
    start, end = (pixels - origin)[:, ::-1]
    search = MCP_Geometric(cost)
    search.find_costs([start], [end])
    interior = np.array(search.traceback(end))[1:-1, ::-1] + origin
    # Point reflection keeps both ends in position.
    padding = 4 * GUIDE_SIGMA_PX
    path = extend_path(np.vstack([ends[0], interior, ends[1]]), padding)
    return ndimage.gaussian_filter1d(path, GUIDE_SIGMA_PX, axis=0)[padding:-padding]


def _compute_cost(probability: FloatArray, darkness: FloatArray) -> FloatArray:
    """Return a cost that is low where the network or a line filter indicates a vessel's middle."""
    blurred = cv2.GaussianBlur(probability, (0, 0), 0.7)
    network_score = np.minimum(blurred / SATURATION_PROBABILITY, 1) ** PROBABILITY_EXPONENT
    depth = cv2.distanceTransform((probability > 0.5).view(np.uint8), cv2.DIST_L2, 5)
    max_depth = cv2.dilate(depth, np.ones((7, 7), np.uint8))
    eccentricity = np.where(depth > 0, 1 - depth / np.maximum(max_depth, 1), max_depth > 0)
    # A line is darker than both its flanks, which the edge of a lesion is not.
    responses = [
        np.minimum(cv2.filter2D(darkness, -1, left), cv2.filter2D(darkness, -1, right))
        for left, right in _build_line_kernels()
    ]
    line_score = np.tanh(LINE_GAIN * np.maximum(np.max(responses, axis=0), 0))
    # The central reflex of a wide vessel would move the line filter's maximum to its sides.
    line_score = np.where(max_depth < 2.5, line_score, depth > 0)
    vesselness = (network_score + LINE_WEIGHT * line_score) * (1 - 0.5 * eccentricity)
    return 1 / (MIN_VESSELNESS + vesselness.astype(np.float64))


@cache
def _build_line_kernels() -> list[list[FloatArray]]:
    """Return, for eight angles, two filters: a thin line minus its left or its right flank."""
    y, x = np.mgrid[-6:7, -6:7]
    kernels = []
    for angle in np.linspace(0, np.pi, 8, endpoint=False):
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        # The filters' length averages out noise.
        line, *flanks = (
            np.exp(-((along / 4) ** 2 + (across - offset) ** 2) / 2) for offset in (0, -3, 3)
        )
        kernels.append([line / line.sum() - flank / flank.sum() for flank in flanks])
    return kernels
