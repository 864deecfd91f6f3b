"""The agreement of measures with those of annotations, their repeatability, and their speed."""

import argparse
import shlex
import statistics
import subprocess
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from harness import measure_seconds, report_targets

from retina_vessels import Segmenter, measure, measure_mask
from retina_vessels.data.datasets import find_samples
from retina_vessels.evaluation.evaluator import exclude_training_images
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.io import encode_png
from retina_vessels.measurement.agreement import compute_agreement
from retina_vessels.measurement.vessel_metrics import Measures, measure_vessels
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.transforms.resampling import resize_image
from retina_vessels.types import RgbImage

MEASURE_NAMES = (
    *("vessel_density", "length_density", "fractal_dimension", "centre_line_fractal_dimension"),
    *("width_median_relative", "tortuosity_median", "curvature_median", "branch_points"),
    "branching_angle_median",
)
TARGET_NAMES = ("vessel_density", "fractal_dimension", "tortuosity_median")


def measure_rotated(segmenter: Segmenter, image: RgbImage) -> Measures:
    """Measure `image` and its field of view, rotated by 30° on a canvas that crops nothing."""
    side, (x, y) = round(max(image.shape) * 1.25), (image.shape[1] / 2, image.shape[0] / 2)
    shift = np.array([[0, 0, side / 2 - x], [0, 0, side / 2 - y]])
    matrix = cv2.getRotationMatrix2D((x, y), 30, 1) + shift
    rotated = cv2.warpAffine(image, matrix, (side, side), flags=cv2.INTER_CUBIC)
    fov = locate_fundus(image).fov.apply_affine(matrix)
    return measure_vessels(segmenter(rotated).mask, fov, rotated)[0]


def check_agreement(segmenter: Segmenter, directories: list[Path]) -> list[tuple[str, bool]]:
    """Compare predictions with annotations, and with rotated and rescaled copies."""
    checks, changes = [], defaultdict(list)
    for directory in directories:
        rows = []
        for sample in exclude_training_images(segmenter, find_samples([directory], "test")):
            image, truth, _ = sample.read()
            smaller = resize_image(image, tuple(round(0.7 * side) for side in truth.shape))
            cases = [(image, None), (image, truth), (smaller, None)]
            measured = [measure(*case, segmenter=segmenter).measures for case in cases]
            measured.append(measure_rotated(segmenter, image))
            rows.append(
                [[getattr(measures, name) for measures in measured] for name in MEASURE_NAMES]
            )
        for name, values in zip(MEASURE_NAMES, np.transpose(rows, (1, 0, 2)), strict=True):
            agreement = compute_agreement(values[:, :2])
            absolute, consistent = np.array([agreement.icc, agreement.icc_consistency], float)
            bias = values[:, 0].mean() / values[:, 1].mean() - 1
            changes[name].append(np.abs(values[:, 2:] / values[:, :1] - 1))
            print(
                f"{directory.name} {name}: ICC {absolute:.2f} ({consistent:.2f}), bias {bias:+.1%}"
            )
            if name in TARGET_NAMES:
                checks.append(
                    (f"{directory.name} {name}: ICC {absolute:.2f} (0.9)", absolute >= 0.9)
                )
    for name, parts in changes.items():
        rescaling, rotation = np.median(np.concatenate(parts), axis=0)
        print(f"{name}: median change {rotation:.2%} rotated, {rescaling:.2%} rescaled")
    return checks


def check_speed(directory: Path, peer: str | None, count: int) -> list[tuple[str, bool]]:
    """Time `measure_mask` on `count` annotations, and the `peer` command on the same masks."""
    times = []
    with tempfile.TemporaryDirectory() as masks:
        for sample in find_samples([directory], "test")[:count]:
            image, truth, _ = sample.read()
            Path(masks, f"{sample.name}.png").write_bytes(encode_png(truth))
            times.append(measure_seconds(partial(measure_mask, truth, locate_fundus(image).fov)))
        median_seconds = statistics.median(times)
        size = "×".join(map(str, truth.shape[::-1]))
        checks = [
            (
                f"{median_seconds:.3f} s for a {size} mask, at most {max(times):.3f} (0.2)",
                median_seconds < 0.2,
            )
        ]
        if peer:
            arguments = [part.replace("{masks}", masks) for part in shlex.split(peer)]
            peer_seconds = measure_seconds(partial(subprocess.run, arguments, check=True))
            ratio = peer_seconds / sum(times)
            checks.append(
                (f"{ratio:.0f}× the peer's {peer_seconds / count:.1f} s a mask (10×)", ratio >= 10)
            )
    return checks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*", help="data sets for the agreement")
    parser.add_argument("--speed", type=Path, help="a data set whose annotations are timed")
    parser.add_argument("--peer", help="a command that measures each PNG in {masks}")
    parser.add_argument("--count", type=int, default=5)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="such as a retrained one's file")
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    speed_checks = (
        check_speed(arguments.speed, arguments.peer, arguments.count) if arguments.speed else []
    )
    segmenter = Segmenter.load(arguments.model, scale=arguments.scale)
    report_targets(*speed_checks, *check_agreement(segmenter, arguments.data))


if __name__ == "__main__":
    main()
