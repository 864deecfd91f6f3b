"""One model, ready to run: its preprocessing, and its network on a back end."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.inferers import sliding_window_inference

from retina_vessels.inference.backends import Backend
from retina_vessels.inference.preprocessing import build_preprocessing
from retina_vessels.models.serialization import Model
from retina_vessels.transforms import CropResizeParams, FieldOfView
from retina_vessels.transforms.conversion import to_channel_first_array, to_rgb_array
from retina_vessels.transforms.spatial import FOV_KEY, get_crop_params
from retina_vessels.types import FloatArray, RgbImage

FLIP_AXES = ((), (-1,), (-2,), (-2, -1))


@dataclass(frozen=True)
class NetworkInput:
    """A preprocessed photograph: K×h×w padded `channels`, and the unpadded `working_image`."""

    channels: FloatArray
    working_image: RgbImage
    crop_params: CropResizeParams


def preprocess_image(
    model: Model, image: RgbImage, fov: FieldOfView, scale: float = 1
) -> NetworkInput:
    """Run the preprocessing of `model` on an H×W×3 photograph, at `scale` times its diameter."""
    config = model.metadata.config.preprocessing
    config = config.model_copy(update={"diameter": round(config.diameter * scale)})
    pipeline = build_preprocessing(config, model.network.size_multiple)
    # The first two transforms reach the working scale.
    data = pipeline({"image": np.moveaxis(image, -1, 0), FOV_KEY: fov}, end=2)
    working_image, crop_params = to_rgb_array(data["image"]), get_crop_params(data["image"])
    channels = to_channel_first_array(pipeline(data, start=2)["image"])
    return NetworkInput(channels, working_image, crop_params)


class Predictor:
    """Runs a single-head model.

    Args:
        model: a model with one head, as `Model.select_style` returns.
        backend: runs that model's network.
        flips: whether to average over four flips.
        scale: the factor on the model's working scale.
    """

    def __init__(
        self, model: Model, backend: Backend, *, flips: bool = False, scale: float = 1
    ) -> None:
        self.model, self.backend, self.flips, self.scale = model, backend, flips, scale

    def preprocess(self, image: RgbImage, fov: FieldOfView) -> NetworkInput:
        """Preprocess an H×W×3 photograph."""
        return preprocess_image(self.model, image, fov, self.scale)

    def predict(self, inputs: NetworkInput) -> FloatArray:
        """Return C×h×w probabilities at the working scale, without the padding."""
        outputs = [
            np.flip(self._run_network(np.flip(inputs.channels, axes)), axes)
            for axes in (FLIP_AXES if self.flips else FLIP_AXES[:1])
        ]
        height, width = inputs.crop_params.working_shape
        return (np.mean(outputs, axis=0) if self.flips else outputs[0])[:, :height, :width]

    def _run_network(self, channels: FloatArray) -> FloatArray:
        batch, window = np.ascontiguousarray(channels[None]), self.model.network.window
        if not window:
            return self.backend(batch)[0]
        outputs = sliding_window_inference(
            torch.from_numpy(batch),
            (window, window),
            sw_batch_size=32,
            predictor=lambda patches: torch.from_numpy(self.backend(patches.numpy())),
            mode="gaussian",
        )
        return np.asarray(outputs)[0]
