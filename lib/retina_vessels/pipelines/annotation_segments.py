"""Exchange anatomy with the upstream plug-in, as a label map whose segments cannot overlap."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retina_vessels.anatomy import Anatomy
from retina_vessels.errors import ImageError
from retina_vessels.io import Photograph
from retina_vessels.io.label_codec import normalize_class_name
from retina_vessels.io.segment_reader import read_segments
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.label_schemas import DISC
from retina_vessels.studies.landmarks import DiscOutline, Landmarks
from retina_vessels.types import Mask

# The plug-in requires consecutive values from 1.
SEGMENT_VALUES = {"artery": 1, "vein": 2, "disc": 3, "unclassified": 4, "crossing": 5}
# The plug-in keeps the vessel model's segment beside these.
_VESSEL_SEGMENT = "vessel"


def build_label_map(anatomy: Anatomy) -> NDArray[np.uint8]:
    """Return the H×W map of `SEGMENT_VALUES`. Vessels cover the disc."""
    label_map = anatomy.disc * np.uint8(SEGMENT_VALUES[DISC])
    layers = {
        "unclassified": anatomy.vessels,
        "artery": anatomy.artery,
        "vein": anatomy.vein,
        "crossing": anatomy.artery & anatomy.vein,
    }
    for name, mask in layers.items():
        label_map[mask] = SEGMENT_VALUES[name]
    return label_map


def has_class_segments(segments: Sequence[tuple[str, int]]) -> bool:
    """Return whether one of the (name, value) `segments` is for arteries or veins."""
    return any(normalize_class_name(name) in ("artery", "vein") for name, _ in segments)


def read_anatomy_segments(
    path: Path, segments: Sequence[tuple[str, int]], photograph: Photograph, name: str | None
) -> tuple[VesselClasses, Landmarks] | None:
    """Decode a submission with `read_segments`. Return None if its anatomy segments are empty.

    Raises:
        ImageError: it also marks another segment, or marks neither arteries nor veins.
    """
    masks = read_segments(path, segments, photograph, name)
    if masks.keys().isdisjoint(SEGMENT_VALUES):
        return None
    if not masks.keys() <= {*SEGMENT_VALUES, _VESSEL_SEGMENT}:
        expected = ", ".join([*SEGMENT_VALUES, _VESSEL_SEGMENT])
        raise ImageError(f"expected segments named {expected}, found {', '.join(masks)}")
    if masks.keys().isdisjoint(("artery", "vein")):
        raise ImageError(
            f"expected arteries or veins, found only {', '.join(masks)}: to submit a vessel label, "
            f"clear every segment but {_VESSEL_SEGMENT}"
        )
    disc = DiscOutline.from_mask(masks.pop(DISC)) if DISC in masks else None
    classes = np.stack([_merge_masks(masks, [key, "crossing"]) for key in ("artery", "vein")])
    landmarks = Landmarks(disc, annotated=(DISC,) if disc else ())
    return VesselClasses(classes, _merge_masks(masks, list(masks))), landmarks


def _merge_masks(masks: Mapping[str, Mask], names: Sequence[str]) -> Mask:
    merged = np.zeros_like(next(iter(masks.values())))
    for name in masks.keys() & names:
        merged |= masks[name]
    return merged
