"""The accuracy of traces, and the F1 gained at uncertain regions, with a simulated grader."""

import argparse
import contextlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from harness import report_targets
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from simulated_grader import Grader, iter_uncovered_runs, resize_to_working_scale

from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.editing import (
    EditingContext,
    Patch,
    UncertainRegion,
    find_uncertain_regions,
    trace_vessel_path,
)
from retina_vessels.editing.tracing import find_centerline
from retina_vessels.errors import EditError
from retina_vessels.types import FloatArray, Mask

REGION_COUNT = 20
WAYPOINT_COUNTS = {"two clicks": 0, "steered": 3}
# In working pixels.
MAX_CLICK_ERROR_PX = 4
MIN_MISSED_LENGTH_PX = 12


def measure_trace_errors(grader: Grader, context: EditingContext) -> list[tuple[float, float]]:
    """Trace each annotated segment of 50 to 300 px.

    Returns:
        The mean and the 95th percentile of the distances between each trace and its centre line.
    """
    errors = []
    for points in grader.true_centerlines:
        if not 50 <= np.hypot(*np.diff(points, axis=0).T).sum() <= 300:
            continue
        try:
            path, _ = find_centerline(context, *grader.simulate_clicks(points[[0, -1]]))
        except EditError:
            errors.append((np.inf, np.inf))
            continue
        pairwise = cdist(points, path)
        distances = np.concatenate([pairwise.min(0), pairwise.min(1)])
        errors.append((distances.mean(), np.percentile(distances, 95)))
    return errors


def trace_run(grader: Grader, run: FloatArray, max_waypoint_count: int) -> Patch:
    """Trace a centre line with imprecise clicks, and add a waypoint wherever the trace strays."""

    def click_near(index: int) -> FloatArray:
        # Uniform in a disc.
        radius, angle = np.sqrt(grader.rng.random()), grader.rng.uniform(0, 2 * np.pi)
        offset = MAX_CLICK_ERROR_PX * radius * np.array([np.cos(angle), np.sin(angle)])
        return grader.simulate_clicks(run[index] + offset, sigma=0)

    start, end = click_near(0), click_near(-1)
    waypoints: dict[int, FloatArray] = {}
    for _ in range(max_waypoint_count):
        ordered = [waypoints[index] for index in sorted(waypoints)]
        distances = cdist(run, find_centerline(grader.context, start, end, ordered)[0]).min(1)
        if distances.max() <= MAX_CLICK_ERROR_PX:
            break
        index = int(distances.argmax())
        waypoints[index] = click_near(index)
    return trace_vessel_path(grader.context, start, end, [waypoints[i] for i in sorted(waypoints)])


def trace_missed_vessels(grader: Grader, max_waypoint_count: int) -> list[float]:
    """Trace every missed vessel, with no undo.

    Returns:
        The number of pixels added, how many of them are vessel, how many are within one working
        pixel of a vessel, and the change of F1.
    """
    mask, truth = grader.mask.copy(), grader.truth
    working_mask = resize_to_working_scale(grader.context, mask)
    for run in iter_uncovered_runs(grader.true_centerlines, working_mask):
        if len(run) >= MIN_MISSED_LENGTH_PX:
            with contextlib.suppress(EditError):
                patch = trace_run(grader, run, max_waypoint_count)
                mask[patch.box] |= patch.pixels
    distances = cv2.distanceTransform((~truth).view(np.uint8), cv2.DIST_L2, 5)[mask & ~grader.mask]
    before, after = (2 * (m & truth).sum() / (m.sum() + truth.sum()) for m in (grader.mask, mask))
    near_count = np.count_nonzero(distances * grader.context.zoom <= 1)
    return [len(distances), np.count_nonzero(distances == 0), near_count, after - before]


def record_progress(
    grader: Grader, regions: list[UncertainRegion], fov_mask: Mask
) -> list[tuple[int, int, int]]:
    """Return the clicks, and the numerator and denominator of F1, after each region."""
    grader, truth = replace(grader, mask=grader.mask.copy()), grader.truth & fov_mask
    rows = []
    for index in range(REGION_COUNT + 1):
        denominator = np.count_nonzero(grader.mask & fov_mask) + np.count_nonzero(truth)
        rows.append((grader.clicks, 2 * np.count_nonzero(grader.mask & truth), denominator))
        if index < min(REGION_COUNT, len(regions)):
            grader.correct(regions[index])
    return rows


