import gzip
import io
import struct
import subprocess
import sys
import zlib

import cv2
import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import jpeg2k_encode, jpeg8_encode, jpegls_encode
from PIL import Image, ImageOps
from pydicom import dcmread, uid

from dicom_files import PATIENT_ID, PATIENT_NAME, save_dicom
from helpers import compute_f1, make_exif, make_fundus, save_image, save_volume
from retina_vessels.errors import FileAccessError, ImageError
from retina_vessels.io import convert_to_rgb, find_images, read_photograph

RGB = make_fundus()
GREY = np.ascontiguousarray(RGB[..., 1])
OPAQUE = np.dstack([RGB, np.full_like(GREY, 255)])


def scale_to_bits(values, bits):
    return np.rint(values * ((2**bits - 1) / 255)).astype(np.uint16)


def save_rgb24_nifti(path):
    voxels = np.ascontiguousarray(RGB.swapaxes(0, 1)).view([(c, "u1") for c in "RGB"])
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1, -1, 1, 1])), path)


def encode_ppm(values, max_value):
    return (
        b"P6\n600 500\n%d\n" % max_value
        + values.astype(">u2" if max_value > 255 else "u1").tobytes()
    )


def encode_packed_tiff():
    """Two 12-bit samples in three bytes."""
    first, second = scale_to_bits(RGB, 12).reshape(-1, 2).T
    packed = np.column_stack([first >> 4, first << 4 | second >> 8, second]).astype(np.uint8)
    tags = {256: 600, 257: 500, 258: 12, 262: 2, 273: 110, 277: 3, 278: 500, 279: packed.size}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + packed.tobytes()


def save_tiff_with_preview(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(RGB[::4, ::4], subfiletype=1)
        tiff.write(RGB, compression="lzw")


def save_encoded_dicom(path, values, colours, frame, syntax=None, **options):
    return save_dicom(path, values, colours, stream=bytes(frame), syntax=syntax, **options)


def encode_unmarked_jpeg(marker=b"", **options):
    """A JPEG whose JFIF or Adobe segment is replaced by `marker`, with component ids 1, 2, 3."""
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, "JPEG", quality=95, **options)
    content = file.getvalue()
    content = content[:2] + marker + content[content.index(b"\xff\xdb") :]
    content = content.replace(b"R\x11\0G\x11\0B\x11\0", b"\1\x11\0\2\x11\0\3\x11\0", 1)
    return content.replace(b"\3R\0G\0B\0", b"\3\1\0\2\0\3\0", 1)


def save_rle_dicom(path):
    dataset = dcmread(save_dicom(path, RGB))
    dataset.compress(uid.RLELossless)
    dataset.save_as(path)


