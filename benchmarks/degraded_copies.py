"""Photographs and degraded copies of them, with the true errors of their masks and widths."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
from harness import resize_sample
from numpy.random import Generator
from result_cache import ResultCache

from retina_vessels import Segmentation, Segmenter
from retina_vessels.data.sample import Sample
from retina_vessels.errors import ImageError
from retina_vessels.io import read_photograph
from retina_vessels.measurement.vessel_metrics import measure_vessels
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.transforms.augmentation import degradations
from retina_vessels.types import FloatArray, Mask, RgbImage

# The photographs are reduced to this width. The strengths below are in its pixels.
IMAGE_WIDTH_PX = 1200
MAX_WIDTH_ERROR = 0.15
ORIGINAL = "original"
FIVES_GRADES_NAME = "Quality Assessment.xlsx"


def add_shadow(image: FloatArray, fraction: float, _: Generator) -> FloatArray:
    """Darken the top `fraction` of the image, as an eyelid or a small pupil does."""
    height = np.linspace(0, 1, len(image), dtype=np.float32)[:, None, None]
    return image * np.clip(10 * (height - fraction) + 0.5, 0.01, 1)


def add_haze(image: FloatArray, contrast: float, _: Generator) -> FloatArray:
    """Blend the field of view with its mean colour, keeping the fraction `contrast`."""
    fov_mask = image[..., :1] > 0.06
    colour = image[::8, ::8][fov_mask[::8, ::8, 0]].mean(0)
    return np.where(fov_mask, image * contrast + (1 - contrast) * colour, image)


def add_noise(image: FloatArray, fraction: float, rng: Generator) -> FloatArray:
    """Add noise whose deviation is `fraction` of the mean of green."""
    return degradations.add_noise(image, fraction * image[..., 1].mean(), 2, rng)


# Each degradation, and the range from which its strength is drawn log-uniformly.
DEGRADATIONS: dict[str, tuple[Callable[[FloatArray, float, Generator], Any], float, float]] = {
    "blurred": (lambda image, sigma, _: degradations.blur_image(image, sigma), 1, 7),
    "dark": (lambda image, gain, _: image * gain, 0.04, 0.4),
    "noisy": (add_noise, 0.03, 0.3),
    "reduced": (lambda image, zoom, _: degradations.reduce_resolution(image, zoom), 0.12, 0.5),
    "hazy": (add_haze, 0.05, 0.5),
    "overexposed": (lambda image, gain, _: image * gain, 1.6, 5),
    "JPEG": (lambda image, quality, _: degradations.compress_jpeg(image, round(quality)), 5, 40),
    "shadowed": (add_shadow, 0.15, 0.6),
}


@dataclass(frozen=True)
class Case:
    """The prediction for a photograph or a degraded copy, and its errors.

    Attributes:
        path: the photograph.
        degradation: a key of `DEGRADATIONS`, or `ORIGINAL`.
        result: the forced prediction.
        f1: its F1 against the annotation; NaN if there is none.
        width_error: the relative change of `width_median_px` from the original; infinite if there
            is no width.
    """

    path: Path
    degradation: str
    result: Segmentation
    f1: float
    width_error: float

    @property
    def is_clean(self) -> bool:
        """Whether this is an original that its data set does not grade as poor."""
        if self.degradation != ORIGINAL:
            return False
        grades_path = self.path.parent.parent.parent / FIVES_GRADES_NAME
        key = self.path.parent.parent.name, self.path.stem
        return not grades_path.is_file() or key not in read_poor_photographs(grades_path)

    @property
    def has_wrong_width(self) -> bool:
        """Whether degradation has changed the width by over `MAX_WIDTH_ERROR`."""
        return abs(self.width_error) > MAX_WIDTH_ERROR


@functools.cache
def read_poor_photographs(path: Path) -> set[tuple[str, str]]:
    """Return the (split, stem) that FIVES grades 0 for illumination, blur or contrast."""
    return {
        (sheet.title.lower(), f"{number}_{disease}")
        for sheet in openpyxl.load_workbook(path)
        for disease, number, *grades in sheet.values
        if 0 in grades
    }


def load_cases(
    segmenter: Segmenter, source: Sample | Path, copy_count: int, cache: ResultCache
) -> list[Case]:
    """Return a photograph's case, then `copy_count` copies with different degradations.

    Args:
        segmenter: the default model.
        source: an annotated photograph, or the path of one without an annotation.
        copy_count: at most the number of `DEGRADATIONS`. The file's name seeds their choice.
        cache: keeps the reduced photograph, and the cases for the present weights.
    """
    path = source if isinstance(source, Path) else source.image

    def compute_cases() -> list[Case]:
        image, truth = cache.load_or_compute(source, lambda: _read_reduced(source))
        return list(_iter_cases(segmenter, path, image, truth, copy_count))

    model_cache = cache.select_models(DEFAULT_MODEL)
    return model_cache.load_or_compute((source, copy_count), compute_cases)


def _read_reduced(source: Sample | Path) -> tuple[RgbImage, Mask]:
    """Return the photograph and its annotation, which is empty if it has none."""
    if isinstance(source, Path):
        image = read_photograph(source).pixels
        truth = np.zeros(image.shape[:2], bool)
    else:
        image, truth, _ = source.read()
    if image.shape[1] > IMAGE_WIDTH_PX:
        return resize_sample(image, truth, IMAGE_WIDTH_PX)
    return image, truth


def _iter_cases(
    segmenter: Segmenter, path: Path, image: RgbImage, truth: Mask, copy_count: int
) -> Iterator[Case]:
    rng = np.random.default_rng(list(path.name.encode()))
    original_width = None
    for name in [ORIGINAL, *rng.choice(list(DEGRADATIONS), copy_count, replace=False).tolist()]:
        copy = image
        if name != ORIGINAL:
            degrade, low, high = DEGRADATIONS[name]
            strength = degradations.sample_log_uniform(rng, low, high)
            copy = degradations.convert_to_uint8(
                degrade(degradations.convert_to_float(image), strength, rng)
            )
        result = segmenter(copy, force=True)
        width = _measure_width(result, copy) if copy_count else None
        overlap = np.count_nonzero(result.mask & truth)
        f1 = 2 * overlap / (result.mask.sum() + truth.sum()) if truth.any() else np.nan
        if name == ORIGINAL:
            original_width, error = width, 0.0
        elif original_width:
            error = width / original_width - 1 if width else np.inf
        else:
            return
        # The copy of `result` lacks its cached full-size arrays.
        yield Case(path, name, replace(result), f1, error)


def _measure_width(result: Segmentation, image: RgbImage) -> float | None:
    try:
        return measure_vessels(result.mask, result.localization.fov, image)[0].width_median_px
    except ImageError:
        return None
