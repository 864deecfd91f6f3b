"""Annotate a study's photograph: assign it to a grader, segment it, and edit the mask."""

import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retina_vessels.editing import Patch, find_uncertain_regions, remove_branch, trace_vessel_path
from retina_vessels.editing.uncertain_regions import UncertainRegion
from retina_vessels.errors import ConflictError, NotAFundusError
from retina_vessels.inference import Segmentation
from retina_vessels.io import Photograph, encode_nrrd
from retina_vessels.learning.active.region_selection import SelectedRegion, select_regions
from retina_vessels.pipelines.annotation_models import ModelCache, ModelRequest
from retina_vessels.quality.image_quality import list_quality_flags
from retina_vessels.studies import FINAL, LabelVersion, Record, Study
from retina_vessels.studies.masking import is_second_grader, mask_record
from retina_vessels.studies.records import Region, rasterize_regions
from retina_vessels.types import Mask

PROBABILITY_LEVEL_COUNT = 256
# Lower levels are set to 0: no threshold is that low, and they would triple the PNG's size.
MIN_PROBABILITY_LEVEL = 8

# (x, y) in the photograph's pixels.
Point = Sequence[float]


@dataclass(frozen=True)
class StudyImage:
    """A study's photograph, decoded, with its record as one user may see it."""

    record: Record
    photograph: Photograph
    is_second_grading: bool = False


@dataclass(frozen=True)
class MaskPrediction:
    """A model's mask as a W×H×1 uint8 NRRD file, and its provenance."""

    nrrd: bytes
    model: str
    model_version: int
    style: str
    threshold: float
    quality_flags: list[str]
    duration_seconds: float


@dataclass(frozen=True)
class OpenedImage:
    """What a grader needs to start editing a photograph.

    Attributes:
        probability_levels: H×W uint8; the vessel probability in `PROBABILITY_LEVEL_COUNT` steps.
        threshold_level: the lowest level that is vessel.
        selected_regions: the regions to check; empty if the whole photograph is graded.
        label: the current final label, or else the partial one, if any.
        label_mask: the H×W mask of `label`; outside a partial label's regions, the model's.
        anatomy_version: the number of the current anatomy label, or 0.
        holder_name: the other grader to whom the photograph is assigned, if any.
    """

    image: StudyImage
    model_version: int
    style: str
    quality_flags: list[str]
    probability_levels: NDArray[np.uint8]
    threshold_level: int
    uncertain_regions: list[UncertainRegion]
    selected_regions: list[SelectedRegion]
    label: LabelVersion | None
    label_mask: Mask | None
    anatomy_version: int
    holder_name: str | None


def load_study_image(
    study: Study, image_id: str, image_hash: str | None = None, user_name: str | None = None
) -> StudyImage:
    """Read a photograph of the study, without the labels that are masked from `user_name`.

    Raises:
        ConflictError: `image_hash` is given, and is not the photograph's current fingerprint.
    """
    record = study.refresh_record(image_id)
    photograph = study.load_image(record)
    if image_hash not in (None, photograph.fingerprint):
        raise ConflictError(f"{image_id} was replaced after you opened it: open it again")
    return StudyImage(
        mask_record(record, user_name), photograph, is_second_grader(record, user_name)
    )


