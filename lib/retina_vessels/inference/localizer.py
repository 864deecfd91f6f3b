"""Decide what a photograph shows, and locate its field of view, optic disc and fovea."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from retina_vessels.errors import ImageError
from retina_vessels.inference.backends import Backend
from retina_vessels.inference.localizer_boundary import fit_field_of_view
from retina_vessels.inference.localizer_image_type import (
    MIN_UNFLAGGED_SCORE,
    check_channel_order,
    classify_image,
    is_blank,
    is_mostly_green,
    sample_field_colours,
)
from retina_vessels.inference.localizer_inputs import (
    FOV_INDEX,
    ImageType,
)
from retina_vessels.inference.localizer_landmarks import (
    Eye,
    OpticDisc,
    Point,
    compute_left_eye_log_odds,
    find_disc,
    find_disc_core,
    find_eye,
    find_fovea,
    is_nasal,
)
from retina_vessels.inference.localizer_network import (
    ClassMaps,
    load_pretrained_backend,
    predict_maps,
)
from retina_vessels.models.registry import DISC_MODEL
from retina_vessels.transforms.field_of_view import FieldOfView, find_contours
from retina_vessels.types import FloatArray, Mask, RgbImage

WIDE_FIELD_FLAG = "wide-field image"
SECOND_FIELD_FLAG = "second field of view in the image: only the largest is used"
UNCERTAIN_TYPE_FLAG = "may not be a fundus photograph"

MIN_SIDE_PX = 64
MAX_ASPECT_RATIO = 8
# The smallest field, as a fraction of the frame's area.
MIN_FIELD_AREA_FRACTION = 0.01
MIN_NONCIRCULAR_AREA_FRACTION = 0.08
# The smallest second field, as a fraction of the largest field's area.
MIN_SECOND_FIELD_FRACTION = 0.25
# A field is located again in a crop if it spans less than the first fraction of the frame, or if
# more than the second fraction is outside its bounding box and above the background level.
MIN_FIELD_EXTENT_FRACTION = 0.45
MAX_CLUTTER_FRACTION = 0.05
MAX_BACKGROUND_LEVEL = 40
SECOND_PASS_MARGIN_FRACTION = 0.06
# The side of the crop in which the disc is outlined, in diameters of the disc's core.
DISC_CROP_DIAMETERS = 2.5

# A reciprocal keeps relative contrast, and maps a dark background to a medium exposure.
_INVERSION_TABLE = np.round(255 * 64 / (np.arange(256) + 64)).astype(np.uint8)
_REJECTION_REASONS = {
    ImageType.EXTERNAL_EYE: "it shows an external eye, not a fundus",
    ImageType.OCT: "it is an OCT scan, not a fundus photograph",
    ImageType.OTHER: "it does not look like a fundus photograph",
    ImageType.BLANK: "it is a blank frame",
}


@dataclass(frozen=True)
class Localization:
    """What a photograph shows and where, in the photograph's pixel coordinates.

    Attributes:
        fov: the field of view. The whole frame if there is none.
        flags: findings that belong in a quality status.
        rejection_reason: why the image is not segmented, or None for a fundus photograph.
        image_type: the kind of image.
        disc: the optic disc; None if it is out of the field or uncertain.
        fovea: the (x, y) of the fovea; None if it is out of the field or uncertain.
        eye: `L` or `R`; None if it is uncertain.
    """

    fov: FieldOfView
    flags: tuple[str, ...] = ()
    rejection_reason: str | None = None
    image_type: ImageType = ImageType.COLOUR
    disc: OpticDisc | None = None
    fovea: Point | None = None
    eye: Eye | None = None

    def correct_polarity(self, image: RgbImage) -> RgbImage:
        """Return `image` with dark vessels: inverted if it is an angiogram, else as it is."""
        return cv2.LUT(image, _INVERSION_TABLE) if self.image_type is ImageType.ANGIOGRAM else image


def locate_fundus(
    image: RgbImage, fov_mask: Mask | None = None, *, backend: Backend | None = None
) -> Localization:
    """Localize a photograph from a thumbnail. `refine_landmarks` improves the disc and fovea.

    Args:
        image: H×W×3 uint8 RGB.
        fov_mask: an H×W mask whose largest component replaces the predicted field of view.
        backend: a retrained localizer, from `load_localizer_backend`; None for the pretrained one.

    Raises:
        ImageError: `fov_mask` is empty, or is not the size of `image`.
    """
    height, width = image.shape[:2]
    if fov_mask is not None and fov_mask.shape != (height, width):
        raise ImageError(f"expected a fov_mask of shape {(height, width)}, got {fov_mask.shape}")
    given_fov = None if fov_mask is None else FieldOfView.from_mask(fov_mask)
    whole_frame = FieldOfView.from_shape(image.shape)
    if min(height, width) < max(MIN_SIDE_PX, max(height, width) / MAX_ASPECT_RATIO):
        message = f"at {width}×{height} it is too small or too narrow to be a fundus photograph"
        return Localization(given_fov or whole_frame, (), message, ImageType.OTHER)
    backend = backend or load_pretrained_backend()
    if given_fov:
        fov, field_count = given_fov, 1
        maps = predict_maps(backend, image, _compute_box(fov.outline, 0.02))
    else:
        maps, found_fov, field_count = _find_field(backend, image)
        fov = found_fov or whole_frame
    thumbnail_mask = _render_fov(fov, maps)
    colours = sample_field_colours(maps.thumbnail, thumbnail_mask)
    if is_blank(colours):
        return Localization(fov, (), _REJECTION_REASONS[ImageType.BLANK], ImageType.BLANK)
    if not field_count and is_mostly_green(colours):
        # The network finds the field of a green red-free image more reliably in grey.
        grey = cv2.cvtColor(cv2.extractChannel(image, 1), cv2.COLOR_GRAY2RGB)
        return locate_fundus(grey, backend=backend)
    image_type, fundus_score = classify_image(maps, thumbnail_mask, is_round=fov.is_round)
    if reason := _REJECTION_REASONS.get(image_type) or check_channel_order(colours):
        return Localization(fov, (), reason, image_type)
    findings = {
        WIDE_FIELD_FLAG: image_type is ImageType.WIDE_FIELD,
        SECOND_FIELD_FLAG: field_count > 1,
        UNCERTAIN_TYPE_FLAG: fundus_score < MIN_UNFLAGGED_SCORE,
    }
    flags = tuple(flag for flag, is_found in findings.items() if is_found)
    return _add_landmarks(Localization(fov, flags, None, image_type), maps)


def refine_landmarks(
    image: RgbImage,
    localization: Localization,
    *,
    backend: Backend | None = None,
    disc_backend: Backend | None = None,
) -> Localization:
    """Return `localization` with a more accurate disc, fovea and eye, at eight times the cost.

    The localizer runs on four mirror images of the field of view, and then the `optic_disc` model
    on those of a crop of the disc.

    Args:
        image: H×W×3 uint8 RGB.
        localization: the result of `locate_fundus` for `image`. A refused one is returned as it is.
        backend: as for `locate_fundus`.
        disc_backend: likewise, a retrained `optic_disc` model.
    """
    if localization.rejection_reason:
        return localization
    backend, fov = backend or load_pretrained_backend(), localization.fov
    maps = predict_maps(backend, image, _compute_box(fov.outline, 0.01), flips=True)
    disc_maps = None
    if core := find_disc_core(maps, _render_fov(fov, maps)):
        centre, radius = core
        reach = max(DISC_CROP_DIAMETERS * radius, 1)
        box = np.add.outer((-reach, reach), centre)
        disc_backend = disc_backend or load_pretrained_backend(DISC_MODEL)
        disc_maps = predict_maps(disc_backend, image, box, flips=True)
    return _add_landmarks(localization, maps, disc_maps)


def _find_field(backend: Backend, image: RgbImage) -> tuple[ClassMaps, FieldOfView | None, int]:
    """Return the maps, the largest field if there is one, and the number of fields."""
    maps = whole_frame_maps = predict_maps(backend, image)
    contours = _find_field_contours(maps)
    if not contours:
        return maps, None, 0
    contour = contours[0]
    if _needs_second_pass(maps.thumbnail, contour):
        box = _compute_box(maps.map_to_photograph(contour), SECOND_PASS_MARGIN_FRACTION)
        cropped = predict_maps(backend, image, box)
        if cropped_contours := _find_field_contours(cropped):
            maps, contour = cropped, cropped_contours[0]
    fov = fit_field_of_view(image, maps, contour)
    min_area = MIN_NONCIRCULAR_AREA_FRACTION * image.shape[0] * image.shape[1]
    if fov and (fov.is_round or _compute_area(fov.outline) >= min_area):
        return maps, fov, len(contours)
    return whole_frame_maps, None, 0


def _needs_second_pass(thumbnail: RgbImage, contour: FloatArray) -> bool:
    """Return whether the field is small, or has other content around it that a crop removes."""
    left, top, width, height = cv2.boundingRect(contour.astype(np.float32))
    if max(width, height) < MIN_FIELD_EXTENT_FRACTION * max(thumbnail.shape):
        return True
    is_lit = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY) > MAX_BACKGROUND_LEVEL
    is_lit[top : top + height, left : left + width] = False
    return np.count_nonzero(is_lit) > MAX_CLUTTER_FRACTION * is_lit.size


def _find_field_contours(maps: ClassMaps) -> list[FloatArray]:
    """Return the contour of each field, largest first. Fields that touch are separated."""
    mask = maps.probabilities[FOV_INDEX] > 0.5
    contours = find_contours(mask)
    if not contours or _compute_area(contours[0]) < MIN_FIELD_AREA_FRACTION * mask.size:
        return []
    hull = cv2.convexHull(contours[0].astype(np.float32))
    if _compute_area(contours[0]) < 0.95 * cv2.contourArea(hull):
        contours = find_contours(_separate_touching_fields(mask)) or contours
    min_area = MIN_SECOND_FIELD_FRACTION * _compute_area(contours[0])
    return [contour for contour in contours if _compute_area(contour) >= min_area]


def _separate_touching_fields(mask: Mask) -> Mask:
    """Cut `mask` midway between its cores: the regions that are deep inside it."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    outside_cores = (depth < 0.7 * depth.max()).view(np.uint8)
    nearest_core = cv2.distanceTransformWithLabels(outside_cores, cv2.DIST_L2, 3)[1].astype(
        np.uint8
    )
    cuts = cv2.morphologyEx(nearest_core, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    return mask & (cuts == 0)


def _compute_area(contour: FloatArray) -> float:
    return cv2.contourArea(contour.astype(np.float32))


def _compute_box(points: FloatArray, margin_fraction: float) -> FloatArray:
    margin = max(margin_fraction * np.ptp(points, axis=0).max(), 1)
    return np.array([points.min(0) - margin, points.max(0) + margin])


def _render_fov(fov: FieldOfView, maps: ClassMaps) -> Mask:
    return fov.apply_affine(maps.to_thumbnail).to_mask(maps.thumbnail.shape)


def _add_landmarks(
    localization: Localization, maps: ClassMaps, disc_maps: ClassMaps | None = None
) -> Localization:
    """Read the landmarks from the `maps` of the field, and the `disc_maps` of a crop."""
    fov = localization.fov
    fov_mask = _render_fov(fov, maps)
    disc, left_log_odds = find_disc(maps, fov, fov_mask), compute_left_eye_log_odds(maps, fov_mask)
    if disc_maps:
        crop_mask = _render_fov(fov, disc_maps)
        disc = find_disc(disc_maps, fov, crop_mask) or disc
        left_log_odds += compute_left_eye_log_odds(disc_maps, crop_mask)
    fovea = find_fovea(maps, fov_mask, disc)
    eye = find_eye(left_log_odds, disc, fovea)
    if disc and fovea and eye and is_nasal(fovea, disc, eye):
        fovea = None
    return replace(localization, disc=disc, fovea=fovea, eye=eye)
