"""Run the localizer's network on a region of a photograph."""

import functools
from dataclasses import dataclass

import numpy as np

from retina_vessels.errors import ModelError
from retina_vessels.inference.backends import Backend, OnnxBackend
from retina_vessels.inference.localizer_inputs import (
    CLASS_NAMES,
    LEFT_EYE_INDEX,
    compute_input_planes,
    create_thumbnail,
)
from retina_vessels.models.registry import LOCALIZER_MODEL, get_weights_path
from retina_vessels.models.serialization import Model
from retina_vessels.types import FloatArray, RgbImage


@dataclass(frozen=True)
class ClassMaps:
    """The network's output for one region.

    Attributes:
        thumbnail: the region as h×w×3 uint8.
        probabilities: C×h×w, in the order of `CLASS_NAMES`.
        origin: the (x, y) of the region's top-left corner in the photograph.
        pixel_size: the (width, height) of a thumbnail pixel, in the photograph's pixels.
    """

    thumbnail: RgbImage
    probabilities: FloatArray
    origin: FloatArray
    pixel_size: FloatArray

    def map_to_photograph(self, points: FloatArray) -> FloatArray:
        """Map (x, y) points from the thumbnail's coordinates to the photograph's."""
        return points * self.pixel_size + self.origin

    @property
    def to_thumbnail(self) -> FloatArray:
        """The 2×3 affine map of (x, y) points from the photograph to the thumbnail."""
        return np.column_stack([np.diag(1 / self.pixel_size), -self.origin / self.pixel_size])


def load_localizer_backend(model: Model) -> Backend:
    """Load `model` into ONNX Runtime on one thread, so that every device gets the same field.

    Raises:
        ModelError: `model` does not predict the localizer's classes.
    """
    if (names := model.metadata.config.labels.names) != CLASS_NAMES:
        raise ModelError(f"expected a localizer with classes {CLASS_NAMES}, got {names}")
    return OnnxBackend(model, 1)


@functools.cache
def load_pretrained_backend(name: str = LOCALIZER_MODEL) -> Backend:
    """Load the pretrained localizer or its `optic_disc` variant, once for each process."""
    return load_localizer_backend(Model.load(get_weights_path(name)))


def predict_maps(
    backend: Backend, image: RgbImage, box: FloatArray | None = None, *, flips: bool = False
) -> ClassMaps:
    """Run the network on a thumbnail of `image`.

    Args:
        backend: the network.
        image: H×W×3 uint8.
        box: the region's [[left, top], [right, bottom]], clipped to the frame; None for all of it.
        flips: average over four mirror images, at four times the cost.
    """
    frame = np.array([(0, 0), image.shape[1::-1]])
    lower, upper = frame if box is None else np.clip(np.round(box), *frame).astype(int)
    thumbnail = create_thumbnail(image[lower[1] : upper[1], lower[0] : upper[0]])
    probabilities = _predict_probabilities(backend, thumbnail)
    if flips:
        for axes in ((0,), (1,), (0, 1)):
            flipped = _predict_probabilities(
                backend, np.ascontiguousarray(np.flip(thumbnail, axes))
            )
            if 1 in axes:
                flipped[LEFT_EYE_INDEX] = 1 - flipped[LEFT_EYE_INDEX]
            probabilities += np.flip(flipped, [axis + 1 for axis in axes])
        probabilities /= 4
    return ClassMaps(thumbnail, probabilities, lower, (upper - lower) / thumbnail.shape[1::-1])


def _predict_probabilities(backend: Backend, thumbnail: RgbImage) -> FloatArray:
    height, width = thumbnail.shape[:2]
    return backend(compute_input_planes(thumbnail)[None])[0, :, :height, :width]
