"""How much F1 a model loses when the test photographs are degraded.

Lengths are fractions of the field's diameter, so each degradation looks alike on every camera.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from harness import report_targets
from numpy.random import Generator

from retina_vessels import Segmenter
from retina_vessels.data.datasets import Sample, find_samples
from retina_vessels.errors import NotAFundusError
from retina_vessels.evaluation.pixel_metrics import ProbabilityHistogram
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.io import encode_jpeg
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.transforms.augmentation import degradations
from retina_vessels.transforms.resampling import resize_image
from retina_vessels.types import FloatArray, Mask, RgbImage

MAX_F1_LOSS = 0.03
# The angle that each camera's field spans.
DEGREES = {"CHASE_DB1": 30, "HRF": 45, "FIVES": 50}


@dataclass(frozen=True)
class Case:
    """A float32 photograph with its field of view, which spans `degrees`."""

    image: FloatArray
    fov_mask: Mask
    diameter: float
    degrees: float
    rng: Generator
    # Multiplies the working scale.
    zoom: float = 1

    @property
    def colour(self) -> FloatArray:
        """The mean colour inside the field of view."""
        return np.array(cv2.mean(self.image, self.fov_mask.view(np.uint8))[:3])

    def with_image(self, image: FloatArray) -> "Case":
        """Return a copy with another image."""
        return replace(self, image=image)


def add_haze(case: Case) -> Case:
    """Blend in half of a veil."""
    hazy = degradations.add_haze(case.image, 0.5, case.colour + 0.1, case.rng)
    return case.with_image(hazy * case.fov_mask[..., None])


def add_noise(case: Case) -> Case:
    """Add Gaussian noise."""
    noise = case.rng.standard_normal(case.image.shape, np.float32)
    # The deviation for each pixel that leaves 3% of the mean green at 768 px across.
    return case.with_image(
        case.image + noise * np.float32(0.03 * case.colour[1] * case.diameter / 768)
    )


def add_spots(case: Case) -> Case:
    """Add ellipses, which differ from the synthetic lesions of training."""
    gain_map = np.full_like(case.image, 1)
    positions = np.argwhere(case.fov_mask[::8, ::8]) * 8
    for number, (row, column) in enumerate(case.rng.choice(positions, 120).tolist()):
        radii = (case.diameter * case.rng.uniform(0.002, 0.009, 2)).round().astype(int).tolist()
        gain = (1.15, 1.6, 1.2) if number % 2 else (0.85, 0.65, 0.7)
        cv2.ellipse(gain_map, (column, row), radii, case.rng.uniform(0, 180), 0, 360, gain, -1)
    return case.with_image(case.image * degradations.blur_image(gain_map, case.diameter / 900))


def crop_fov(case: Case) -> Case:
    """Crop a 30° field from the centre."""
    rows, columns = np.nonzero(case.fov_mask[::8, ::8])
    circle = np.zeros(case.fov_mask.shape, np.uint8)
    radius = round(case.diameter / 2 * 30 / case.degrees)
    cv2.circle(circle, (round(8 * columns.mean()), round(8 * rows.mean())), radius, (1,), -1)
    fov_mask = case.fov_mask & circle.view(bool)
    return replace(case, image=case.image * fov_mask[..., None], fov_mask=fov_mask)


DEGRADATIONS: dict[str, Callable[[Case], Case]] = {
    "dark": lambda case: case.with_image(case.image * 0.3),
    "overexposed": lambda case: case.with_image(case.image * 1.8),
    "hazy": add_haze,
    "blurred": lambda case: case.with_image(
        degradations.blur_image(case.image, case.diameter / 600)
    ),
    "noisy": add_noise,
    "JPEG 50": lambda case: case.with_image(degradations.compress_jpeg(case.image, 50)),
    "600 px across": lambda case: case.with_image(
        resize_image(case.image, (round(600 * len(case.image) / case.image.shape[1]), 600))
    ),
    "30° field": crop_fov,
    # No crop can widen a field. Its vessels would shrink at the working scale, so we shrink that.
    "60° field": lambda case: replace(case, zoom=case.degrees / 60),
    "spots": add_spots,
    "red-free": lambda case: case.with_image(degradations.convert_to_red_free(case.image)),
}


def compute_histograms(
    sample: Sample, load_segmenter: Callable[[float], Segmenter], example_directory: Path | None
) -> dict[str, tuple[ProbabilityHistogram, ProbabilityHistogram]]:
    """Return the clean and the degraded histogram over the same pixels, by degradation."""
    image, truth, fov_mask = sample.read()
    fov = locate_fundus(image).fov
    fov_mask = fov.to_mask(image.shape) if fov_mask is None else fov_mask
    degrees, rng = (
        DEGREES.get(sample.dataset, 45),
        np.random.default_rng(list(sample.name.encode())),
    )
    clean = Case(degradations.convert_to_float(image), fov_mask, fov.diameter, degrees, rng)
    before = load_segmenter(1)(image).probability
    histograms = {}
    for name, degrade in DEGRADATIONS.items():
        case = degrade(clean)
        pixels: RgbImage = degradations.convert_to_uint8(case.image)
        try:
            after = resize_image(load_segmenter(case.zoom)(pixels).probability, truth.shape).clip(
                0, 1
            )
        except NotAFundusError as error:
            print(f"{sample.name}, {name}: refused, so scored as empty: {error}")
            after = np.zeros_like(before)
        histograms[name] = (
            ProbabilityHistogram.from_prediction(before, truth, case.fov_mask),
            ProbabilityHistogram.from_prediction(after, truth, case.fov_mask),
        )
        if example_directory:
            (example_directory / f"{sample.dataset} {name}.jpg").write_bytes(encode_jpeg(pixels))
    return histograms


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument(
        "--example-directory", type=Path, help="a directory for an example of each degradation"
    )
    arguments = parser.parse_args()
    load_segmenter = cache(lambda scale: Segmenter.load(arguments.model, scale=scale))
    threshold = load_segmenter(1).threshold
    losses: dict[str, dict[str, float]] = defaultdict(dict)
    for directory in arguments.data:
        samples = find_samples([directory], "test")
        results = [
            compute_histograms(s, load_segmenter, None if n else arguments.example_directory)
            for n, s in enumerate(samples)
        ]
        for name in DEGRADATIONS:
            before, after = (
                ProbabilityHistogram.from_sum(histograms[name][index] for histograms in results)
                for index in (0, 1)
            )
            losses[name][directory.name] = (
                before.compute_metrics(threshold)["f1"] - after.compute_metrics(threshold)["f1"]
            )
    report_targets(
        *(
            (
                f"{name}: " + ", ".join(f"{d} {v:.3f}" for d, v in loss.items()),
                max(loss.values()) < MAX_F1_LOSS,
            )
            for name, loss in losses.items()
        )
    )


if __name__ == "__main__":
    main()
