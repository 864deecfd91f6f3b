"""Resampling of NumPy arrays between a photograph's native size and the working scale."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.types import FloatArray, Mask


@dataclass(frozen=True)
class CropResizeParams:
    """The crop and resize that take a photograph to the working scale.

    Attributes:
        fov: the field of view, in the photograph's coordinates.
        native_shape: the photograph's (H, W).
        rows: the rows of the crop.
        columns: the columns of the crop.
        working_shape: the crop's (h, w) after resizing.
    """

    fov: FieldOfView
    native_shape: tuple[int, int]
    rows: slice
    columns: slice
    working_shape: tuple[int, int]

    @classmethod
    def from_fov(
        cls, fov: FieldOfView, shape: tuple[int, ...], diameter: float
    ) -> "CropResizeParams":
        """Crop a photograph of `shape` (H, W, ...) to `fov`, and make that `diameter` px wide."""
        left, top = np.maximum(np.floor(fov.outline.min(0)), 0).astype(int).tolist()
        right, bottom = np.minimum(np.ceil(fov.outline.max(0)), shape[1::-1]).astype(int).tolist()
        zoom = diameter / fov.diameter
        # A side of one pixel more than `diameter` would be padded to the network's next multiple.
        height, width = (
            max(1, round(min(side * zoom, diameter))) for side in (bottom - top, right - left)
        )
        rows, columns = slice(top, bottom), slice(left, right)
        return cls(fov, (shape[0], shape[1]), rows, columns, (height, width))

    @property
    def crop_shape(self) -> tuple[int, int]:
        """The crop's (height, width) in native pixels."""
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def to_working(self) -> FloatArray:
        """The 2×3 affine map of (x, y) points from the photograph to the working scale."""
        zoom_y, zoom_x = np.divide(self.working_shape, self.crop_shape)
        return np.array(
            [[zoom_x, 0, -self.columns.start * zoom_x], [0, zoom_y, -self.rows.start * zoom_y]]
        )

    @cached_property
    def working_fov(self) -> FieldOfView:
        """The field of view in working-scale coordinates."""
        return self.fov.apply_affine(self.to_working)

    @cached_property
    def working_fov_mask(self) -> Mask:
        """The field of view as an h×w mask."""
        return self.working_fov.to_mask(self.working_shape)

    def to_working_scale(self, array: FloatArray) -> FloatArray:
        """Crop and resize an H×W or H×W×C array of uint8 or float32."""
        return resize_image(array[self.rows, self.columns], self.working_shape)

    def to_native_size(self, probability: FloatArray) -> FloatArray:
        """Resize an h×w map of values from 0 to 1 to H×W float32, with 0 outside the field."""
        native = np.zeros(self.native_shape, np.float32)
        box = self.rows, self.columns
        crop = resize_image(probability, self.crop_shape)
        # Cubic interpolation overshoots. OpenCV clips in place, at several times NumPy's speed.
        cv2.threshold(crop, 1, 1, cv2.THRESH_TRUNC, crop)
        cv2.threshold(crop, 0, 0, cv2.THRESH_TOZERO, crop)
        np.copyto(native[box], crop, where=self.fov.to_mask(self.native_shape)[box])
        return native


def resize_image(array: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Area averages when shrinking, which keep a thin vessel's share of a pixel; else cubic."""
    height, width = shape[:2]
    shrinkage = math.sqrt(array.shape[0] * array.shape[1] / (height * width))
    if shrinkage <= 1:
        return cv2.resize(array, (width, height), interpolation=cv2.INTER_CUBIC)
    if array.dtype != np.uint8 or array.ndim == 2:
        return cv2.resize(array, (width, height), interpolation=cv2.INTER_AREA)
    # For a photograph, about the same and several times faster: go to the nearest size that
    # halves to the result. Linear interpolation averages exactly when it halves.
    for halvings in range(round(math.log2(shrinkage)), -1, -1):
        array = cv2.resize(array, (width << halvings, height << halvings))
    return array
