"""Find and load the training photographs of the artery/vein model."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retina_vessels.anatomy.topology import VesselTopology
from retina_vessels.data.localizer.sources import threshold_fov
from retina_vessels.data.sample import Sample
from retina_vessels.errors import DataError
from retina_vessels.inference import Segmenter
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.io import find_images, get_stem, read_mask, read_photograph
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.transforms import CropResizeParams, FieldOfView
from retina_vessels.types import RgbImage

# Sources are kept this much larger than the working scale, so that rotation blurs them little.
SOURCE_ZOOM = 1.125
# Sources stay in memory, so a larger data set is subsampled evenly.
MAX_UNLABELLED_COUNT = 200
# Of 255. A low threshold keeps the thinnest vessels connected when a mask is reduced.
MIN_VESSEL_COVERAGE = 70
LABEL_DIRECTORY_NAME = "artery_vein"

# For each data set without artery/vein labels: its training photographs, and the paths of their
# vessel masks. Both are in lower case and have no extension.
_UNLABELLED_LAYOUTS = {
    "CHASE_DB1": (r"(?!.*/(?:fov|masks?)/).*/(image_(?:0\d|10)[lr])", r".*/(image_\d\d[lr])_1stho"),
    "HRF": (r".*/images/(0[1-5]_(?:h|dr|g))", r".*/manual1/(.+)"),
    "FIVES": (r".*/train/original/(\d+_[adgn])", r".*/train/ground truth/(.+)"),
    "IDRiD": (r".*original images/a\. training set/(idrid_\d{3})", r"(?!)()"),
}


@dataclass(frozen=True)
class UnlabelledSample:
    """A photograph without classes. `vessels` is its vessel mask, if its data set has one."""

    dataset: str
    image: Path
    vessels: Path | None


@dataclass(frozen=True)
class ArteryVeinSource:
    """A training photograph, cropped to its field of view and reduced.

    Attributes:
        dataset: the name of its data set.
        image: its file.
        pixels: h×w×3 uint8.
        fov: the field of view in `pixels`.
        coverage: h×w×2 uint8, the part of each pixel that is artery and vein, of 255. None
            until a model has labelled an unlabelled photograph.
        topology: the vessel graph, if the photograph is for a model to label.
        corrected: h×w uint8, the part of each pixel that a grader changed, of 255.
    """

    dataset: str
    image: Path
    pixels: RgbImage
    fov: FieldOfView
    coverage: NDArray[np.uint8] | None
    topology: VesselTopology | None = None
    corrected: NDArray[np.uint8] | None = None


def find_labelled_samples(directory: Path, split: str = "train") -> list[Sample]:
    """Pair `images/` with `artery_vein/`, in `directory` or in its subdirectory `split`.

    Raises:
        DataError: a photograph has no label, or a label has no photograph.
    """
    root = directory / split if (directory / split).is_dir() else directory
    if not (root / LABEL_DIRECTORY_NAME).is_dir():
        return []
    images, labels = (
        {get_stem(path): path for path in find_images(root / name)}
        for name in ("images", LABEL_DIRECTORY_NAME)
    )
    if unpaired := sorted(images.keys() ^ labels.keys()):
        raise DataError(
            f"expected the same names in images/ and {LABEL_DIRECTORY_NAME}/ of {root}, "
            f"got these in only one: {', '.join(unpaired)}"
        )
    return [
        Sample(directory.name, image.name, image, labels[stem], None, subject=stem)
        for stem, image in sorted(images.items())
    ]


def find_unlabelled_samples(directory: Path) -> Iterator[UnlabelledSample]:
    """Yield the training photographs of CHASE_DB1, HRF, FIVES or IDRiD in `directory`."""
    paths = sorted(find_images(directory)) if directory.is_dir() else []
    for dataset, patterns in _UNLABELLED_LAYOUTS.items():
        images, masks = (dict(_match_paths(pattern, paths)) for pattern in patterns)
        stride = max(1, math.ceil(len(images) / MAX_UNLABELLED_COUNT))
        for name in list(images)[::stride]:
            yield UnlabelledSample(dataset, images[name], masks.get(name))


def load_labelled_source(sample: Sample, working_diameter: int) -> ArteryVeinSource:
    """Read `sample` for a model whose field of view is `working_diameter` px across."""
    data = sample.read_annotated(ARTERY_VEIN_SCHEMA)
    fov = locate_fundus(data.image).fov
    crop = CropResizeParams.from_fov(fov, data.image.shape, SOURCE_ZOOM * working_diameter)
    masks = data.masks if data.annotated is None else data.masks & data.annotated.all(0)
    corrected = read_mask(sample.corrected) * np.uint8(255) if sample.corrected else None
    return ArteryVeinSource(
        sample.dataset,
        sample.image,
        crop.to_working_scale(data.image),
        crop.working_fov,
        np.dstack([crop.to_working_scale(mask * np.uint8(255)) for mask in masks]),
        corrected=None if corrected is None else crop.to_working_scale(corrected),
    )


def load_unlabelled_source(
    sample: UnlabelledSample, working_diameter: int, segmenter: Segmenter
) -> ArteryVeinSource:
    """Read `sample` and build its vessel graph. `segmenter` supplies a missing vessel mask."""
    photograph = read_photograph(sample.image)
    fov = threshold_fov(photograph.pixels)
    crop = CropResizeParams.from_fov(fov, photograph.pixels.shape, SOURCE_ZOOM * working_diameter)
    if sample.vessels:
        vessels = read_mask(sample.vessels, like=photograph)
    else:
        vessels = segmenter(photograph, force=True).mask
    vessels = crop.to_working_scale(vessels * np.uint8(255)) > MIN_VESSEL_COVERAGE
    return ArteryVeinSource(
        sample.dataset,
        sample.image,
        crop.to_working_scale(photograph.pixels),
        crop.working_fov,
        None,
        VesselTopology.from_mask(vessels, crop.working_fov.diameter),
    )


def _match_paths(pattern: str, paths: list[Path]) -> Iterator[tuple[str, Path]]:
    for path in paths:
        if match := re.fullmatch(pattern, (path.parent / get_stem(path)).as_posix().lower()):
            yield match[1], path
