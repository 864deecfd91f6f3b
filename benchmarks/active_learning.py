"""F1 against labelling effort for each strategy, through a real server. Run it again to resume.

A seed draws a pool from FIVES' training photographs. A simulated grader takes what the server
assigns, and corrects it to match the annotation. The server retrains, with its promotion check, and
the serving version is scored on test photographs. All images are resized to about the working
scale, and the jobs are short.
"""

import argparse
import functools
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from active_learning_report import QUARTER, ROUNDS, WHOLE_COUNT, write_report
from harness import report_targets, resize_sample
from initial_weights import add_weights_option, replace_pretrained_weights
from region_loop import AnnotationGrader, Correction, serve_study

from retina_vessels import Segmenter
from retina_vessels.io import encode_png, read_mask, read_photograph
from retina_vessels.learning.active.acquisition import (
    compute_acquisition_score,
    compute_feature_vector,
)
from retina_vessels.models.registry import DEFAULT_MODEL, get_weights_path
from retina_vessels.quality.image_quality import ImageQuality
from retina_vessels.server.background import AcquisitionScorer
from retina_vessels.studies import Study
from retina_vessels.utils.files import compute_sha256, write_atomically
from retina_vessels.utils.process_setup import retain_freed_memory

IMAGE_WIDTH_PX = 800
SPLIT_SIZES = {"train": 80, "test": 24}
SPLIT_SEED = 99
POOL_SIZE = 48
# Their annotations are empty, or another photograph's.
FAULTY_NAMES = {"train": {"447_G", "448_G"}, "test": {"23_A"}}
ROUND_COUNT = 5
ROUND_IMAGE_COUNT = 8
# From the second round on, one label of each round is made wrong by the next of these.
CORRUPTIONS = np.fliplr, np.zeros_like, np.logical_not, np.flipud

Point = dict[str, Any]


def prepare_images(fives_directory: Path, output_directory: Path) -> None:
    """Write resized copies to `<split>/images` and `<split>/truth`, unless they exist."""
    for split, count in SPLIT_SIZES.items():
        source, target = fives_directory / split, output_directory / split
        if target.exists():
            continue
        paths = sorted((source / "Original").glob("*.png"))
        paths = [path for path in paths if path.stem not in FAULTY_NAMES[split]]
        staging = target.with_suffix(".partial")
        for index in np.random.default_rng(SPLIT_SEED).permutation(len(paths))[:count]:
            path = paths[index]
            if (staging / "truth" / path.name).exists():
                continue
            truth = read_mask(source / "Ground truth" / path.name)
            arrays = resize_sample(read_photograph(path).pixels, truth, IMAGE_WIDTH_PX)
            for kind, array in zip(("images", "truth"), arrays, strict=True):
                write_atomically(staging / kind / path.name, encode_png(array))
        staging.rename(target)


@functools.cache
def load_segmenter() -> Segmenter:
    """Load the initial model."""
    return Segmenter.load(device="cpu")


@functools.cache
def score_image(path: Path) -> tuple[float, float, bytes]:
    """Return the initial model's scores of a photograph, which all studies share."""
    result = load_segmenter()(path, force=True)
    estimated_f1 = ImageQuality.from_segmentation(result).estimated_f1 or 0
    return compute_acquisition_score(result), estimated_f1, compute_feature_vector(result)


@functools.cache
def evaluate_weights(weights: Path, test_directory: Path) -> list[float]:
    """Return the F1 on each test photograph."""
    segmenter, scores = Segmenter.load(weights, device="cpu"), []
    for path in sorted((test_directory / "images").iterdir()):
        mask, truth = (
            segmenter(path, force=True).mask,
            read_mask(test_directory / "truth" / path.name),
        )
        scores.append(round(2 * float((mask & truth).sum() / (mask.sum() + truth.sum())), 5))
    return scores


def create_study(root: Path, image_directory: Path, strategy: str, seed: int) -> Study:
    """Create a study of the seed's pool, as it is once the server has scored it."""
    paths = sorted(image_directory.resolve().iterdir())
    indices = np.random.default_rng(seed).permutation(len(paths))[:POOL_SIZE]
    # The server's shuffle has no seed. A random draw from the pool is made here instead.
    for index in indices[: WHOLE_COUNT if strategy == "random" else None]:
        (root / paths[index].name).symlink_to(paths[index])
    study, scorer_id = Study(root), f"{DEFAULT_MODEL} 0"
    for row in study.rows():
        study.queue.set_score(
            row.id, row.signature, scorer_id, *score_image(image_directory / row.path)
        )
    AcquisitionScorer(study, "cpu", lambda: False).update_orders()
    return study


