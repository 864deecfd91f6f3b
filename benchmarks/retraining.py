"""The F1 that retraining gains from a few labels of one camera, through a real server.

The first photographs of the data set's test split are labelled. The outcome is evaluated on the
others, against their full annotations. The pretrained weights are not modified.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import requests
from harness import Server, compute_pooled_f1, measure_median_ms, report_targets, run_server
from initial_weights import add_weights_option, replace_pretrained_weights
from simulated_grader import Grader

from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.data.sample import Sample
from retina_vessels.editing import EditingContext, find_uncertain_regions
from retina_vessels.io import encode_png
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.studies import Study
from retina_vessels.studies.model_store import PRETRAINED_VERSION
from retina_vessels.types import Mask
from retina_vessels.utils.files import write_atomically

LABEL_COUNT = 8
REGION_COUNT = 10
LABEL_KINDS = ["full", "corrected", "repainted", "wrong", "two-wrong"]
CORRUPTIONS: list[Callable[[Mask], Mask]] = [np.fliplr, np.logical_not, np.flipud, np.zeros_like]


@dataclass(frozen=True)
class JobMeasurement:
    """A finished job, with the peak memory of server and worker and the inference slowdown."""

    job: dict
    seconds: float
    get_peak_gigabytes: float
    slowdown: float


def correct_with_tools(sample: Sample, segmenter: Segmenter) -> Mask:
    """Correct the most uncertain regions of the prediction with the editing tools."""
    image, truth, _ = sample.read()
    result = segmenter(image)
    context = EditingContext.from_segmentation(result)
    grader = Grader(context, truth, result.mask.copy(), np.random.default_rng(0))
    for region in find_uncertain_regions(context, REGION_COUNT):
        grader.correct(region)
    return grader.mask


def correct_with_brush(sample: Sample, segmenter: Segmenter) -> Mask:
    """Replace the most uncertain regions of the prediction with the annotation."""
    image, truth, _ = sample.read()
    result = segmenter(image)
    mask = result.mask.copy()
    for region in find_uncertain_regions(EditingContext.from_segmentation(result), REGION_COUNT):
        half_size = region.side / 2
        box = tuple(
            slice(max(0, round(centre - half_size)), round(centre + half_size))
            for centre in (region.y, region.x)
        )
        mask[box] = truth[box]
    return mask


CORRECTORS = {"corrected": correct_with_tools, "repainted": correct_with_brush}


def make_labels(kind: str, samples: Sequence[Sample], segmenter: Segmenter) -> list[Mask]:
    """Return labels of one of `LABEL_KINDS` for the first samples."""
    if kind in CORRECTORS:
        return [CORRECTORS[kind](sample, segmenter) for sample in samples[:LABEL_COUNT]]
    truths = [sample.read()[1] for sample in samples[: LABEL_COUNT + 2]]
    if kind == "wrong":
        # An offset of two, since the fifth and sixth photographs of FIVES share one annotation.
        return [corrupt(truths[index]) for index, corrupt in enumerate(CORRUPTIONS)] + truths[6:10]
    if kind == "two-wrong":
        # One in each split.
        return [truths[0], np.fliplr(truths[1]), truths[2], truths[4], *truths[4:]]
    return truths[:LABEL_COUNT]


def measure_job(server: Server, model: str, image_id: str) -> JobMeasurement:
    """Retrain `model`, and time inference on `image_id` before and during the job."""

    def run_inference() -> dict:
        query = {"image": image_id, "output": "json"}
        return requests.post(f"{server.url}/infer/{model}", params=query).json()

    parent_version = run_inference()["model_version"]
    idle_ms, slowdown = measure_median_ms(run_inference, 5), 0.0
    start_time, peak_bytes = time.perf_counter(), 0
    response = requests.post(f"{server.url}/train/{model}")
    response.raise_for_status()
    job = response.json()
    while job["status"] == "RUNNING":
        time.sleep(0.5)
        peak_bytes = max(peak_bytes, _measure_memory(server))
        job = requests.get(f"{server.url}/train/").json()
        if not slowdown and 0.3 < job["progress"] < 0.9:
            slowdown = measure_median_ms(run_inference, 5) / idle_ms
    expected_version = job["version"] if job["promoted"] else parent_version
    assert run_inference()["model_version"] == expected_version
    return JobMeasurement(job, time.perf_counter() - start_time, peak_bytes / 1e9, slowdown)


def _measure_memory(server: Server) -> int:
    process = psutil.Process(server.pid)
    try:
        return sum(p.memory_full_info().pss for p in (process, *process.children()))
    except psutil.NoSuchProcess:
        return 0


def run_trial(
    kind: str, model: str, weights: Path, samples: list[Sample], output_directory: Path | None
) -> list[tuple[str, bool]]:
    """Retrain from `weights` on labels of `kind`, and return each target with its outcome."""
    initial = Segmenter.load(weights)
    labels = make_labels(kind, samples, initial)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for sample in samples[: len(labels)]:
            shutil.copy(sample.image, root)
        with run_server(root) as server:
            for sample, label in zip(samples, labels, strict=False):
                query = {"image": sample.name}
                if kind in CORRECTORS:
                    requests.post(f"{server.url}/infer/{model}", params=query).raise_for_status()
                files = {"label": ("label.png", encode_png(label))}
                reply = requests.put(f"{server.url}/datastore/label", params=query, files=files)
                reply.raise_for_status()
            measured = measure_job(server, model, samples[0].name)
        store = Study(root).models
        if store.get_serving_version(model) != PRETRAINED_VERSION:
            weights = store.weights(model)
        tuned = Segmenter.load(weights)
        if output_directory:
            write_atomically(output_directory / f"{model}_{kind}.safetensors", weights.read_bytes())
    held_out = samples[len(labels) :]
    before, after = compute_pooled_f1(initial, held_out), compute_pooled_f1(tuned, held_out)
    print(f"{kind}: {measured.job['message']}")
    is_default = model == DEFAULT_MODEL
    has_expected_gain = {
        "full": after >= before + 0.03 or after > 0.9 if is_default else after > before,
        "corrected": after >= before + 0.01,
        "repainted": after >= before + 0.01,
        "wrong": after >= before,
        "two-wrong": after > before,
    }[kind]
    excluded_count = len(measured.job["left_out"])
    wrong_count = {"wrong": 8, "two-wrong": 2}.get(kind, 0)
    max_seconds = 120 if is_default else 600
    seconds, gigabytes, slowdown = measured.seconds, measured.get_peak_gigabytes, measured.slowdown
    return [
        (
            f"{model}, {kind} labels: F1 {before:.4f} to {after:.4f} on {len(held_out)} images",
            has_expected_gain,
        ),
        (f"  {excluded_count} labels left out ({wrong_count})", excluded_count == wrong_count),
        (f"  {seconds:.0f} s to serving ({max_seconds} s)", seconds <= max_seconds),
        (f"  {gigabytes:.2f} GB for server and job", gigabytes < 3 or not is_default),
        (f"  inference takes {slowdown:.1f}× its idle time meanwhile (3×)", slowdown <= 3),
    ]


def main() -> None:
    """Run one trial for each kind of label."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--labels", nargs="+", choices=LABEL_KINDS, default=LABEL_KINDS)
    parser.add_argument("--keep", type=Path, help="a directory for each trial's final weights")
    add_weights_option(parser)
    arguments = parser.parse_args()
    samples = find_samples([arguments.data], "test")
    weights = arguments.weights / f"{arguments.model}.safetensors"
    with replace_pretrained_weights(arguments.weights):
        checks = [
            check
            for kind in arguments.labels
            for check in run_trial(kind, arguments.model, weights, samples, arguments.keep)
        ]
    report_targets(*checks)


if __name__ == "__main__":
    main()
