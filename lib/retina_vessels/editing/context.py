"""The input and the output that the editing tools share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.errors import EditError
from retina_vessels.inference import Segmentation
from retina_vessels.transforms.functional import compute_local_contrast, extract_channel
from retina_vessels.transforms.resampling import CropResizeParams
from retina_vessels.types import FloatArray, Mask

# The diameter of the field of view for which the tools' lengths in working pixels were chosen.
WORKING_DIAMETER_PX = 768


@dataclass(frozen=True)
class Patch:
    """The pixels that a tool adds or removes: an h×w mask at (`left`, `top`) in the photograph."""

    left: int
    top: int
    pixels: Mask

    @property
    def box(self) -> tuple[slice, slice]:
        """The rows and columns of the photograph that `pixels` covers."""
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


@dataclass(frozen=True)
class EditingContext:
    """A photograph's h×w maps at the working scale, so that a tool costs the same at any size.

    Attributes:
        probability: the model's vessel probability.
        darkness: how much darker than its surroundings each pixel is, from -3 to 3.
        fov_mask: the field of view.
        threshold: the probability at which a pixel is vessel.
        crop_params: the mapping between the photograph and the working scale.
    """

    probability: FloatArray
    darkness: FloatArray
    fov_mask: Mask
    threshold: float
    crop_params: CropResizeParams

    @classmethod
    def from_segmentation(cls, result: Segmentation) -> "EditingContext":
        """Build the context of the photograph that `result` segments."""
        fov_mask = result.working_fov_mask
        darkness = -compute_local_contrast(extract_channel(result.working_image), fov_mask)
        return cls(
            result.working_probability, darkness, fov_mask, result.threshold, result.crop_params
        )

    @property
    def zoom(self) -> float:
        """Working pixels per pixel of the photograph."""
        return float(self.crop_params.to_working[0, 0])

    def to_working(self, points: ArrayLike) -> FloatArray:
        """Map (x, y) `points` from the photograph to the working scale."""
        matrix = self.crop_params.to_working
        return (np.asarray(points) + 0.5) * matrix.diagonal() + matrix[:, 2] - 0.5

    def to_native(self, points: ArrayLike) -> FloatArray:
        """Map (x, y) `points` from the working scale to the photograph."""
        matrix = self.crop_params.to_working
        return (np.asarray(points) + 0.5 - matrix[:, 2]) / matrix.diagonal() - 0.5


def check_point(point: ArrayLike, shape: tuple[int, ...]) -> None:
    """Raise `EditError` if the (x, y) `point` is outside a photograph of `shape` (H, W)."""
    x, y = np.asarray(point, float)
    if not (-0.5 <= x <= shape[1] - 0.5 and -0.5 <= y <= shape[0] - 0.5):
        raise EditError(f"({x:g}, {y:g}) is outside the photograph of {shape[1]}×{shape[0]}")