@dataclass
class Trial:
    """One served study, and the effort that has been spent on it."""

    study: Study
    grader: AnnotationGrader
    test_directory: Path
    area: float = 0
    corrected_pixels: int = 0
    image_count: int = 0

    def submit_label(self, correction: Correction) -> str | None:
        """Submit a label, and add its effort."""
        self.area += correction.area
        self.corrected_pixels += correction.corrected_pixels
        self.image_count += 1
        return self.grader.submit_label(correction)

    def measure_point(self, steps: int) -> Point:
        """Retrain, and score the version that then serves."""
        job = self.grader.retrain_model(steps)
        assert job["status"] == "DONE", job["message"]
        return {
            "images": self.image_count,
            "area": self.area,
            "corrected_pixels": self.corrected_pixels,
            "steps": steps,
            "message": job["message"],
            "left_out": sorted(job["left_out"]),
            "f1": evaluate_weights(self.study.models.weights(DEFAULT_MODEL), self.test_directory),
        }


def run_whole(trial: Trial, strategy: str, image_count: int, steps: int) -> Iterator[Point]:
    """Correct `image_count` whole photographs, and retrain once."""
    for _ in range(image_count):
        trial.submit_label(trial.grader.correct_next(strategy))
    yield trial.measure_point(steps)


def run_quarter(trial: Trial, baseline: Point, steps: int) -> Iterator[Point]:
    """Correct regions within a quarter of both efforts of `baseline`, and retrain once."""
    while trial.image_count < POOL_SIZE:
        correction = trial.grader.correct_next("regions")
        if (
            trial.area + correction.area > baseline["area"] / 4
            or trial.corrected_pixels + correction.corrected_pixels
            > baseline["corrected_pixels"] / 4
        ):
            break
        trial.submit_label(correction)
    yield trial.measure_point(steps)


def run_rounds(trial: Trial, steps: int) -> Iterator[Point]:
    """Correct regions and retrain, `ROUND_COUNT` times, with some wrong labels."""
    wrong_ids: list[str] = []
    suspect_ids: list[str] = []
    for round_index in range(ROUND_COUNT):
        for index in range(ROUND_IMAGE_COUNT):
            correction = trial.grader.correct_next("regions")
            if round_index and not index:
                mask = np.ascontiguousarray(CORRUPTIONS[round_index - 1](correction.mask))
                correction = replace(correction, mask=mask)
                wrong_ids.append(correction.image_id)
            if trial.submit_label(correction):
                suspect_ids.append(correction.image_id)
        yield trial.measure_point(steps) | {
            "wrong": sorted(wrong_ids),
            "suspect": sorted(suspect_ids),
        }


def run_experiment(name: str, seed: int, results: dict[str, Any], arguments: Any) -> list[Point]:
    """Run the experiment `<strategy> <effort>` in a new study, and return its points."""
    strategy, effort = name.split()
    pool_directory = arguments.out / "train"
    with tempfile.TemporaryDirectory() as root:
        study = create_study(Path(root), pool_directory / "images", strategy, seed)
        with serve_study(study) as url:
            grader = AnnotationGrader(url, pool_directory / "truth")
            trial = Trial(study, grader, arguments.out / "test")
            if name == ROUNDS:
                return list(run_rounds(trial, arguments.round_steps))
            if name == QUARTER:
                (baseline,) = results[f"random {WHOLE_COUNT}"][str(seed)]
                return list(run_quarter(trial, baseline, arguments.steps))
            return list(run_whole(trial, strategy, int(effort), arguments.steps))


def main() -> None:
    """Run the missing experiments, and report on all of them."""
    others = [
        f"{strategy} {WHOLE_COUNT}" for strategy in ("diverse", "uncertainty", "worst", "first")
    ]
    experiments = [f"random {WHOLE_COUNT}", QUARTER, ROUNDS, "random 4", *others]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the FIVES directory")
    parser.add_argument("--out", type=Path, default=Path("runs/active-learning"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--round-steps", type=int, default=50)
    parser.add_argument("--experiments", nargs="*", default=experiments, metavar="'STRATEGY COUNT'")
    add_weights_option(parser)
    arguments = parser.parse_args()
    weights = get_weights_path(DEFAULT_MODEL)
    if compute_sha256(weights) != compute_sha256(arguments.weights / weights.name):
        with replace_pretrained_weights(arguments.weights):
            sys.exit(subprocess.call([sys.executable, *sys.argv]))
    retain_freed_memory()
    prepare_images(arguments.data, arguments.out)
    results_path = arguments.out / "results.json"
    results = json.loads(results_path.read_text()) if results_path.exists() else {}
    if "initial" not in results:
        results["initial"] = evaluate_weights(weights, arguments.out / "test")
    runs = itertools.product(range(arguments.seeds), arguments.experiments)
    # The main comparison comes first, so that an interrupted run has it.
    for seed, name in sorted(runs, key=lambda run: run[1] not in experiments[:2]):
        if str(seed) not in results.setdefault(name, {}):
            points = results[name][str(seed)] = run_experiment(name, seed, results, arguments)
            write_atomically(results_path, json.dumps(results).encode())
            print(name, seed, [f"{np.mean(point['f1']):.4f}" for point in points], flush=True)
    report_targets(*write_report(results, arguments.out / "active-learning.png"))


if __name__ == "__main__":
    main()