YBR = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
SHORT_ADOBE_MARKER = b"\xff\xee\0\x0cAdobe\0\0\0\0\0"
LOSSLESS = {
    "rle.dcm": save_rle_dicom,
    "a.jp2": lambda p: save_image(p, RGB),
    "12.j2k": lambda p: p.write_bytes(jpeg2k_encode(scale_to_bits(RGB, 12), bitspersample=12)),
    "no extension": lambda p: save_image(p, RGB, format="PNG"),
    "imagej.tif": lambda p: tifffile.imwrite(
        p, np.moveaxis(RGB, 2, 0), imagej=True, metadata={"axes": "CYX"}
    ),
    "12.ome.tif": lambda p: tifffile.imwrite(
        p,
        np.moveaxis(scale_to_bits(RGB, 12), 2, 0),
        photometric="minisblack",
        metadata={"axes": "CYX"},
    ),
    "jpeg-ls.dcm": lambda p: save_encoded_dicom(
        p, RGB, "RGB", jpegls_encode(RGB), uid.JPEGLSLossless
    ),
    "a.PNG": lambda p: save_image(p, RGB),
    "a.TIFF": lambda p: save_image(p, RGB, compression="tiff_lzw"),
    "a.bmp": lambda p: save_image(p, RGB),
    "a.ppm": lambda p: save_image(p, RGB),
    "a.ppm.gz": lambda p: p.write_bytes(gzip.compress(encode_ppm(RGB, 255))),
    "a.webp": lambda p: save_image(p, RGB, lossless=True, method=0),
    "really a png.jpg": lambda p: save_image(p, RGB, format="PNG"),
    "rgba.png": lambda p: save_image(p, OPAQUE),
    "unused alpha.png": lambda p: save_image(p, OPAQUE * np.uint8([1, 1, 1, 0])),
    "cmyk.tif": lambda p: Image.fromarray(RGB).convert("CMYK").save(p),
    "16.png": lambda p: cv2.imwrite(str(p), scale_to_bits(RGB, 16)[..., ::-1]),
    "12.png": lambda p: cv2.imwrite(str(p), scale_to_bits(RGB, 12)[..., ::-1]),
    "16 shifted.tif": lambda p: tifffile.imwrite(p, RGB.astype(np.uint16) << 8),
    "12 lzw.tif": lambda p: cv2.imwrite(str(p), scale_to_bits(RGB, 12)[..., ::-1]),
    "12 planar.tif": lambda p: tifffile.imwrite(
        p, np.moveaxis(scale_to_bits(RGB, 12), 2, 0), photometric="rgb"
    ),
    "16 big-endian.tif": lambda p: tifffile.imwrite(p, scale_to_bits(RGB, 16), byteorder=">"),
    "float.tif": lambda p: tifffile.imwrite(p, RGB / np.float32(255), photometric="rgb"),
    "12 packed.tif": lambda p: p.write_bytes(encode_packed_tiff()),
    "preview first.tif": save_tiff_with_preview,
    "12.ppm": lambda p: p.write_bytes(encode_ppm(scale_to_bits(RGB, 12), 4095)),
    "rgb24.nii.gz": save_rgb24_nifti,
    "rgb24.NII": save_rgb24_nifti,
    "vector.nii.gz": lambda p: save_volume(p, RGB),
    "a.nrrd": lambda p: save_volume(p, RGB),
    "a.nhdr": lambda p: save_volume(p, RGB),
    "a.mha": lambda p: save_volume(p, RGB),
    "a.mhd": lambda p: save_volume(p, RGB),
    "A.MHA": lambda p: save_volume(p.with_name("b.mha"), RGB).rename(p),
    "flat.nrrd": lambda p: SimpleITK.WriteImage(SimpleITK.GetImageFromArray(RGB, True), str(p)),
    "a.dcm": lambda p: save_dicom(p, RGB),
    "1.2.840.1": lambda p: save_dicom(p, RGB, Modality="OT"),
    "planar.dcm": lambda p: save_dicom(p, RGB, PlanarConfiguration=1),
    "12.dcm": lambda p: save_dicom(p, scale_to_bits(RGB, 12), bits=12),
    "lossless.dcm": lambda p: save_dicom(p, RGB, stream=bytes(jpeg8_encode(RGB, lossless=True))),
    "j2k.dcm": lambda p: save_dicom(p, RGB, stream={"format": "JPEG2000", "no_jp2": True}),
    "rct.dcm": lambda p: save_dicom(
        p, RGB, "YBR_RCT", stream={"format": "JPEG2000", "no_jp2": True, "mct": 1}
    ),
}
LOSSLESS_GREY = {
    "lossless.dcm": lambda p: save_encoded_dicom(
        p, GREY, "MONOCHROME2", jpeg8_encode(GREY, lossless=True)
    ),
    "12 lossless.dcm": lambda p: save_encoded_dicom(
        p,
        scale_to_bits(GREY, 12),
        "MONOCHROME2",
        jpeg8_encode(scale_to_bits(GREY, 12), lossless=True, bitspersample=12),
        bits=12,
    ),
    "a.png": lambda p: save_image(p, GREY),
    "a.gif": lambda p: save_image(p, GREY),
    "alpha.png": lambda p: Image.fromarray(GREY).convert("LA").save(p),
    "16.png": lambda p: save_image(p, scale_to_bits(GREY, 16)),
    "12.tif": lambda p: save_image(p, scale_to_bits(GREY, 12)),
    "float.tif": lambda p: save_image(p, GREY / np.float32(255)),
    "white is zero.tif": lambda p: tifffile.imwrite(p, 255 - GREY, photometric="miniswhite"),
    "16 white is zero.tif": lambda p: tifffile.imwrite(
        p, ~scale_to_bits(GREY, 16), photometric="miniswhite"
    ),
    "a.nii.gz": lambda p: save_volume(p, GREY),
    "float.nrrd": lambda p: save_volume(p, GREY.astype(np.float32)),
    "mono2.dcm": lambda p: save_dicom(p, GREY, "MONOCHROME2"),
    "mono1.dcm": lambda p: save_dicom(p, 255 - GREY, "MONOCHROME1"),
    "mono1 12.dcm": lambda p: save_dicom(p, 4095 - scale_to_bits(GREY, 12), "MONOCHROME1", bits=12),
}
JPEG = {"format": "JPEG", "quality": 95}
LOSSY = {
    "a.avif": lambda p: save_image(p, RGB, quality=95, speed=10),
    "jpeg.001": lambda p: save_image(p, RGB, **JPEG),
    "ybr lossless.dcm": lambda p: save_encoded_dicom(
        p, YBR, "YBR_FULL", jpeg8_encode(YBR, lossless=True)
    ),
    "short adobe marker.dcm": lambda p: save_encoded_dicom(
        p, RGB, "RGB", encode_unmarked_jpeg(SHORT_ADOBE_MARKER, keep_rgb=True), uid.JPEGBaseline8Bit
    ),
    "wrong syntax.dcm": lambda p: save_encoded_dicom(p, RGB, "RGB", jpeg8_encode(RGB, 95)),
    "unmarked subsampled.dcm": lambda p: save_encoded_dicom(
        p, RGB, "RGB", encode_unmarked_jpeg(), uid.JPEGBaseline8Bit
    ),
    "a.JPG": lambda p: save_image(p, RGB, quality=95),
    "progressive.jpeg": lambda p: save_image(p, RGB, quality=95, progressive=True),
    "bad exif.jpg": lambda p: save_image(
        p, RGB, quality=95, dpi=(72, 72), exif=b"Exif\0\0nonsense"
    ),
    "cmyk.jpg": lambda p: Image.fromarray(RGB).convert("CMYK").save(p, quality=95),
    "ybr.dcm": lambda p: save_dicom(p, YBR, "YBR_FULL"),
    "jpeg.dcm": lambda p: save_dicom(p, RGB, "YBR_FULL_422", stream=JPEG),
    "jpeg mislabelled.dcm": lambda p: save_dicom(p, RGB, "RGB", stream=JPEG),
    "jpeg rgb.dcm": lambda p: save_dicom(p, RGB, "RGB", stream=JPEG | {"keep_rgb": True}),
}