def check_traces(dataset: str, results: dict[str, list[FloatArray]]) -> list[tuple[str, bool]]:
    """Print the trace accuracy of one data set, and return its checks."""
    errors = np.concatenate(results["errors"])
    mean_fraction, percentile_fraction = np.mean(errors <= 2, axis=0)
    unaided_fraction = np.mean(np.concatenate(results["unaided errors"])[:, 0] <= 2)
    print(f"{dataset}: within 2 px over 95% of their length, {percentile_fraction:.1%} of traces")
    print(f"{dataset}: within 2 px on average without the network, {unaided_fraction:.1%}")
    text = f"{dataset}: {mean_fraction:.1%} of {len(errors)} traces are within 2 px on average"
    return [(f"{text} (90%)", mean_fraction >= 0.9)]


def check_missed_vessels(name: str, rows: list[FloatArray]) -> list[tuple[str, bool]]:
    """Print the results of `trace_missed_vessels` over several photographs. Return the checks."""
    added, correct, near, f1_gain = np.mean(rows, axis=0)
    print(f"{name}: {near / added:.1%} of added pixels are within 1 px; F1 {f1_gain:+.4f}")
    gains = np.array([gain for added_count, *_, gain in rows if added_count])
    values = (
        ("of the pixels added for missed vessels are vessel", correct / added, 0.7),
        (f"of {len(gains)} photographs gain F1 from those traces", np.mean(gains > 0), 0.9),
    )
    return [
        (f"{name}: {v:.1%} {text} ({target:.0%})", bool(v >= target)) for text, v, target in values
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1, help="use every Nth test photograph")
    parser.add_argument("--plot", type=Path, help="an image file for F1 against clicks")
    parser.add_argument("--missed-only", action="store_true", help="only trace missed vessels")
    arguments = parser.parse_args()
    segmenter, rng = Segmenter.load(), np.random.default_rng(0)
    results_by_dataset: dict[str, dict[str, list[FloatArray]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for sample in find_samples(arguments.data, "test")[:: arguments.every]:
        image, truth, fov_mask = sample.read()
        result = segmenter(image, force=True)
        fov_mask = result.field_of_view if fov_mask is None else fov_mask
        context = EditingContext.from_segmentation(result)
        unaided_context = replace(context, probability=0 * context.probability)
        grader = Grader(context, truth, result.mask, rng)
        results = results_by_dataset[sample.dataset]
        for name, count in WAYPOINT_COUNTS.items():
            results[name].append(np.array(trace_missed_vessels(grader, count)))
        if arguments.missed_only:
            continue
        for name, each in (("errors", context), ("unaided errors", unaided_context)):
            results[name].append(np.reshape(measure_trace_errors(grader, each), (-1, 2)))
        uncertain = find_uncertain_regions(context, REGION_COUNT)
        centres = context.to_native(
            rng.choice(np.argwhere(context.fov_mask), REGION_COUNT)[:, ::-1]
        )
        random = [
            replace(region, x=x, y=y) for region, (x, y) in zip(uncertain, centres, strict=False)
        ]
        for name, regions in (("uncertain", uncertain), ("random", random)):
            results[name].append(np.array(record_progress(grader, regions, fov_mask)))

    figure = Figure(figsize=(4 * len(results_by_dataset), 3.4), layout="constrained")
    checks = []
    for index, (dataset, results) in enumerate(results_by_dataset.items(), start=1):
        for name in WAYPOINT_COUNTS:
            checks += check_missed_vessels(f"{dataset}, {name}", results[name])
        if arguments.missed_only:
            continue
        checks += check_traces(dataset, results)
        axes = figure.add_subplot(
            1, len(results_by_dataset), index, title=dataset, xlabel="clicks per image", ylabel="F1"
        )
        gains = {}
        for name in ("uncertain", "random"):
            clicks, numerator, denominator = np.mean(results[name], axis=0).T
            f1 = numerator / denominator
            axes.plot(clicks, f1, ".-", label=f"{name} regions")
            gains[name] = f1[5] - f1[0]
            steps = (
                f"{n} regions, {clicks[n]:.0f} clicks: {f1[n]:.4f}"
                for n in (0, 5, 10, REGION_COUNT)
            )
            print(f"{dataset} {name}", *steps, sep=" | ")
        axes.legend()
        text = f"{dataset}: 5 uncertain regions gain {gains['uncertain'] / gains['random']:.1f}×"
        checks.append((f"{text} random (2×)", gains["uncertain"] >= 2 * gains["random"]))
    if arguments.plot:
        figure.savefig(arguments.plot, dpi=100)
    report_targets(*checks)


if __name__ == "__main__":
    main()
