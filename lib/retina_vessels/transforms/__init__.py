"""MONAI transforms for fundus photographs. They take and return channel-first tensors."""

from retina_vessels.transforms.augmentation.degradation_transform import RandDegraded
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.transforms.intensity import (
    Blue,
    Blued,
    Clahe,
    Clahed,
    ComputeChannels,
    ComputeChannelsd,
    Gamma,
    Gammad,
    Green,
    Greend,
    Grey,
    Greyd,
    LocalContrast,
    LocalContrastd,
    Red,
    Redd,
    Stretch,
    Stretchd,
)
from retina_vessels.transforms.loading import LoadPhotographd
from retina_vessels.transforms.postprocessing import RemoveSpecks, RemoveSpecksd
from retina_vessels.transforms.resampling import CropResizeParams
from retina_vessels.transforms.spatial import ToWorkingScale, ToWorkingScaled

__all__ = [
    "Blue",
    "Blued",
    "Clahe",
    "Clahed",
    "ComputeChannels",
    "ComputeChannelsd",
    "CropResizeParams",
    "FieldOfView",
    "Gamma",
    "Gammad",
    "Green",
    "Greend",
    "Grey",
    "Greyd",
    "LoadPhotographd",
    "LocalContrast",
    "LocalContrastd",
    "RandDegraded",
    "Red",
    "Redd",
    "RemoveSpecks",
    "RemoveSpecksd",
    "Stretch",
    "Stretchd",
    "ToWorkingScale",
    "ToWorkingScaled",
]
