"""DICOM ophthalmic photographs and secondary captures.

pydicom parses the data set and unpacks uncompressed and RLE pixels. imagecodecs decodes the JPEG,
JPEG-LS and JPEG 2000 frames.
"""

import io
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import JpegImagePlugin

from retina_vessels.errors import ImageError
from retina_vessels.io.decoded_image import Acquisition, DecodedImage, check_size
from retina_vessels.io.formats.raster import check_jpeg_complete, decode_jpeg2000, open_raster

PHOTOGRAPHIC_MODALITIES = {"OP", "OT", "XC", "SC", "GM", "ES", ""}
# Converters write 1 mm for an unknown spacing, and no fundus camera is that coarse.
MAX_PIXEL_SPACING_MM = 0.2
_EYES = {"R": "right", "L": "left"}
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_JPEG_LOSSLESS_FRAME = b"\xff\xc3"


def decode_dicom(path: Path) -> DecodedImage:
    """Decode a single-frame DICOM photograph to grey or RGB values."""
    import pydicom

    syntax = pydicom.filereader.read_file_meta_info(path).TransferSyntaxUID
    if syntax == pydicom.uid.DeflatedExplicitVRLittleEndian:
        raise ImageError("deflated DICOM is not supported: export it uncompressed or as JPEG")
    dataset = pydicom.dcmread(path, defer_size="64 KB")
    modality = dataset.get("Modality") or ""
    if modality not in PHOTOGRAPHIC_MODALITIES:
        raise ImageError(f"expected a photograph, but the DICOM modality is {modality[:8]}")
    if "PixelData" not in dataset:
        raise ImageError("the file is truncated, or is a DICOM object without PixelData")
    check_size(
        dataset.Columns,
        dataset.Rows,
        slices=int(dataset.get("NumberOfFrames") or 1),
        bytes_per_pixel=dataset.SamplesPerPixel * dataset.BitsAllocated // 8,
    )
    values, colour_space = _decode_pixel_data(dataset, syntax)
    return DecodedImage(
        _convert_colour_space(values, colour_space, dataset),
        ".dcm",
        bits=None if colour_space == "PALETTE COLOR" else dataset.BitsStored,
        acquisition=_read_acquisition(dataset),
    )


def _decode_pixel_data(dataset: Any, syntax: Any) -> tuple[NDArray[Any], str]:
    """Return the decoded samples, and the photometric interpretation that they have."""
    import imagecodecs
    from pydicom import encaps, uid

    colour_space = dataset.PhotometricInterpretation
    jpeg_syntaxes = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
    if syntax not in (*jpeg_syntaxes, *uid.JPEG2000TransferSyntaxes):
        return dataset.pixel_array, colour_space
    frame = next(encaps.generate_pixel_data_frame(dataset.PixelData, 1))
    if syntax in uid.JPEG2000TransferSyntaxes:
        # The decoder inverts the component transform, which the coding style segment signals.
        has_transform = frame[frame.find(b"\xff\x52") + 8]
        return decode_jpeg2000(frame), "RGB" if has_transform else colour_space
    if _JPEG_END_OF_IMAGE not in frame:
        raise ImageError("the JPEG frame is truncated")
    is_colour = dataset.SamplesPerPixel == 3
    # Some converters declare a lossless syntax for a baseline frame.
    is_lossy = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) or (
        syntax in uid.JPEGTransferSyntaxes and _JPEG_LOSSLESS_FRAME not in frame
    )
    if is_lossy and is_colour and dataset.BitsStored == 8:
        return _decode_lossy_colour_jpeg(frame, colour_space), "RGB"
    # A frame that is larger than the header states does not fit the buffer, and is rejected.
    buffer: Any = bytearray(dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * 2)
    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_decode(frame, out=buffer), colour_space
    if is_lossy and colour_space.startswith("YBR"):
        return imagecodecs.jpeg8_decode(frame, out=buffer), "RGB"
    # Equal colour spaces disable the decoder's conversion.
    stored = "RGB" if is_colour else None
    values = imagecodecs.jpeg8_decode(frame, colorspace=stored, outcolorspace=stored, out=buffer)
    return values, colour_space


def _decode_lossy_colour_jpeg(frame: bytes, colour_space: str) -> NDArray[Any]:
    """Decode to RGB. Cameras often state RGB in the header of a YCbCr frame, so the frame wins."""
    import imagecodecs

    with open_raster(io.BytesIO(frame), ["JPEG"]) as header:
        check_size(*header.size)
        is_ycbcr = (
            "jfif" in header.info
            or header.info.get("adobe_transform")
            or JpegImagePlugin.get_sampling(header) != 0
        )
    stored = "RGB" if colour_space == "RGB" and not is_ycbcr else None
    values = imagecodecs.jpeg8_decode(frame, colorspace=stored, outcolorspace="RGB")
    check_jpeg_complete(values)
    return values


def _convert_colour_space(values: NDArray[Any], colour_space: str, dataset: Any) -> NDArray[Any]:
    from pydicom.pixel_data_handlers.util import apply_color_lut, convert_color_space

    bits = dataset.BitsStored
    if colour_space == "PALETTE COLOR":
        return apply_color_lut(values, dataset)
    if colour_space in ("YBR_FULL", "YBR_FULL_422") and bits == 8:
        return convert_color_space(values, "YBR_FULL", "RGB")
    if colour_space == "MONOCHROME1":
        return (1 << bits) - 1 - values
    if colour_space not in ("RGB", "MONOCHROME2", "YBR_RCT", "YBR_ICT"):
        raise ImageError(
            f"the PhotometricInterpretation {colour_space[:16]} at {bits} bits is not supported"
        )
    return values


def _read_acquisition(dataset: Any) -> Acquisition:
    laterality = dataset.get("ImageLaterality") or dataset.get("Laterality")
    date = str(dataset.get("StudyDate") or "")
    try:
        row_spacing, column_spacing = map(float, dataset.get("PixelSpacing") or ())
    except (TypeError, ValueError):
        row_spacing = column_spacing = 0
    is_calibrated = (
        0 < row_spacing < MAX_PIXEL_SPACING_MM
        and abs(row_spacing - column_spacing) < 0.01 * row_spacing
    )
    return Acquisition(
        patient_id=str(dataset.get("PatientID") or "").strip() or None,
        eye=_EYES.get(str(laterality)),
        visit=f"{date[:4]}-{date[4:6]}-{date[6:]}" if len(date) == 8 and date.isdigit() else None,
        pixel_size_um=round(1000 * row_spacing, 6) if is_calibrated else None,
    )
