"""Find the vessels of one class that cross a circle around the optic disc."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from retina_vessels.inference.localizer_landmarks import OpticDisc
from retina_vessels.measurement.averages import compute_kernel_quantiles
from retina_vessels.measurement.vessel_tree import VesselTree
from retina_vessels.measurement.width_calibration import WidthCalibration
from retina_vessels.measurement.zones import compute_disc_offsets
from retina_vessels.types import FloatArray, Mask

IndexArray = NDArray[np.intp]

# The lengths below are in disc diameters.
# Crossings of a circle that are connected within this distance outside it are one vessel.
OUTER_LINK_DISTANCE = 0.8
# A vessel that enters a circle by less than this, and leaves it again, is still one vessel.
INNER_LINK_DISTANCE = 0.2
# The sections within this distance of a crossing give its width.
WIDTH_AVERAGING_DISTANCE = 0.45
# Every n-th point of a centre line is a node.
_NODE_STRIDE = 4


@dataclass(frozen=True)
class CrossingFinder:
    """A `VesselTree` reduced to N nodes, with the calibrated widths of its M sections.

    Attributes:
        offsets: the nodes as complex offsets from the disc's centre, in disc diameters.
        segment_indices: the segment of each node.
        links: L×2 indices of adjacent nodes, within segments and across junctions, in the order of
            their first column.
        section_nodes: the node at the middle of each section.
        section_widths: the sections' widths, in pixels.
        section_lengths: their lengths, in pixels.
    """

    offsets: FloatArray
    segment_indices: IndexArray
    links: IndexArray
    section_nodes: IndexArray
    section_widths: FloatArray
    section_lengths: FloatArray

    @classmethod
    def from_tree(
        cls, tree: VesselTree, disc: OpticDisc, calibration: WidthCalibration
    ) -> "CrossingFinder":
        """Place `tree` relative to `disc`, and apply `calibration` to its widths."""
        centerlines = tree.centerlines
        strided = np.arange(0, len(centerlines.points), _NODE_STRIDE)
        points = np.union1d(strided, np.append(centerlines.bounds, tree.section_points))
        segment_indices = centerlines.segment_indices[points]
        end_nodes = np.searchsorted(points, centerlines.bounds)
        within = np.flatnonzero(np.diff(segment_indices) == 0)[:, None] + (0, 1)
        across = [
            (end_nodes[node.segment_ends[0]], end_nodes[end])
            for node in tree.graph.nodes
            for end in node.segment_ends[1:]
        ]
        links = np.concatenate([within, np.array(across, np.intp).reshape(-1, 2)])
        return cls(
            offsets=compute_disc_offsets(disc, centerlines.points[points]),
            segment_indices=segment_indices,
            links=links[np.argsort(links[:, 0])],
            section_nodes=np.searchsorted(points, tree.section_points),
            section_widths=calibration.blend_widths(tree.mask_widths, tree.fitted_widths),
            section_lengths=tree.section_lengths,
        )

    def find_crossings(
        self, radius: float, is_at_rim: Mask | bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Find the vessels that cross a circle around the disc.

        A trunk and a branch that turns back, or the repeated crossings of a tortuous vessel, count
        once, with the largest of their widths.

        Args:
            radius: the circle's radius, in disc diameters.
            is_at_rim: the nodes that count as outside the circle, whatever their distance.

        Returns:
            For each vessel, widest first: the offset of its crossing, and its width in pixels.
        """
        distances = np.maximum(np.abs(self.offsets), radius * is_at_rim)
        is_inside = distances < radius
        inner_parts = self._label_components(is_inside)
        is_deep_part = np.bincount(inner_parts, distances < radius - INNER_LINK_DISTANCE) > 0
        is_near = ~is_deep_part[inner_parts] & (distances < radius + OUTER_LINK_DISTANCE)
        vessels = self._label_components(is_near)
        pairs = self.links[np.not_equal(*is_inside[self.links.T])]
        nodes, widths = self._measure_widths(pairs[~is_inside[pairs]], vessels)
        order = np.argsort(-widths, kind="stable")
        order = order[np.sort(np.unique(vessels[nodes[order]], return_index=True)[1])]
        return self.offsets[nodes[order]], widths[order]

    def _label_components(self, is_selected: Mask) -> IndexArray:
        """Label each node by its connected component. An unselected node is on its own."""
        first, second = self.links[np.logical_and(*is_selected[self.links.T])].T
        row_starts = np.searchsorted(first, np.arange(len(is_selected) + 1))
        adjacency = csr_array(
            (np.ones(len(first)), second.astype(np.int32), row_starts.astype(np.int32)),
            (len(is_selected),) * 2,
        )
        return connected_components(adjacency, directed=False)[1]

    def _measure_widths(
        self, nodes: IndexArray, vessels: IndexArray
    ) -> tuple[IndexArray, FloatArray]:
        """Average the sections near each of `nodes` on its segment, or else on its vessel.

        Returns:
            The nodes that have such a section, and their widths.
        """
        distances = np.abs(self.offsets[self.section_nodes] - self.offsets[nodes, None])
        weights = np.maximum(1 - distances / WIDTH_AVERAGING_DISTANCE, 0) * self.section_lengths
        on_segment, on_vessel = (
            weights * (labels[self.section_nodes] == labels[nodes, None])
            for labels in (self.segment_indices, vessels)
        )
        weights = np.where(on_segment.any(1, keepdims=True), on_segment, on_vessel)
        is_measured, is_used = weights.any(1), weights.any(0)
        return nodes[is_measured], compute_kernel_quantiles(
            self.section_widths[is_used], weights[is_measured][:, is_used]
        )
