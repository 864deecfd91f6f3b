"""Write one photograph's output files without destroying anybody's work."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from retina_vessels.errors import ImageError, OutputExistsError
from retina_vessels.io import output_paths
from retina_vessels.io.decoding import decode_image
from retina_vessels.io.provenance import add_provenance, check_provenance
from retina_vessels.utils.files import write_files_atomically


@dataclass(frozen=True)
class SegmentationOutput:
    """The encoded results for one photograph.

    Attributes:
        files: each file's content by its suffix, such as `_vessels.png`.
        fingerprint: the photograph's `Photograph.fingerprint`.
        quality_flags: why the mask may be unreliable.
    """

    files: dict[str, bytes]
    fingerprint: str
    quality_flags: list[str]


def write_outputs(output: SegmentationOutput, stem: Path, *, overwrite: bool = False) -> None:
    """Write `<stem><suffix>` for each file, and delete the outputs that belong to an older mask.

    An existing file is replaced or deleted only if it is this program's unedited output for the
    same photograph, or has the same pixels as its replacement.

    Raises:
        OutputExistsError: another file is in the way, and `overwrite` is False. Nothing changed.
        OSError: the directory cannot be written.
    """
    paths = {suffix: Path(f"{stem}{suffix}") for suffix in output_paths.OUTPUT_SUFFIXES}
    existing = {suffix: path.read_bytes() for suffix, path in paths.items() if path.is_file()}
    tagged = {
        suffix: add_provenance(content, output.fingerprint)
        for suffix, content in output.files.items()
    }
    unchanged = {
        suffix
        for suffix in existing.keys() & tagged.keys()
        if existing[suffix] == tagged[suffix] or _has_same_pixels(paths[suffix], tagged[suffix])
    }
    stale = [
        suffix
        for suffix, content in existing.items()
        if suffix not in tagged
        and output_paths.MASK_SUFFIX not in unchanged
        # `left_disc.png` without a tag may be a disc-centred photograph.
        and (suffix != output_paths.DISC_SUFFIX or check_provenance(content, output.fingerprint))
    ]
    conflicts = [
        f"{paths[suffix]} {reason}"
        for suffix, content in existing.items()
        if (suffix in stale or (suffix in tagged and suffix not in unchanged))
        and (reason := _describe_conflict(content, output.fingerprint))
    ]
    if conflicts and not overwrite:
        raise OutputExistsError("; ".join(conflicts))
    # Deleted first, so that an interruption cannot leave them beside the new mask.
    for suffix in stale:
        paths[suffix].unlink()
    write_files_atomically({paths[suffix]: content for suffix, content in tagged.items()})


def _describe_conflict(content: bytes, fingerprint: str) -> str | None:
    provenance = check_provenance(content, fingerprint)
    if not provenance:
        return "exists, and was edited or written by another program or release"
    if not provenance.is_same_photograph:
        return "belongs to another photograph"
    return None if provenance.is_unedited else "was edited after it was written"


def _has_same_pixels(path: Path, content: bytes) -> bool:
    try:
        actual = decode_image(path, self_contained=True).values
    except ImageError:
        return False
    expected = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    return expected is not None and np.array_equal(
        actual, expected[..., ::-1] if expected.ndim == 3 else expected
    )
