"""Convert an anatomy label to and from the further segments of a DICOM Segmentation.

A landmark that was not annotated has no segment, and one that is not visible has an empty one.
"""

from collections.abc import Mapping

import numpy as np

from retina_vessels.errors import ImageError
from retina_vessels.labels import ARTERY_VEIN_SCHEMA, LabelClass
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.label_schemas import ANATOMY_SCHEMA, DISC, FOVEA
from retina_vessels.studies.landmarks import DiscOutline, Landmarks
from retina_vessels.types import Mask

# The vessels, and each class of the schema.
MAX_SEGMENT_COUNT = 1 + len(ANATOMY_SCHEMA.classes)


def build_segments(classes: VesselClasses, landmarks: Landmarks) -> dict[LabelClass, Mask]:
    """Return the H×W mask of each annotated class. The fovea is the one pixel that contains it."""
    masks = dict(zip(ARTERY_VEIN_SCHEMA.names, classes.masks, strict=True))
    masks |= {name: np.zeros_like(classes.vessels) for name in landmarks.annotated}
    if landmarks.disc:
        masks[DISC] = landmarks.disc.to_mask(classes.vessels.shape)
    if landmarks.fovea:
        x, y = np.minimum(np.rint(landmarks.fovea), np.subtract(classes.vessels.shape[::-1], 1))
        masks[FOVEA][int(y), int(x)] = True
    return {entry: masks[entry.name] for entry in ANATOMY_SCHEMA.classes if entry.name in masks}


def parse_segments(vessels: Mask, segments: Mapping[str, Mask]) -> tuple[VesselClasses, Landmarks]:
    """Invert `build_segments`, from the H×W masks by segment label.

    Raises:
        ImageError: the artery or the vein segment is missing.
    """
    if not segments.keys() >= set(ARTERY_VEIN_SCHEMA.names):
        raise ImageError(f"expected artery and vein segments, found {len(segments)} others")
    masks = np.stack([segments[name] for name in ARTERY_VEIN_SCHEMA.names]) & vessels
    disc = DiscOutline.from_mask(segments[DISC]) if DISC in segments else None
    fovea = None
    if FOVEA in segments and segments[FOVEA].any():
        y, x = np.argwhere(segments[FOVEA]).mean(0).tolist()
        fovea = x, y
    annotated = tuple(name for name in (DISC, FOVEA) if name in segments)
    return VesselClasses(masks, vessels), Landmarks(disc, fovea, annotated)
