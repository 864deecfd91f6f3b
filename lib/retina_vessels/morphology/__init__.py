"""The vessel graph of a mask, which editing, measurement and artery/vein labelling share."""

from retina_vessels.morphology.vessel_graph import VesselGraph, VesselNode, VesselSegment

__all__ = ["VesselGraph", "VesselNode", "VesselSegment"]
