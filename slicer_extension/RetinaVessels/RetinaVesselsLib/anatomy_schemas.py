"""Vessel classes and landmarks as immutable values, and their wire encoding."""

from __future__ import annotations

import json
import math
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .schemas import Array, Patch, Point, decode_mask, encode_mask, pack_bits, unpack_bits

# Bits of `ClassMap.codes`. A crossing has both classes, and an unclassified vessel has neither.
ARTERY_BIT = 1
VEIN_BIT = 2
# Clear on pixels that were not vessel when the classes were assigned.
ASSIGNED_BIT = 4
_BITS = (ARTERY_BIT, VEIN_BIT, ASSIGNED_BIT)


@dataclass(frozen=True, eq=False)
class ClassMap:
    """The artery and vein classes of a vessel mask. `codes` is H×W uint8, and is never modified."""

    codes: Array

    @classmethod
    def from_masks(cls, artery: Array, vein: Array, assigned: Array) -> ClassMap:
        """Combine three H×W bool arrays."""
        masks = artery, vein, assigned
        return cls(sum(mask * np.uint8(bit) for mask, bit in zip(masks, _BITS)))

    @classmethod
    def from_bytes(cls, content: bytes, shape: tuple[int, int]) -> ClassMap:
        """Decode the `compressed_bytes` of a map of `shape`."""
        planes = np.frombuffer(zlib.decompress(content), np.uint8).reshape(len(_BITS), -1)
        return cls.from_masks(*(unpack_bits(plane.tobytes(), shape) for plane in planes))

    @cached_property
    def compressed_bytes(self) -> bytes:
        """The three bit planes, packed and compressed."""
        return zlib.compress(b"".join(pack_bits(self.codes & bit) for bit in _BITS), 1)

    @property
    def assigned_mask(self) -> Array:
        """H×W bool: the pixels that have a class or are unclassified."""
        return self.codes >= ASSIGNED_BIT

    def covers_mask(self, mask: Array) -> bool:
        """Return whether every pixel of the H×W bool `mask` is assigned."""
        return not (mask & ~self.assigned_mask).any()

    def fill_unassigned(self, other: ClassMap) -> ClassMap:
        """Return this map, with the codes of `other` on its unassigned pixels."""
        return ClassMap(self.codes | other.codes * ~self.assigned_mask)

    def encode_fields(self, mask: Array, with_assigned: bool = False) -> dict[str, str]:
        """Return the request fields that describe the classes of the H×W bool `mask`."""
        codes = self.codes * mask
        masks = {"mask": mask, "artery": codes & ARTERY_BIT, "vein": codes & VEIN_BIT}
        if with_assigned:
            masks["classified_mask"] = codes & ASSIGNED_BIT
        return {name: encode_mask(pixels) for name, pixels in masks.items()}


@dataclass(frozen=True)
class ClassPatch:
    """The pixels that a class edit changes, and the classes of their rectangle after it."""

    changed: Patch
    classes: ClassMap


@dataclass(frozen=True)
class Disc:
    """The optic disc, in pixels of the photograph. `outline` is a polygon."""

    center: Point
    diameter: float
    outline: tuple[Point, ...]

    @classmethod
    def from_circle(cls, center: Point, diameter: float, point_count: int = 90) -> Disc:
        """Return a circular disc."""
        (x, y), radius = center, diameter / 2
        angles = (math.tau * index / point_count for index in range(point_count))
        outline = ((x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles)
        return cls(center, diameter, tuple(outline))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Disc:
        """Parse the server's form, which `to_json` returns too."""
        outline = tuple((x, y) for x, y in fields["outline"])
        return cls((fields["x"], fields["y"]), fields["diameter"], outline)

    def to_json(self) -> dict[str, Any]:
        """Return the disc as JSON values."""
        x, y = self.center
        return {"x": x, "y": y, "diameter": self.diameter, "outline": self.outline}

    def move_to(self, center: Point) -> Disc:
        """Return the same shape at `center`."""
        return self._transform_outline(center, 1)

    def scale_to(self, margin_point: Point) -> Disc:
        """Return the disc scaled about its centre, with its outline through `margin_point`."""
        offsets = np.subtract([margin_point, *self.outline], self.center)
        angles, radii = np.arctan2(*offsets.T), np.hypot(*offsets.T)
        radius = np.interp(angles[0], angles[1:], radii[1:], period=math.tau)
        return self._transform_outline(self.center, float(radii[0] / radius))

    def _transform_outline(self, center: Point, scale: float) -> Disc:
        outline = np.subtract(self.outline, self.center) * scale + center
        return Disc(center, self.diameter * scale, tuple(map(tuple, outline.tolist())))


@dataclass(frozen=True)
class Landmarks:
    """The disc and the fovea. Each is None if it is not visible."""

    disc: Disc | None = None
    fovea: Point | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Landmarks:
        """Parse the keys `disc` and `fovea` of the server's form, which `to_json` returns too."""
        disc, fovea = fields["disc"], fields["fovea"]
        return cls(Disc.from_json(disc) if disc else None, (fovea[0], fovea[1]) if fovea else None)

    def to_json(self) -> dict[str, Any]:
        """Return the landmarks as JSON values."""
        return {"disc": self.disc.to_json() if self.disc else None, "fovea": self.fovea}


@dataclass(frozen=True)
class AnatomyReport:
    """The origin of an image's anatomy, and the server's remarks on it."""

    model_version: int = 0
    # Of the study's anatomy label, or 0 if there is none.
    label_version: int = 0
    labelled_by: str | None = None
    quality_flags: list[str] = field(default_factory=list)
    uncertain_regions: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class OpenedAnatomy:
    """The server's anatomy for one vessel mask."""

    classes: ClassMap
    landmarks: Landmarks
    report: AnatomyReport


def parse_opened_anatomy(content: bytes, mask: Array) -> OpenedAnatomy:
    """Parse the reply of POST /anatomy/open for the H×W bool `mask`."""
    reply = json.loads(content)
    artery, vein = (decode_mask(reply[name], mask.shape) for name in ("artery", "vein"))
    report = AnatomyReport(
        model_version=reply["model_version"],
        label_version=reply["label_version"],
        labelled_by=reply["labelled_by"],
        quality_flags=reply["flags"],
        uncertain_regions=reply["spots"],
    )
    classes = ClassMap.from_masks(artery, vein, mask)
    return OpenedAnatomy(classes, Landmarks.from_json(reply), report)


def parse_class_patch(content: bytes) -> ClassPatch:
    """Parse the reply of POST /anatomy/class."""
    reply = json.loads(content)
    changed, artery, vein = (
        decode_mask(reply[name], reply["shape"]) for name in ("pixels", "artery", "vein")
    )
    patch = Patch(reply["left"], reply["top"], changed)
    return ClassPatch(patch, ClassMap.from_masks(artery, vein, changed))
