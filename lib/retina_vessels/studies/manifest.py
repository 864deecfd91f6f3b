"""Find and read manifests, and match their rows to photographs."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from retina_vessels.errors import ManifestError
from retina_vessels.io import get_stem
from retina_vessels.io.discovery import walk_images
from retina_vessels.io.output_paths import is_output_entry
from retina_vessels.studies.manifest_columns import (
    IMAGE_FIELD,
    find_field_columns,
    normalize_cell,
    parse_metadata,
)
from retina_vessels.studies.manifest_tables import read_table
from retina_vessels.studies.records import ImageMetadata

# Matched in any case. Of two in one directory, the first is used.
MANIFEST_NAMES = ("manifest.csv", "manifest.xlsx")


@dataclass(frozen=True)
class ManifestEntry:
    """What the manifests state about one photograph.

    Attributes:
        metadata: its subject, eye, visit and pixel size.
        extra: the non-empty cells of all other columns, by title. They may identify a patient,
            so they are not for graders.
    """

    metadata: ImageMetadata = field(default_factory=ImageMetadata)
    extra: Mapping[str, str] = field(default_factory=dict)

    def merge_over(self, other: "ManifestEntry") -> "ManifestEntry":
        """Return this entry, with its empty cells filled from `other`."""
        return ManifestEntry(
            self.metadata.merge_over(other.metadata), {**other.extra, **self.extra}
        )


@dataclass(frozen=True)
class Manifest:
    """One manifest file.

    Attributes:
        name: the file's name in messages.
        field_titles: the title of the column that each field was read from.
        extra_titles: the titles of the other columns, made unique.
        entries: the rows, by image name with forward slashes.
    """

    name: str
    field_titles: dict[str, str]
    extra_titles: list[str]
    entries: dict[str, ManifestEntry]

    def describe_columns(self) -> str:
        """Return one line that states which column was read as which field."""
        used = ", ".join(f"{name} from {title!r}" for name, title in self.field_titles.items())
        parts = [f"{self.name}: {used}"]
        if "subject" not in self.field_titles:
            parts.append("no subject column")
        if self.extra_titles:
            parts.append(f"other columns: {', '.join(map(repr, self.extra_titles))}")
        return "; ".join(parts)


@dataclass
class ManifestMatch:
    """The manifests' rows, matched to a set of photographs.

    Attributes:
        entries: by the path of each photograph that is listed.
        absent: by the path, as listed, of each row that matches no photograph.
        extra_titles: all titles that `ManifestEntry.extra` may hold, in column order.
        descriptions: `Manifest.describe_columns` of each manifest.
    """

    entries: dict[str, ManifestEntry] = field(default_factory=dict)
    absent: dict[str, ManifestEntry] = field(default_factory=dict)
    extra_titles: list[str] = field(default_factory=list)
    descriptions: list[str] = field(default_factory=list)


def find_manifests(root: Path, *, recursive: bool = True) -> dict[str, Path]:
    """Return the manifest of each directory that has one, by its path relative to `root`.

    The key of `root` itself is `.`.
    """
    paths = []

    def collect_manifest(entry: os.DirEntry[str]) -> bool:
        if entry.is_dir():
            return not recursive or is_output_entry(entry)
        if entry.name.lower() in MANIFEST_NAMES:
            paths.append(Path(entry.path))
        return True

    # The walk that finds photographs, so that both follow the same links. It yields no file.
    list(walk_images(root, collect_manifest, lambda _: None))
    paths.sort(key=lambda path: (MANIFEST_NAMES.index(path.name.lower()), path.name.swapcase()))
    return {path.parent.relative_to(root).as_posix(): path for path in reversed(paths)}


def read_manifest(path: Path, name: str | None = None) -> Manifest:
    """Read a CSV or .xlsx manifest. Messages call it `name`, by default its file name.

    Raises:
        ManifestError: the file is malformed or ambiguous; the message gives the line.
    """
    name = name or path.name
    header, rows = read_table(path, name)
    titles = [" ".join(title.split()) for title in header]
    field_indices = {}
    for field_name, indices in find_field_columns(titles).items():
        if len(indices) > 1:
            raise ManifestError(
                f"{name} has two columns for {field_name}, {titles[indices[0]]!r} and "
                f"{titles[indices[1]]!r}: rename the one that is not the {field_name}"
            )
        field_indices[field_name] = indices[0]
    field_titles = {field_name: titles[index] for field_name, index in field_indices.items()}
    extra_titles: dict[int, str] = {}
    for index, title in enumerate(titles):
        if index not in field_indices.values():
            is_unique = title and title not in extra_titles.values()
            extra_titles[index] = title if is_unique else f"{title} (column {index + 1})".strip()
    entries: dict[str, ManifestEntry] = {}
    for line_number, row in rows:
        cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
        if [" ".join(cell.split()) for cell in cells] == titles:
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError(f"expected {len(header)} cells as in the header, got {len(row)}")
            values = {field_name: cells[index] for field_name, index in field_indices.items()}
            image = normalize_cell(values.pop(IMAGE_FIELD)).replace("\\", "/").removeprefix("./")
            entry = ManifestEntry(
                parse_metadata(values, field_titles.get("pixel_size_um", "")),
                {title: cells[index] for index, title in extra_titles.items() if cells[index]},
            )
            if not image and entry.metadata != ImageMetadata():
                raise ValueError(f"its {field_titles[IMAGE_FIELD]!r} cell is empty")
            if image and not _add_entry(entries, image, entry):
                raise ValueError(f"{image} is listed earlier with different values")
        except ValueError as error:
            raise ManifestError(f"{name}, line {line_number}: {error}") from error
    filled_titles = {title for entry in entries.values() for title in entry.extra}
    kept_titles = [t for index, t in extra_titles.items() if titles[index] or t in filled_titles]
    return Manifest(name, field_titles, kept_titles, entries)


def load_manifests(manifests: Mapping[str, Path], image_paths: Iterable[str]) -> ManifestMatch:
    """Read manifests and match their rows to photographs.

    A manifest covers its directory and all below it. Where several state a value for one
    photograph, the nearest wins.

    Args:
        manifests: the manifest of each directory, as `find_manifests` returns them.
        image_paths: the photographs' paths, relative to the same root, with forward slashes.

    Raises:
        ManifestError: a manifest is malformed, or a name in it matches two photographs.
    """
    paths_below = defaultdict(list)
    for image_path in image_paths if manifests else ():
        paths_below["."].append(image_path)
        parts = image_path.split("/")
        for depth in range(1, len(parts)):
            paths_below["/".join(parts[:depth])].append("/".join(parts[depth:]))
    result = ManifestMatch()
    for directory in sorted(manifests, key=lambda directory: PurePosixPath(directory).parts):
        prefix = "" if directory == "." else f"{directory}/"
        manifest = read_manifest(manifests[directory], prefix + manifests[directory].name)
        matched, absent = _match_entries(manifest, paths_below[directory])
        for source, target in ((matched, result.entries), (absent, result.absent)):
            for path, entry in source.items():
                outer = target.get(prefix + path)
                target[prefix + path] = entry.merge_over(outer) if outer else entry
        result.extra_titles += [t for t in manifest.extra_titles if t not in result.extra_titles]
        result.descriptions.append(manifest.describe_columns())
    return result


def _add_entry(entries: dict[str, ManifestEntry], key: str, entry: ManifestEntry) -> bool:
    """Add `entry`, or return False if an earlier one has other metadata.

    Rows may repeat a photograph with other extra cells, such as two readers' grades. These are
    joined.
    """
    earlier = entries.setdefault(key, entry)
    if earlier.metadata != entry.metadata:
        return False
    if earlier != entry:
        extra = dict(earlier.extra)
        for title, value in entry.extra.items():
            if extra.setdefault(title, value) != value:
                extra[title] += f"; {value}"
        entries[key] = ManifestEntry(entry.metadata, extra)
    return True


def _match_entries(
    manifest: Manifest, image_paths: Iterable[str]
) -> tuple[dict[str, ManifestEntry], dict[str, ManifestEntry]]:
    """Return the entries by photograph path, and the absent ones by name.

    A name is a path or, where that is unambiguous, lacks the directory or the extension.
    """
    candidates: dict[tuple[int, str], list[str]] = defaultdict(list)
    for image_path in image_paths:
        path = PurePosixPath(image_path)
        stem = get_stem(path)
        for rank, form in enumerate((image_path, str(path.parent / stem), path.name, stem)):
            candidates[rank, normalize_cell(form).casefold()].append(image_path)
    matched: dict[str, ManifestEntry] = {}
    absent = {}
    for name, entry in manifest.entries.items():
        paths = next(filter(None, (candidates.get((r, name.casefold())) for r in range(4))), [])
        paths = [name] if name in paths else paths
        if len(paths) > 1:
            raise ManifestError(
                f"{manifest.name}: {name} could be {' or '.join(paths[:2])}; give its path"
            )
        if not paths:
            absent[name] = entry
        elif not _add_entry(matched, paths[0], entry):
            raise ManifestError(
                f"{manifest.name}: {paths[0]} is listed twice, with different values"
            )
    return matched, absent
