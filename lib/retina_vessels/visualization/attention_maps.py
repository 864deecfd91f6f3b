"""Heat maps of a network's attention weights."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from retina_vessels.errors import ModelError
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.inference.predictor import preprocess_image
from retina_vessels.models.serialization import Model
from retina_vessels.networks.attention import AttentionGate, SkipAttention, SpatialAttention
from retina_vessels.types import FloatArray, RgbImage


def compute_attention_maps(model: Model, image: RgbImage) -> tuple[RgbImage, dict[str, FloatArray]]:
    """Return the h×w×3 working image, and the h×w weights of each attention module by name.

    Of the gates of a (DA-U)²Net block, only the one of the highest resolution is returned.

    Raises:
        ModelError: the network has no attention modules, or runs on a sliding window.
    """
    name = model.metadata.config.name
    if model.network.window:
        raise ModelError(f"{name} runs on a sliding window, so it has no whole-image attention")
    data = preprocess_image(model, image, locate_fundus(image).fov)
    inputs = torch.from_numpy(data.channels[None])
    height, width = data.crop_params.working_shape
    maps: dict[str, FloatArray] = {}

    def store_weights(path: str, _layer: Any, _inputs: Any, weights: Tensor) -> None:
        resized = nn.functional.interpolate(weights, inputs.shape[2:], mode="bilinear")
        maps[path] = resized[0, 0, :height, :width].numpy()

    # A copy, so the hooks do not remain on the caller's network.
    network = model.select_style().network.cpu().eval()
    for path, module in network.named_modules():
        is_first_gate = isinstance(module, AttentionGate) and path.endswith(".0")
        if is_first_gate or isinstance(module, SkipAttention | SpatialAttention):
            module.get_submodule("weights").register_forward_hook(partial(store_weights, path))
    with torch.no_grad():
        network(inputs)
    if not maps:
        raise ModelError(f"{name} has no attention modules")
    return data.working_image, maps


def write_heat_maps(model: Model, image: RgbImage, path: Path) -> None:
    """Write one figure with the H×W×3 photograph and each of its attention maps."""
    working_image, maps = compute_attention_maps(model, image)
    column_count = 4 if len(maps) < 8 else 5
    row_count = math.ceil((len(maps) + 1) / column_count)
    figure = Figure(figsize=(3.6 * column_count, 3.1 * row_count), layout="constrained")
    figure.add_subplot(row_count, column_count, 1, xticks=[], yticks=[]).imshow(working_image)
    for index, (name, weights) in enumerate(maps.items(), start=2):
        axes = figure.add_subplot(row_count, column_count, index, title=name, xticks=[], yticks=[])
        figure.colorbar(axes.imshow(weights, cmap="inferno"), shrink=0.8)
    figure.savefig(path, dpi=110)
