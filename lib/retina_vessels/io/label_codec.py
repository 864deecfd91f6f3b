"""Read and encode labels with the classes of any `LabelSchema`."""

from dataclasses import dataclass
from itertools import chain, combinations, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retina_vessels.errors import ImageError
from retina_vessels.io.binarization import MAX_DISCRETE_LEVELS, describe_values
from retina_vessels.io.decoded_image import DecodedImage
from retina_vessels.io.decoding import decode_image, prefix_image_errors
from retina_vessels.io.encoders import encode_png
from retina_vessels.io.formats.seg_nrrd import get_segment_names, merge_segments
from retina_vessels.io.image_reader import Photograph, convert_to_rgb
from retina_vessels.io.mask_reader import align_label_values, read_mask_and_suffix
from retina_vessels.labels import LabelSchema
from retina_vessels.types import Mask

Colour = tuple[int, ...]

BACKGROUND_COLOUR = (0, 0, 0)
UNCLASSIFIED_COLOUR = (255, 255, 255)
# The largest difference in one channel between a pixel and the colour that it is read as.
MAX_COLOUR_ERROR = 64
# Assigned in order to overlaps of classes, and to a class whose own colour is in use.
_SPARE_COLOURS: tuple[Colour, ...] = (
    (0, 255, 0),
    *product((0, 255), repeat=3),
    *product((0, 128, 255), repeat=3),
    *product((0, 43, 85, 128, 170, 213, 255), repeat=3),
)


@dataclass(frozen=True)
class LabelFile:
    """The content of a label file.

    Attributes:
        masks: C×H×W bool, in the order of the schema's classes. Classes may overlap.
        unclassified: H×W bool, the pixels that are marked but have no class.
        suffix: the canonical suffix of the file's actual format.
    """

    masks: NDArray[Any]
    unclassified: Mask
    suffix: str


def read_label(
    path: Path, schema: LabelSchema, like: Photograph | None = None, name: str | None = None
) -> NDArray[Any]:
    """Read a label as C×H×W bool. `read_label_file` describes the arguments."""
    return read_label_file(path, schema, like, name).masks


def read_label_file(
    path: Path,
    schema: LabelSchema,
    like: Photograph | None = None,
    name: str | None = None,
    *,
    self_contained: bool = False,
) -> LabelFile:
    """Read a label map, a colour-coded image or a .seg.nrrd with segments named after classes.

    Args:
        path: the label file. With a one-class `schema`, anything that `read_mask` reads.
        schema: the classes, with their values and colours.
        like: the label's photograph, as in `read_mask`.
        name: the file's name in error messages; `path.name` by default.
        self_contained: reject a header whose pixels are in another file.

    Raises:
        ImageError: the file is unreadable, has the wrong size, or has a value, colour or segment
            that `schema` does not define.
    """
    if len(schema.classes) == 1:
        mask, suffix = read_mask_and_suffix(path, like, name, self_contained=self_contained)
        return LabelFile(mask[None], np.zeros_like(mask), suffix)
    with prefix_image_errors(name or path.name):
        image = decode_image(path, self_contained=self_contained)
        if image.suffix == ".seg.nrrd":
            return _decode_segments(image, schema, like.pixels.shape[:2] if like else None)
        values = np.atleast_3d(align_label_values(image, like))
        label_map = _get_label_map(values, image.palette_indexes, schema)
        if label_map is None:
            return LabelFile(*_decode_colours(convert_to_rgb(values), schema), image.suffix)
        masks = np.stack([label_map == label_class.value for label_class in schema.classes])
        return LabelFile(masks, np.zeros(label_map.shape, bool), image.suffix)


def encode_label(
    masks: NDArray[Any], schema: LabelSchema, unclassified: Mask | None = None
) -> bytes:
    """Encode a label as a PNG that `read_label_file` reads back exactly.

    One class gives a 0/255 mask, and several an RGB image in the classes' colours. The overlap of
    two classes is green, as in the artery/vein data sets.

    Args:
        masks: C×H×W bool, in the order of the schema's classes.
        schema: the classes.
        unclassified: H×W bool; those of its pixels that have no class are white. A mask of all
            vessels can therefore be passed. It is ignored for a one-class schema.

    Raises:
        ValueError: `masks` has the wrong shape, or an overlap without a colour (which needs more
            than eight classes).
    """
    if masks.ndim != 3 or len(masks) != len(schema.classes):
        raise ValueError(
            f"expected masks of shape ({len(schema.classes)}, H, W), got {masks.shape}"
        )
    masks = masks.astype(bool, copy=False)
    if len(masks) == 1:
        return encode_png(masks[0])
    pixels = np.zeros((*masks.shape[1:], 3), np.uint8)
    if unclassified is not None:
        pixels[unclassified] = UNCLASSIFIED_COLOUR
    marked = masks.any(axis=0)
    memberships = masks[:, marked]
    class_counts = memberships.sum(axis=0)
    colours = np.zeros((len(class_counts), 3), np.uint8)
    for colour, indexes in _build_colour_table(schema).items():
        if indexes:
            colours[memberships[list(indexes)].all(axis=0) & (class_counts == len(indexes))] = (
                colour
            )
    if not colours.any(axis=1).all():
        raise ValueError(f"masks has overlaps of {class_counts.max()} classes without a colour")
    pixels[marked] = colours
    return encode_png(pixels)


