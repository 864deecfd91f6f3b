"""Remove the false branch, or the small isolated component, under one click."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.editing.context import WORKING_DIAMETER_PX, Patch, check_point
from retina_vessels.errors import EditError
from retina_vessels.morphology import VesselGraph
from retina_vessels.transforms.resampling import resize_image
from retina_vessels.types import FloatArray, Mask

# All lengths are in working pixels.
MAX_CLICK_DISTANCE_PX = 6
# A component with a shorter diagonal is removed whole, even if it branches.
MAX_SMALL_COMPONENT_PX = 40
# The patch extends this far around the branch, so that no faint edge remains.
PATCH_MARGIN_PX = 2
# Half the side of the window that is tried first. The cost grows with the window's area.
WINDOW_RADIUS_PX = 160


def remove_branch(mask: Mask, point: ArrayLike, zoom: float) -> Patch:
    """Find the pixels to clear for a click on a false vessel.

    Args:
        mask: the current H×W bool mask, at the photograph's size.
        point: the click's (x, y).
        zoom: working pixels per pixel of `mask`, as in `EditingContext.zoom`.

    Returns:
        The branch up to its junctions, or the whole component if that is small.

    Raises:
        EditError: `point` is outside the mask, or not near a branch.
    """
    check_point(point, mask.shape)
    radius = int(WINDOW_RADIUS_PX / zoom)
    left, top = (max(int(centre) - radius, 0) for centre in np.asarray(point))
    window = mask[top : top + 2 * radius, left : left + 2 * radius]
    patch = _find_removal_patch(window, np.subtract(point, (left, top)), zoom)
    patch = Patch(patch.left + left, patch.top + top, patch.pixels)
    margin = 3 * MAX_CLICK_DISTANCE_PX / zoom
    is_clear_of_window_edge = all(
        (start == 0 or span.start - start > margin)
        and (start + size == mask_size or start + size - span.stop > margin)
        for span, start, size, mask_size in zip(
            patch.box, (top, left), window.shape, mask.shape, strict=True
        )
    )
    return patch if is_clear_of_window_edge else _find_removal_patch(mask, point, zoom)


def _find_removal_patch(mask: Mask, point: ArrayLike, zoom: float) -> Patch:
    stride = max(1, int(1 / zoom))
    pooled = _max_pool(mask, stride)
    # Pooled pixels per working pixel.
    scale = 1 / (zoom * stride)
    click = (np.asarray(point)[::-1] + 0.5) / stride - 0.5
    _, labels, stats, _ = cv2.connectedComponentsWithStats(pooled.view(np.uint8))
    label = labels[_find_nearest_pixel(pooled, click, MAX_CLICK_DISTANCE_PX * scale)]
    left, top, width, height, _ = stats[label]
    margin = int(PATCH_MARGIN_PX * scale) + 2
    origin = np.maximum((top - margin, left - margin), 0)
    box = slice(origin[0], top + height + margin), slice(origin[1], left + width + margin)

    removal_mask = labels[box] == label
    if np.hypot(width, height) > MAX_SMALL_COMPONENT_PX * scale:
        removal_mask = _select_branch(removal_mask, click - origin, WORKING_DIAMETER_PX * scale)
    is_near = _compute_distance_to(removal_mask) <= PATCH_MARGIN_PX * scale
    removal_mask |= is_near & (_compute_distance_to(pooled[box] & ~removal_mask) > 1.5)

    left, top, width, height = cv2.boundingRect(removal_mask.view(np.uint8))
    pixels = removal_mask[top : top + height, left : left + width]
    pixels = pixels.repeat(stride, 0).repeat(stride, 1)
    top, left = ((origin + np.array([top, left])) * stride).tolist()
    return Patch(left, top, pixels[: mask.shape[0] - top, : mask.shape[1] - left])


def _max_pool(mask: Mask, stride: int) -> Mask:
    """Set a block if any of its pixels is set, so that thin vessels stay connected."""
    padded = np.pad(mask, [(0, -side % stride) for side in mask.shape]) * np.uint8(255)
    return resize_image(padded, (len(padded) // stride, padded.shape[1] // stride)) > 0


def _select_branch(component: Mask, click: FloatArray, fov_diameter: float) -> Mask:
    """Return the pixels of the segment of `component` that is nearest to `click` (row, column)."""
    graph = VesselGraph.from_mask(component, fov_diameter)
    if len(graph.segments) < 2:
        return component
    segment_map, centerlines = graph.assign_pixels(component), graph.draw_centerlines()
    index = segment_map[_find_nearest_pixel(component, click, np.inf)]
    remainder = component & (segment_map != index)
    # Fragments that the cut leaves without a centre line are removed too.
    _, labels = cv2.connectedComponents(remainder.view(np.uint8))
    kept_labels = labels[remainder & (centerlines >= 0) & (centerlines != index)]
    return component & ~np.isin(labels, kept_labels)


def _compute_distance_to(mask: Mask) -> FloatArray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)


def _find_nearest_pixel(mask: Mask, point: FloatArray, max_distance: float) -> tuple[int, int]:
    pixels = np.argwhere(mask)
    distances = np.hypot(*(pixels - point).T)
    if not len(pixels) or distances.min() > max_distance:
        raise EditError("there is no vessel at that point: click on the branch to remove")
    return tuple(pixels[distances.argmin()].tolist())
