"""Split a one-pixel-wide skeleton into ordered paths between its junctions and end points.

`skan` does the same, but its import and JIT compilation cost seconds in every new process.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from retina_vessels.types import Mask


def trace_pixel_paths(skeleton: Mask) -> tuple[NDArray[np.intp], list[list[int]]]:
    """Trace every path of an H×W skeleton.

    Returns:
        The N×2 (x, y) coordinates of the skeleton's pixels, and each path as indices into them.
        Paths that meet share the junction's index. A ring starts and ends with the same index.
    """
    padded = np.pad(skeleton, 1)
    width = padded.shape[1]
    pixels = np.flatnonzero(padded)
    first, second = _find_links(padded.ravel(), pixels, width)
    sources, targets = np.concatenate([first, second]), np.concatenate([second, first])
    degrees = np.bincount(sources, minlength=len(pixels))
    paths = _iter_paths(degrees, targets[np.argsort(sources, kind="stable")].tolist())
    rows, columns = np.divmod(pixels, width)
    return np.column_stack([columns, rows]) - 1, list(paths)


def _find_links(
    flat: Mask, pixels: NDArray[np.intp], width: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the pairs of adjacent pixels, as indices into `pixels`, without trivial cycles.

    This is m-adjacency: a diagonal link is omitted if two straight links replace it. The bottom
    link of a 2×2 block is omitted too.
    """
    east, south, west = flat[pixels + 1], flat[pixels + width], flat[pixels - 1]
    is_linked_by_offset = {
        1: east & ~(flat[pixels - width] & flat[pixels - width + 1]),
        width: south,
        width + 1: flat[pixels + width + 1] & ~east & ~south,
        width - 1: flat[pixels + width - 1] & ~west & ~south,
    }
    first = [np.flatnonzero(is_linked) for is_linked in is_linked_by_offset.values()]
    second = [
        np.searchsorted(pixels, pixels[indices] + offset)
        for indices, offset in zip(first, is_linked_by_offset, strict=True)
    ]
    return np.concatenate(first), np.concatenate(second)


def _iter_paths(degrees: NDArray[np.intp], neighbours: list[int]) -> Iterator[list[int]]:
    """Yield the paths from node to node, then the rings. `neighbours` is in CSR order."""
    offsets = [0, *np.cumsum(degrees).tolist()]
    is_interior, is_visited = (degrees == 2).tolist(), [False] * len(degrees)
    for node in np.argsort(degrees == 2, kind="stable").tolist():
        if is_visited[node]:
            continue
        is_visited[node] = True
        for pixel in neighbours[offsets[node] : offsets[node + 1]]:
            if is_visited[pixel]:
                continue
            path = [node, pixel]
            while is_interior[pixel] and not is_visited[pixel]:
                is_visited[pixel] = True
                offset = offsets[pixel]
                # Of two neighbours, the one that is not the previous pixel.
                pixel = neighbours[offset] + neighbours[offset + 1] - path[-2]
                path.append(pixel)
            yield path
