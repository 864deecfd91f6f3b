"""A model's config: its classes, network, preprocessing and training recipe.

docs/config.md describes each key.
"""

import copy
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from retina_vessels.errors import ConfigError
from retina_vessels.labels import VESSEL_SCHEMA, LabelSchema

Fraction = Annotated[float, Field(ge=0, le=1)]
# A transform's name, or {name: {argument: value}}.
Step = str | dict[str, dict[str, Any]]

# The format-1 path of each renamed key, and its present name. A key precedes its parent.
RENAMED_KEYS = {
    "training.rate": "learning_rate",
    "training.average": "ema_decay",
    "training.batch": "batch_size",
    "training.crop": "patch_size",
    "training.finish.share": "budget_fraction",
    "training.finish.batch": "batch_size",
    "training.finish.crop": "patch_size",
    "training.finish": "final_stage",
    "training.validation": "validation_fraction",
    "training.pool": "cache_size",
    "training.refresh_every": "cache_refresh_interval",
    "training.teacher_share": "distillation_weight",
    "training.freeze_norms": "freeze_batch_norm",
    "training.augmentation.degrade": "degradation_prob",
    "training.loss.corrected": "corrected_pixel_weight",
}


class ConfigSection(BaseModel):
    """An immutable config section that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class LeaUNetConfig(ConfigSection):
    """The arguments of `networks.LeaUNet`."""

    architecture: Literal["lea_unet"]
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128, 256)
    enhancement: Literal["padded", "literal", "none"] = "padded"
    attention: bool = True
    batch_norm: bool = True
    unshuffle: PositiveInt = 1


class Dau2NetConfig(ConfigSection):
    """The arguments of `networks.Dau2Net`."""

    architecture: Literal["dau2net"]
    widths: Annotated[
        tuple[tuple[PositiveInt, PositiveInt], ...], Field(min_length=11, max_length=11)
    ] = ((16, 64),) * 11
    gates: bool = True
    cbam: bool = True


class PreprocessingConfig(ConfigSection):
    """The working scale in px across the field of view, and the steps of each input channel."""

    diameter: Annotated[int, Field(ge=64, le=4096)]
    channels: Annotated[list[Annotated[list[Step], Field(min_length=1)]], Field(min_length=1)]


class AugmentationConfig(ConfigSection):
    """Random changes to whole photographs, applied before the channels are computed."""

    flip: bool = True
    rotate: bool = False
    shift: NonNegativeInt = 0
    scale: tuple[PositiveFloat, PositiveFloat] = (1, 1)
    degradation_prob: Fraction = 0
    colour_jitter_prob: Fraction = 0
    aperture_shift_prob: Fraction = 0


class LossConfig(ConfigSection):
    """The weights of the loss terms, relative to cross-entropy."""

    dice: NonNegativeFloat = 0
    centre_line: NonNegativeFloat = 0
    side_outputs: NonNegativeFloat = 1
    # An uncertain pixel that the grader did not change is probably unchecked: it gets the inverse.
    corrected_pixel_weight: Annotated[float, Field(ge=1)] = 1
    # The weight of each other style's data set in the loss of the default style's head.
    style_mixing: Fraction | dict[str, Fraction] = 0.0


class FinalStageConfig(ConfigSection):
    """A last stage with frozen batch norms, whose statistics differ between patches and images."""

    budget_fraction: Annotated[float, Field(gt=0, le=1)]
    batch_size: PositiveInt
    patch_size: PositiveInt


class TrainingConfig(ConfigSection):
    """The training recipe."""

    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    epochs: PositiveInt = 10
    seed: NonNegativeInt = 0
    batch_size: PositiveInt = 8
    patch_size: PositiveInt = 128
    optimizer: Literal["muon", "adamw", "adam", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 4e-3
    schedule: Literal["cosine", "drop", "constant"] = "cosine"
    weight_decay: NonNegativeFloat = 0
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0
    freeze_batch_norm: bool = False
    freeze_trunk: bool = False
    final_stage: FinalStageConfig | None = None
    loss: LossConfig = LossConfig()
    augmentation: AugmentationConfig = AugmentationConfig()
    dataset_weights: dict[str, PositiveFloat] = {}
    cache_size: PositiveInt = 48
    cache_refresh_interval: PositiveInt = 4
    cache_refresh_count: PositiveInt = 1
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.15
    pseudo_label_model: str | None = None
    disc_view_fraction: Fraction = 0.2
    teacher: str | None = None
    distillation_weight: Fraction = 0.5

    @property
    def stages(self) -> list["TrainingConfig"]:
        """This recipe, followed by the recipe of its final stage if it has one."""
        if not self.final_stage:
            return [self]
        changes = self.final_stage.model_dump(include={"batch_size", "patch_size"})
        return [self, self.model_copy(update=changes | {"freeze_batch_norm": True})]


class ModelConfig(ConfigSection):
    """Everything that defines a model except its weights."""

    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    description: str = ""
    task: Literal["segmentation", "localizer", "artery_vein"] = "segmentation"
    labels: LabelSchema = VESSEL_SCHEMA
    # Each drawing style, in head order, and the data set whose annotations define it.
    styles: dict[str, str] = {}
    default_style: str | None = None
    network: Annotated[LeaUNetConfig | Dau2NetConfig, Field(discriminator="architecture")]
    preprocessing: PreprocessingConfig
    training: TrainingConfig = TrainingConfig()

    @model_validator(mode="after")
    def _check_default_style(self) -> Self:
        expected: list[str | None] = [*self.styles] or [None]
        if self.default_style not in expected:
            raise ValueError(f"expected a default_style in {expected}, got {self.default_style!r}")
        return self

    def with_changes(self, changes: dict[str, Any]) -> "ModelConfig":
        """Return a validated copy with the nested `changes` applied."""
        return _validate_config(_merge_dicts(self.model_dump(), changes), self.name)

    def get_dataset_style(self, dataset: str) -> str | None:
        """Return the style that `dataset` defines, or else the default style."""
        matches = (style for style, name in self.styles.items() if name == dataset)
        return next(matches, self.default_style)

    def restrict_styles(self, datasets: Collection[str]) -> "ModelConfig":
        """Return a copy without the styles whose heads `datasets` would leave untrained."""
        defines_style = any(dataset in self.styles.values() for dataset in datasets)
        trained = set(map(self.get_dataset_style, datasets)) if defines_style else set()
        styles = {style: name for style, name in self.styles.items() if style in trained}
        default = self.default_style if self.default_style in styles else next(iter(styles), None)
        return self.model_copy(update={"styles": styles, "default_style": default})


def load_config(path: Path) -> ModelConfig:
    """Read a YAML config. Its `extends` key names a base file, relative to it.

    Raises:
        ConfigError: the file is unreadable, or has an unknown, renamed or invalid key.
    """
    return _validate_config(_read_with_bases(path.resolve(), ()), str(path))


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping. Raises `ConfigError` if `path` holds none."""
    try:
        settings = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"{path} cannot be read: {error}") from error
    if not isinstance(settings, dict):
        raise ConfigError(f"{path}: expected `key: value` settings, got {type(settings).__name__}")
    return settings


