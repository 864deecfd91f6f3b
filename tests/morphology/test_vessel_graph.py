"""The vessel graph's topology, and its map from pixels to segments."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.morphology import skeletonize

from retina_vessels.morphology import VesselGraph
from retina_vessels.morphology.pixel_paths import trace_pixel_paths
from retina_vessels.morphology.vessel_graph import NO_SEGMENT
from shapes import SIDE_PX, draw_paths, make_line


def make_blob_mask(seed):
    return cv2.GaussianBlur(np.random.default_rng(seed).random((60, 80)), (0, 0), 1.2) > 0.5


@given(st.integers(0, 999))
def test_trace_pixel_paths_covers_skeleton_with_adjacent_pixels(seed):
    skeleton = skeletonize(make_blob_mask(seed))
    pixels, paths = trace_pixel_paths(skeleton)
    covered = np.zeros_like(skeleton)
    for path in paths:
        assert (np.abs(np.diff(pixels[path], axis=0)).max(1) == 1).all()
        covered[pixels[path, 1], pixels[path, 0]] = True
    _, labels, stats, _ = cv2.connectedComponentsWithStats(skeleton.view(np.uint8))
    assert np.array_equal(covered, skeleton & (stats[labels, cv2.CC_STAT_AREA] > 1))


@given(st.integers(0, 999))
def test_graph_is_consistent_and_pruning_splits_no_component(seed):
    mask = make_blob_mask(seed)
    graph = VesselGraph.from_mask(mask, 80)
    for node_index, node in enumerate(graph.nodes):
        assert {graph.segments[i].nodes[end] for i, end in node.segment_ends} == {node_index}
    assert sum(node.degree for node in graph.nodes) == 2 * len(graph.segments)
    labels = cv2.connectedComponents(mask.view(np.uint8))[1]
    x, y = np.array([node.position for node in graph.nodes], int).T
    assert graph.count_components() == len(set(labels[y, x]))


@pytest.mark.parametrize("angle", [0, 25, 45])
def test_assign_pixels_leaves_parent_vessel_whole(angle):
    trunk = draw_paths([make_line(-250, 250)], 21, angle)
    branch = draw_paths([make_line(0, 100 + 200j)], 4, angle)
    graph = VesselGraph.from_mask(trunk | branch, SIDE_PX)
    indices = graph.assign_pixels(trunk | branch)
    branch_index = np.argmin([np.median(segment.radii) for segment in graph.segments])
    assert len(graph.segments) == 3
    assert np.array_equal(indices != NO_SEGMENT, trunk | branch)
    assert (indices[branch & ~trunk] == branch_index).mean() > 0.98
    assert np.count_nonzero(indices[trunk] == branch_index) < 20


def test_empty_mask_gives_empty_graph():
    mask = np.zeros((30, 40), bool)
    graph = VesselGraph.from_mask(mask, 40)
    assert (graph.segments, graph.nodes, graph.count_components()) == ([], [], 0)
    assert (graph.assign_pixels(mask) == NO_SEGMENT).all()
