"""The function that a cohort's workers run on each photograph."""

import contextlib
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from retina_vessels.anatomy import AnatomySegmenterSpec
from retina_vessels.errors import ImageError
from retina_vessels.inference.segmenter_spec import SegmenterSpec
from retina_vessels.io import Photograph, read_mask, read_photograph
from retina_vessels.measurement import Measurement, measure
from retina_vessels.measurement.report_layers import (
    choose_layer_crop,
    crop_photograph,
    describe_layers,
    encode_layers,
)
from retina_vessels.pipelines.cohort_cache import CacheKey, ImageResult, ImageSummary
from retina_vessels.pipelines.cohort_inputs import CohortInput
from retina_vessels.pipelines.cohort_review import compute_result_digest
from retina_vessels.studies.metadata import extract_dicom_metadata
from retina_vessels.types import Mask
from retina_vessels.utils.device import choose_device
from retina_vessels.utils.files import get_file_signature
from retina_vessels.utils.perceptual_hash import compute_perceptual_hash


@dataclass(frozen=True)
class MeasureImageTask:
    """Measures one `CohortInput`. It writes nothing, so cluster workers need only read access.

    Attributes:
        model: predicts the mask of an input that has none.
        reference_model: the pretrained default model, against which a given mask is checked.
        anatomy_model: classifies the vessels to which no anatomy label gives a class.
        pseudonym_key: turns a DICOM patient ID into a subject. If empty, the ID is omitted.
        force: predict a mask even for an image that is not a fundus photograph.
    """

    model: SegmenterSpec
    reference_model: SegmenterSpec
    anatomy_model: AnatomySegmenterSpec
    pseudonym_key: str
    force: bool = False

    def __call__(self, item: CohortInput) -> ImageResult:
        photograph = read_photograph(item.path)
        result = self._measure_photograph(item, photograph)
        anatomy = result.anatomy
        class_masks, localization = (
            (anatomy.masks, anatomy.localization) if anatomy else (None, None)
        )
        crop = choose_layer_crop(result.crop_params)
        image = crop_photograph(photograph.pixels, crop)
        layer_files = encode_layers(image, crop, result.mask, class_masks)
        layers = describe_layers(crop, localization, layer_files)
        masks = [result.mask, *([] if class_masks is None else class_masks)]
        landmarks = [layers.get(name) for name in ("disc", "radii", "fovea")]
        metadata = extract_dicom_metadata(photograph, self.pseudonym_key)
        summary = ImageSummary(
            values=result.row() | self._describe_sources(item, photograph, result),
            dicom_metadata=metadata.model_dump(exclude=None if self.pseudonym_key else {"subject"}),
            digest=compute_result_digest(photograph.fingerprint, masks, landmarks),
            perceptual_hash=compute_perceptual_hash(image),
            layers=layers,
        )
        segments = [list(vars(segment).values()) for segment in result.segments]
        return ImageResult(summary, segments, layer_files)

    def _measure_photograph(self, item: CohortInput, photograph: Photograph) -> Measurement:
        fov_mask = read_mask(item.fov_mask_path, photograph) if item.fov_mask_path else None
        options: dict[str, Any] = {
            "anatomy": item.anatomy_label,
            "anatomy_segmenter": self.anatomy_model.load(),
        }
        if not item.mask_path:
            segmenter = self.model.load()
            return measure(
                photograph, segmenter=segmenter, force=self.force, fov_mask=fov_mask, **options
            )
        # A study's label was validated when it was stored, by the rules of that release.
        mask = read_mask(item.mask_path, photograph, validate=item.source != "label")
        reference = self.reference_model.load()(photograph, force=True, fov_mask=fov_mask)
        return measure(photograph, mask, reference=reference, **options)

    def _describe_sources(
        self, item: CohortInput, photograph: Photograph, result: Measurement
    ) -> dict[str, Any]:
        """Return the columns that say where the masks of `result` came from."""
        values = {
            "label_edits": _classify_edits(item, photograph, result.mask),
            "fov_source": "mask" if item.fov_mask_path else "detected",
        }
        if not result.anatomy:
            return values | {"artery_vein_source": None}
        label = item.anatomy_label
        return values | {
            "artery_vein_source": "label" if label else "model",
            "anatomy_label_version": label.number if label else None,
            "artery_vein_version": self.anatomy_model.version,
            "artery_vein_sha256": self.anatomy_model.digest,
            "artery_vein_precision": self.anatomy_model.load().predictor.backend.precision,
        }

    def with_threads(self, threads: int) -> "MeasureImageTask":
        """Return this task with `threads` CPU threads for each photograph."""
        return replace(
            self,
            model=replace(self.model, threads=threads),
            reference_model=replace(self.reference_model, threads=threads),
            anatomy_model=replace(self.anatomy_model, threads=threads),
        )

    def compute_cache_key(self, item: CohortInput) -> CacheKey:
        """Return a key that changes with everything that can change the result for `item`."""
        settings: tuple[Any, ...] = (_describe_model(self.model), self.force)
        if item.mask_path:
            mask_signature = item.mask_path, get_file_signature(item.mask_path)
            settings = _describe_model(self.reference_model), mask_signature, item.prediction_path
        if label := item.anatomy_label:
            settings += label, get_file_signature(label.path)
        settings += self.anatomy_model.digest, _resolve_device(self.anatomy_model.device)
        if item.fov_mask_path:
            settings += item.fov_mask_path, get_file_signature(item.fov_mask_path)
        photograph = item.path, get_file_signature(item.path), self.pseudonym_key
        return CacheKey.from_parts(photograph, settings)


def _describe_model(model: SegmenterSpec) -> tuple[Any, ...]:
    return astuple(replace(model, device=_resolve_device(model.device), threads=None, members=()))


def _resolve_device(device: str) -> str:
    """Resolve `auto`. A cache key needs it: the CPU's int8 masks differ slightly from a GPU's."""
    return choose_device().type if device == "auto" else device


def _classify_edits(item: CohortInput, photograph: Photograph, mask: Mask) -> str | None:
    """Compare a label's `mask` with the prediction that its grader started from."""
    if item.source != "label":
        return None
    if item.prediction_path:
        with contextlib.suppress(ImageError):
            prediction = read_mask(item.prediction_path, photograph, validate=False)
            return "untouched" if np.array_equal(prediction, mask) else "corrected"
    return "unknown"
