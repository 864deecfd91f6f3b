"""The one path from a photograph to its segmentation."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.errors import ModelError, NotAFundusError
from retina_vessels.inference.backends import create_backend
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.inference.predictor import Predictor, preprocess_image
from retina_vessels.inference.result import Segmentation, build_speck_filter
from retina_vessels.io import Photograph, convert_to_rgb, read_photograph
from retina_vessels.models.registry import (
    DEFAULT_MODEL,
    SAMPLE_PATH,
    get_weights_path,
    split_models,
)
from retina_vessels.models.serialization import Model, ModelMetadata
from retina_vessels.transforms.resampling import resize_image
from retina_vessels.types import FloatArray

MIN_SCALE = 0.5
MAX_SCALE = 2


class Segmenter:
    """Segments the vessels in fundus photographs. One instance may serve several threads.

    Example:
        >>> result = Segmenter.load("dau2net")("photograph.jpg")
        >>> result.mask, result.probability
    """

    def __init__(self, *predictors: Predictor) -> None:
        self.predictors = predictors
        members = [predictor.model.metadata for predictor in predictors]
        self.schema = members[0].config.labels
        if len(classes := {member.config.labels.names for member in members}) > 1:
            raise ModelError(f"expected models with the same classes, got {sorted(classes)}")
        self.name = "+".join(member.config.name for member in members)
        self.version = "+".join(str(member.version) for member in members)
        self.style = join_styles(members)
        self.flips, self.scale = predictors[0].flips, predictors[0].scale
        self.precision = "+".join(dict.fromkeys(p.backend.precision for p in predictors))
        self.thresholds = tuple(np.mean([member.thresholds for member in members], 0).tolist())
        self.threshold = self.thresholds[0]
        self.training_image_hashes = frozenset(
            digest for member in members for digest in member.training_image_hashes
        )

    @classmethod
    def load(
        cls,
        model: str | Path | list[Path] = DEFAULT_MODEL,
        *,
        style: str | None = None,
        flips: bool = False,
        scale: float = 1,
        device: str = "auto",
        threads: int | None = None,
        weights: Callable[[str | Path], Path] = get_weights_path,
    ) -> "Segmenter":
        """Load a model onto CUDA if there is a GPU, and into ONNX Runtime if not.

        Args:
            model: a pretrained model's name or a `.safetensors` file. To average several, join
                them with `+`, or give a list of files.
            style: the drawing style: `fine`, `medium` or `bold`. None for the model's default.
            flips: whether to average over four flips, at four times the cost.
            scale: the factor on the model's working scale, from 0.5 to 2.
            device: `auto`, `cpu`, `cuda` or `cuda:N`. `cpu:float32` disables int8.
            threads: the CPU threads for one photograph. None for every core.
            weights: maps a model name to its file. `Study.models.weights` gives retrained ones.

        Raises:
            ModelError: an argument is invalid, or the weights are unusable.
        """
        if not MIN_SCALE <= scale <= MAX_SCALE:
            raise ModelError(f"scale must be from {MIN_SCALE} to {MAX_SCALE}, not {scale}")
        paths = model if isinstance(model, list) else map(weights, split_models(model))
        members = [Model.load(path).select_style(style) for path in paths]
        for config in (member.metadata.config for member in members):
            if config.task != "segmentation":
                raise ModelError(f"expected a segmentation model, got the task {config.task!r}")
        backends = [
            create_backend(member, device, threads, partial(get_calibration_inputs, member))
            for member in members
        ]
        return cls(*map(partial(Predictor, flips=flips, scale=scale), members, backends))

    def __call__(
        self,
        photograph: str | os.PathLike[str] | Photograph | ArrayLike,
        *,
        force: bool = False,
        fov_mask: ArrayLike | None = None,
    ) -> Segmentation:
        """Segment a file, or an H×W×3 RGB or H×W grey array. An angiogram is inverted first.

        Args:
            photograph: the file or its pixels.
            force: whether to segment an image that the localizer rejects.
            fov_mask: an H×W mask, non-zero in the field of view, that replaces the localizer's.

        Raises:
            ImageError: it cannot be read, or `fov_mask` is empty or of another size.
            NotAFundusError: it is blank or shows something else, unless `force` is set.
        """
        if isinstance(photograph, str | os.PathLike):
            photograph = read_photograph(Path(photograph))
        pixels = (
            photograph.pixels if isinstance(photograph, Photograph) else convert_to_rgb(photograph)
        )
        localization = locate_fundus(pixels, None if fov_mask is None else np.asarray(fov_mask) > 0)
        if localization.rejection_reason and not force:
            raise NotAFundusError(localization.rejection_reason)
        pixels = localization.correct_polarity(pixels)
        inputs = [predictor.preprocess(pixels, localization.fov) for predictor in self.predictors]
        params = inputs[0].crop_params
        probabilities, *others = map(Predictor.predict, self.predictors, inputs)
        for other in others:
            probabilities = probabilities + [resize_image(p, params.working_shape) for p in other]
        # The border is outside the loss, so the network's output there is arbitrary.
        probabilities = probabilities * (params.working_fov_mask / np.float32(len(inputs)))
        for plane, threshold in zip(probabilities, self.thresholds, strict=True):
            build_speck_filter(threshold, params.working_fov).apply_in_place(plane)
        return Segmentation(
            inputs[0].working_image,
            probabilities,
            params,
            localization,
            self.thresholds,
            self.schema,
            self.version,
            self.style,
        )


def join_styles(members: Iterable[ModelMetadata], style: str | None = None) -> str:
    """Return the distinct styles of an ensemble's members, joined by `+`."""
    return "+".join(dict.fromkeys(member.resolve_style(style) for member in members))


def get_calibration_inputs(model: Model) -> FloatArray:
    """Return 1×K×h×w inputs: a band through the sample photograph's disc, macula and rim."""
    image = read_photograph(SAMPLE_PATH).pixels
    channels = preprocess_image(model, image, locate_fundus(image).fov).channels
    multiple, top = model.network.size_multiple, channels.shape[1] // 3
    return channels[None, :, top : top + max(top // multiple, 1) * multiple].copy()
