"""The names and paths of the pretrained models and the other packaged resources."""

from pathlib import Path

from retina_vessels.errors import NotFoundError

# The default comes first: the upstream Slicer plug-in runs the first model that it is offered.
MODEL_NAMES = ("lea_unet_fast", "lea_unet", "dau2net")
DEFAULT_MODEL = MODEL_NAMES[0]
ARTERY_VEIN_MODEL = "artery_vein"
LOCALIZER_MODEL = "localizer"
DISC_MODEL = "optic_disc"
# The pretrained models that do not segment vessels.
AUXILIARY_MODEL_NAMES = (LOCALIZER_MODEL, DISC_MODEL, ARTERY_VEIN_MODEL)
# The models of which a study keeps retrained versions.
RETRAINABLE_MODELS = (*MODEL_NAMES, ARTERY_VEIN_MODEL)
STYLES = ("fine", "medium", "bold")
DEFAULT_STUDIES = Path("studies")

_PACKAGE = Path(__file__).parents[1]
WEIGHTS_DIRECTORY = _PACKAGE / "models" / "weights"
# scikit-image's `retina`, by Mikael Häggström, CC0.
SAMPLE_PATH = _PACKAGE / "sample.jpg"
# A wheel carries these directories inside the package. A checkout has them at its root.
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1]
CONFIG_DIRECTORY = _ROOT / "configs"
APP_DIRECTORY = _ROOT / "apps" / "retina_vessels"
EXTENSION_DIRECTORY = _ROOT / "slicer_extension" / "RetinaVessels"


def split_models(models: str | Path) -> list[str | Path]:
    """Split the ensemble `a+b` into its members, unless it is the name of a file."""
    return [models] if Path(models).is_file() else [*str(models).split("+")]


def get_weights_path(model: str | Path) -> Path:
    """Return the weights file of a pretrained model, or the given `.safetensors` file."""
    if model in (*MODEL_NAMES, *AUXILIARY_MODEL_NAMES):
        return WEIGHTS_DIRECTORY / f"{model}.safetensors"
    if Path(model).suffix == ".safetensors":
        return Path(model)
    raise NotFoundError(
        f"unknown model {str(model)!r}: choose {', '.join(MODEL_NAMES)} or a .safetensors file"
    )


def get_config_path(config: str | Path) -> Path:
    """Return the given YAML file, or the packaged config of a name such as `lea_unet`."""
    packaged = CONFIG_DIRECTORY / f"{config}.yaml"
    return packaged if packaged.is_file() and not Path(config).is_file() else Path(config)
