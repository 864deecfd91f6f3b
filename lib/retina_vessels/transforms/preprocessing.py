"""Build the channel transforms that a model's config names."""

from collections.abc import Mapping

from retina_vessels.config import PreprocessingConfig, Step
from retina_vessels.errors import ConfigError
from retina_vessels.transforms import intensity
from retina_vessels.transforms.intensity import ChannelTransform

FIRST_STEPS: dict[str, type[ChannelTransform]] = {
    "grey": intensity.Grey,
    "red": intensity.Red,
    "green": intensity.Green,
    "blue": intensity.Blue,
}
LATER_STEPS: dict[str, type[ChannelTransform]] = {
    "stretch": intensity.Stretch,
    "clahe": intensity.Clahe,
    "gamma": intensity.Gamma,
    "local_contrast": intensity.LocalContrast,
}


def build_channels(config: PreprocessingConfig) -> list[list[ChannelTransform]]:
    """Build the argument of `ComputeChannels`. Raises `ConfigError` for an invalid step."""
    return [
        [
            _build_step(step, LATER_STEPS if index else FIRST_STEPS)
            for index, step in enumerate(steps)
        ]
        for steps in config.channels
    ]


def _build_step(step: Step, choices: Mapping[str, type[ChannelTransform]]) -> ChannelTransform:
    try:
        ((name, arguments),) = ({step: {}} if isinstance(step, str) else step).items()
        return choices[name](**arguments)
    except (KeyError, TypeError, ValueError) as error:
        raise ConfigError(
            f"preprocessing.channels: expected one of {', '.join(choices)} with valid arguments "
            f"at this position, got {step!r}"
        ) from error
