"""Photograph in, probability map out."""

from retina_vessels.inference.preprocessing import (
    FindFieldOfView,
    FindFieldOfViewd,
    build_preprocessing,
)
from retina_vessels.inference.result import Segmentation
from retina_vessels.inference.segmenter import Segmenter

__all__ = [
    "FindFieldOfView",
    "FindFieldOfViewd",
    "Segmentation",
    "Segmenter",
    "build_preprocessing",
]
