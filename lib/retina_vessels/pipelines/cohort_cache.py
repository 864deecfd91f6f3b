"""The per-photograph results from which an interrupted or repeated cohort run resumes."""

import functools
import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from retina_vessels.measurement.report_layers import LAYER_SUFFIXES
from retina_vessels.utils.files import write_files_atomically

CACHE_DIRECTORY = "measurements_files"
_RESULT_SUFFIX = ".jsonl"
_SIGNIFICANT_DIGITS = 6


class CacheKey(NamedTuple):
    """Digests of a photograph's file, and of the mask or the model that it was measured with."""

    photograph: str
    settings: str

    @classmethod
    def from_parts(cls, photograph: object, settings: object) -> "CacheKey":
        """Hash the `repr` of both, and the source code, so that no table mixes two releases."""
        parts = (photograph, _compute_code_digest()), settings
        return cls(*(hashlib.sha256(ascii(part).encode()).hexdigest()[:24] for part in parts))

    @property
    def stem(self) -> str:
        """The stem of the result's files."""
        return f"{self.photograph}-{self.settings}"


class ImageSummary(NamedTuple):
    """The part of a result that one row of measurements.csv is built from.

    Attributes:
        values: `Measurement.row()`, and the columns that only the worker can fill.
        dicom_metadata: the fields of the `ImageMetadata` that the file itself states.
        digest: `compute_result_digest`, to which a reviewer's decision is tied.
        perceptual_hash: of the photograph's field of view.
        layers: `describe_layers`.
    """

    values: dict[str, Any]
    dicom_metadata: dict[str, Any]
    digest: str
    perceptual_hash: str
    layers: dict[str, Any]


@dataclass(frozen=True)
class ImageResult:
    """What is cached for one photograph.

    Attributes:
        summary: its row.
        segments: the field values of each `SegmentMeasures`.
        layer_files: the report's images, by file suffix.
    """

    summary: ImageSummary
    segments: list[list[float | None]]
    layer_files: dict[str, bytes]


class ResultCache:
    """A directory with each result's layers, and a JSON Lines file of its summary and segments."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def has_result(self, key: CacheKey) -> bool:
        """Return whether a complete result exists. Power loss can truncate an unsynced file."""
        path = self._get_result_path(key)
        if not path.is_file() or not path.read_bytes().endswith(b"]]\n"):
            return False
        suffixes = self.read_summary(key).layers["files"].values()
        return all(self._get_path(key, suffix).is_file() for suffix in suffixes)

    def write_result(self, key: CacheKey, result: ImageResult) -> None:
        """Store `result` atomically."""
        segments = [list(map(round_value, values)) for values in result.segments]
        text = f"{json.dumps(result.summary)}\n{json.dumps(segments)}\n"
        contents = result.layer_files | {_RESULT_SUFFIX: text.encode()}
        write_files_atomically({self._get_path(key, s): data for s, data in contents.items()})

    def read_summary(self, key: CacheKey) -> ImageSummary:
        """Return a result's `summary`."""
        with self._get_result_path(key).open("rb") as file:
            return ImageSummary(*json.loads(file.readline()))

    def read_segments(self, key: CacheKey) -> list[list[float | None]]:
        """Return a result's `segments`."""
        return list(json.loads(self._get_result_path(key).read_bytes().splitlines()[1]))

    def prune_results(self, keys: Iterable[CacheKey], usable_keys: Collection[CacheKey]) -> None:
        """Delete the results of photographs that left the cohort, and those that are superseded.

        The directory may be passed on, so it must not show a person who has left the cohort.

        Args:
            keys: the key of each photograph in the cohort.
            usable_keys: those with a usable result. The others keep their earlier results, so
                that a run with a wrong option does not cost the work of the previous run.
        """
        kept_stems = {key.stem for key in usable_keys}
        kept_photographs = {key.photograph for key in keys if key.stem not in kept_stems}
        for path in list(self._directory.iterdir()):
            stem = path.name.partition(".")[0]
            is_kept = stem in kept_stems or stem.partition("-")[0] in kept_photographs
            if path.name.endswith((_RESULT_SUFFIX, *LAYER_SUFFIXES.values())) and not is_kept:
                path.unlink()

    def _get_result_path(self, key: CacheKey) -> Path:
        return self._get_path(key, _RESULT_SUFFIX)

    def _get_path(self, key: CacheKey, suffix: str) -> Path:
        return self._directory / f"{key.stem}{suffix}"


def round_value(value: Any) -> Any:
    """Round a float to the significant digits of the tables; return any other value unchanged."""
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value


@functools.cache
def _compute_code_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
