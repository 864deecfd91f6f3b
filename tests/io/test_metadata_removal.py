import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image, PngImagePlugin

from dicom_files import save_dicom
from helpers import make_exif, make_fundus, save_image
from retina_vessels.io import encode_without_metadata, read_photograph

RGB = np.ascontiguousarray(make_fundus()[200:280, 200:300])
NAME = "Privatename"


def make_named_exif(orientation=1):
    exif = make_exif(orientation)
    exif[0x013B] = NAME
    return exif


def save_jpeg(path, **options):
    text = NAME.encode()
    options = {"exif": make_named_exif(), "dpi": (300, 150)} | options
    save_image(path, RGB, comment=text, xmp=text, icc_profile=text, **options)
    path.write_bytes(path.read_bytes() + text)


def save_png(path):
    info = PngImagePlugin.PngInfo()
    info.add_text("Author", NAME)
    info.add_itxt("Title", NAME)
    save_image(path, RGB, pnginfo=info, exif=make_named_exif(), dpi=(300, 300))


def save_with_itk(path):
    volume = SimpleITK.GetImageFromArray(RGB[None], isVector=True)
    volume.SetSpacing((0.1, 0.2, 1))
    volume.SetOrigin((3, 4, 5))
    volume.SetMetaData("PatientName", NAME)
    SimpleITK.WriteImage(volume, path)


def save_nifti(path):
    image = nibabel.Nifti1Image(RGB[..., 1].T, np.diag([-0.1, -0.2, 1, 1]))
    image.header["descrip"] = image.header["db_name"] = NAME
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", NAME.encode()))
    nibabel.save(image, path)


WRITERS = {
    "a.jpg": save_jpeg,
    "progressive.jpg": lambda path: save_jpeg(path, progressive=True, restart_marker_rows=1),
    "rgb.jpg": lambda path: save_jpeg(path, keep_rgb=True),
    "rotated.jpg": lambda path: save_jpeg(path, exif=make_named_exif(6)),
    "a.png": save_png,
    "a.tif": lambda path: save_image(path, RGB, description=NAME, dpi=(300, 150)),
    "grey.tif": lambda path: Image.fromarray(RGB[..., 1]).save(path, artist=NAME),
    "a.nrrd": save_with_itk,
    "a.mha": save_with_itk,
    "a.nii": save_nifti,
    "a.nii.gz": save_nifti,
    "a.dcm": lambda path: save_dicom(path, RGB),
}


def read_uncompressed(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("name", WRITERS)
def test_encode_without_metadata_keeps_only_pixels_and_geometry(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert NAME.encode() in read_uncompressed(tmp_path / name)
    original = read_photograph(tmp_path / name)
    content, suffix = encode_without_metadata(original)
    path = tmp_path / f"copy{suffix}"
    path.write_bytes(content)
    copy = read_photograph(path)
    assert NAME.encode() not in read_uncompressed(path)
    assert np.array_equal(copy.pixels, original.pixels)
    assert copy.opens_in_slicer
    assert copy.geometry == original.geometry
    assert encode_without_metadata(copy) == (content, suffix)
