"""The file names, index columns and file contents of an export."""

from pathlib import PurePosixPath

import numpy as np

from retina_vessels.io import encode_png
from retina_vessels.io.label_codec import LabelFile, encode_label
from retina_vessels.io.output_paths import (
    ARTERY_VEIN_SUFFIX,
    DISC_SUFFIX,
    MASK_SUFFIX,
    assign_output_stems,
)
from retina_vessels.studies import ANATOMY, FINAL, LabelVersion, Study
from retina_vessels.studies.label_schemas import DISC
from retina_vessels.studies.label_validation import get_file_schema
from retina_vessels.studies.landmarks import Landmarks
from retina_vessels.studies.records import ImageMetadata

VESSEL_COLUMNS = (
    *("image", "id", "mask", "version", "who", "when", "split"),
    *ImageMetadata.model_fields,
    *("ungradable", "error", "suspect", "photograph", "sha256"),
)
# By the column of a file's name, the column of its hash.
HASH_COLUMNS = {"mask": "sha256", "disc_mask": "disc_sha256"}


def get_index_name(tag: str) -> str:
    """Return the name of the CSV index of the labels under `tag`."""
    return "labels.csv" if tag == FINAL else f"labels_{tag}.csv"


def list_columns(study: Study, tag: str) -> list[str]:
    """Return the index's columns. Other schemas than vessels add their classes and points."""
    if tag == FINAL:
        return list(VESSEL_COLUMNS)
    points = [entry.name for entry in study.labels.get_schema(tag).classes if entry.kind == "point"]
    columns = [*VESSEL_COLUMNS, "classes", *(f"{name}_{axis}" for name in points for axis in "xy")]
    if is_anatomy_tag(study, tag):
        columns += ["disc_diameter_px", "disc_mask", "disc_sha256"]
    return columns


def is_anatomy_tag(study: Study, tag: str) -> bool:
    """Return whether the labels under `tag` hold arteries, veins, the disc and the fovea."""
    return tag == ANATOMY and study.anatomy.is_enabled()


def assign_file_names(study: Study, tag: str) -> dict[str, dict[str, str]]:
    """Return each photograph's file names by id and column, as `segment` would name them."""
    # The stems depend on the unlabelled photographs too, but not on deleted or missing ones.
    stems: dict[str, str] = {}
    for listed_only in (False, True):
        rows = study.rows(listed_only=listed_only)
        stems |= assign_output_stems({row.id: PurePosixPath(row.path) for row in rows})
    suffixes = {"mask": MASK_SUFFIX if tag == FINAL else f"_{tag}.png"}
    if is_anatomy_tag(study, tag):
        suffixes = {"mask": ARTERY_VEIN_SUFFIX, "disc_mask": DISC_SUFFIX}
    return {
        image_id: {column: stem + suffix for column, suffix in suffixes.items()}
        for image_id, stem in stems.items()
    }


def format_timestamp(version: LabelVersion) -> str:
    """Return the `when` cell of a version."""
    return version.created_at.isoformat(timespec="seconds")


def encode_version(study: Study, version: LabelVersion, label: LabelFile) -> dict[str, bytes]:
    """Return the exported PNG files of `label`, which is the decoded `version`, by column."""
    schema = get_file_schema(study.labels.get_schema(version.tag))
    files = {"mask": encode_label(label.masks, schema, label.unclassified)}
    if is_anatomy_tag(study, version.tag) and DISC in version.classes:
        disc, shape = Landmarks.from_version(version).disc, label.unclassified.shape
        files["disc_mask"] = encode_png(disc.to_mask(shape) if disc else np.zeros(shape, bool))
    return files
