"""Zero-copy conversion between MONAI's channel-first tensors and OpenCV's arrays."""

import numpy as np
import torch
from monai.config import NdarrayOrTensor
from monai.data import MetaTensor

from retina_vessels.io import convert_to_rgb
from retina_vessels.types import FloatArray, Mask, RgbImage


def to_channel_first_array(
    image: NdarrayOrTensor, channel_counts: tuple[int, ...] | None = None
) -> FloatArray:
    """Return `image` as a C×H×W array.

    Raises:
        ValueError: it does not have three axes, or C is not in `channel_counts`.
    """
    array = torch.Tensor.numpy(image, force=True) if isinstance(image, torch.Tensor) else image
    if array.ndim != 3 or (channel_counts and len(array) not in channel_counts):
        counts = f" with C in {channel_counts}" if channel_counts else ""
        raise ValueError(
            f"expected a channel-first C×H×W image{counts}, got shape {array.shape}: "
            "load it with ensure_channel_first=True"
        )
    return array


def to_rgb_array(image: NdarrayOrTensor) -> RgbImage:
    """Convert a grey, RGB or RGBA C×H×W image, from 0 to 255 or 0 to 1, to H×W×3 uint8."""
    return convert_to_rgb(np.moveaxis(to_channel_first_array(image, (1, 3, 4)), 0, -1))


def to_plane(image: NdarrayOrTensor) -> FloatArray:
    """Convert a 1×H×W image to H×W float32."""
    return to_channel_first_array(image, (1,))[0].astype(np.float32, copy=False)


def to_mask(mask: NdarrayOrTensor | None) -> Mask | None:
    """Convert a 1×H×W mask to H×W bool."""
    return None if mask is None else to_channel_first_array(mask, (1,))[0].astype(bool, copy=False)


def to_meta_tensor(array: FloatArray, like: NdarrayOrTensor) -> MetaTensor:
    """Wrap a C×H×W array, with the metadata, transform history and device of `like`."""
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy(order="K"))
    result = MetaTensor(tensor.to(like.device) if isinstance(like, torch.Tensor) else tensor)
    return result.copy_meta_from(like) if isinstance(like, MetaTensor) else result
