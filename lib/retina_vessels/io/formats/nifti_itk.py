"""NIfTI, NRRD and MetaImage: one slice, stored column first."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from retina_vessels.errors import ImageError
from retina_vessels.io.decoded_image import DecodedImage, VoxelGeometry, check_size

_ITK_READERS = {
    ".nrrd": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".jpg": "JPEGImageIO",
    ".png": "PNGImageIO",
    ".tif": "TIFFImageIO",
}
MAX_HEADER_BYTES = 1_000_000
_DATA_FILE = re.compile(rb"(?i)(?:^|[\r\n])[ \t]*(?:element)?data ?file[ \t]*[:=]+[ \t]*([^\r\n]*)")
_itk_warning_lock = threading.Lock()


def decode_nifti(file: IO[bytes], suffix: str) -> DecodedImage:
    """Decode a single-slice NIfTI-1 image from an uncompressed stream."""
    import nibabel

    image = nibabel.Nifti1Image.from_stream(file)  # type: ignore[arg-type]
    width, height, slice_count, *rest = (*image.shape, 1, 1)
    channel_count = math.prod(rest)
    # Slicer stores colour as RGB24, or as a vector along the fifth axis.
    if channel_count > 4 or (rest and rest[0] > 1):
        slice_count *= channel_count
    check_size(
        width,
        height,
        slices=slice_count,
        bytes_per_pixel=channel_count * image.get_data_dtype().itemsize,
    )
    values = np.asarray(image.dataobj)
    if values.dtype.names:
        values = structured_to_unstructured(values)
    header: Any = image.header
    affine = np.diag([*header["pixdim"][1:4], 1])
    if header["sform_code"] or header["qform_code"]:
        affine = np.diag([-1, -1, 1, 1]) @ image.affine
    return DecodedImage(
        values.reshape(width, height, -1).swapaxes(0, 1),
        suffix,
        opens_in_slicer=True,
        geometry=VoxelGeometry.from_matrix(affine[:3, :3], affine[:3, 3]),
    )


def decode_with_itk(path: Path, suffix: str, *, self_contained: bool) -> DecodedImage:
    """Decode a single-slice NRRD or MetaImage file, as `suffix` (.nrrd or .mha) says."""
    import SimpleITK

    data_files = _list_data_files(path)
    if data_files and self_contained:
        raise ImageError("the file is a detached header: save it as one .nrrd or .mha file")
    # A header can name any path as its data file. Only its own directory is allowed.
    for name in data_files:
        if re.search(r"[/\\%:]|^LIST|^-$", name) or not (path.parent / name).is_file():
            raise ImageError("the pixels are in another file, outside the header's directory")
    reader = _read_itk_header(path, suffix)
    width, height, *rest = reader.GetSize()
    sample_bytes = SimpleITK.Image(1, 1, reader.GetPixelID()).GetSizeOfPixelComponent()
    pixel_bytes = sample_bytes * reader.GetNumberOfComponents()
    check_size(width, height, slices=math.prod(rest), bytes_per_pixel=pixel_bytes)
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if "Segment" in key}
    return DecodedImage(
        SimpleITK.GetArrayFromImage(reader.Execute()).reshape(height, width, -1),
        ".seg.nrrd" if header else suffix,
        opens_in_slicer=not data_files,
        geometry=_get_geometry(reader),
        header=header,
    )


def read_raster_geometry(path: Path, suffix: str) -> VoxelGeometry:
    """Read the geometry that Slicer gives a JPEG, PNG or TIFF: ITK uses its DPI as spacing."""
    return _get_geometry(_read_itk_header(path, suffix))


def _read_itk_header(path: Path, suffix: str) -> Any:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(_ITK_READERS[suffix])
    reader.SetFileName(str(path))
    with _suppress_itk_warnings():
        reader.ReadImageInformation()
    return reader


@contextmanager
def _suppress_itk_warnings() -> Iterator[None]:
    """ITK prints a warning for each private TIFF tag. Its switch is global, so it is restored."""
    from SimpleITK import ProcessObject

    with _itk_warning_lock:
        was_enabled = ProcessObject.GetGlobalWarningDisplay()
        ProcessObject.SetGlobalWarningDisplay(False)
        try:
            yield
        finally:
            ProcessObject.SetGlobalWarningDisplay(was_enabled)


def _get_geometry(reader: Any) -> VoxelGeometry:
    dimension = reader.GetDimension()
    axes = min(dimension, 3)
    columns, origin = np.eye(3), np.zeros(3)
    steps = np.reshape(reader.GetDirection(), (dimension, dimension)) * reader.GetSpacing()
    columns[:axes, :axes], origin[:axes] = steps[:axes, :axes], reader.GetOrigin()[:axes]
    return VoxelGeometry.from_matrix(columns, origin)


def _list_data_files(path: Path) -> list[str]:
    with path.open("rb") as file:
        start = file.read(MAX_HEADER_BYTES)
    if start.startswith(b"NRRD"):
        header, *data = re.split(rb"\r?\n\r?\n", start, maxsplit=1)
        if not data and len(start) == MAX_HEADER_BYTES:
            raise ImageError(f"the header exceeds {MAX_HEADER_BYTES} bytes")
        names = _DATA_FILE.findall(header)
    else:
        # MetaImage's reader matches keys loosely, so the first occurrence must be the exact key.
        line_start = max(start.rfind(b"\n", 0, max(start.find(b"ElementDataFile"), 0)), 0)
        if not (first := _DATA_FILE.match(start, line_start)):
            raise ImageError("the header has no ElementDataFile field")
        names = [first[1]] if first[1].strip().upper() != b"LOCAL" else []
    return [name.strip().decode(errors="replace") for name in names]
