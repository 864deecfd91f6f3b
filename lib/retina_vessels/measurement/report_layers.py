"""The images that report.html stacks for one photograph."""

import io
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from PIL import Image

from retina_vessels.inference.localizer import Localization
from retina_vessels.io import encode_jpeg
from retina_vessels.measurement.zones import ZONE_B, ZONE_C
from retina_vessels.morphology.vessel_graph import resize_coverage
from retina_vessels.transforms.resampling import CropResizeParams, resize_image
from retina_vessels.types import Mask, RgbImage
from retina_vessels.visualization.overlays import VESSEL_COLOUR

# The field's diameter in the layers. A smaller photograph keeps its own size.
MAX_LAYER_DIAMETER_PX = 1024
# Each layer's CSS class, and the suffix of its file.
LAYER_SUFFIXES = {"photograph": ".jpg", "vessels": ".vessels.png", "classes": ".classes.png"}
_JPEG_QUALITY = 85
# In disc diameters from the disc's centre, by CSS class.
_RING_RADII = {"disc": 0.5, "b_inner": ZONE_B[0], "b_outer": ZONE_B[1], "c_outer": ZONE_C[1]}
# Artery, vein, crossing and unclassified, as in report.css. Pure blue is too dark on a fundus.
_CLASS_COLOURS = ((255, 0, 30), (20, 110, 255), (0, 230, 60), (255, 255, 255))
# A pixel's opacity is the fraction of it that a mask covers, so that widths are not exaggerated.
_OPACITY_LEVELS = 4


def choose_layer_crop(crop_params: CropResizeParams) -> CropResizeParams:
    """Return the crop of the layers: that of `crop_params`, at no less than its working scale."""
    fov = crop_params.fov
    diameter = max(MAX_LAYER_DIAMETER_PX, crop_params.working_fov.diameter)
    return CropResizeParams.from_fov(fov, crop_params.native_shape, min(diameter, fov.diameter))


def crop_photograph(pixels: RgbImage, crop: CropResizeParams) -> RgbImage:
    """Crop and resize H×W×3 `pixels`, and blacken all outside the field, such as a printed name."""
    image = resize_image(pixels[crop.rows, crop.columns], crop.working_shape)
    return image * crop.working_fov_mask[..., None]


def encode_layers(
    image: RgbImage, crop: CropResizeParams, vessels: Mask, class_masks: Mask | None
) -> dict[str, bytes]:
    """Encode the layers, which have one size.

    Args:
        image: the result of `crop_photograph`.
        crop: the result of `choose_layer_crop`.
        vessels: H×W bool, at the photograph's size.
        class_masks: the arteries and the veins as 2×H×W bool, or None.

    Returns:
        The content of each file, by its suffix. A PNG file is transparent outside the vessels.
    """
    layers = {
        "photograph": encode_jpeg(image, _JPEG_QUALITY),
        "vessels": _encode_masks([vessels], [VESSEL_COLOUR], crop),
    }
    if class_masks is not None:
        artery, vein = class_masks
        masks = [artery & ~vein, vein & ~artery, artery & vein, vessels & ~(artery | vein)]
        layers["classes"] = _encode_masks(masks, _CLASS_COLOURS, crop)
    return {LAYER_SUFFIXES[name]: content for name, content in layers.items()}


def describe_layers(
    crop: CropResizeParams, localization: Localization | None, suffixes: Collection[str]
) -> dict[str, Any]:
    """Return the JSON from which the page stacks the files with `suffixes`, and draws the zones.

    Its sizes, points and radii are in the layers' pixels.
    """

    def map_point(point: tuple[float, float]) -> list[float]:
        return list((crop.to_working @ (*point, 1)).round(1).tolist())

    description: dict[str, Any] = {
        "files": {name: suffix for name, suffix in LAYER_SUFFIXES.items() if suffix in suffixes},
        "size": crop.working_shape[::-1],
        "radii": {},
    }
    if localization and localization.disc:
        diameter = localization.disc.diameter * float(crop.to_working[0, 0])
        description["disc"] = map_point(localization.disc.centre)
        description["radii"] = {name: round(r * diameter, 1) for name, r in _RING_RADII.items()}
    if localization and localization.fovea:
        description["fovea"] = map_point(localization.fovea)
    return description


def _encode_masks(
    masks: Sequence[Mask], colours: Sequence[tuple[int, int, int]], crop: CropResizeParams
) -> bytes:
    """Encode disjoint H×W `masks` as a palette PNG with `_OPACITY_LEVELS` entries per colour."""
    zoom = crop.working_fov.diameter / crop.fov.diameter
    indices = np.zeros(crop.working_shape, np.uint8)
    for number, mask in enumerate(masks):
        coverage = resize_coverage(np.ascontiguousarray(mask[crop.rows, crop.columns]), zoom)
        levels = resize_image(coverage, crop.working_shape) // (256 // _OPACITY_LEVELS)
        is_stronger = (levels > indices % _OPACITY_LEVELS) & crop.working_fov_mask
        np.copyto(indices, levels + number * _OPACITY_LEVELS, where=is_stronger)
    image = Image.fromarray(indices)
    image.putpalette(np.repeat(np.array(colours, np.uint8), _OPACITY_LEVELS, axis=0).tobytes())
    opacities = np.linspace(0, 255, _OPACITY_LEVELS).astype(np.uint8).tobytes() * len(colours)
    content = io.BytesIO()
    image.save(content, "PNG", transparency=opacities, compress_level=1)
    return content.getvalue()
