"""Check a label of reviewed regions, and describe its wrong regions."""

from collections.abc import Sequence

from retina_vessels.inference import Segmentation
from retina_vessels.quality.region_check import find_region_problems
from retina_vessels.studies.records import Region
from retina_vessels.types import Mask


def check_regions(
    mask: Mask, reference: Segmentation, regions: Sequence[Region]
) -> tuple[list[Region], str | None]:
    """Return the regions that pass the check, and a description of the others, if any."""
    problems = find_region_problems(mask, reference, [region.slices for region in regions])
    valid: list[Region] = []
    positions_by_problem: dict[str, list[str]] = {}
    for region, problem in zip(regions, problems, strict=True):
        if problem:
            positions_by_problem.setdefault(problem, []).append(f"({region.x}, {region.y})")
        else:
            valid.append(region)
    description = "; ".join(
        f"its region at {' and at '.join(positions)} {problem}"
        for problem, positions in positions_by_problem.items()
    )
    return valid, description or None