def upgrade_config_keys(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a stored format-1 config with the keys of `RENAMED_KEYS` renamed."""
    upgraded = copy.deepcopy(settings)
    for path, new_key in RENAMED_KEYS.items():
        if (section := _find_section(upgraded, path)) is not None:
            section[new_key] = section.pop(path.rpartition(".")[2])
    return upgraded


def _find_section(settings: Any, path: str) -> dict[str, Any] | None:
    """Return the mapping that holds the key at the dotted `path`, or None if it is absent."""
    *parents, key = path.split(".")
    for parent in parents:
        settings = settings.get(parent) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) and key in settings else None


def _read_with_bases(path: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
    if path in descendants:
        raise ConfigError(f"{path} extends itself")
    settings = read_yaml(path)
    if "extends" not in settings:
        return settings
    base_path = (path.parent / str(settings.pop("extends"))).resolve()
    return _merge_dicts(_read_with_bases(base_path, (*descendants, path)), settings)


def _merge_dicts(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge sections recursively. `styles` and `dataset_weights` are replaced as a whole."""
    merged = dict(base)
    for key, value in changes.items():
        is_section = isinstance(base.get(key), dict) and key not in ("styles", "dataset_weights")
        is_nested = is_section and isinstance(value, dict)
        merged[key] = _merge_dicts(base[key], value) if is_nested else value
    return merged


def _validate_config(settings: dict[str, Any], source: str) -> ModelConfig:
    renamed = [
        f"{path} is now {new_key}"
        for path, new_key in RENAMED_KEYS.items()
        if _find_section(settings, path)
    ]
    if renamed:
        raise ConfigError(f"{source}: {'; '.join(renamed)}. CHANGELOG.md lists the renamed keys")
    try:
        return ModelConfig.model_validate(settings)
    except ValidationError as error:
        details = (
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
            + ("" if isinstance(detail["input"], dict) else f", got {detail['input']!r}")
            for detail in error.errors()
        )
        raise ConfigError(f"{source}: " + "; ".join(details)) from error
