"""Random flips and rotations of a photograph with its masks and field of view."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from retina_vessels.config import AugmentationConfig
from retina_vessels.transforms.field_of_view import FieldOfView
from retina_vessels.types import FloatArray


@dataclass(frozen=True)
class Pose:
    """A rigid transform onto a canvas of `shape` (H, W) that holds the whole field, `fov`."""

    matrix: FloatArray
    shape: tuple[int, int]
    fov: FieldOfView

    def warp(self, array: FloatArray) -> FloatArray:
        """Transform an H×W or H×W×C array, with linear interpolation."""
        return cv2.warpAffine(array, self.matrix, self.shape[::-1])


def sample_pose(fov: FieldOfView, config: AugmentationConfig, rng: Generator) -> Pose:
    """Draw the flips and the rotation that `config` allows."""
    angle = rng.uniform(0, 2 * np.pi) if config.rotate else 0
    mirror = rng.choice([-1, 1], 2) if config.flip else np.ones(2)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * mirror
    outline = fov.outline @ linear.T
    origin = np.floor(outline.min(0))
    width, height = np.ceil(outline.max(0) - origin).astype(int).tolist()
    # OpenCV's coordinates start at a pixel's centre, and the outline's at its corner.
    matrix = np.column_stack([linear, linear @ (0.5, 0.5) - 0.5 - origin])
    return Pose(matrix, (height, width), fov.apply_affine(np.column_stack([linear, -origin])))
