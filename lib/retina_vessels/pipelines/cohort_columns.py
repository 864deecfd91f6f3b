"""The columns of a cohort's tables."""

from retina_vessels.measurement.geometry import SegmentMeasures
from retina_vessels.measurement.image_measurement import MEASUREMENT_COLUMNS, get_column_names
from retina_vessels.measurement.provenance import Provenance
from retina_vessels.pipelines.cohort_subjects import SUBJECT_KEY_COLUMNS
from retina_vessels.quality.image_quality import ImageQuality
from retina_vessels.studies.records import ImageMetadata

COLUMNS = [
    *("image", "status", *ImageMetadata.model_fields, "included"),
    *("source", "model", "model_version", "model_sha256", "label_version"),
    *MEASUREMENT_COLUMNS,
    *("suspect", "duplicate_of", "review", "review_reason", "review_id"),
    *get_column_names(Provenance),
    *("label_edits", "initial_model"),
    *("artery_vein_source", "artery_vein_version", "artery_vein_sha256"),
    *("artery_vein_precision", "anatomy_label_version", "fov_source", "pixel_size_source"),
]
SEGMENT_COLUMNS = ["image", "segment", *get_column_names(SegmentMeasures)]
# Emptied in a rejected row, which keeps its quality columns.
MEASURE_COLUMNS = [c for c in MEASUREMENT_COLUMNS if c not in get_column_names(ImageQuality)]
# Positions and the eye have no meaningful mean.
SUBJECT_MEASURE_COLUMNS = [c for c in MEASURE_COLUMNS if not c.endswith(("_x", "_y", "_eye"))]
SUBJECT_COLUMNS = [*SUBJECT_KEY_COLUMNS, *SUBJECT_MEASURE_COLUMNS]
