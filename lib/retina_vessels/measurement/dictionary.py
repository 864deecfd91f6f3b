"""The data dictionary: the unit and definition of each column of a cohort's tables."""

from collections.abc import Iterable, Iterator, Mapping

from retina_vessels.measurement.anatomy_columns import ANATOMY_DEFINITIONS
from retina_vessels.measurement.dictionary_entry import ColumnDefinition

DICTIONARY_COLUMNS = ("table", "column", "unit", "definition")

_RECORD_DEFINITIONS = {
    "image": "The photograph's path below the given directory",
    "status": "ok; or the flags, joined by semicolons; or 'failed:' or 'rejected:' and the reason, "
    "with no measures",
    "subject": "From the manifest, or else a pseudonym of the DICOM patient ID",
    "eye": "left or right, from the manifest or else from DICOM",
    "visit": "From the manifest, or else from DICOM",
    "included": "Whether the row is ok or accepted, and not rejected. The methods paragraph and "
    "subject_measurements.csv count these rows",
    "source": "The vessel mask's origin: model, mask (a given file) or label (a study's)",
    "model": "The vessel model, if source is model",
    "model_version": "That model's version; 0 is the pretrained one",
    "model_sha256": "The SHA-256 of that model's weights file; joined by + for an ensemble",
    "label_version": "The vessel label's number in the study's history",
    "label_edits": "corrected or untouched, relative to the prediction that the grader started "
    "from; unknown if none is recorded",
    "initial_model": "The model, version and style of the prediction that the grader started from",
    "artery_vein_source": "The origin of the artery and vein classes: model or label",
    "artery_vein_version": "The artery/vein model's version; 0 is the pretrained one",
    "artery_vein_sha256": "The SHA-256 of the artery/vein model's weights file",
    "artery_vein_precision": "The artery/vein model's arithmetic: int8, float16 or float32",
    "anatomy_label_version": "The anatomy label's number in the study's history",
    "fov_source": "The field of view's origin: detected, or mask (a given file)",
    "pixel_size_source": "The origin of pixel_size_um: manifest, dicom or option",
    "software_version": "The release of Retina Vessels that measured the row",
    "style": "The prediction's drawing style",
    "flips": "Whether the prediction is the mean over flipped copies",
    "scale": "The prediction's resolution, as a multiple of the model's working scale",
    "precision": "The prediction's arithmetic: int8, float16 or float32",
    "suspect": "Why the mask or label does not fit its photograph",
    "duplicate_of": "A copy of this photograph that is filed under another subject",
    "review": "accepted; rejected; or outdated, if the decision was made on an earlier result",
    "review_reason": "The reviewer's reason, or the outdated decision",
    "review_id": "Ties a review decision to this image name, these pixels and these masks",
}
_MEASURE_DEFINITIONS = {
    "pixel_size_um": ("µm", "The side of a pixel on the retina"),
    "vessel_density": ("fraction", "Vessel pixels over the pixels of the field of view"),
    "length_px": ("px", "The length of all centre lines"),
    "length_density": (
        "1/field diameter",
        "The length of all centre lines × the field's diameter, over the field's area",
    ),
    "fractal_dimension": ("", "The box-counting dimension of the vessel mask"),
    "centre_line_fractal_dimension": ("", "The box-counting dimension of the centre lines"),
    "width_median_px": (
        "px",
        "The median of the segments' widths in the photograph, weighted by length × visibility",
    ),
    "width_iqr_px": (
        "px",
        "The interquartile range of the segments' widths, with the same weights",
    ),
    "width_median_relative": ("field diameters", "The median width over the field's diameter"),
    "mask_width_median_px": ("px", "The median of the segments' widths as drawn in the mask"),
    "tortuosity_median": ("ratio", "The median of the segments' arc over chord; 1 is straight"),
    "curvature_median": (
        "rad/field diameter",
        "The median of the segments' mean absolute curvatures",
    ),
    "branch_points": ("count", "Junctions of three or more segments; a crossing counts once"),
    "end_points": ("count", "Free ends, also at breaks and at the field's rim"),
    "branching_angle_median": (
        "degrees",
        "The median of the smallest angle at each junction of three segments",
    ),
    "connected_pieces": ("count", "The components of the vessel graph"),
    "segment_count": ("count", "The edges of the vessel graph"),
    "field_diameter_px": ("px", "The diameter of the camera's whole circle, even if it is clipped"),
    "field_coverage": (
        "fraction",
        "The part of the camera's circle that is in the frame, and neither in shadow nor white",
    ),
    "exposure": ("fraction", "The median of the green channel, from 0 to 1"),
    "focus": ("ratio", "The strongest fine detail over the strongest coarse detail"),
    "uncertainty": ("fraction", "1 − the F1 that the model's own probabilities imply"),
    "estimated_f1": (
        "fraction",
        "The prediction's F1 against an annotation, as estimated by a regression on statistics of "
        "the prediction and the photograph; empty for a mask or label",
    ),
    "vessel_coverage": ("fraction", "The part of the field that is near a predicted vessel"),
    "width_risk": (
        "score",
        "From 0 to 1, that poor quality moved the median width by over 15%; only for a prediction",
    ),
    "blur_px": ("px", "The sigma of the Gaussian blur fitted to the widest vessels' profiles"),
}
_IMAGE_DEFINITIONS = (
    {name: ColumnDefinition("", text) for name, text in _RECORD_DEFINITIONS.items()}
    | {name: ColumnDefinition(*entry) for name, entry in _MEASURE_DEFINITIONS.items()}
    | ANATOMY_DEFINITIONS
)
SEGMENT_DEFINITIONS = {
    "segment": ColumnDefinition("", "The segment's number in its image"),
    "length_px": ColumnDefinition("px", "The length of the smoothed centre line"),
    "width_px": ColumnDefinition(
        "px", "The segment's width in the photograph, outside the junctions"
    ),
    "mask_width_px": ColumnDefinition("px", "The segment's width as drawn in the mask"),
    "visibility": ColumnDefinition(
        "fraction", "The segment's weight in the width statistics, from its width × contrast"
    ),
    "tortuosity": ColumnDefinition("ratio", "Arc over chord; empty for a short segment"),
    "curvature": ColumnDefinition("rad/field diameter", "The mean absolute curvature"),
} | {
    f"{point}_{axis}": ColumnDefinition(
        "px", f"The {axis} of the segment's {point}, from the top left pixel's centre"
    )
    for point in ("start", "middle", "end")
    for axis in "xy"
}
SUBJECT_DEFINITIONS = {
    "image_count": ColumnDefinition("count", "The subject's photographs at this visit"),
    "included_count": ColumnDefinition(
        "count",
        "Those that are included. Each measure is their mean for each eye, averaged over the eyes",
    ),
    "eyes": ColumnDefinition("", "The eyes of the included photographs: left, right or unknown"),
    "sources": ColumnDefinition("", "The values of source among the included photographs"),
}


def get_column_definition(
    column: str, table_definitions: Mapping[str, ColumnDefinition] | None = None
) -> ColumnDefinition | None:
    """Return the entry in `table_definitions`, or else that for measurements.csv, or else None."""
    if entry := (table_definitions or {}).get(column) or _IMAGE_DEFINITIONS.get(column):
        return entry
    pixel_column = f"{column.removesuffix('_um')}_px"
    if column.endswith("_um") and (entry := get_column_definition(pixel_column, table_definitions)):
        return ColumnDefinition("µm", f"{entry.definition.rstrip('.')}. Needs a pixel size")
    return None


def iter_dictionary_rows(
    table: str, columns: Iterable[str], table_definitions: Mapping[str, ColumnDefinition]
) -> Iterator[dict[str, str]]:
    """Yield a row of `DICTIONARY_COLUMNS` for each of the `columns` of the file named `table`."""
    for column in columns:
        entry = get_column_definition(column, table_definitions) or ColumnDefinition("", "")
        yield dict(zip(DICTIONARY_COLUMNS, (table, column, *entry), strict=True))
