"""Measure one photograph of a study, as a row of measurements.csv."""

from dataclasses import asdict
from typing import Any

from retina_vessels.errors import ImageError
from retina_vessels.measurement.image_measurement import (
    Measurement,
    add_micrometre_columns,
    measure,
)
from retina_vessels.pipelines.annotation import Annotator, StudyImage, load_study_image
from retina_vessels.pipelines.annotation_anatomy import AnatomyAnnotator
from retina_vessels.pipelines.annotation_models import ModelRequest
from retina_vessels.studies import FINAL, Study
from retina_vessels.types import Mask


def measure_study_image(
    annotator: Annotator,
    anatomy: AnatomyAnnotator,
    image_id: str,
    request: ModelRequest,
    *,
    include_segments: bool = False,
    force: bool = False,
    user_name: str | None = None,
) -> dict[str, Any]:
    """Measure the photograph's final label if it has one, and else the model's mask.

    A label that is masked from `user_name` is not used.

    Raises:
        ImageError: the photograph is marked ungradable, or cannot be read or measured.
    """
    study = annotator.study
    if (record := study.refresh_record(image_id)).ungradable:
        raise ImageError(f"{record.path}: a grader marked it ungradable")
    image = load_study_image(study, image_id, user_name=user_name)
    source: dict[str, Any]
    if label := image.record.labels.get(FINAL):
        measurement = _measure_mask(annotator, anatomy, image, study.labels.mask(record, label))
        source = {"source": "label", "label_version": label.number}
    else:
        segmenter = annotator.models.load_segmenter(request)
        with annotator.update_image_flag(record, force=force):
            measurement = measure(
                image.photograph,
                segmenter=segmenter,
                force=force,
                **_select_anatomy(study, anatomy, image),
            )
        source = {
            "source": "model",
            "model": request.model,
            "model_version": int(segmenter.version),
        }
    return _build_row(study, image, measurement, include_segments) | source


def measure_draft_mask(
    annotator: Annotator, anatomy: AnatomyAnnotator, image: StudyImage, mask: Mask
) -> dict[str, Any]:
    """Measure an H×W mask that has not been submitted."""
    measurement = _measure_mask(annotator, anatomy, image, mask)
    return _build_row(annotator.study, image, measurement) | {"source": "mask"}


def _measure_mask(
    annotator: Annotator, anatomy: AnatomyAnnotator, image: StudyImage, mask: Mask
) -> Measurement:
    reference = annotator.models.load_reference(image.photograph)
    anatomy_options = _select_anatomy(annotator.study, anatomy, image)
    return measure(image.photograph, mask, reference=reference, **anatomy_options)


def _select_anatomy(study: Study, anatomy: AnatomyAnnotator, image: StudyImage) -> dict[str, Any]:
    """Return the arguments of `measure` for the image's anatomy label and the serving model."""
    label = study.anatomy.get_label(image.record)
    return {"anatomy": label, "anatomy_segmenter": anatomy.load_segmenter()}


def _build_row(
    study: Study, image: StudyImage, measurement: Measurement, include_segments: bool = False
) -> dict[str, Any]:
    metadata = study.get_metadata(image.record, image.photograph)
    pixel_size_um = metadata.pixel_size_um
    row = {"image": image.record.path} | metadata.model_dump() | measurement.row(pixel_size_um)
    if include_segments:
        row["segments"] = [
            add_micrometre_columns(asdict(segment), pixel_size_um)
            for segment in measurement.segments
        ]
    return row
