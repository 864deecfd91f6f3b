"""A trained model, and the one file that holds its weights, config and thresholds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
import torch
from pydantic import Field, ValidationError, model_validator
from pydantic_core import from_json
from safetensors import SafetensorError, safe_open

from retina_vessels.config import ModelConfig, upgrade_config_keys
from retina_vessels.errors import ModelError
from retina_vessels.networks import SegmentationNetwork, build_network
from retina_vessels.utils.files import write_atomically
from retina_vessels.utils.stored_model import StoredModel

FORMAT_VERSION = 2
METADATA_KEY = "retina_vessels"
# The style that results record for a model without style heads.
CUSTOM_STYLE = "custom"

Thresholds = tuple[Annotated[float, Field(gt=0, lt=1)], ...]


class ModelMetadata(StoredModel):
    """Everything about a model but its weights. Format 1 is upgraded on read.

    Attributes:
        version: 0 for a pretrained model, else its version number in a study.
        thresholds: the decision threshold of each class.
        style_thresholds: the same for each style head. `select_style` moves them to `thresholds`.
        training_image_hashes: SHA-256 of each training and validation file, which evaluation skips.
        history: statistics of the run that produced the weights.
    """

    format: int = FORMAT_VERSION
    config: ModelConfig
    version: int = 0
    thresholds: Thresholds = (0.5,)
    style_thresholds: dict[str, Thresholds] = {}
    training_image_hashes: list[str] = []
    history: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _upgrade_format_1(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or stored.get("format") != 1:
            return stored
        return stored | {
            "format": FORMAT_VERSION,
            "config": upgrade_config_keys(stored["config"]),
            "thresholds": [stored["threshold"]],
        }

    def resolve_style(self, style: str | None) -> str:
        """Return `style`, or the default style for None.

        Raises:
            ModelError: the model has no head for `style`.
        """
        styles = list(self.config.styles) or [CUSTOM_STYLE]
        if style is None:
            return self.config.default_style or CUSTOM_STYLE
        if style not in styles:
            raise ModelError(
                f"expected a style of {self.config.name} version {self.version} "
                f"({', '.join(styles)}), got {style!r}"
            )
        return style


@dataclass(frozen=True)
class Model:
    """A network with its metadata."""

    network: SegmentationNetwork
    metadata: ModelMetadata

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Load a weights file in evaluation mode. Raises `ModelError` if it is unusable."""
        metadata = read_metadata(path)
        network = build_network(metadata.config)
        try:
            network.load_state_dict(safetensors.torch.load_file(path))
        except RuntimeError as error:
            raise ModelError(f"the weights in {path.name} do not fit its config") from error
        if not all(value.isfinite().all() for value in network.state_dict().values()):
            raise ModelError(f"the weights in {path.name} are not all finite")
        return cls(network.eval(), metadata)

    def save(self, path: Path) -> None:
        """Write the model atomically, in half precision."""
        tensors = {name: _to_float16(value) for name, value in self.network.state_dict().items()}
        content = safetensors.torch.save(tensors, {METADATA_KEY: self.metadata.model_dump_json()})
        write_atomically(path, content, durable=True)

    def get_head_index(self, style: str | None) -> int:
        """Return the index of the head that draws `style`, or the default style for None."""
        style, styles = self.metadata.resolve_style(style), list(self.metadata.config.styles)
        return styles.index(style) if styles else 0

    def select_style(self, style: str | None = None) -> "Model":
        """Return a copy that has only the head of `style`, or of the default style for None."""
        style, config = self.metadata.resolve_style(style), self.metadata.config
        if config.styles:
            changes = {"styles": {style: config.styles[style]}, "default_style": style}
            config = config.model_copy(update=changes)
        network = self.network.select_head(self.get_head_index(style))
        thresholds = self.metadata.style_thresholds.get(style, self.metadata.thresholds)
        update = {"config": config, "thresholds": thresholds, "style_thresholds": {}}
        return Model(network, self.metadata.model_copy(update=update))


def read_metadata(path: Path) -> ModelMetadata:
    """Read the metadata of a weights file. Raises `ModelError` if it is unusable."""
    if not path.is_file():
        raise ModelError(f"there are no weights at {path}")
    try:
        with safe_open(path, "pt") as file:
            stored = from_json((file.metadata() or {})[METADATA_KEY])
        if stored["format"] > FORMAT_VERSION:
            raise ModelError(
                f"{path.name} has format {stored['format']}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade to a newer release"
            )
        return ModelMetadata.model_validate(stored)
    except (SafetensorError, ValidationError, KeyError, ValueError) as error:
        raise ModelError(f"{path.name} is damaged or is not a Retina Vessels model") from error


def _to_float16(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu().contiguous()
    # A batch norm's variance can exceed the range of float16.
    fits = tensor.is_floating_point() and tensor.abs().max() < torch.finfo(torch.float16).max
    return tensor.half() if fits else tensor
