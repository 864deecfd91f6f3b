"""Run the artery/vein network, whose output is evidence for the class of a vessel pixel."""

import numpy as np

from retina_vessels.errors import ModelError
from retina_vessels.inference.predictor import Predictor
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.models.serialization import ModelMetadata
from retina_vessels.transforms import FieldOfView
from retina_vessels.types import FloatArray, RgbImage

_EPSILON = np.float32(1e-6)


def check_artery_vein_model(metadata: ModelMetadata) -> None:
    """Raise `ModelError` unless `metadata` describes an artery/vein model."""
    config = metadata.config
    if config.task != "artery_vein" or config.labels.names != ARTERY_VEIN_SCHEMA.names:
        raise ModelError(
            f"expected an artery_vein model with the classes {ARTERY_VEIN_SCHEMA.names}, got "
            f"{config.name}: a {config.task} model with {config.labels.names}"
        )


def predict_artery_probability(
    predictor: Predictor, image: RgbImage, fov: FieldOfView
) -> tuple[FloatArray, FloatArray]:
    """Predict the probability that a vessel at each pixel is an artery and not a vein.

    The network is trained on vessel pixels only, so the map means nothing elsewhere.

    Args:
        predictor: an artery/vein model.
        image: H×W×3 uint8 RGB.
        fov: its field of view.

    Returns:
        The h×w map at the working scale, which is 0.5 outside the field of view, and the 2×3
        affine map from `image` to it.
    """
    inputs = predictor.preprocess(image, fov)
    artery, vein = predictor.predict(inputs) * inputs.crop_params.working_fov_mask + _EPSILON
    return artery / (artery + vein), inputs.crop_params.to_working
