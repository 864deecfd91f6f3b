"""The uncertain regions of one photograph that the grader has yet to visit."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

# A square: its centre `x` and `y` and its `side` in pixels of the photograph, and a `reason`.
Region = dict[str, Any]


class RegionQueue:
    """Yields regions in the server's order, and skips any that overlaps a visited one."""

    def __init__(self, regions: Iterable[Region] = ()) -> None:
        self._pending_regions = deque(regions)
        self._visited_regions: list[Region] = []

    def replace_regions(self, regions: Iterable[Region]) -> None:
        """Replace the pending regions, and keep the record of the visited ones."""
        self._pending_regions = deque(regions)

    def pop_region(self) -> Region | None:
        """Return the next region and mark it visited, or return None."""
        while self._pending_regions:
            region = self._pending_regions.popleft()
            distances = (
                max(abs(region["x"] - visited["x"]), abs(region["y"] - visited["y"]))
                for visited in self._visited_regions
            )
            if all(distance > region["side"] / 2 for distance in distances):
                self._visited_regions.append(region)
                return region
        return None
