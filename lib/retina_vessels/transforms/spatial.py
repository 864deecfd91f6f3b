"""The invertible MONAI transform between a photograph's native size and the working scale."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import TraceKeys

from retina_vessels.transforms.conversion import to_channel_first_array, to_meta_tensor
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.transforms.intensity import FOV_MASK_KEY
from retina_vessels.transforms.resampling import CropResizeParams
from retina_vessels.types import FloatArray

FOV_KEY = "fov"


class ToWorkingScale(InvertibleTransform):
    """Crop a C×H×W image to the field of view, and resize it to make that `diameter` px wide.

    A mask becomes the fraction of each pixel that it covers. The inverse is for maps from 0 to 1:
    it restores the native size, with 0 outside the field.
    """

    def __init__(self, diameter: float) -> None:
        self.diameter = diameter

    def __call__(self, image: NdarrayOrTensor, fov: FieldOfView) -> MetaTensor:  # type: ignore[override]
        """Apply the transform. The x and y of `fov` are the last and the second-last axis."""
        array = to_channel_first_array(image)
        params = CropResizeParams.from_fov(fov, array.shape[1:], self.diameter)
        result = to_meta_tensor(_resize_channels(array, params), image)
        extra_info = {"params": params, "affine": result.affine}
        self.push_transform(result, orig_size=array.shape[1:], extra_info=extra_info)
        result.affine = result.affine @ _compute_index_affine(params, len(result.affine))
        return result

    def inverse(self, data: MetaTensor) -> MetaTensor:
        """Resize a C×h×w probability map to the native C×H×W."""
        extra_info = self.pop_transform(data)[TraceKeys.EXTRA_INFO]
        restore: Callable[[FloatArray], FloatArray] = extra_info["params"].to_native_size
        planes = to_channel_first_array(data).astype(np.float32, copy=False)
        result = to_meta_tensor(np.stack([restore(plane) for plane in planes]), data)
        result.affine = extra_info["affine"]
        return result


class ToWorkingScaled(MapTransform, InvertibleTransform):
    """The dictionary form of `ToWorkingScale`. It replaces the key `fov` by a 1×h×w `fov_mask`."""

    def __init__(
        self, keys: KeysCollection, diameter: float, allow_missing_keys: bool = False
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.transform = ToWorkingScale(diameter)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Resize each of `keys`."""
        result = dict(data)
        fov = result.pop(FOV_KEY)
        for key in list(self.key_iterator(result)):
            result[key] = self.transform(data[key], fov)
            mask = get_crop_params(result[key]).working_fov_mask
            result[FOV_MASK_KEY] = MetaTensor(torch.from_numpy(mask[None]))
        return result

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Restore the native size of each of `keys`."""
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = self.transform.inverse(result[key])
        return result


def get_crop_params(image: MetaTensor) -> CropResizeParams:
    """Return the parameters of the last `ToWorkingScale` in the history of `image`."""
    return next(
        operation[TraceKeys.EXTRA_INFO]["params"]
        for operation in reversed(image.applied_operations)
        if operation[TraceKeys.CLASS_NAME] == ToWorkingScale.__name__
    )


def _resize_channels(array: FloatArray, params: CropResizeParams) -> FloatArray:
    if array.dtype == np.uint8 and len(array) == 3:
        return np.moveaxis(params.to_working_scale(np.moveaxis(array, 0, -1)), -1, 0)
    planes = array.astype(np.float32, copy=False)
    resized = np.stack([params.to_working_scale(plane) for plane in planes])
    # Cubic interpolation overshoots the range of the input.
    return resized.clip(planes.min(), planes.max())


def _compute_index_affine(params: CropResizeParams, size: int) -> torch.Tensor:
    """Return the size×size map from working-scale (row, column) indices to native ones."""
    steps = np.divide(params.crop_shape, params.working_shape)
    affine = np.eye(size)
    affine[[0, 1], [0, 1]] = steps
    affine[:2, -1] = (params.rows.start, params.columns.start) + (steps - 1) / 2
    return torch.from_numpy(affine)
