"""Postprocessing of probability maps."""

from collections.abc import Hashable, Mapping
from typing import Any

import cv2
import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from retina_vessels.transforms.conversion import to_channel_first_array, to_meta_tensor
from retina_vessels.types import FloatArray

# A speck's probability becomes this fraction of the threshold, so it still counts as uncertain.
SPECK_LEVEL = 0.9


class RemoveSpecks(Transform):
    """Lower the small components of a C×H×W probability map below the threshold.

    Args:
        threshold: the probability from which a pixel is foreground.
        min_area: the area in pixels of the smallest 8-connected component to keep.
    """

    def __init__(self, threshold: float, min_area: float) -> None:
        self.threshold, self.min_area = threshold, min_area

    def __call__(self, probability: NdarrayOrTensor) -> MetaTensor:
        """Return a copy of `probability` without specks."""
        planes = to_channel_first_array(probability).astype(np.float32, order="C")
        for plane in planes:
            self.apply_in_place(plane)
        return to_meta_tensor(planes, probability)

    def apply_in_place(self, plane: FloatArray) -> FloatArray:
        """Remove the specks of an H×W float32 array, and return it."""
        mask = (plane >= self.threshold).view(np.uint8)
        # Tracing contours is several times faster than labelling all pixels of a sparse mask.
        contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
        for index, contour in enumerate(contours):
            # The outer contour of a component has fewer than two points for each of its pixels.
            if hierarchy[0, index, 3] >= 0 or len(contour) > 2 * self.min_area:
                continue
            left, top, width, height = cv2.boundingRect(contour)
            box = slice(top, top + height), slice(left, left + width)
            labels = cv2.connectedComponents(mask[box])[1]
            x, y = contour[0, 0]
            component = labels == labels[y - top, x - left]
            if np.count_nonzero(component) < self.min_area:
                plane[box][component] = SPECK_LEVEL * self.threshold
        return plane


class RemoveSpecksd(MapTransform):
    """The dictionary form of `RemoveSpecks`."""

    def __init__(
        self,
        keys: KeysCollection,
        threshold: float,
        min_area: float,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = RemoveSpecks(threshold, min_area)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Remove the specks of each of `keys`."""
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}
