"""The image files that clients receive: upright, loadable in 3D Slicer, and without metadata."""

import contextlib
import hashlib
import re
import shutil
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Self

import numpy as np

from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.io import (
    Photograph,
    encode_jpeg,
    encode_png,
    encode_without_metadata,
    get_stem,
    get_suffix,
)
from retina_vessels.io.output_paths import MASK_SUFFIX
from retina_vessels.pipelines.export import ReferenceLoader, write_export
from retina_vessels.studies import Study
from retina_vessels.studies.masking import is_second_grader
from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.transforms.functional import apply_clahe, extract_channel, stretch_contrast
from retina_vessels.utils.files import write_atomically

MAX_LOCAL_COPIES = 32
ENHANCED_VIEW_CLIP_LIMIT = 3
_CANONICAL_SUFFIXES = {".jpeg": ".jpg", ".tiff": ".tif"}
_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")


@dataclass(frozen=True)
class ClientImage:
    """A photograph as a file for a client. `name` has the extension of the real format."""

    name: str
    content: bytes

    @classmethod
    def from_photograph(cls, photograph: Photograph) -> Self:
        """Remove the metadata. A file that Slicer would display wrongly is converted to PNG."""
        content, suffix = encode_without_metadata(photograph)
        path, path_suffix = photograph.path, get_suffix(photograph.path)
        is_suffix_correct = _CANONICAL_SUFFIXES.get(path_suffix, path_suffix) == suffix
        return cls(path.name if is_suffix_correct else get_stem(path) + suffix, content)

    @classmethod
    def from_study(cls, study: Study, image_id: str) -> Self:
        """Convert the study's photograph `image_id`."""
        return cls.from_photograph(study.load_image(study.refresh_record(image_id)))

    @cached_property
    def sha256(self) -> str:
        """The hexadecimal SHA-256 of `content`."""
        return hashlib.sha256(self.content).hexdigest()

    @property
    def download_name(self) -> str:
        """`name`, made unique: Slicer loads files whose names differ only in digits as a stack."""
        stem = get_stem(Path(self.name))
        if not re.search(r"\d", stem):
            return self.name
        return f"{stem}_{self.sha256[:6].translate(_DIGITS_TO_LETTERS)}{self.name[len(stem) :]}"

    def write_local_copy(self, directory: StudyDirectory) -> Path | None:
        """Write the file to the study's cache, alone in a subdirectory so that it is no stack.

        Returns:
            Its path, or None if it cannot be written, as on a full disk.
        """
        cache_directory = directory.internal_directory / "cache"
        path = cache_directory / self.sha256[:16] / self.name
        with contextlib.suppress(OSError), directory.locked():
            write_atomically(path, self.content)
            copies = sorted(cache_directory.iterdir(), key=lambda copy: -copy.stat().st_mtime_ns)
            for expired_copy in copies[MAX_LOCAL_COPIES:]:
                shutil.rmtree(expired_copy)
        return path if path.is_file() else None


def encode_display_image(photograph: Photograph) -> bytes:
    """Return a JPEG or PNG file that Pillow decodes to exactly `photograph.pixels`."""
    if photograph.suffix in (".jpg", ".png"):
        return ClientImage.from_photograph(photograph).content
    return encode_png(photograph.pixels)


def encode_enhanced_view(photograph: Photograph) -> bytes:
    """Return the green channel after CLAHE, as a JPEG of the photograph's size."""
    pixels = photograph.pixels
    fov_mask = locate_fundus(pixels).fov.to_mask(pixels.shape)
    green = stretch_contrast(extract_channel(pixels), fov_mask)
    enhanced = apply_clahe(green, fov_mask, clip=ENHANCED_VIEW_CLIP_LIMIT)
    return encode_jpeg((enhanced * 255).astype(np.uint8))


def write_dataset_zip(
    study: Study,
    file: IO[bytes],
    max_images: int | None = None,
    load_reference: ReferenceLoader | None = None,
    user_name: str | None = None,
) -> None:
    """Write the output of `export` below masks/, and its photographs below images/.

    A photograph whose label is masked from `user_name` is left out.
    """
    records = [r for r in study.list_labelled_records() if not is_second_grader(r, user_name)]
    records = records[: max_images or None]
    with zipfile.ZipFile(file, "w") as zip_file:
        rows = write_export(
            study,
            records,
            lambda name, content: zip_file.writestr(f"masks/{name}", content),
            load_reference=load_reference,
        )
        for row in (row for row in rows if "mask" in row):
            image = ClientImage.from_study(study, row["id"])
            stem = row["mask"].removesuffix(MASK_SUFFIX)
            zip_file.writestr(f"images/{stem}{get_suffix(image.name)}", image.content)
