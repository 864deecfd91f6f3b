"""The models and the tracing tool, as MONAI Label inference tasks."""

import tempfile
import time
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from retina_vessels.config import load_config
from retina_vessels.errors import ModelError, NotAFundusError, NotFoundError, StudyError
from retina_vessels.io import Photograph, encode_nrrd, read_photograph
from retina_vessels.models.registry import (
    ARTERY_VEIN_MODEL,
    DEFAULT_MODEL,
    get_config_path,
    get_weights_path,
)
from retina_vessels.pipelines.annotation import Annotator, MaskPrediction, load_study_image
from retina_vessels.pipelines.annotation_anatomy import AnatomyAnnotator
from retina_vessels.pipelines.annotation_models import ModelRequest
from retina_vessels.pipelines.annotation_segments import SEGMENT_VALUES, build_label_map
from retina_vessels.server.schemas import InferParams, InferResultParams
from retina_vessels.studies import FINAL
from retina_vessels.studies.landmarks import Landmarks
from retina_vessels.types import Mask

LABELS = {"vessel": 1}
# The upstream plug-in shows these as check boxes.
_USER_OPTIONS = {"flips": False, "force": False}


@dataclass(frozen=True)
class InferResult:
    """A mask as a W×H×1 uint8 NRRD file, and the `params` that accompany it."""

    nrrd: bytes
    params: InferResultParams


class VesselTask(InferTask):
    """An inference task that returns a vessel mask, or a label map of its classes."""

    @abstractmethod
    def infer_photograph(
        self, photograph: Photograph, name: str, params: InferParams
    ) -> InferResult:
        """Run on a photograph from outside the study. Errors refer to it as `name`."""

    @abstractmethod
    def infer_study_image(self, image_id: str, params: InferParams, user_name: str) -> InferResult:
        """Run on a photograph of the study, for the grader `user_name`."""

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """MONAI Label's Python API: `image` is a path, and the caller deletes the result file."""
        path = Path(request["image"])
        params = InferParams.model_validate(request)
        result = self.infer_photograph(read_photograph(path), path.name, params)
        with tempfile.NamedTemporaryFile(suffix=".nrrd", delete=False) as file:
            file.write(result.nrrd)
        return file.name, result.params.model_dump(exclude_unset=True)


class SegmentationTask(VesselTask):
    """Segments with the serving version of the model `name`."""

    def __init__(self, name: str, annotator: Annotator) -> None:
        description = load_config(get_config_path(name)).description
        super().__init__(InferType.SEGMENTATION, LABELS, 2, description, _USER_OPTIONS)
        self.name = name
        self._annotator = annotator

    def info(self) -> dict[str, Any]:
        """Return the task's description, with the styles of the serving version."""
        try:
            styles = self._annotator.models.read_styles(self.name)
        except (ModelError, NotFoundError):
            # Clients must still connect, so that a lead can roll back a damaged version.
            return super().info()
        return super().info() | {"styles": styles.names, "default_style": styles.default}

    def is_valid(self) -> bool:
        """Return whether the pretrained weights are installed."""
        return get_weights_path(self.name).is_file()

    def infer_photograph(
        self, photograph: Photograph, name: str, params: InferParams
    ) -> InferResult:
        """Segment a photograph from outside the study."""
        request = ModelRequest(self.name, params.style, params.flips)
        return _format_prediction(
            self._annotator.predict_upload(photograph, name, request, force=params.force)
        )

    def infer_study_image(self, image_id: str, params: InferParams, user_name: str) -> InferResult:
        """Segment a photograph of the study, and store the mask if `params.save_label` is set."""
        request = ModelRequest(self.name, params.style, params.flips)
        prediction = self._annotator.predict_image(image_id, request, user_name, force=params.force)
        result = _format_prediction(prediction)
        if params.save_label:
            stored_params = result.params.model_dump(exclude_unset=True)
            self._annotator.save_prediction(image_id, prediction, params.label_tag, stored_params)
        return result


