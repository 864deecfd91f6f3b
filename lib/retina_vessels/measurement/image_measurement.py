"""The measures of one photograph, with its quality flags."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import ArrayLike

from retina_vessels.anatomy import Anatomy, AnatomySegmenter, AnatomySegmenterSpec
from retina_vessels.errors import ImageError
from retina_vessels.inference import Segmentation, Segmenter
from retina_vessels.inference.localizer import Localization, refine_landmarks
from retina_vessels.inference.segmenter_spec import SegmenterSpec
from retina_vessels.io import Photograph, convert_to_rgb, read_mask, read_photograph
from retina_vessels.measurement.anatomy_columns import ANATOMY_DEFINITIONS
from retina_vessels.measurement.anatomy_metrics import measure_anatomy
from retina_vessels.measurement.geometry import SegmentMeasures
from retina_vessels.measurement.mask_input import convert_to_mask
from retina_vessels.measurement.provenance import Provenance
from retina_vessels.measurement.vessel_metrics import Measures, measure_vessels
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.quality.disc_check import DISC_SIZE_FLAG, is_disc_size_plausible
from retina_vessels.quality.image_quality import ImageQuality
from retina_vessels.quality.label_check import find_label_problem
from retina_vessels.transforms.resampling import CropResizeParams
from retina_vessels.types import Mask, RgbImage

STATUS_OK = "ok"

FilePath = str | os.PathLike[str]


class AnatomySource(Protocol):
    """A grader's stored corrections, such as a study's `AnatomyLabel`."""

    def load_anatomy(
        self, photograph: Photograph, localization: Localization, vessels: Mask | None = None
    ) -> Anatomy:
        """Return the classes of `vessels`, and `localization` with the corrected landmarks."""


@dataclass(frozen=True)
class Measurement:
    """The result of `measure`.

    Attributes:
        measures: the measures of the whole mask.
        segments: the measures of each vessel segment.
        anatomy_measures: the landmark, artery and vein measures, by column name.
        quality: the photograph's quality metrics.
        flags: the reasons to distrust the measures, `label_problem` included.
        label_problem: why a given mask does not fit the photograph, or None.
        provenance: the settings that the measures depend on.
        mask: the H×W bool vessels that were measured.
        crop_params: the field of view, and its bounding box in the photograph.
        anatomy: the classes and landmarks that were measured; None if it is not a fundus.
    """

    measures: Measures
    segments: list[SegmentMeasures]
    anatomy_measures: dict[str, Any]
    quality: ImageQuality
    flags: list[str]
    label_problem: str | None
    provenance: Provenance
    mask: Mask = field(repr=False, compare=False)
    crop_params: CropResizeParams = field(repr=False, compare=False)
    anatomy: Anatomy | None = field(repr=False, compare=False)

    @property
    def status(self) -> str:
        """`ok`, or the flags joined by semicolons."""
        return "; ".join(self.flags) or STATUS_OK

    def row(self, pixel_size_um: float | None = None) -> dict[str, Any]:
        """Return the values by their column names in measurements.csv.

        Args:
            pixel_size_um: the side of a pixel on the retina. If None, so are the `_um` columns.
        """
        values = {"status": self.status} | asdict(self.measures) | self.anatomy_measures
        values |= asdict(self.quality) | {"suspect": self.label_problem} | asdict(self.provenance)
        return add_micrometre_columns(values, pixel_size_um)


def measure(
    photograph: FilePath | Photograph | ArrayLike,
    mask: FilePath | ArrayLike | None = None,
    *,
    segmenter: Segmenter | None = None,
    force: bool = False,
    fov_mask: FilePath | ArrayLike | None = None,
    reference: Segmentation | None = None,
    anatomy_segmenter: AnatomySegmenter | None = None,
    anatomy: Anatomy | AnatomySource | None = None,
) -> Measurement:
    """Measure the vessels of one photograph.

    Args:
        photograph: a file, or an H×W×3 RGB or H×W grey array.
        mask: a file or a binary H×W array. It is checked against the pretrained model's
            prediction, and flagged if it does not fit. If None, the prediction is measured.
        segmenter: predicts the mask if `mask` is None. By default, the default model.
        force: predict a mask even for an image that is not a fundus photograph.
        fov_mask: a file or a binary H×W array that replaces the detected field of view.
        reference: the pretrained default model's forced result for `photograph`, if the caller
            has it already. It is used only with `mask`, and brings its own field of view.
        anatomy_segmenter: classifies the vessels to which `anatomy` gives no class. By default, the
            pretrained model.
        anatomy: corrected arteries, veins, disc and fovea, which replace the models'.

    Raises:
        ImageError: a file is unreadable, `mask` is empty or inverted, or `mask` or `anatomy`
            is of another size.
        NotAFundusError: the image is not a fundus photograph, and neither `mask` nor `force` is
            given.
    """
    if isinstance(photograph, str | os.PathLike):
        photograph = read_photograph(Path(photograph))
    if not isinstance(photograph, Photograph):
        photograph = convert_to_rgb(photograph)
    fov_pixels = None if fov_mask is None else _load_mask(fov_mask, photograph)
    if mask is None:
        segmenter = segmenter or _load_default_segmenter()
        result = segmenter(photograph, force=force, fov_mask=fov_pixels)
        vessels, provenance = result.mask, Provenance.from_segmenter(segmenter)
    else:
        vessels, provenance = _load_mask(mask, photograph), Provenance()
        result = reference or _load_default_segmenter()(photograph, force=True, fov_mask=fov_pixels)

    pixels, localization = _get_pixels(photograph), result.localization
    measures, segments, calibres = measure_vessels(
        vessels, localization.fov, localization.correct_polarity(pixels)
    )
    anatomy = _resolve_anatomy(photograph, vessels, localization, anatomy_segmenter, anatomy)
    anatomy_measures = dict.fromkeys(ANATOMY_DEFINITIONS)
    if anatomy and calibres:
        localization = replace(anatomy.localization, fov=localization.fov)
        anatomy_measures = measure_anatomy(anatomy.masks & vessels, localization, calibres)
    quality = ImageQuality.from_segmentation(result, is_prediction=mask is None)
    label_problem = None if mask is None else find_label_problem(vessels, result)
    flags = [*filter(None, [label_problem]), *quality.list_flags(result)]
    if not is_disc_size_plausible(localization):
        flags.append(DISC_SIZE_FLAG)
    return Measurement(
        measures,
        segments,
        anatomy_measures,
        quality,
        flags,
        label_problem,
        provenance,
        vessels,
        result.crop_params,
        anatomy,
    )


def add_micrometre_columns(
    values: Mapping[str, Any], pixel_size_um: float | None
) -> dict[str, Any]:
    """Add a `_um` key for each `_px` key of `values`; None if `pixel_size_um` is None."""
    return dict(values) | {
        f"{name.removesuffix('_px')}_um": (
            value * pixel_size_um if pixel_size_um and value is not None else None
        )
        for name, value in values.items()
        if name.endswith("_px")
    }


def get_column_names(*dataclass_types: type) -> list[str]:
    """Return the field names of the dataclasses, followed by their `_um` forms."""
    names = [field.name for each_type in dataclass_types for field in fields(each_type)]
    return list(add_micrometre_columns(dict.fromkeys(names), None))


# The measure columns of `Measurement.row`, in the order of measurements.csv.
MEASUREMENT_COLUMNS = [
    *get_column_names(Measures),
    *add_micrometre_columns(dict.fromkeys(ANATOMY_DEFINITIONS), None),
    *get_column_names(ImageQuality),
]


def _get_pixels(photograph: Photograph | RgbImage) -> RgbImage:
    return photograph.pixels if isinstance(photograph, Photograph) else photograph


def _resolve_anatomy(
    photograph: Photograph | RgbImage,
    vessels: Mask,
    localization: Localization,
    segmenter: AnatomySegmenter | None,
    corrections: Anatomy | AnatomySource | None,
) -> Anatomy | None:
    """Return the `corrections`, with the model's most probable class wherever they give none.

    A wide vessel that is left unclassified changes CRAE or CRVE more than an uncertain class does.
    Without `corrections`, the result is None for an image that is not a fundus.
    """
    pixels, corrected = _get_pixels(photograph), None
    if isinstance(corrections, Anatomy):
        if (shape := corrections.masks.shape[1:]) != vessels.shape:
            raise ImageError(
                f"anatomy must have the photograph's shape {vessels.shape}, got {shape}"
            )
        corrected = corrections
    else:
        localization = refine_landmarks(pixels, localization)
        if corrections:
            if not isinstance(photograph, Photograph):
                raise ImageError("a stored anatomy label needs photograph as a file, got an array")
            corrected = corrections.load_anatomy(photograph, localization, vessels)
    unclassified = vessels & ~(corrected.artery | corrected.vein) if corrected else vessels
    if localization.rejection_reason or not unclassified.any():
        return corrected
    segmenter = segmenter or AnatomySegmenterSpec.from_model().load()
    predicted = segmenter.classify_vessels(pixels, vessels, localization, min_confidence=0)
    if not corrected:
        return predicted
    return replace(corrected, masks=corrected.masks | (predicted.masks & unclassified))


def _load_default_segmenter() -> Segmenter:
    return SegmenterSpec.from_model(DEFAULT_MODEL).load()


def _load_mask(mask: FilePath | ArrayLike, photograph: Photograph | RgbImage) -> Mask:
    like = photograph if isinstance(photograph, Photograph) else None
    is_file = isinstance(mask, str | os.PathLike)
    vessels = read_mask(Path(mask), like) if is_file else convert_to_mask(mask)  # type: ignore[arg-type]
    shape = _get_pixels(photograph).shape[:2]
    if vessels.shape != shape:
        raise ImageError(f"mask must have the photograph's shape {shape}, got {vessels.shape}")
    return vessels
