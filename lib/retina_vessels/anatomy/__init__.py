"""Arteries and veins: their classification on the vessel graph, and its correction."""

from retina_vessels.anatomy.anatomy_segmenter import AnatomySegmenter, AnatomySegmenterSpec
from retina_vessels.anatomy.class_editing import ClassPatch, set_vessel_class
from retina_vessels.anatomy.result import Anatomy
from retina_vessels.anatomy.topology import VesselTopology
from retina_vessels.anatomy.uncertain_classes import (
    UncertainClassRegion,
    find_uncertain_class_regions,
)

__all__ = [
    "Anatomy",
    "AnatomySegmenter",
    "AnatomySegmenterSpec",
    "ClassPatch",
    "UncertainClassRegion",
    "VesselTopology",
    "find_uncertain_class_regions",
    "set_vessel_class",
]