def _build_colour_table(schema: LabelSchema) -> dict[Colour, tuple[int, ...]]:
    """Map each colour to the indexes of its classes: none for background and unclassified."""
    table: dict[Colour, tuple[int, ...]] = {BACKGROUND_COLOUR: (), UNCLASSIFIED_COLOUR: ()}
    without_colour = []
    for index, label_class in enumerate(schema.classes):
        if table.setdefault(label_class.colour, (index,)) != (index,):
            without_colour.append((index,))
    indexes = range(len(schema.classes))
    overlaps = chain.from_iterable(combinations(indexes, size + 1) for size in indexes[1:])
    spare = [colour for colour in dict.fromkeys(_SPARE_COLOURS) if colour not in table]
    return table | dict(zip(spare, chain(without_colour, overlaps), strict=False))


def _get_label_map(
    values: NDArray[Any], palette_indexes: NDArray[Any] | None, schema: LabelSchema
) -> NDArray[Any] | None:
    """Return the H×W class values, or None if the file is colour-coded."""
    allowed = [0, *(label_class.value for label_class in schema.classes)]
    is_grey = values.shape[2] < 3 or (values[..., 1:3] == values[..., :1]).all()
    if is_grey and np.isin(values[..., 0], allowed).all():
        return values[..., 0]
    if values.shape[2] < 3:
        raise ImageError(
            f"expected a label map with the values {', '.join(map(str, allowed))}, "
            f"found {describe_values(values[..., 0])}"
        )
    if palette_indexes is None or not np.isin(palette_indexes, allowed).all():
        return None
    # A palette of other colours than the schema's is only for display.
    _, first_pixels = np.unique(palette_indexes, return_index=True)
    colours = values.reshape(-1, values.shape[2])[first_pixels, :3].tolist()
    return None if set(map(tuple, colours)) <= set(_build_colour_table(schema)) else palette_indexes


def _decode_colours(pixels: NDArray[Any], schema: LabelSchema) -> tuple[NDArray[Any], Mask]:
    """Assign each pixel the classes of the nearest colour in the table."""
    table = _build_colour_table(schema)
    codes = np.array(list(table), np.int16)
    marked = (pixels[..., 0] | pixels[..., 1] | pixels[..., 2]) > 0
    packed = pixels[marked].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    distinct, inverse, counts = np.unique(packed, return_inverse=True, return_counts=True)
    colours = (distinct[:, None] >> np.array([16, 8, 0]) & 255).astype(np.int16)
    errors = np.stack([np.abs(colours - code).max(axis=1) for code in codes], axis=1)
    nearest, is_unknown = errors.argmin(axis=1), errors.min(axis=1) > MAX_COLOUR_ERROR
    # Among many colours, a minority of unknown ones is antialiasing or compression noise.
    if len(colours) <= MAX_DISCRETE_LEVELS:
        is_unknown |= nearest == 0
        max_unknown_count = 0
    else:
        max_unknown_count = counts[nearest > 0].sum() * 0.6
    if counts[is_unknown].sum() > max_unknown_count:
        expected = ", ".join(f"{entry.name} {entry.colour}" for entry in schema.classes)
        found = tuple(colours[(counts * is_unknown).argmax()].tolist())
        raise ImageError(f"expected the colours {expected} on black, found {found}")
    code_map = np.zeros(marked.shape, np.int16)
    code_map[marked] = nearest[inverse]
    membership = [
        np.array([index in indexes for indexes in table.values()])
        for index in range(len(schema.classes))
    ]
    unclassified = code_map == list(table).index(UNCLASSIFIED_COLOUR)
    return np.stack([is_member[code_map] for is_member in membership]), unclassified


def _decode_segments(
    image: DecodedImage, schema: LabelSchema, shape: tuple[int, ...] | None
) -> LabelFile:
    """Match segments to classes by name. A vessel segment of no class is unclassified."""
    class_indexes = {normalize_class_name(name): index for index, name in enumerate(schema.names)}
    groups: list[list[int]] = [[] for _ in range(len(schema.classes) + 1)]
    for segment_index, segment in get_segment_names(image).items():
        name = normalize_class_name(segment)
        if name not in (*class_indexes, "vessel", "unclassified"):
            raise ImageError(f"expected segments named {', '.join(schema.names)}, found {segment}")
        groups[class_indexes.get(name, -1)].append(segment_index)
    merged = np.stack([merge_segments(image, indexes, shape) for indexes in groups])
    return LabelFile(merged[:-1], merged[-1] & ~merged[:-1].any(axis=0), image.suffix)


def normalize_class_name(name: str) -> str:
    """Ignore case, spaces and the plural: `Arteries` is `artery`."""
    name = "_".join(name.lower().split())
    return name[:-3] + "y" if name.endswith("ies") else name.removesuffix("s")