@pytest.mark.parametrize("name", LOSSLESS)
def test_read_photograph_decodes_lossless_colour_exactly(tmp_path, name):
    LOSSLESS[name](tmp_path / name)
    assert np.array_equal(read_photograph(tmp_path / name).pixels, RGB)
    assert tmp_path / name in find_images(tmp_path)


@pytest.mark.parametrize("name", LOSSLESS_GREY)
def test_read_photograph_decodes_lossless_grey_exactly(tmp_path, name):
    LOSSLESS_GREY[name](tmp_path / name)
    assert np.array_equal(read_photograph(tmp_path / name).pixels, np.dstack([GREY] * 3))


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_formats_give_similar_mask(tmp_path, name, segmenter, clean_mask):
    LOSSY[name](tmp_path / name)
    photograph = read_photograph(tmp_path / name)
    assert np.abs(photograph.pixels - RGB.astype(int)).mean() < 1.5
    assert find_images(tmp_path) == [tmp_path / name]
    assert compute_f1(segmenter(photograph).mask, clean_mask) > 0.93


@pytest.mark.parametrize("entry_bits", [8, 16])
def test_read_photograph_applies_dicom_palette(tmp_path, entry_bits):
    indexed = Image.fromarray(RGB).quantize(256)
    palette = np.reshape(indexed.getpalette(), (-1, 3))
    entries = palette.astype(np.uint8) if entry_bits == 8 else scale_to_bits(palette, 16)
    tables = {}
    for colour, table in zip(("Red", "Green", "Blue"), entries.T, strict=True):
        tables[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, entry_bits]
        tables[f"{colour}PaletteColorLookupTableData"] = table.tobytes()
    path = save_dicom(tmp_path / "a.dcm", np.asarray(indexed), "PALETTE COLOR", **tables)
    assert np.array_equal(read_photograph(path).pixels, indexed.convert("RGB"))


