"""An endless data set of synthetic frames: photographs inside borders, and negatives."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch.utils.data import Dataset

from retina_vessels.data.augmented_dataset import AugmentedImage
from retina_vessels.data.localizer.drawing import (
    Shape,
    apply_gain,
    blend_images,
    draw_shapes,
    draw_text,
    fill_image,
    generate_texture,
    sample_colour,
)
from retina_vessels.data.localizer.negatives import (
    draw_external_eye,
    draw_oct_scan,
    draw_other_image,
)
from retina_vessels.data.localizer.photographs import (
    compute_coverage,
    render_photograph,
    sample_aperture,
)
from retina_vessels.data.localizer.sources import TYPICAL_DISC_DIAMETER_PX, SourceImage
from retina_vessels.inference.localizer_inputs import (
    CLASS_NAMES,
    DISC_INDEX,
    FOV_INDEX,
    FOVEA_INDEX,
    FUNDUS_TYPES,
    INPUT_CHANNEL_COUNT,
    LEFT_EYE_INDEX,
    THUMBNAIL_SIZE_PX,
    TYPE_SLICE,
    ImageType,
    compute_input_planes,
)
from retina_vessels.transforms.augmentation.degradations import blur_image, generate_smooth_noise
from retina_vessels.transforms.augmentation.pathology import sample_log_uniform
from retina_vessels.types import FloatArray, RgbImage

TYPE_PROBABILITIES = {
    ImageType.COLOUR: 0.52,
    ImageType.RED_FREE: 0.05,
    ImageType.INFRARED: 0.08,
    ImageType.ANGIOGRAM: 0.06,
    ImageType.WIDE_FIELD: 0.07,
    ImageType.EXTERNAL_EYE: 0.05,
    ImageType.OCT: 0.03,
    ImageType.OTHER: 0.14,
}
_STANDARD_FIELD_TYPES = [kind for kind in FUNDUS_TYPES if kind is not ImageType.WIDE_FIELD]
TWO_FIELD_PROBABILITY = 0.05
# Relative sampling weights of the sources.
DISC_SIZE_WEIGHT = 4
UNANNOTATED_WEIGHT = 0.6
# A further factor in views of the disc. The other sources still teach the eye there.
DISC_VIEW_SIZE_WEIGHT = 6
# Pixels within this distance of the field's rim have a higher weight, since they set the diameter.
_RIM_KERNEL = np.ones((5, 5), np.uint8)
_RIM_WEIGHT = 4
_NEGATIVE_PAINTERS = {
    ImageType.EXTERNAL_EYE: (draw_external_eye, 0.6),
    ImageType.OCT: (draw_oct_scan, 0.0),
    ImageType.OTHER: (draw_other_image, 0.1),
}

Region = tuple[slice, slice]


class LocalizerDataset(Dataset[AugmentedImage]):
    """Maps any index to float16 planes: the network's inputs, C targets and C weights.

    An item depends only on the arguments and its index. `disc_view_fraction` of the frames are
    magnified views of the disc.
    """

    def __init__(
        self, sources: Sequence[SourceImage], seed: int, disc_view_fraction: float = 0
    ) -> None:
        self.sources, self.seed, self.disc_view_fraction = sources, seed, disc_view_fraction
        weights = np.array([_get_sampling_weight(source) for source in sources])
        outline_weights = np.where(weights == DISC_SIZE_WEIGHT, DISC_VIEW_SIZE_WEIGHT, 1) * weights
        outline_weights *= [1e-6 if source.disc_centre is None else 1 for source in sources]
        self._probabilities = {
            False: weights / weights.sum(),
            True: outline_weights / outline_weights.sum(),
        }

    def __getitem__(self, index: int) -> AugmentedImage:
        size, class_count = THUMBNAIL_SIZE_PX, len(CLASS_NAMES)
        planes = np.zeros((INPUT_CHANNEL_COUNT + 2 * class_count, size, size), np.float16)
        targets, weights = np.split(planes[INPUT_CHANNEL_COUNT:], 2)
        frame = self.render_frame(index, targets, weights)
        planes[:INPUT_CHANNEL_COUNT] = _convert_to_float16(compute_input_planes(frame))
        # A training patch is the whole frame, so one centre suffices.
        return AugmentedImage(planes, np.zeros((1, 2), np.int16))

    def render_frame(
        self, index: int, targets: NDArray[np.float16], weights: NDArray[np.float16]
    ) -> RgbImage:
        """Return frame `index`, and write into its zeroed C×192×192 `targets` and `weights`."""
        rng = np.random.default_rng([self.seed, index])
        disc_view = rng.random() < self.disc_view_fraction
        types = _STANDARD_FIELD_TYPES if disc_view else list(TYPE_PROBABILITIES)
        rates = np.array([TYPE_PROBABILITIES[kind] for kind in types])
        image_type = types[rng.choice(len(types), p=rates / rates.sum())]
        two_fields = (
            image_type in _STANDARD_FIELD_TYPES
            and not disc_view
            and rng.random() < TWO_FIELD_PROBABILITY
        )
        shape = _sample_frame_shape(rng, disc_view=disc_view, two_fields=two_fields)
        frame, region = _draw_nested_borders(shape, 0 if disc_view else _sample_depth(rng), rng)
        targets, weights = (planes[:, : shape[0], : shape[1]] for planes in (targets, weights))
        weights[[FOV_INDEX, DISC_INDEX, FOVEA_INDEX]] = 1
        if image_type in FUNDUS_TYPES:
            for part in _split_region(region) if two_fields else [region]:
                views = frame[part], targets[:, *part], weights[:, *part]
                self._add_photograph(*views, image_type, rng, disc_view=disc_view)
        else:
            frame[region] = _draw_negative(frame[region], image_type, rng)
            targets[CLASS_NAMES.index(image_type)] = 1
            weights[TYPE_SLICE] = 1
        return _add_overlays(frame, rng) if not disc_view else frame

    def _add_photograph(
        self,
        frame: RgbImage,
        targets: NDArray[np.float16],
        weights: NDArray[np.float16],
        image_type: ImageType,
        rng: Generator,
        *,
        disc_view: bool,
    ) -> None:
        source = self.sources[rng.choice(len(self.sources), p=self._probabilities[disc_view])]
        rendered = render_photograph(source, image_type, frame.copy(), rng, disc_view=disc_view)
        frame[:] = rendered.image
        rim = cv2.morphologyEx(rendered.fov, cv2.MORPH_GRADIENT, _RIM_KERNEL)
        fov = _convert_to_float16(rendered.fov)
        targets[FOV_INDEX], weights[FOV_INDEX] = fov, _convert_to_float16(1 + _RIM_WEIGHT * rim)
        for index, target, weight in (
            (DISC_INDEX, rendered.disc, rendered.disc_weight),
            (FOVEA_INDEX, rendered.fovea, rendered.fovea_weight),
        ):
            targets[index] = _convert_to_float16(target)
            weights[index] = _convert_to_float16(np.maximum(weight, 1 - rendered.fov))
        if rendered.is_left_eye is not None:
            targets[LEFT_EYE_INDEX], weights[LEFT_EYE_INDEX] = rendered.is_left_eye, fov
        targets[CLASS_NAMES.index(image_type)] = 1
        weights[TYPE_SLICE] = 0 if disc_view else fov


def _convert_to_float16(array: FloatArray) -> NDArray[np.float16]:
    """Convert with PyTorch, which is an order of magnitude faster at this than NumPy."""
    return torch.from_numpy(array).half().numpy()


def _get_sampling_weight(source: SourceImage) -> float:
    if source.disc_centre is None or source.is_disc_model_labelled:
        return UNANNOTATED_WEIGHT
    has_size = source.disc_mask is not None or source.disc_diameter != TYPICAL_DISC_DIAMETER_PX
    return DISC_SIZE_WEIGHT if has_size else 1


def _sample_depth(rng: Generator) -> int:
    return int(rng.choice(4, p=(0.5, 0.25, 0.16, 0.09)))


def _sample_frame_shape(rng: Generator, *, disc_view: bool, two_fields: bool) -> Shape:
    if disc_view or (not two_fields and rng.random() < 0.35):
        return THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX
    aspect_ratio = rng.uniform(1.5, 2.3) if two_fields else 1 + 0.85 * rng.random() ** 1.3
    shape = round(THUMBNAIL_SIZE_PX / aspect_ratio), THUMBNAIL_SIZE_PX
    return (shape[1], shape[0]) if rng.random() < 0.15 else shape


def _split_region(region: Region) -> list[Region]:
    rows, columns = region
    if rows.stop - rows.start > columns.stop - columns.start:
        return [(part[1], part[0]) for part in _split_region((columns, rows))]
    middle = (columns.start + columns.stop) // 2
    return [(rows, slice(columns.start, middle)), (rows, slice(middle, columns.stop))]


def _draw_nested_borders(shape: Shape, depth: int, rng: Generator) -> tuple[RgbImage, Region]:
    """Draw `depth` + 1 nested rectangles, and return the frame and the innermost one."""
    frame = _draw_border(shape, rng, is_innermost=depth == 0)
    lower, upper = np.zeros(2, int), np.array(shape)
    region = slice(0, shape[0]), slice(0, shape[1])
    for level in range(depth):
        max_margin = sample_log_uniform(rng, 0.03, 0.4 / depth**0.7)
        margins = max_margin * rng.random((2, 2)) * (rng.random((2, 2)) < 0.8) * (upper - lower)
        lower, upper = lower + margins[0].astype(int), upper - margins[1].astype(int)
        region = slice(lower[0], upper[0]), slice(lower[1], upper[1])
        height, width = (upper - lower).tolist()
        frame[region] = _draw_border((height, width), rng, is_innermost=level == depth - 1)
    return frame, region


def _draw_border(shape: Shape, rng: Generator, *, is_innermost: bool) -> RgbImage:
    probabilities = (0.45, 0.2, 0.2, 0.07, 0.08) if is_innermost else (0.1, 0.1, 0.35, 0.1, 0.35)
    kind = rng.choice(5, p=probabilities)
    if kind == 0:
        return fill_image(shape, (max(0, rng.integers(-6, 8)),) * 3)
    if kind == 3:
        return generate_texture(shape, rng)
    if kind == 4:
        return draw_other_image(shape, rng)
    border = fill_image(shape, sample_colour(rng, 0, 55 if kind == 1 else 290))
    if rng.random() < 0.4:
        shading = rng.uniform(0, 0.6) * generate_smooth_noise(shape, rng.uniform(40, 250), rng)
        return apply_gain(border, np.exp(shading))
    return border


def _draw_negative(background: RgbImage, image_type: ImageType, rng: Generator) -> RgbImage:
    shape = background.shape[0], background.shape[1]
    draw_image, aperture_probability = _NEGATIVE_PAINTERS[image_type]
    image = draw_image(shape, rng)
    if rng.random() < 0.5:
        image = blur_image(image, rng.uniform(0.4, 1))
    if rng.random() < aperture_probability:
        x, y, radius = sample_aperture(shape, rng)
        return blend_images(image, background, compute_coverage(np.sqrt(x * x + y * y), radius))
    return image


def _add_overlays(frame: RgbImage, rng: Generator) -> RgbImage:
    """Add text, marks, blur and sensor noise over a whole frame."""
    height, width = frame.shape[:2]
    if rng.random() < 0.25:
        colour = sample_colour(rng, 150, 300) if rng.random() < 0.8 else sample_colour(rng)
        for x, y in rng.beta(0.35, 0.35, (rng.integers(1, 6), 2)):
            origin = int(x * 0.85 * width), int(5 + y * (height - 6))
            draw_text(frame[:, : origin[0] + 70], origin, rng.uniform(0.1, 0.4), colour, rng)
    if rng.random() < 0.08:
        row, column = (rng.beta(0.3, 0.3, 2) * (height - 24, width - 24)).astype(int)
        draw_shapes(frame[row : row + 24, column : column + 24], 8, rng)
    if rng.random() < 0.3:
        frame = blur_image(frame, rng.uniform(0.4, 0.8))
    if rng.random() < 0.35:
        noise = rng.standard_normal((height, width), np.float32) * sample_log_uniform(rng, 0.5, 4)
        frame = cv2.add(frame, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    return frame
