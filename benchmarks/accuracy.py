"""Test F1 of each data set in its own style and in the default one, and of an unseen camera."""

import argparse
from pathlib import Path

from harness import compute_pooled_f1, report_targets

from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.evaluation.evaluator import exclude_training_images
from retina_vessels.evaluation.pixel_metrics import ProbabilityHistogram
from retina_vessels.io import read_mask
from retina_vessels.models.registry import DEFAULT_MODEL, STYLES

# For each data set: its style, and the minimum F1 in that style and in the default style.
TARGETS = {
    "CHASE_DB1": ("medium", 0.82, 0.811),
    "HRF": ("fine", 0.81, 0.801),
    "FIVES": ("bold", 0.90, 0.860),
}
IDRID_IMAGES = "A. Segmentation/1. Original Images/a. Training Set"


def compute_idrid_f1(segmenter: Segmenter, idrid: Path, annotations: Path) -> float:
    """Return the pooled F1 against AV-MapNet's grey-level maps, thresholded at half."""
    histograms = []
    for path in sorted(annotations.glob("IDRiD_*.png")):
        result = segmenter(idrid / IDRID_IMAGES / f"{path.stem}.jpg", force=True)
        truth = read_mask(path, validate=False)
        histograms.append(
            ProbabilityHistogram.from_prediction(result.probability, truth, result.field_of_view)
        )
    return ProbabilityHistogram.from_sum(histograms).compute_metrics(segmenter.threshold)["f1"]


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*", help=f"any of {', '.join(TARGETS)}")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--own-style-only", action="store_true")
    parser.add_argument("--idrid", type=Path, nargs=2, metavar=("IDRID", "AV_MAPNET"))
    arguments = parser.parse_args()
    segmenters = {style: Segmenter.load(arguments.model, style=style) for style in STYLES}
    checks = []
    for directory in arguments.data:
        samples = exclude_training_images(segmenters["medium"], find_samples([directory], "test"))
        own_style, own_min_f1, default_min_f1 = TARGETS[samples[0].dataset]
        min_f1 = {} if arguments.own_style_only else {"medium": default_min_f1}
        for style, target in (min_f1 | {own_style: own_min_f1}).items():
            f1 = compute_pooled_f1(segmenters[style], samples)
            text = f"{samples[0].dataset} ({len(samples)}), {style}: F1 {f1:.4f} ({target})"
            checks.append((text, f1 >= target))
    if arguments.idrid:
        print(f"IDRiD, medium: F1 {compute_idrid_f1(segmenters['medium'], *arguments.idrid):.4f}")
    report_targets(*checks)


if __name__ == "__main__":
    main()
