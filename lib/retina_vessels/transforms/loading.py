"""The package's photograph reader as a MONAI transform."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import MapTransform
from monai.utils import ImageMetaKey

from retina_vessels.io import read_photograph
from retina_vessels.transforms.conversion import to_meta_tensor


class LoadPhotographd(MapTransform):
    """Replace each path by its upright photograph, as a 3×H×W uint8 `MetaTensor`."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Read each of `keys`. Raises `ImageError` for an unreadable file."""
        result = dict(data)
        for key in self.key_iterator(data):
            array = np.moveaxis(read_photograph(Path(data[key])).pixels, -1, 0)
            result[key] = to_meta_tensor(array, array)
            result[key].meta[ImageMetaKey.FILENAME_OR_OBJ] = str(data[key])
        return result
