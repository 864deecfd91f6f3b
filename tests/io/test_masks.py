import io

import cv2
import nibabel
import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from helpers import HEIGHT, WIDTH, detect_dark_lines, make_fundus, save_image, save_volume
from retina_vessels.errors import ImageError
from retina_vessels.io import VoxelGeometry, encode_nrrd, encode_png, read_mask, read_photograph

MASK = detect_dark_lines(make_fundus())
ONES = MASK.view(np.uint8)
LEFT = ONES * (np.arange(WIDTH) < WIDTH // 2).astype(np.uint8)
THIN_LINE = cv2.line(np.zeros_like(ONES), (20, 30), (200, 90), 1, thickness=2) & ~ONES


def save_with_palette(path):
    image = Image.fromarray(ONES)
    image.putpalette([0, 0, 0, 128, 0, 0])
    image.save(path)


def save_reoriented(path, axes):
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(SimpleITK.GetImageFromArray(ONES[None]), axes), path)


WRITERS = {
    "255.png": lambda p: save_image(p, MASK),
    "1.png": lambda p: save_image(p, ONES),
    "bit.png": lambda p: Image.fromarray(MASK).save(p),
    "16.png": lambda p: save_image(p, ONES.astype(np.uint16)),
    "palette.png": save_with_palette,
    "red.png": lambda p: save_image(p, ONES[..., None] * np.uint8([255, 0, 0])),
    "red on white.png": lambda p: save_image(p, 255 - ONES[..., None] * np.uint8([0, 255, 255])),
    "reoriented.nii.gz": lambda p: save_reoriented(p, "RAS"),
    "swapped.nrrd": lambda p: save_reoriented(p, "ALS"),
    "bare array.nii": lambda p: nibabel.save(nibabel.Nifti1Image(ONES.T, np.eye(4)), p),
    "opaque.png": lambda p: Image.fromarray(MASK).convert("RGBA").save(p),
    "black on clear.png": lambda p: save_image(p, ONES[..., None] * np.uint8([0, 0, 0, 255])),
    "black and red on clear.png": lambda p: save_image(
        p, np.dstack([LEFT, 0 * ONES, 0 * ONES, ONES]) * np.uint8(255)
    ),
    "a.jpg": lambda p: save_image(p, MASK, quality=90),
    "a.gif": lambda p: save_image(p, MASK),
    "1.gif": lambda p: save_image(p, ONES),
    "a.tif": lambda p: save_image(p, MASK, compression="packbits"),
    "a.nii.gz": lambda p: save_volume(p, MASK, spacing=(0.08, 0.08, 1)),
    "float.nii": lambda p: save_volume(p, MASK.astype(np.float32)),
    "255.nrrd": lambda p: save_volume(p, ONES * np.int16(255)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_mask_decodes_every_encoding(tmp_path, photo_file, name):
    WRITERS[name](tmp_path / name)
    assert np.array_equal(read_mask(tmp_path / name, like=read_photograph(photo_file)), MASK)


def test_read_mask_thresholds_antialiased_edges(tmp_path):
    smoothed = cv2.GaussianBlur(ONES * np.uint8(255), (3, 3), 0.5)
    assert np.array_equal(read_mask(save_image(tmp_path / "a.png", smoothed)), smoothed > 127)


def test_read_mask_rejects_wrong_size(tmp_path, photo_file):
    with pytest.raises(ImageError, match=f"{HEIGHT}×{WIDTH} .* {WIDTH}×{HEIGHT}"):
        read_mask(save_image(tmp_path / "a.png", MASK.T), like=read_photograph(photo_file))


@pytest.mark.parametrize("values", [make_fundus(), make_fundus()[..., 1], ONES + np.roll(ONES, 9)])
def test_read_mask_rejects_photograph_and_label_map(tmp_path, values):
    with pytest.raises(ImageError, match="expected a binary mask"):
        read_mask(save_image(tmp_path / "a.png", values))


def make_two_class_map(low, high, dtype=np.uint8):
    return (THIN_LINE * dtype(low) + ONES * dtype(high)).astype(dtype)


TWO_CLASS_MAPS = {
    "100 200.png": make_two_class_map(100, 200),
    "1 255.png": make_two_class_map(1, 255),
    "three classes.png": make_two_class_map(85, 170) + LEFT * np.uint8(85),
    "16-bit.png": make_two_class_map(255, 65535, np.uint16),
    "float.tif": make_two_class_map(1, 2, np.float32),
    "compressed.jpg": make_two_class_map(100, 255),
    "resampled.png": cv2.resize(make_two_class_map(100, 255), None, fx=2, fy=2),
    "dark red.png": make_two_class_map(100, 255)[..., None] * np.uint8([1, 0, 0]),
    "translucent.png": make_two_class_map(100, 255)[..., None] * np.uint8([0, 0, 0, 1]),
}


@pytest.mark.parametrize("name", TWO_CLASS_MAPS)
def test_read_mask_never_drops_a_class(tmp_path, name):
    with pytest.raises(ImageError, match="expected a binary mask"):
        read_mask(save_image(tmp_path / name, TWO_CLASS_MAPS[name]))


def test_read_mask_without_validation_thresholds_stored_label(tmp_path):
    path = save_image(tmp_path / "a.png", make_two_class_map(100, 200))
    assert np.array_equal(read_mask(path, validate=False), MASK)


@pytest.mark.parametrize("scale", [1 / 3, 0.5, 0.7, 2])
@pytest.mark.parametrize("method", [cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_LANCZOS4])
def test_read_mask_accepts_resampled_mask(tmp_path, method, scale):
    values = cv2.resize(ONES * np.uint8(255), None, fx=scale, fy=scale, interpolation=method)
    assert np.array_equal(read_mask(save_image(tmp_path / "a.png", values)), values > 127)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_encoded_masks_are_readable_by_itk_and_pillow(tmp_path_factory, mask):
    path = tmp_path_factory.getbasetemp() / "written.nrrd"
    path.write_bytes(
        encode_nrrd(mask, VoxelGeometry(((0, 0.5, 0), (-2, 0, 0), (0, 0, 1)), (1, 2, 3)))
    )
    volume = SimpleITK.ReadImage(path)
    assert np.array_equal(SimpleITK.GetArrayFromImage(volume), mask[None])
    assert volume.TransformIndexToPhysicalPoint((1, 1, 0)) == pytest.approx((-1, 2.5, 3))
    assert np.array_equal(Image.open(io.BytesIO(encode_png(mask))), mask * 255)
