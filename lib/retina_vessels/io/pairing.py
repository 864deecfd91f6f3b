"""The one rule that pairs mask files with photographs, by their relative paths.

A mask belongs to the photograph with the same stem (or full name) in the same subdirectory, once a
suffix such as `_vessels` and directories such as `images/` and `masks/` are removed. Case and
Unicode normalisation are ignored.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Generic, TypeVar

from retina_vessels.io.discovery import find_images, get_stem
from retina_vessels.io.output_paths import STUDY_DIRECTORY, assign_output_stems
from retina_vessels.utils.files import normalize_name

ImageKey = TypeVar("ImageKey", bound=Hashable)
MaskKey = TypeVar("MaskKey", bound=Hashable)


@dataclass(frozen=True)
class MaskNaming:
    """The file and directory names of one kind of mask.

    Attributes:
        specific_suffix: a pattern for stem suffixes that only this kind has. Such a file takes
            precedence over one with a generic suffix or none.
        directories: the lower-case names of directories that hold this kind.
    """

    specific_suffix: str
    directories: frozenset[str]


_GENERIC_SUFFIX = r"[_-](?:mask|label|gt|seg|segmentation)"
_GENERIC_DIRECTORIES = frozenset({"mask", "masks"})
_MANUAL_DIRECTORIES = frozenset({"manual", "manual1", "1st_manual", "labels-ah"})
VESSEL_NAMING = MaskNaming(
    r"[_-](?:vessels?|1stho|manual1?)|\.ah",
    _GENERIC_DIRECTORIES | _MANUAL_DIRECTORIES | {"labels", "ground truth"},
)
ARTERY_VEIN_NAMING = MaskNaming(r"[_-](?:artery_vein|av|avmanual)", _GENERIC_DIRECTORIES)
FOV_NAMING = MaskNaming(r"[_-](?:fov|field)(?:[_-]mask)?", _GENERIC_DIRECTORIES | {"fov"})

_IMAGE_DIRECTORIES = frozenset({"images", "original", "stare-images"})
_ANNOTATION_DIRECTORIES = (
    VESSEL_NAMING.directories | FOV_NAMING.directories | {"2nd_manual", "labels-vk"}
)
_ANNOTATION_SUFFIX = "|".join(
    (
        VESSEL_NAMING.specific_suffix,
        FOV_NAMING.specific_suffix,
        _GENERIC_SUFFIX,
        r"_(?:2ndho|manual2)|\.vk",
    )
)
# DRIVE pairs `21_training.tif` with `21_manual1.gif`.
_DRIVE_STEM = re.compile(r"(\d\d)_(?:training|test)")

# Directory components, and a file name or stem.
_PathKey = tuple[tuple[str, ...], str]


@dataclass(frozen=True)
class Pairing(Generic[ImageKey, MaskKey]):
    """The result of `pair_masks`.

    Attributes:
        masks: the mask of each photograph that has exactly one.
        ambiguous: the candidate masks of each photograph that has several of equal precedence, or
            whose only candidate fits another photograph equally well.
        unpaired_masks: the masks that fit no photograph.
    """

    masks: dict[ImageKey, MaskKey] = field(default_factory=dict)
    ambiguous: dict[ImageKey, list[MaskKey]] = field(default_factory=dict)
    unpaired_masks: list[MaskKey] = field(default_factory=list)


def list_image_names(mask: PurePath, naming: MaskNaming = VESSEL_NAMING) -> list[str]:
    """List the stems or full names that the photograph of `mask` may have.

    Returns:
        POSIX paths in the case of `mask`, its own stem first: `a/b_vessels.png` gives
        `["a/b_vessels", "a/b"]`.
    """
    stem = get_stem(mask)
    names = [stem, _remove_suffix(stem, f"{naming.specific_suffix}|{_GENERIC_SUFFIX}")]
    return [(mask.parent / name).as_posix() for name in dict.fromkeys(names)]


def pair_masks(
    images: Mapping[ImageKey, PurePath],
    masks: Mapping[MaskKey, PurePath],
    naming: MaskNaming = VESSEL_NAMING,
) -> Pairing[ImageKey, MaskKey]:
    """Pair masks with photographs, without reading any file.

    Args:
        images: each photograph's path, relative to the directory of photographs.
        masks: each mask's path, relative to the directory of masks.
        naming: the kind of mask.
    """
    indexes = _index_images(images)
    candidates: dict[ImageKey, list[tuple[tuple[int, ...], MaskKey]]] = defaultdict(list)
    shared_masks = set()
    pairing: Pairing[ImageKey, MaskKey] = Pairing()
    for mask_key, path in _select_kind(masks, naming).items():
        precedence, owners = _find_owners(path, indexes, naming)
        if not owners:
            pairing.unpaired_masks.append(mask_key)
        elif len(owners) > 1:
            shared_masks.add(mask_key)
        for owner in owners:
            candidates[owner].append((precedence, mask_key))
    for image_key, ranked in candidates.items():
        first = min(precedence for precedence, _ in ranked)
        best = [mask_key for precedence, mask_key in ranked if precedence == first]
        if len(best) == 1 and best[0] not in shared_masks:
            pairing.masks[image_key] = best[0]
        else:
            pairing.ambiguous[image_key] = best
    return pairing


def find_masks(
    images: Mapping[Path, PurePath], directory: Path, naming: MaskNaming = VESSEL_NAMING
) -> Pairing[Path, Path]:
    """Search `directory` for the mask of each photograph.

    Args:
        images: each photograph's absolute path, and its path relative to where it was found.
        directory: a directory of masks, or a whole data set, which may contain the photographs.
        naming: the kind of mask.
    """
    directory = directory.resolve()
    photographs = {path.resolve() for path in images}
    masks = {
        path: path.relative_to(directory)
        for path in find_images(directory, lambda entry: entry.name == STUDY_DIRECTORY)
        if path.resolve() not in photographs
    }
    pairing = pair_masks(images, masks, naming)
    # Within one data set, paths are also compared from its root.
    root = directory.parent if directory.name.lower() in naming.directories else directory
    within_root = pair_masks(
        {path: path.relative_to(root) for path in images if path.is_relative_to(root)},
        {path: path.relative_to(root) for path in pairing.unpaired_masks},
        naming,
    )
    paired = within_root.masks | pairing.masks
    ambiguous = within_root.ambiguous | pairing.ambiguous
    return Pairing(
        paired,
        {image: paths for image, paths in ambiguous.items() if image not in paired},
        within_root.unpaired_masks,
    )


def find_annotation_files(files: Mapping[ImageKey, PurePath]) -> set[ImageKey]:
    """Find the masks of any kind or observer among the image files of a data set.

    Args:
        files: each file's path relative to the data set.

    Returns:
        The files in a directory such as `masks/`, and those named as another file plus a suffix
        such as `_1stHO`.
    """
    keys = {key: _split_path(path) for key, path in files.items()}
    known = set(keys.values())
    return {
        key
        for key, (directories, stem) in keys.items()
        if _ANNOTATION_DIRECTORIES.intersection(directories)
        or (
            (base := _remove_suffix(stem, _ANNOTATION_SUFFIX)) != stem
            and (directories, base) in known
        )
    }


def describe_ambiguity(candidates: Iterable[PurePath]) -> str:
    """Format the error message for one entry of `Pairing.ambiguous`."""
    names = [str(path) for path in candidates]
    if len(names) == 1:
        return f"the mask {names[0]} matches several photographs with the same stem"
    return f"expected one mask, found {len(names)}: {', '.join(names)}"


def _remove_suffix(stem: str, pattern: str) -> str:
    return re.sub(f"(?<=.)(?:{pattern})$", "", stem, count=1, flags=re.IGNORECASE)


def _split_path(path: PurePath) -> _PathKey:
    return tuple(map(normalize_name, path.parent.parts)), normalize_name(get_stem(path))


def _remove_directories(parts: tuple[str, ...], names: frozenset[str]) -> tuple[str, ...]:
    return tuple(part for part in parts if part not in names)


def _index_images(images: Mapping[ImageKey, PurePath]) -> list[dict[_PathKey, list[ImageKey]]]:
    """Build lookup tables in order of precedence.

    They are by full name and by stem, then the same without directories such as `images/`, and
    last by DRIVE's image number.
    """
    indexes: list[dict[_PathKey, list[ImageKey]]] = [defaultdict(list) for _ in range(5)]
    output_stems = assign_output_stems(images)
    output_owners = {normalize_name(name): key for key, name in output_stems.items()}
    for key, path in images.items():
        directories, stem = _split_path(path)
        # `segment` numbers full names that differ only in case.
        output_name = normalize_name(PurePath(output_stems[key]).name)
        full_name = normalize_name(path.name) if output_name == stem else output_name
        # `a.jpg_vessels.png` belongs to `a.jpg.png`, if that exists.
        is_other_stem = output_owners.get("/".join((*directories, full_name)), key) != key
        reduced = _remove_directories(directories, _IMAGE_DIRECTORIES)
        for offset, parts in ((0, directories), (2, reduced)):
            if not is_other_stem:
                indexes[offset][parts, full_name].append(key)
            indexes[offset + 1][parts, stem].append(key)
        if drive := _DRIVE_STEM.fullmatch(stem):
            indexes[4][reduced, drive[1]].append(key)
    return indexes


def _select_kind(masks: Mapping[MaskKey, PurePath], naming: MaskNaming) -> dict[MaskKey, PurePath]:
    """Drop `mask/` beside manual annotations: in HRF, DRIVE and CHASE_DB1 it holds FOV masks."""
    keys = {key: _split_path(path) for key, path in masks.items()}
    if naming is not VESSEL_NAMING or not any(
        _MANUAL_DIRECTORIES.intersection(directories) or stem.endswith("_1stho")
        for directories, stem in keys.values()
    ):
        return dict(masks)
    return {
        key: masks[key]
        for key, (directories, stem) in keys.items()
        if not _GENERIC_DIRECTORIES.intersection(directories[-1:])
        or _remove_suffix(stem, naming.specific_suffix) != stem
    }


def _find_owners(
    mask: PurePath, indexes: list[dict[_PathKey, list[ImageKey]]], naming: MaskNaming
) -> tuple[tuple[int, ...], list[ImageKey]]:
    """Return the precedence of the best match (lower wins) and the photographs that have it."""
    directories, stem = _split_path(mask)
    reduced = _remove_directories(directories, naming.directories)
    specific = _remove_suffix(stem, naming.specific_suffix)
    names = [(0, specific)] if specific != stem else []
    # A file in `images/` without a suffix is a photograph.
    if not _IMAGE_DIRECTORIES.intersection(directories[-1:]):
        names.append((1, stem))
    if (generic := _remove_suffix(stem, _GENERIC_SUFFIX)) != stem:
        names.append((1, generic))
    for suffix_rank, name in names:
        for index_rank, index in enumerate(indexes):
            if owners := index.get((directories if index_rank < 2 else reduced, name)):
                return (suffix_rank, index_rank), owners
    return (), []
