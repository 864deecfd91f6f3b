"""A simulated grader, who knows the annotation and edits with the trace and remove tools only."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from retina_vessels.editing import (
    EditingContext,
    Patch,
    UncertainRegion,
    remove_branch,
    trace_vessel_path,
)
from retina_vessels.editing.context import WORKING_DIAMETER_PX
from retina_vessels.errors import EditError
from retina_vessels.morphology import VesselGraph
from retina_vessels.types import FloatArray, Mask

# In working pixels: the standard deviation of a click, and the shortest error that is corrected.
CLICK_SIGMA_PX = 0.7
MIN_ERROR_LENGTH_PX = 6


def resize_to_working_scale(context: EditingContext, mask: Mask) -> Mask:
    """Resize a native `mask` with a low threshold, which keeps its thin vessels."""
    return context.crop_params.to_working_scale(mask * np.uint8(255)) > 80


def list_centerlines(working_mask: Mask) -> list[FloatArray]:
    """Return the ordered integer (x, y) pixels of each segment of a working-scale mask."""
    graph = VesselGraph.from_mask(working_mask, WORKING_DIAMETER_PX)
    return [segment.points.astype(int) for segment in graph.segments]


def iter_uncovered_runs(centerlines: list[FloatArray], working_mask: Mask) -> Iterator[FloatArray]:
    """Yield each run of `centerlines` that is over a pixel away from `working_mask`."""
    is_covered = cv2.dilate(working_mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    for points in centerlines:
        boundaries = np.flatnonzero(np.diff(is_covered[points[:, 1], points[:, 0]])) + 1
        yield from (run for run in np.split(points, boundaries) if not is_covered[*run[0][::-1]])


@dataclass
class Grader:
    """Edits `mask` in place towards `truth`, and counts the `clicks`."""

    context: EditingContext
    truth: Mask
    mask: Mask
    rng: Generator
    clicks: int = 0

    def __post_init__(self) -> None:
        self.working_truth = resize_to_working_scale(self.context, self.truth)
        self.true_centerlines = list_centerlines(self.working_truth)

    def simulate_clicks(self, points: FloatArray, sigma: float = CLICK_SIGMA_PX) -> FloatArray:
        """Map working-scale `points` to the photograph, with Gaussian noise."""
        native = self.context.to_native(points + self.rng.normal(0, sigma, points.shape))
        return np.clip(native, 0, np.array(self.truth.shape[::-1]) - 1)

    def correct(self, region: UncertainRegion) -> None:
        """Trace each missing run inside `region`, and remove each false one."""
        centre = self.context.to_working((region.x, region.y))
        half_side = region.side * self.context.zoom / 2
        working_mask = resize_to_working_scale(self.context, self.mask)
        missing_runs = iter_uncovered_runs(self.true_centerlines, working_mask)
        false_runs = iter_uncovered_runs(list_centerlines(working_mask), self.working_truth)
        for runs, is_addition in ((missing_runs, True), (false_runs, False)):
            for run in runs:
                visible = run[(np.abs(run - centre) <= half_side).all(1)]
                if len(visible) >= MIN_ERROR_LENGTH_PX:
                    self._edit_run(visible, is_addition)

    def _edit_run(self, run: FloatArray, is_addition: bool) -> None:
        self.clicks += 2 if is_addition else 1
        try:
            if is_addition:
                patch = trace_vessel_path(self.context, *self.simulate_clicks(run[[0, -1]]))
            else:
                click = self.simulate_clicks(run[len(run) // 2])
                patch = remove_branch(self.mask, click, self.context.zoom)
        except EditError:
            return
        self._apply_or_undo(patch, is_addition)

    def _apply_or_undo(self, patch: Patch, is_addition: bool) -> None:
        """Apply `patch`, unless most of its changes are wrong: undoing it costs one click."""
        changed = patch.pixels & (self.mask[patch.box] != is_addition)
        if (self.truth[patch.box][changed] == is_addition).sum() >= changed.sum() / 2:
            self.mask[patch.box][changed] = is_addition
        else:
            self.clicks += 1
