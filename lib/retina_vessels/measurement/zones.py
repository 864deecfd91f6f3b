"""The rings around the optic disc in which vessels are measured."""

from typing import NamedTuple

import numpy as np

from retina_vessels.inference.localizer_landmarks import OpticDisc
from retina_vessels.types import FloatArray, Mask

_ANGLE_COUNT = 180


class Zone(NamedTuple):
    """A ring: its radii from the disc's centre, in disc diameters."""

    inner: float
    outer: float

    def contains(self, distances: FloatArray) -> Mask:
        """Test `distances` from the disc's centre, in disc diameters."""
        return (distances >= self.inner) & (distances < self.outer)


# From 0.5 to 1, and from 0.5 to 2, disc diameters beyond the disc's margin.
ZONE_B = Zone(1.0, 1.5)
ZONE_C = Zone(1.0, 2.5)
# The evenly spaced circles on which the equivalents, and the temporal angles, are measured.
ZONE_B_CIRCLE_COUNT = 11
ZONE_C_CIRCLE_COUNT = 5


def compute_disc_offsets(disc: OpticDisc, points: FloatArray) -> FloatArray:
    """Return N×2 (x, y) pixel indices as complex offsets from `disc`'s centre, in its diameters."""
    return ((points + 0.5 - disc.centre) / disc.diameter) @ (1, 1j)


def compute_visible_fraction(disc: OpticDisc, radius: float, fov_mask: Mask) -> float:
    """Return the fraction of a circle of `radius` disc diameters that lies in H×W `fov_mask`."""
    angles = np.linspace(0, 2 * np.pi, _ANGLE_COUNT, endpoint=False)
    return float(find_visible_offsets(disc, radius * np.exp(1j * angles), fov_mask).mean())


def find_visible_offsets(disc: OpticDisc, offsets: FloatArray, fov_mask: Mask) -> Mask:
    """Test complex `offsets` from `disc`'s centre, in its diameters, against H×W `fov_mask`."""
    points = disc.centre + disc.diameter * np.column_stack([offsets.real, offsets.imag])
    is_visible = ((points >= 0) & (points < fov_mask.shape[::-1])).all(1)
    columns, rows = points[is_visible].astype(np.intp).T
    is_visible[is_visible] = fov_mask[rows, columns]
    return is_visible
