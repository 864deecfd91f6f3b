"""An annotated photograph."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retina_vessels.errors import ImageError
from retina_vessels.io import read_label, read_mask, read_photograph
from retina_vessels.labels import LabelSchema
from retina_vessels.types import Mask, RgbImage


@dataclass(frozen=True)
class AnnotatedImage:
    """The arrays of a `Sample`, at the photograph's own size.

    Attributes:
        image: H×W×3 uint8.
        masks: C×H×W bool, one plane for each class of the schema.
        annotated: C×H×W bool, false where `masks` says nothing. None if all is annotated.
        fov_mask: H×W bool, if the data set has one.
    """

    image: RgbImage
    masks: Mask
    annotated: Mask | None
    fov_mask: Mask | None


@dataclass(frozen=True)
class Sample:
    """The files of an annotated photograph.

    Attributes:
        dataset: the name of its data set.
        name: unique in its data set, and valid as a file name.
        image: the photograph.
        label: its annotation.
        fov: its field-of-view mask, if the data set has one.
        subject: photographs of one subject stay in one split.
        group: the diagnosis, if known. The validation split is stratified by it.
        corrected: a mask of the pixels that a grader changed in a prediction.
        uncertain: a mask of the pixels where that prediction was uncertain.
        classes: the classes that `label` annotates. None for all of them.
        reviewed: a mask of the pixels that `label` annotates. None for all of them.
    """

    dataset: str
    name: str
    image: Path
    label: Path
    fov: Path | None
    subject: str
    group: str = ""
    corrected: Path | None = None
    uncertain: Path | None = None
    classes: tuple[str, ...] | None = None
    reviewed: Path | None = None

    def read(self) -> tuple[RgbImage, Mask, Mask | None]:
        """Read the photograph, its H×W vessel mask, and its field-of-view mask or None."""
        photograph = read_photograph(self.image)
        label = read_mask(self.label, like=photograph)
        if label.all() or not label.any():
            raise ImageError(f"{self.label.name} is empty: it has one value everywhere")
        fov_mask = read_mask(self.fov, like=photograph) if self.fov else None
        return photograph.pixels, label, fov_mask

    def read_annotated(self, schema: LabelSchema) -> AnnotatedImage:
        """Read the photograph with a mask for each class of `schema`."""
        photograph = read_photograph(self.image)
        masks = read_label(self.label, schema, like=photograph)
        annotated = None
        if self.classes is not None or self.reviewed:
            annotated = np.zeros_like(masks)
            has_class = np.isin(schema.names, self.classes or schema.names)
            annotated[has_class] = read_mask(self.reviewed, photograph) if self.reviewed else True
        fov_mask = read_mask(self.fov, like=photograph) if self.fov else None
        return AnnotatedImage(photograph.pixels, masks, annotated, fov_mask)
