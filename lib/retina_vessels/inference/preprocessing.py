"""The one preprocessing pipeline, built from a model's config."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Compose, DivisiblePadd, MapTransform, Transform
from monai.utils import ensure_tuple

from retina_vessels.config import PreprocessingConfig
from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.transforms import ComputeChannelsd, FieldOfView, ToWorkingScaled
from retina_vessels.transforms.conversion import to_rgb_array
from retina_vessels.transforms.intensity import FOV_MASK_KEY
from retina_vessels.transforms.preprocessing import build_channels
from retina_vessels.transforms.spatial import FOV_KEY


class FindFieldOfView(Transform):
    """Return the `FieldOfView` of a C×H×W photograph."""

    def __call__(self, image: NdarrayOrTensor) -> FieldOfView:
        """Run the localizer. Raises `ValueError` if `image` is not channel-first."""
        return locate_fundus(to_rgb_array(image)).fov


class FindFieldOfViewd(MapTransform):
    """Add the key `fov`, from the photograph under the first key, unless it is already there."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Return `data` with `fov`."""
        return {**data, FOV_KEY: data.get(FOV_KEY) or FindFieldOfView()(data[self.keys[0]])}


def build_preprocessing(
    config: PreprocessingConfig, size_multiple: int = 32, label_keys: KeysCollection = ()
) -> Compose:
    """Build the invertible transform from a photograph to a network's input.

    It replaces the C×H×W photograph under the key `image` by K×h×w float32 channels at the working
    scale, and adds the 1×h×w `fov_mask`.

    Args:
        config: the working scale and the K channels.
        size_multiple: h and w are padded to a multiple of this. 32 suits every shipped network.
        label_keys: the keys of C×H×W labels to resize and pad with the photograph.
    """
    keys = ("image", *ensure_tuple(label_keys))
    return Compose(
        [
            FindFieldOfViewd("image"),
            ToWorkingScaled(keys, config.diameter),
            ComputeChannelsd("image", channels=build_channels(config)),
            DivisiblePadd((*keys, FOV_MASK_KEY), size_multiple, method="end"),
        ]
    )
