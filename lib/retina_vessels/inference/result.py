"""The result of segmenting one photograph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from retina_vessels.inference.localizer import Localization
from retina_vessels.labels import VESSEL_SCHEMA, LabelSchema
from retina_vessels.models.serialization import CUSTOM_STYLE
from retina_vessels.transforms import CropResizeParams, FieldOfView, RemoveSpecks
from retina_vessels.types import FloatArray, Mask, RgbImage

CONFIDENT_PROBABILITY = 0.9
# As a fraction of the field's squared diameter: 20 px where the field is 768 px wide.
MIN_COMPONENT_AREA = 20 / 768**2


def build_speck_filter(threshold: float, fov: FieldOfView) -> RemoveSpecks:
    """Build the transform that removes components under `MIN_COMPONENT_AREA` of `fov`."""
    return RemoveSpecks(threshold, MIN_COMPONENT_AREA * fov.diameter**2)


@dataclass(frozen=True)
class Segmentation:
    """The segmentation of one photograph. `numpy.asarray` of it is `probability`.

    The singular attributes, such as `mask`, are those of the first class: the vessels.

    Attributes:
        working_image: the h×w×3 photograph at the working scale.
        working_probabilities: C×h×w float32 at the working scale.
        crop_params: the map between the photograph and the working scale.
        localization: the field of view and the image type.
        thresholds: the decision threshold of each class.
        schema: the C classes.
        version: the model's version: "0" if pretrained, and "0+2" for an ensemble of two.
        style: the drawing style.
    """

    working_image: RgbImage
    working_probabilities: FloatArray
    crop_params: CropResizeParams
    localization: Localization
    thresholds: tuple[float, ...]
    schema: LabelSchema = VESSEL_SCHEMA
    version: str = "0"
    style: str = CUSTOM_STYLE

    @property
    def working_probability(self) -> FloatArray:
        """h×w float32 at the working scale."""
        return self.working_probabilities[0]

    @property
    def threshold(self) -> float:
        """The probability from which a pixel belongs to `mask`."""
        return self.thresholds[0]

    @cached_property
    def class_probabilities(self) -> dict[str, FloatArray]:
        """For each class name, H×W float32 at the photograph's size; 0 outside the field."""
        params = self.crop_params
        classes = zip(self.schema.names, self.thresholds, self.working_probabilities, strict=True)
        # Resizing can split a component, so specks are removed again.
        return {
            name: build_speck_filter(threshold, params.fov).apply_in_place(
                params.to_native_size(plane)
            )
            for name, threshold, plane in classes
        }

    @cached_property
    def class_masks(self) -> dict[str, Mask]:
        """For each class name, H×W bool at the photograph's size."""
        classes = zip(self.class_probabilities.items(), self.thresholds, strict=True)
        return {name: probability >= threshold for (name, probability), threshold in classes}

    @property
    def probability(self) -> FloatArray:
        """H×W float32 at the photograph's size; 0 outside the field of view."""
        return self.class_probabilities[self.schema.names[0]]

    @property
    def mask(self) -> Mask:
        """H×W bool at the photograph's size."""
        return self.class_masks[self.schema.names[0]]

    @cached_property
    def field_of_view(self) -> Mask:
        """H×W bool: the pixels that show retina."""
        return self.crop_params.fov.to_mask(self.crop_params.native_shape)

    @property
    def working_fov_mask(self) -> Mask:
        """h×w bool: the field of view at the working scale."""
        return self.crop_params.working_fov_mask

    @cached_property
    def uncertainty(self) -> float:
        """1 − the expected F1 of `mask`, if the probabilities are calibrated."""
        probability = self.working_probability
        positives = probability[probability >= self.threshold]
        return 1 - float(2 * positives.sum() / max(positives.size + probability.sum(), 1))

    @cached_property
    def confident_fraction(self) -> float:
        """The fraction of the field with a probability of `CONFIDENT_PROBABILITY` or more."""
        count = np.count_nonzero(self.working_probability >= CONFIDENT_PROBABILITY)
        return count / max(np.count_nonzero(self.working_fov_mask), 1)

    def __array__(self, dtype: Any = None) -> FloatArray:
        return np.asarray(self.probability, dtype)
