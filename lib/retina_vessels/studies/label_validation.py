"""Check a submitted label against its photograph and its schema."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from retina_vessels.errors import StudyError
from retina_vessels.io import Photograph
from retina_vessels.io.label_codec import read_label_file
from retina_vessels.labels import LabelSchema
from retina_vessels.studies.records import Region


def get_file_schema(schema: LabelSchema) -> LabelSchema:
    """Return the classes that a label file holds. Points are stored in the label version."""
    return LabelSchema(classes=tuple(entry for entry in schema.classes if entry.kind == "mask"))


def validate_label_file(
    path: Path,
    schema: LabelSchema,
    photograph: Photograph,
    name: str | None = None,
    classes: Collection[str] | None = None,
) -> str:
    """Check that `path` is a self-contained label of `photograph`, and return its extension.

    Args:
        path: the label file.
        schema: the schema of the label's tag.
        photograph: the label's photograph.
        name: the file's name in error messages.
        classes: the classes that the label annotates, if not all.

    Raises:
        ImageError: the file is unreadable, or does not fit the photograph or the schema.
        StudyError: `classes` is not a subset of the schema, or omits a class that is marked.
    """
    if classes is not None and not (classes and set(classes) <= set(schema.names)):
        raise StudyError(f"expected classes from {list(schema.names)}, got {list(classes)}")
    file_schema = get_file_schema(schema)
    label = read_label_file(path, file_schema, photograph, name, self_contained=True)
    for class_name, mask in zip(file_schema.names, label.masks, strict=True):
        if classes is not None and class_name not in classes and mask.any():
            raise StudyError(f"the label marks {class_name}, but classes is {list(classes)}")
    return label.suffix


def validate_points(
    points: Mapping[str, tuple[float, float]], names: Collection[str], photograph: Photograph
) -> None:
    """Raise `StudyError` unless each (x, y) is in the photograph and has one of `names`."""
    height, width = photograph.pixels.shape[:2]
    for name, (x, y) in points.items():
        if name not in names:
            raise StudyError(f"expected points of the classes {list(names)}, got {name!r}")
        if not (0 <= x < width and 0 <= y < height):
            raise StudyError(f"expected the point {name} within {width}×{height}, got ({x}, {y})")


def validate_regions(regions: Sequence[Region], photograph: Photograph) -> None:
    """Raise `StudyError` unless there is a region, and each is non-empty and in the photograph."""
    height, width = photograph.pixels.shape[:2]
    if not regions or not all(
        0 <= region.x < region.x + region.width <= width
        and 0 <= region.y < region.y + region.height <= height
        for region in regions
    ):
        raise StudyError(
            f"expected reviewed_regions as (x, y, width, height) within {width}×{height}, "
            f"got {list(map(tuple, regions))}"
        )