def test_acquisition_is_read_and_repr_omits_patient(tmp_path):
    fields = {"ImageLaterality": "L", "StudyDate": "20240229", "PixelSpacing": [0.0065, 0.0065]}
    photograph = read_photograph(save_dicom(tmp_path / "a.dcm", RGB, **fields))
    metadata = photograph.acquisition
    assert (metadata.eye, metadata.visit, metadata.pixel_size_um) == ("left", "2024-02-29", 6.5)
    assert PATIENT_ID not in repr(photograph)
    assert PATIENT_NAME not in repr(photograph)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_photograph_applies_exif_orientation(tmp_path, orientation, suffix):
    path = save_image(tmp_path / f"a{suffix}", RGB[200:260, 100:190], exif=make_exif(orientation))
    photograph = read_photograph(path)
    assert np.array_equal(photograph.pixels, ImageOps.exif_transpose(Image.open(path)))
    assert photograph.opens_in_slicer == (orientation == 1 and suffix != ".webp")


@pytest.mark.parametrize("values", [RGB, scale_to_bits(RGB, 12), GREY], ids=["8", "12", "grey"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_read_photograph_applies_tiff_orientation_once(tmp_path, values, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.rot90(values), compression=compression, extratags=[(274, "H", 1, 6)])
    assert np.array_equal(read_photograph(path).pixels, convert_to_rgb(values))


@pytest.mark.parametrize(
    "name",
    [
        "a.PNG",
        "a.bmp",
        "16.png",
        "12 lzw.tif",
        "rgb24.nii.gz",
        "rgb24.NII",
        "a.nrrd",
        "a.mha",
        "a.dcm",
        "j2k.dcm",
        "a.JPG",
        "jpeg.dcm",
        "a.webp",
        "a.jp2",
        "a.avif",
        "jpeg-ls.dcm",
        "lossless.dcm",
    ],
)
def test_read_photograph_rejects_truncated_file(tmp_path, name):
    path = tmp_path / name
    (LOSSLESS | LOSSY)[name](path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.7)])
    with pytest.raises(ImageError, match=f"^{name}: .*(truncated|damaged)"):
        read_photograph(path)


def encode_png_header(width, height):
    def encode_chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + encode_chunk(b"IDAT", b"")


def encode_nrrd_header(sizes, extra=""):
    return f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: {sizes}\nencoding: raw\n{extra}\n".encode()


META_HEADER = "ObjectType = Image\nNDims = 2\nDimSize = 8 8\nElementType = MET_UCHAR\n"


def save_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(501_000_000)


def save_ct_volume(path):
    SimpleITK.WriteImage(SimpleITK.Image(64, 64, 40, SimpleITK.sitkInt16), str(path))


