"""IDRiD's lesion masks, as pixels that are known not to be vessel."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retina_vessels.data.sample import AnnotatedImage, Sample
from retina_vessels.io import read_mask, read_photograph
from retina_vessels.labels import LabelSchema

IMAGE_PATTERN = "1. Original Images/a. Training Set/IDRiD_??.jpg"
LESION_SUFFIXES = ("_MA", "_HE", "_EX", "_SE")
# AV-MapNet annotates the vessels of these photographs, which makes them a test set.
VESSEL_TEST_NUMBERS = frozenset(
    [
        2,
        3,
        5,
        6,
        8,
        9,
        10,
        11,
        12,
        13,
        14,
        16,
        17,
        18,
        20,
        21,
        22,
        23,
        24,
        25,
        26,
        27,
        31,
        32,
        33,
        34,
        35,
        43,
        46,
        48,
        49,
        51,
    ]
)


@dataclass(frozen=True)
class LesionSample(Sample):
    """A photograph in which only the pixels of `lesions` are annotated, all as background."""

    lesions: tuple[Path, ...] = ()

    def read_annotated(self, schema: LabelSchema) -> AnnotatedImage:
        """Read the photograph, with empty masks that are annotated on its lesions."""
        photograph = read_photograph(self.image)
        lesion_mask = np.logical_or.reduce([read_mask(path, photograph) for path in self.lesions])
        annotated = np.repeat(lesion_mask[None], len(schema.classes), axis=0)
        return AnnotatedImage(photograph.pixels, np.zeros_like(annotated), annotated, None)


def find_lesion_samples(directory: Path) -> list[Sample]:
    """Return the training photographs of IDRiD's segmentation part, if `directory` holds it."""
    samples: list[Sample] = []
    for root in (directory, directory / "A. Segmentation"):
        for image in sorted(root.glob(IMAGE_PATTERN)):
            masks = root.glob(f"2. All Segmentation Groundtruths/a. Training Set/*/{image.stem}_*")
            lesions = tuple(sorted(path for path in masks if path.stem.endswith(LESION_SUFFIXES)))
            if lesions and int(image.stem[-2:]) not in VESSEL_TEST_NUMBERS:
                samples.append(
                    LesionSample(
                        "IDRiD", image.name, image, lesions[0], None, image.stem, lesions=lesions
                    )
                )
    return samples
