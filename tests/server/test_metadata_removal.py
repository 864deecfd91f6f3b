"""A patient's name in a file's metadata reaches clients by no route."""

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from PIL import Image, PngImagePlugin

from dicom_files import PATIENT_NAME, save_dicom
from helpers import encode_png_bytes, make_block_mask, make_exif, make_fundus, save_image
from retina_vessels.io import read_photograph
from retina_vessels.studies import Study
from servers import create_client

NAME = PATIENT_NAME.encode()
EXIF_ARTIST = 0x013B


def save_jpeg(path, orientation=1):
    exif = make_exif(orientation)
    exif[EXIF_ARTIST] = PATIENT_NAME
    pixels = make_fundus() if orientation == 1 else np.rot90(make_fundus())
    save_image(path, pixels, exif=exif, comment=NAME, xmp=b"<x>" + NAME + b"</x>")


def save_png(path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", PATIENT_NAME)
    save_image(path, make_fundus(), pnginfo=text)


def save_itk_volume(path, key):
    volume = SimpleITK.GetImageFromArray(make_fundus()[None], isVector=True)
    volume.SetMetaData(key, PATIENT_NAME)
    SimpleITK.WriteImage(volume, str(path))


WRITERS = {
    "eye.jpg": save_jpeg,
    "rotated.jpg": lambda path: save_jpeg(path, orientation=6),
    "eye.png": save_png,
    "eye.tif": lambda path: save_image(path, make_fundus(), artist=PATIENT_NAME),
    "eye.webp": lambda path: save_image(path, make_fundus(), xmp=NAME, quality=95),
    "eye.dcm": lambda path: save_dicom(path, make_fundus()),
    "eye.nrrd": lambda path: save_itk_volume(path, "patient"),
    "eye.nii.gz": lambda path: save_itk_volume(path, "ITK_FileNotes"),
}


def contains_name(content):
    if content.startswith(b"PK"):
        zip_file = zipfile.ZipFile(io.BytesIO(content))
        return any(contains_name(zip_file.read(name)) for name in zip_file.namelist())
    return NAME in (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content)


@pytest.mark.parametrize("file_name", WRITERS)
def test_no_route_serves_name_from_metadata(tmp_path, file_name):
    source = tmp_path / file_name
    WRITERS[file_name](source)
    assert contains_name(source.read_bytes())
    client = create_client(Study(tmp_path))

    sample = client.post("/activelearning/first")
    query, local_copy = {"image": sample.json()["id"]}, Path(sample.json()["path"])
    opened = client.post("/editing/open", params=query)
    label = {"label": encode_png_bytes(make_block_mask(1))}
    replies = [
        sample,
        opened,
        client.get("/datastore/image", params=query),
        client.post("/infer/lea_unet_fast", params=query),
        client.get("/measure/", params=query),
        client.put("/datastore/label", params=query, files=label),
        client.get("/datastore/dataset"),
        client.get("/datastore/", params={"output": "all"}),
    ]
    assert [reply.status_code for reply in replies] == [200] * len(replies)
    assert [str(reply.url) for reply in replies if contains_name(reply.content)] == []
    assert not contains_name(local_copy.read_bytes())

    expected = read_photograph(source).pixels
    assert np.array_equal(read_photograph(local_copy).pixels, expected)
    displayed = Image.open(
        io.BytesIO(zipfile.ZipFile(io.BytesIO(opened.content)).read("photograph"))
    )
    assert np.array_equal(displayed.convert("RGB"), expected)
