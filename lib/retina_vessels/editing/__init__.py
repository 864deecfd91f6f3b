"""The editing tools. Points are (x, y) in the photograph's pixels, counted from 0."""

from retina_vessels.editing.branch_removal import remove_branch
from retina_vessels.editing.context import EditingContext, Patch
from retina_vessels.editing.tracing import trace_vessel_path
from retina_vessels.editing.uncertain_regions import UncertainRegion, find_uncertain_regions

__all__ = [
    "EditingContext",
    "Patch",
    "UncertainRegion",
    "find_uncertain_regions",
    "remove_branch",
    "trace_vessel_path",
]