HEIC_HEADER = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
REFUSED = {
    "a.heic": (lambda p: p.write_bytes(HEIC_HEADER), "HEIC/HEIF is not supported"),
    "heic without extension": (lambda p: p.write_bytes(HEIC_HEADER), "HEIC/HEIF is not supported"),
    "a.NEF": (lambda p: save_image(p, GREY, format="TIFF"), "camera raw"),
    "IM0001": (lambda p: p.write_bytes(b"\x08\0\x05\0CS\x0a\0ISO_IR 100"), "without a file header"),
    "z stack.tif": (
        lambda p: tifffile.imwrite(p, np.stack([GREY] * 3), imagej=True, metadata={"axes": "ZYX"}),
        "3 frames",
    ),
    "oversized frame.dcm": (
        lambda p: save_encoded_dicom(p, RGB[:9], "RGB", jpeg8_encode(RGB, lossless=True)),
        "damaged",
    ),
    "empty.jpg": (lambda p: p.touch(), "empty"),
    "ended early.jpg": (
        lambda p: p.write_bytes(save_image(p, RGB).read_bytes()[:9000] + b"\xff\xd9"),
        "truncated",
    ),
    "words.jpg": (lambda p: p.write_text("hello"), "not an image"),
    "large.png": (lambda p: p.write_bytes(encode_png_header(11_000, 10_000)), "100 megapixels"),
    "vast.png": (lambda p: p.write_bytes(encode_png_header(90_000, 90_000)), "100 megapixels"),
    "vast.nrrd": (lambda p: p.write_bytes(encode_nrrd_header("20000 20000 1")), "100 megapixels"),
    "vast.dcm": (lambda p: save_dicom(p, RGB, Rows=20_000, Columns=20_000), "100 megapixels"),
    "heavy.tif": (save_sparse_file, "500 MB"),
    "ct.nii.gz": (save_ct_volume, "volume"),
    "ct.nrrd": (save_ct_volume, "volume"),
    "ct.dcm": (lambda p: save_dicom(p, GREY, "MONOCHROME2", Modality="CT"), "modality is CT"),
    "slice.nii": (lambda p: save_volume(p, GREY.astype(np.int16) * 8 - 1000), "-1000"),
    "stack.tif": (lambda p: tifffile.imwrite(p, np.stack([GREY] * 5)), "5 frames"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_read_photograph_rejects_invalid_file_with_cause(tmp_path, name):
    write, cause = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(ImageError, match=f"^{name}: .*{cause}"):
        read_photograph(tmp_path / name)
    assert find_images(tmp_path) == [tmp_path / name]


def test_read_photograph_raises_access_error_for_missing_file(tmp_path):
    with pytest.raises(FileAccessError) as caught:
        read_photograph(tmp_path / "a.jpg")
    assert caught.value.file_name == "a.jpg"
    assert "a.jpg" not in caught.value.reason


def test_reading_dicom_changes_no_process_settings(tmp_path):
    code = (
        "import pathlib, sys, warnings, pydicom, highdicom\n"
        "config = pydicom.config\n"
        "get_state = lambda: (config.logger.disabled, config.settings.reading_validation_mode,\n"
        "    [f for f in map(str, warnings.filters) if 'dicom' in f or 'Bomb' in f])\n"
        "before = get_state()\n"
        "import retina_vessels.io.formats.dicom_seg\n"
        "retina_vessels.io.read_photograph(pathlib.Path(sys.argv[1]))\n"
        "assert get_state() == before"
    )
    subprocess.run([sys.executable, "-c", code, save_dicom(tmp_path / "a.dcm", RGB)], check=True)


@pytest.mark.parametrize(
    "template",
    [
        encode_nrrd_header("8 8 1", "data file: {}\n").decode(),
        encode_nrrd_header("8 8 1", "DataFile: {}\n").decode(),
        encode_nrrd_header("8 8 1", "data file: ../private.raw\n").decode(),
        META_HEADER + "ElementDataFile = {}\n",
        META_HEADER + "ElementDataFile = LIST\n{}\n",
    ],
)
def test_read_photograph_rejects_data_file_outside_directory(tmp_path, template):
    (tmp_path / "private.raw").write_bytes(bytes(64))
    path = tmp_path / "study" / "a.nrrd"
    path.parent.mkdir()
    path.write_text(template.format(tmp_path / "private.raw"))
    with pytest.raises(ImageError, match="another file"):
        read_photograph(path)


@pytest.mark.parametrize(
    "suffix", [".jpg", ".png", ".tif", ".gif", ".nii", ".nrrd", ".mha", ".dcm"]
)
def test_read_photograph_raises_only_image_error_on_corruption(tmp_path, suffix):
    write = save_dicom if suffix == ".dcm" else save_volume if suffix[1] in "nm" else save_image
    path = write(tmp_path / f"a{suffix}", np.ascontiguousarray(RGB[200:232, 200:240]))
    intact = path.read_bytes()

    @given(st.dictionaries(st.integers(0, 600), st.integers(0, 255), min_size=1, max_size=4))
    def check_decoding(changes):
        path.write_bytes(bytes(changes.get(index, byte) for index, byte in enumerate(intact)))
        try:
            pixels = read_photograph(path).pixels
        except ImageError as error:
            assert str(error).startswith(path.name)
        else:
            assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)

    check_decoding()


def test_convert_to_rgb_rejects_invalid_arrays():
    with pytest.raises(ImageError, match="H×W×3"):
        convert_to_rgb(np.moveaxis(RGB, 2, 0))
    with pytest.raises(ImageError, match="found NaN"):
        convert_to_rgb(np.full((8, 8), np.nan))


def test_find_images_skips_system_files_and_link_cycles(tmp_path):
    for name in ("é.JPG", "sub/b.c.tif", "._é.JPG", "Thumbs.db", "notes.txt", ".trash/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "sub/b.c.tif", tmp_path / "é.JPG"]
