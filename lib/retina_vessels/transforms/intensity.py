"""MONAI transforms that compute a network's input channels from a photograph.

Images are channel-first. The optional `fov_mask` is 1×H×W, and restricts statistics to the field
of view. The dictionary forms take it from the key `fov_mask`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from retina_vessels.transforms import functional
from retina_vessels.transforms.conversion import to_mask, to_meta_tensor, to_plane, to_rgb_array
from retina_vessels.types import FloatArray, Mask, RgbImage

FOV_MASK_KEY = "fov_mask"


class ChannelTransform(Transform):
    """The base class of the transforms whose output is one 1×H×W float32 channel."""

    # Whether the input is a C×H×W photograph, and not a 1×H×W channel.
    takes_photograph: ClassVar[bool] = False

    def __call__(
        self, image: NdarrayOrTensor, fov_mask: NdarrayOrTensor | None = None
    ) -> MetaTensor:
        """Apply the transform. Raises `ValueError` if `image` has an unexpected shape."""
        array = to_rgb_array(image) if self.takes_photograph else to_plane(image)
        return to_meta_tensor(self.compute_plane(array, to_mask(fov_mask))[None], image)

    def compute_plane(self, array: FloatArray, fov_mask: Mask | None) -> FloatArray:
        """Compute the H×W output from an H×W×3 photograph or an H×W plane."""
        raise NotImplementedError


class Grey(ChannelTransform):
    """LEA U-Net's grey channel of a photograph: 0.3 R + 0.59 G + 0.11 B, from 0 to 1."""

    takes_photograph = True

    def compute_plane(self, array: RgbImage, fov_mask: Mask | None) -> FloatArray:
        """See `functional.extract_grey`."""
        return functional.extract_grey(array)


class Green(ChannelTransform):
    """The green channel of a photograph, where vessels have the most contrast, from 0 to 1."""

    takes_photograph = True
    channel_index = functional.GREEN

    def compute_plane(self, array: RgbImage, fov_mask: Mask | None) -> FloatArray:
        """See `functional.extract_channel`."""
        return functional.extract_channel(array, self.channel_index)


class Red(Green):
    """The red channel of a photograph, from 0 to 1."""

    channel_index = functional.RED


class Blue(Green):
    """The blue channel of a photograph, from 0 to 1."""

    channel_index = functional.BLUE


class Stretch(ChannelTransform):
    """Map the values between the percentiles `low` and `high` of the field into 0 to 1."""

    def __init__(self, low: float = 0.5, high: float = 99.5) -> None:
        self.low, self.high = low, high

    def compute_plane(self, array: FloatArray, fov_mask: Mask | None) -> FloatArray:
        """See `functional.stretch_contrast`."""
        return functional.stretch_contrast(array, fov_mask, self.low, self.high)


class Clahe(ChannelTransform):
    """Contrast-limited adaptive histogram equalisation of a channel from 0 to 1.

    Args:
        clip: the contrast limit.
        tiles: the number of tiles along each axis.
    """

    def __init__(self, clip: float = 2, tiles: int = 8) -> None:
        self.clip, self.tiles = clip, tiles

    def compute_plane(self, array: FloatArray, fov_mask: Mask | None) -> FloatArray:
        """See `functional.apply_clahe`."""
        return functional.apply_clahe(array, fov_mask, self.clip, self.tiles)


class Gamma(ChannelTransform):
    """Raise a channel to the power 1/`gamma`. A `gamma` above 1 brightens dark regions."""

    def __init__(self, gamma: float = 1.2) -> None:
        self.gamma = gamma

    def compute_plane(self, array: FloatArray, fov_mask: Mask | None) -> FloatArray:
        """See `functional.apply_gamma`."""
        return functional.apply_gamma(array, self.gamma)


class LocalContrast(ChannelTransform):
    """Log intensity minus its mean over `window` px, normalised by its 90th percentile.

    The result is nearly invariant to exposure, uneven illumination and haze.
    """

    def __init__(self, window: int = 31) -> None:
        self.window = window

    def compute_plane(self, array: FloatArray, fov_mask: Mask | None) -> FloatArray:
        """See `functional.compute_local_contrast`."""
        return functional.compute_local_contrast(array, fov_mask, self.window)


class ComputeChannels(Transform):
    """Compute K×H×W float32 network inputs from a photograph, with 0 outside the field.

    Args:
        channels: for each of the K channels, the transforms to apply in order.

    Example:
        >>> ComputeChannels([[Grey(), Clahe()], [Green(), LocalContrast()]])(photograph)
    """

    def __init__(self, channels: Sequence[Sequence[ChannelTransform]]) -> None:
        self.channels = channels

    def __call__(
        self, image: NdarrayOrTensor, fov_mask: NdarrayOrTensor | None = None
    ) -> MetaTensor:
        """Apply the transform. Raises `ValueError` if `image` has an unexpected shape."""
        return to_meta_tensor(self.compute_planes(to_rgb_array(image), to_mask(fov_mask)), image)

    def compute_planes(self, image: RgbImage, fov_mask: Mask | None) -> FloatArray:
        """Compute the K×H×W output from an H×W×3 array and an H×W mask."""
        planes = np.empty((len(self.channels), *image.shape[:2]), np.float32)
        for output, transforms in zip(planes, self.channels, strict=True):
            plane = image
            for transform in transforms:
                plane = transform.compute_plane(plane, fov_mask)
            np.multiply(plane, True if fov_mask is None else fov_mask, out=output)
        return planes


class ChannelTransformd(MapTransform):
    """The base class of the dictionary forms. `arguments` go to the array transform."""

    transform_class: ClassVar[Callable[..., Callable[..., MetaTensor]]]

    def __init__(
        self, keys: KeysCollection, *, allow_missing_keys: bool = False, **arguments: Any
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = type(self).transform_class(**arguments)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Replace each of `keys` by the transform's output."""
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = self.transform(data[key], data.get(FOV_MASK_KEY))
        return result


class Greyd(ChannelTransformd):
    """The dictionary form of `Grey`."""

    transform_class = Grey


class Greend(ChannelTransformd):
    """The dictionary form of `Green`."""

    transform_class = Green


class Redd(ChannelTransformd):
    """The dictionary form of `Red`."""

    transform_class = Red


class Blued(ChannelTransformd):
    """The dictionary form of `Blue`."""

    transform_class = Blue


class Stretchd(ChannelTransformd):
    """The dictionary form of `Stretch`."""

    transform_class = Stretch


class Clahed(ChannelTransformd):
    """The dictionary form of `Clahe`."""

    transform_class = Clahe


class Gammad(ChannelTransformd):
    """The dictionary form of `Gamma`."""

    transform_class = Gamma


class LocalContrastd(ChannelTransformd):
    """The dictionary form of `LocalContrast`."""

    transform_class = LocalContrast


class ComputeChannelsd(ChannelTransformd):
    """The dictionary form of `ComputeChannels`."""

    transform_class = ComputeChannels