class AnatomyTask(VesselTask):
    """Classifies a photograph's vessel label or, without one, the default model's mask."""

    def __init__(self, annotator: Annotator, anatomy: AnatomyAnnotator) -> None:
        description = "Arteries, veins and the optic disc"
        super().__init__(InferType.SEGMENTATION, SEGMENT_VALUES, 2, description, {"force": False})
        self._annotator, self._anatomy = annotator, anatomy

    def is_valid(self) -> bool:
        """Return whether the pretrained weights are installed."""
        return get_weights_path(ARTERY_VEIN_MODEL).is_file()

    def infer_photograph(
        self, photograph: Photograph, name: str, params: InferParams
    ) -> InferResult:
        """Segment and classify a photograph from outside the study."""
        try:
            vessels = self._segment_vessels(photograph, params)
        except NotAFundusError as error:
            raise NotAFundusError(f"{name}: {error}") from error
        return self._classify_vessels(photograph, vessels)

    def infer_study_image(self, image_id: str, params: InferParams, user_name: str) -> InferResult:
        """Classify a photograph of the study."""
        if params.save_label:
            raise StudyError(f"save_label: expected a vessel model, got {ARTERY_VEIN_MODEL}")
        study = self._annotator.study
        image = load_study_image(study, image_id, user_name=user_name)
        if label := image.record.labels.get(FINAL):
            vessels = study.labels.mask(image.record, label)
        else:
            with self._annotator.update_image_flag(image.record, force=params.force):
                vessels = self._segment_vessels(image.photograph, params)
        study.labels.record_opened(image.record.id, image.photograph, user_name)
        return self._classify_vessels(image.photograph, vessels)

    def _segment_vessels(self, photograph: Photograph, params: InferParams) -> Mask:
        request = ModelRequest(style=params.style, flips=params.flips)
        models = self._annotator.models
        return models.segment_photograph(photograph, request, force=params.force).mask

    def _classify_vessels(self, photograph: Photograph, vessels: Mask) -> InferResult:
        start_time = time.perf_counter()
        anatomy = self._anatomy.predict_anatomy(photograph, vessels)
        params = InferResultParams(
            model=ARTERY_VEIN_MODEL,
            model_version=int(anatomy.version),
            label_names=SEGMENT_VALUES,
            quality_flags=[*anatomy.localization.flags, *anatomy.flags],
            fovea=Landmarks.from_anatomy(anatomy).fovea,
            eye=anatomy.eye,
            latencies={"total": round(time.perf_counter() - start_time, 3)},
        )
        return InferResult(encode_nrrd(build_label_map(anatomy), photograph.geometry), params)


class TracingTask(VesselTask):
    """Tracing for the upstream plug-in, which sends its clicks but never its mask.

    With dimension 2 the plug-in adds the result to its mask. With 3 it would replace the mask.
    """

    NAME = "trace"

    def __init__(self, annotator: Annotator) -> None:
        description = "Each two foreground points add the vessel between them"
        super().__init__(InferType.DEEPGROW, LABELS, 2, description)
        self._annotator = annotator

    def is_valid(self) -> bool:
        """Return whether the default model's weights are installed."""
        return get_weights_path(DEFAULT_MODEL).is_file()

    def infer_photograph(
        self, photograph: Photograph, name: str, params: InferParams
    ) -> InferResult:
        """Trace the vessel between each pair of `params.foreground`."""
        points = [click[:2] for click in params.foreground]
        request = ModelRequest(style=params.style)
        mask = self._annotator.trace_point_pairs(photograph, request, points)
        result_params = InferResultParams(model=self.NAME, label_names=LABELS)
        return InferResult(encode_nrrd(mask, photograph.geometry), result_params)

    def infer_study_image(self, image_id: str, params: InferParams, user_name: str) -> InferResult:
        """Trace in a photograph of the study."""
        image = load_study_image(self._annotator.study, image_id)
        return self.infer_photograph(image.photograph, image.record.path, params)


def _format_prediction(prediction: MaskPrediction) -> InferResult:
    params = InferResultParams(
        model=prediction.model,
        model_version=prediction.model_version,
        style=prediction.style,
        label_names=LABELS,
        threshold=prediction.threshold,
        quality_flags=prediction.quality_flags,
        latencies={"total": round(prediction.duration_seconds, 3)},
    )
    return InferResult(prediction.nrrd, params)