class Annotator:
    """Runs a study's models and the editing tools for its graders. Thread-safe."""

    def __init__(self, study: Study, device: str = "auto") -> None:
        self.study = study
        self.models = ModelCache(study.models, device)

    @contextmanager
    def update_image_flag(self, record: Record, *, force: bool) -> Iterator[None]:
        """Around a segmentation, set or clear the flag that keeps an image out of the queue."""
        try:
            yield
        except NotAFundusError as error:
            self.study.set_image_problem(record.id, f"{record.path}: {error}")
            raise NotAFundusError(f"{record.path}: {error}") from error
        if not force:
            self.study.set_image_problem(record.id, None)

    def predict_upload(
        self, photograph: Photograph, name: str, request: ModelRequest, *, force: bool = False
    ) -> MaskPrediction:
        """Segment a photograph from outside the study. Errors refer to it as `name`."""
        start_time = time.perf_counter()
        try:
            result = self.models.segment_photograph(photograph, request, force=force)
        except NotAFundusError as error:
            raise NotAFundusError(f"{name}: {error}") from error
        return _encode_prediction(result, photograph, request.model, start_time)

    def predict_image(
        self, image_id: str, request: ModelRequest, user_name: str, *, force: bool = False
    ) -> MaskPrediction:
        """Segment a photograph, and record the mask as the start of the grader's next label."""
        image = load_study_image(self.study, image_id)
        start_time = time.perf_counter()
        with self.update_image_flag(image.record, force=force):
            result = self.models.segment_photograph(image.photograph, request, force=force)
        prediction = _encode_prediction(result, image.photograph, request.model, start_time)
        self._record_opened(image, user_name, prediction.nrrd, request.model, result)
        return prediction

    def save_prediction(
        self, image_id: str, prediction: MaskPrediction, tag: str, params: dict[str, object]
    ) -> None:
        """Store `prediction` as a label with `tag`, with `params` in the label's info."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "prediction.nrrd")
            path.write_bytes(prediction.nrrd)
            info = {"model": prediction.model, "params": params}
            self.study.labels.save(image_id, path, tag=tag, user_name=prediction.model, info=info)

    def open_image(
        self,
        image_id: str,
        request: ModelRequest,
        user_name: str,
        *,
        force: bool = False,
        with_regions: bool = False,
    ) -> OpenedImage:
        """Segment a photograph for editing, and assign it to the grader if nobody holds it.

        `with_regions` selects regions to check, unless the photograph has a finished label.
        """
        image = load_study_image(self.study, image_id, user_name=user_name)
        record, photograph = image.record, image.photograph
        with self.update_image_flag(image.record, force=force):
            result = self.models.segment_photograph(image.photograph, request, force=force)
        levels = np.minimum(
            result.probability * PROBABILITY_LEVEL_COUNT, PROBABILITY_LEVEL_COUNT - 1
        ).astype(np.uint8)
        levels *= levels >= MIN_PROBABILITY_LEVEL
        threshold_level = int(np.ceil(result.threshold * PROBABILITY_LEVEL_COUNT))
        label, is_finished = (
            record.labels.get(FINAL) or record.partial_label,
            FINAL in record.labels,
        )
        label_mask = self.study.labels.mask(record, label) if label else None
        reviewed: Sequence[Region] = (label and label.reviewed_regions) or ()
        # A grader who is shown a finished label does not start from this prediction.
        nrrd, selected_regions = b"", []
        if not is_finished:
            predicted = levels >= threshold_level
            nrrd = encode_nrrd(predicted, photograph.geometry)
            if label_mask is not None:
                is_reviewed = rasterize_regions(reviewed, predicted.shape)
                label_mask = np.where(is_reviewed, label_mask, predicted)
            if with_regions and not image.is_second_grading:
                seed = zlib.crc32(photograph.fingerprint.encode())
                selected_regions = select_regions(result, seed, reviewed)
        self._record_opened(image, user_name, nrrd, request.model, result)
        context = self.models.load_editing_context(photograph, request)
        anatomy = self.study.anatomy.get_label(record)
        return OpenedImage(
            image=image,
            model_version=int(result.version),
            style=result.style,
            quality_flags=list_quality_flags(result),
            probability_levels=levels,
            threshold_level=threshold_level,
            uncertain_regions=find_uncertain_regions(context),
            selected_regions=selected_regions,
            label=label,
            label_mask=label_mask,
            anatomy_version=anatomy.number if anatomy else 0,
            holder_name=self.study.queue.assign_image(record.id, user_name),
        )

    def trace_vessel(
        self, photograph: Photograph, request: ModelRequest, points: Sequence[Point]
    ) -> Patch:
        """Return the pixels to add for the vessel through two or more `points`, in order."""
        start, *waypoints, end = points
        context = self.models.load_editing_context(photograph, request)
        return trace_vessel_path(context, start, end, waypoints)

    def trace_point_pairs(
        self, photograph: Photograph, request: ModelRequest, points: Sequence[Point]
    ) -> Mask:
        """Return the H×W mask of the vessels from point 1 to 2, from point 3 to 4, and so on."""
        mask = np.zeros(photograph.pixels.shape[:2], bool)
        for pair in zip(points[::2], points[1::2], strict=False):
            patch = self.trace_vessel(photograph, request, pair)
            mask[patch.box] |= patch.pixels
        return mask

    def remove_branch(
        self, photograph: Photograph, request: ModelRequest, mask: Mask, point: Point
    ) -> Patch:
        """Return the pixels to clear from the H×W `mask` for the branch or island at `point`."""
        return remove_branch(
            mask, point, self.models.load_editing_context(photograph, request).zoom
        )

    def _record_opened(
        self, image: StudyImage, user_name: str, nrrd: bytes, model: str, result: Segmentation
    ) -> None:
        self.study.labels.record_opened(
            image.record.id,
            image.photograph,
            user_name,
            nrrd,
            model,
            int(result.version),
            result.style,
        )


def _encode_prediction(
    result: Segmentation, photograph: Photograph, model: str, start_time: float
) -> MaskPrediction:
    return MaskPrediction(
        nrrd=encode_nrrd(result.mask, photograph.geometry),
        model=model,
        model_version=int(result.version),
        style=result.style,
        threshold=result.threshold,
        quality_flags=list_quality_flags(result),
        duration_seconds=time.perf_counter() - start_time,
    )
