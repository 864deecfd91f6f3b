"""The optic disc and the fovea of an anatomy label. Pixel (0, 0) is centred on the origin."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike

from retina_vessels.errors import StudyError
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.studies.label_schemas import DISC, FOVEA
from retina_vessels.studies.records import LabelVersion, Outline
from retina_vessels.types import Mask

if TYPE_CHECKING:
    from retina_vessels.anatomy import Anatomy

Point = tuple[float, float]

# An outline may extend beyond the photograph by this multiple of its longer side.
MAX_OUTLINE_OVERHANG = 1


@dataclass(frozen=True)
class DiscOutline:
    """The optic disc as a convex polygon through pixel centres, with the size of its mask."""

    vertices: Outline

    @classmethod
    def from_mask(cls, mask: Mask) -> "DiscOutline | None":
        """Return the convex hull of an H×W mask, or None if it is empty.

        The hull restores the parts of a disc that vessels cover in a label map.
        """
        contours, _ = cv2.findContours(
            mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        return cls._from_points(np.concatenate(contours)[:, 0]) if contours else None

    @classmethod
    def from_polygon(cls, vertices: ArrayLike, shape: tuple[int, ...]) -> "DiscOutline":
        """Return the hull of N×2 (x, y) `vertices`, clipped to a photograph of `shape` (H, W, ...).

        Raises:
            StudyError: the polygon does not intersect the photograph, or is far larger.
        """
        points, size = np.rint(vertices), np.array(shape[1::-1])
        overhang = max(-points.min(), (points - size + 1).max())
        outline = None
        if overhang <= MAX_OUTLINE_OVERHANG * size.max():
            outline = cls._from_points(points)
            if overhang > 0:
                outline = cls.from_mask(outline.to_mask(shape))
        if not outline:
            raise StudyError(
                f"expected a disc outline within {size[0]}×{size[1]}, got one from "
                f"{points.min(0).tolist()} to {points.max(0).tolist()}"
            )
        return outline

    @classmethod
    def _from_points(cls, points: ArrayLike) -> "DiscOutline":
        hull = [(x, y) for x, y in cv2.convexHull(np.asarray(points, np.int32))[:, 0].tolist()]
        start = hull.index(min(hull))
        return cls((*hull[start:], *hull[:start]))

    def to_mask(self, shape: tuple[int, ...]) -> Mask:
        """Return the pixels whose centres are in the polygon, as a mask of `shape` (H, W, ...).

        OpenCV would add the pixels beside the edges, so a disc would grow with each conversion.
        """
        height, width = shape[:2]
        left, right = np.full(height, np.inf), np.full(height, -np.inf)
        for (x, y), (next_x, next_y) in pairwise((*self.vertices, self.vertices[0])):
            rows = np.arange(max(min(y, next_y), 0), min(max(y, next_y) + 1, height))
            crossings = x + (rows - y) * (next_x - x) / (next_y - y or 1)
            left[rows] = np.minimum(left[rows], crossings)
            right[rows] = np.maximum(right[rows], crossings)
        mask = np.zeros((height, width), bool)
        rows, columns = np.flatnonzero(left <= right), np.arange(width)
        mask[rows] = (columns >= left[rows, None]) & (columns <= right[rows, None])
        return mask

    def measure_circle(self) -> tuple[Point, float]:
        """Return the (x, y) centroid, and the diameter of a circle of the same area."""
        corner = np.min(self.vertices, axis=0)
        shifted = DiscOutline(tuple(map(tuple, np.subtract(self.vertices, corner))))
        rows, columns = np.nonzero(shifted.to_mask(np.ptp(self.vertices, axis=0)[::-1] + 1))
        x, y = np.add(corner, (columns.mean(), rows.mean())).round(2).tolist()
        return (x, y), 2 * float(np.sqrt(len(rows) / np.pi))


@dataclass(frozen=True)
class Landmarks:
    """A disc and a fovea.

    Attributes:
        disc: the optic disc, or None.
        fovea: the fovea's (x, y), or None.
        annotated: which of `disc` and `fovea` were decided. For those, None means "not visible",
            and for the others "unknown".
    """

    disc: DiscOutline | None = None
    fovea: Point | None = None
    annotated: tuple[str, ...] = (DISC, FOVEA)

    @classmethod
    def from_version(cls, version: LabelVersion | None) -> "Landmarks":
        """Return the landmarks of an anatomy label version. Without one, both are unknown."""
        if version is None:
            return cls(annotated=())
        vertices = version.outlines.get(DISC)
        annotated = tuple(name for name in (DISC, FOVEA) if name in version.classes)
        return cls(
            DiscOutline(vertices) if vertices else None, version.points.get(FOVEA), annotated
        )

    @classmethod
    def from_anatomy(cls, anatomy: "Anatomy") -> "Landmarks":
        """Return a model's landmarks, for which pixel (0, 0) spans 0 to 1."""
        fovea = anatomy.fovea and (
            round(anatomy.fovea[0] - 0.5, 2),
            round(anatomy.fovea[1] - 0.5, 2),
        )
        return cls(DiscOutline.from_mask(anatomy.disc), fovea)

    @property
    def label_classes(self) -> tuple[str, ...]:
        """The value of `LabelVersion.classes`. An anatomy label always has arteries and veins."""
        return (*ARTERY_VEIN_SCHEMA.names, *self.annotated)

    @property
    def points(self) -> dict[str, Point]:
        """The value of `LabelVersion.points`."""
        points = {DISC: self.disc and self.disc.measure_circle()[0], FOVEA: self.fovea}
        return {name: point for name, point in points.items() if point}

    @property
    def outlines(self) -> dict[str, Outline]:
        """The value of `LabelVersion.outlines`."""
        return {DISC: self.disc.vertices} if self.disc else {}

    def merge_over(self, other: "Landmarks") -> "Landmarks":
        """Return these landmarks, with the unknown ones taken from `other`."""
        annotated = tuple(n for n in (DISC, FOVEA) if n in (*self.annotated, *other.annotated))
        own = {name: getattr(self, name) for name in self.annotated}
        return replace(other, annotated=annotated, **own)

    def derive_eye(self) -> Literal["L", "R"] | None:
        """Return the eye; None without both landmarks, or if one lies above the other."""
        if not self.disc or not self.fovea:
            return None
        offset_x, offset_y = np.subtract(self.fovea, self.disc.measure_circle()[0])
        if abs(offset_x) <= abs(offset_y):
            return None
        return "L" if offset_x > 0 else "R"
