"""Trace the vessel between two clicks, and draw it at its measured width."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.editing.context import EditingContext, Patch, check_point
from retina_vessels.editing.path_search import find_vessel_path
from retina_vessels.editing.width_fitting import fit_vessel
from retina_vessels.errors import EditError
from retina_vessels.types import FloatArray

MAX_WAYPOINT_COUNT = 32
# A disc of this radius contains a pixel centre wherever it lies, so a trace stays connected.
_MIN_DISC_RADIUS_PX = 0.75


def trace_vessel_path(
    context: EditingContext, start: ArrayLike, end: ArrayLike, waypoints: Sequence[ArrayLike] = ()
) -> Patch:
    """Find the pixels to add for the vessel between two clicks.

    Args:
        context: the photograph's editing context.
        start: the first click's (x, y). Each click snaps to a vessel within about 5 working pixels.
        end: the last click's (x, y).
        waypoints: up to `MAX_WAYPOINT_COUNT` further clicks that the path passes, in order.

    Raises:
        EditError: a click is outside the field of view, or there are too many `waypoints`.
    """
    path, radii = find_centerline(context, start, end, waypoints)
    shape = context.crop_params.native_shape
    return _draw_vessel(context.to_native(path), radii / context.zoom, shape)


def find_centerline(
    context: EditingContext, start: ArrayLike, end: ArrayLike, waypoints: Sequence[ArrayLike] = ()
) -> tuple[FloatArray, FloatArray]:
    """Return the N×2 (x, y) points and N radii of `trace_vessel_path`, at the working scale."""
    if len(waypoints) > MAX_WAYPOINT_COUNT:
        raise EditError(f"expected at most {MAX_WAYPOINT_COUNT} waypoints, got {len(waypoints)}")
    clicks = [start, *waypoints, end]
    for click in clicks:
        check_point(click, context.crop_params.native_shape)
    return fit_vessel(context, find_vessel_path(context, context.to_working(np.array(clicks))))


def _draw_vessel(path: FloatArray, radii: FloatArray, shape: tuple[int, int]) -> Patch:
    """Draw overlapping discs along `path`. Their number does not depend on the resolution."""
    margin = radii.max() + 2
    origin = np.maximum(path.min(0) - margin, 0).astype(int)
    stop = np.minimum(path.max(0) + margin + 1, shape[::-1]).astype(int)
    pixels = np.zeros((stop - origin)[::-1], bool)
    radii = np.maximum(radii, _MIN_DISC_RADIUS_PX)
    # In units of half the local radius, which is the spacing of the discs.
    positions = np.r_[0, np.cumsum(np.hypot(*np.diff(path, axis=0).T) / (0.5 * radii[1:]))]
    disc_positions = np.linspace(0, positions[-1], int(positions[-1]) + 2)
    discs = (
        np.interp(disc_positions, positions, values).tolist()
        for values in (*(path - origin).T, radii)
    )
    columns, rows = np.arange(pixels.shape[1]), np.arange(len(pixels))[:, None]
    for x, y, radius in zip(*discs, strict=True):
        box = tuple(slice(max(int(c - radius), 0), int(c + radius) + 2) for c in (y, x))
        pixels[box] |= (rows[box[0]] - y) ** 2 + (columns[box[1]] - x) ** 2 <= radius**2
    return Patch(int(origin[0]), int(origin[1]), pixels)
