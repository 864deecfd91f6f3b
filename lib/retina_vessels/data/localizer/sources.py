"""Find and load the training photographs of the localizer, with their disc and fovea labels."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from retina_vessels.errors import DataError
from retina_vessels.io import find_images, get_stem, read_mask, read_photograph
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.transforms.resampling import CropResizeParams, resize_image
from retina_vessels.types import FloatArray, RgbImage
from retina_vessels.utils.perceptual_hash import compute_perceptual_hash, find_near_duplicates

SOURCE_DIAMETER_PX = 448
# The median of IDRiD's training masks, for discs of which only the centre is annotated.
TYPICAL_DISC_DIAMETER_PX = 0.154 * SOURCE_DIAMETER_PX
# The source photographs have a black border, which this separates from their field of view.
_BORDER_LEVEL = 10

# The paths of each data set's training photographs, in lower case and without an extension.
_TRAINING_PATTERNS = {
    "CHASE_DB1": r"(?!.*(?:fov|masks?)/).*/image_(?:0\d|10)[lr]",
    "HRF": r".*/images/0[1-5]_(?:h|dr|g)",
    "FIVES": r".*/train/original/\d+_[adgn]",
    "AVRDB": r".*/train/images/im\d+",
    "IDRiD": r".*original images/a\. training set/idrid_\d+",
}
_IDRID_TEST_PATTERN = r".*original images/b\. testing set/idrid_\d+"
_IDRID_DISC_PATTERN = r".*/a\. training set/.*/idrid_\d+_od"


@dataclass(frozen=True)
class SourceImage:
    """A photograph cropped to its field of view, which is `SOURCE_DIAMETER_PX` across.

    Masks are h×w uint8 opacities from 0 to 255, points are (x, y), and None means not annotated.

    Attributes:
        image: the photograph's file.
        centre: the centre of the aperture.
        disc_radius_uncertainty: the disc's true rim is within this fraction of the radius that
            `disc_diameter` gives. The loss ignores that ring unless there is a `disc_mask`.
    """

    dataset: str
    image: Path
    pixels: RgbImage
    fov_mask: NDArray[np.uint8]
    centre: FloatArray
    disc_centre: FloatArray | None = None
    disc_diameter: float = TYPICAL_DISC_DIAMETER_PX
    disc_radius_uncertainty: float = 0.15
    disc_mask: NDArray[np.uint8] | None = None
    is_disc_model_labelled: bool = False
    fovea: FloatArray | None = None


def load_source_images(directories: Iterable[Path]) -> list[SourceImage]:
    """Load the training photographs of CHASE_DB1, HRF, FIVES, AVRDB and IDRiD.

    Each directory holds one data set. Of several copies of one photograph, the first is kept,
    and none if it is also in one of IDRiD's test sets.

    Raises:
        DataError: a directory holds no training photograph of these data sets.
    """
    sources: list[SourceImage] = []
    for directory in dict.fromkeys(directory.resolve() for directory in directories):
        paths = find_images(directory) if directory.is_dir() else []
        annotations = read_point_annotations(directory)
        disc_paths = {get_stem(path)[:-3]: path for path in _match(_IDRID_DISC_PATTERN, paths)}
        found = [
            _load_source(dataset, path, annotations.get(stem, {}), disc_paths.get(stem))
            for dataset, pattern in _TRAINING_PATTERNS.items()
            for path in _match(pattern, paths)
            for stem in [get_stem(path)]
        ]
        if not found:
            raise DataError(
                f"expected the training photographs of one of {', '.join(_TRAINING_PATTERNS)} in "
                f"{directory}, found none"
            )
        excluded = [_load_source("", path, {}, None) for path in _match(_IDRID_TEST_PATTERN, paths)]
        sources += _remove_duplicates(found, excluded)
    return sources


def read_point_annotations(directory: Path, split: str = "train") -> dict[str, dict[str, float]]:
    """Read IDRiD's `centres.csv` or HRF's `optic_disc.csv` as {image stem: {column: value}}."""
    annotations = {}
    for path in filter(Path.is_file, (directory / "centres.csv", directory / "optic_disc.csv")):
        with path.open(newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                if row.pop("split", split) == split:
                    stem = Path(row.pop("image")).stem
                    annotations[stem] = {key: float(value) for key, value in row.items()}
    return annotations


def threshold_fov(pixels: RgbImage) -> FieldOfView:
    """Return the field of view of a data set's photograph, which has a plain black border."""
    zoom = min(1, 2 * SOURCE_DIAMETER_PX / pixels.shape[1])
    small = resize_image(pixels, tuple(round(side * zoom) for side in pixels.shape[:2]))
    brightness = cv2.medianBlur(cv2.max(small[..., 0], small[..., 1]), 3)
    # Relative to the retina, so that neither glow nor a dark photograph moves the rim.
    level = max(0.2 * float(np.percentile(brightness, 60)), _BORDER_LEVEL)
    fov = FieldOfView.from_mask(brightness > level)
    zooms = np.divide(pixels.shape[1::-1], small.shape[1::-1])
    return fov.apply_affine(np.column_stack([np.diag(zooms), (0, 0)]))


def _match(pattern: str, paths: Iterable[Path]) -> Iterator[Path]:
    for path in sorted(paths):
        if re.fullmatch(pattern, (path.parent / get_stem(path)).as_posix().lower()):
            yield path


def _load_source(
    dataset: str, path: Path, points: dict[str, float], disc_path: Path | None
) -> SourceImage:
    photograph = read_photograph(path)
    fov = threshold_fov(photograph.pixels)
    crop = CropResizeParams.from_fov(fov, photograph.pixels.shape, SOURCE_DIAMETER_PX)
    outline = crop.working_fov.outline
    source = SourceImage(
        dataset,
        path,
        crop.to_working_scale(photograph.pixels),
        np.asarray(cv2.blur(crop.working_fov_mask * np.uint8(255), (3, 3)), np.uint8),
        (outline.min(0) + outline.max(0)) / 2,
    )
    if "disc_x" in points:
        disc_centre = crop.to_working @ (points["disc_x"], points["disc_y"], 1)
        source = replace(source, disc_centre=disc_centre)
    if "disc_diameter" in points:
        diameter = points["disc_diameter"] * crop.to_working[0, 0]
        source = replace(source, disc_diameter=diameter, disc_radius_uncertainty=0.05)
    if "fovea_x" in points:
        source = replace(source, fovea=crop.to_working @ (points["fovea_x"], points["fovea_y"], 1))
    if disc_path:
        mask = crop.to_working_scale(read_mask(disc_path, like=photograph) * np.uint8(255))
        source = _set_disc_mask(source, mask)
    return source


def _set_disc_mask(source: SourceImage, mask: NDArray[np.uint8]) -> SourceImage:
    """Return `source` with the disc's h×w `mask`, and the centre and diameter of that mask."""
    moments = cv2.moments(mask)
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    diameter = 2 * float(np.sqrt(moments["m00"] / 255 / np.pi))
    return replace(source, disc_mask=mask, disc_centre=centre, disc_diameter=diameter)


def _remove_duplicates(
    sources: list[SourceImage], excluded: list[SourceImage]
) -> list[SourceImage]:
    hashes = [compute_perceptual_hash(source.pixels) for source in excluded]
    unique = []
    for source in sources:
        perceptual_hash = compute_perceptual_hash(source.pixels)
        if not len(find_near_duplicates(perceptual_hash, hashes)):
            unique.append(source)
        hashes.append(perceptual_hash)
    return unique
