"""TIFF files that Pillow misreads: previews first, channel stacks, and over 8 bits a sample."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from retina_vessels.io.decoded_image import check_size

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PAGES = 1000


def decode_tiff(file: IO[bytes]) -> tuple[NDArray[Any], int] | None:
    """Decode the largest page with tifffile. Smaller pages are previews.

    Returns:
        The H×W or H×W×C values and their orientation; or None for a first page of up to 8 bits,
        whose palette, CMYK or YCbCr colours Pillow converts.

    Raises:
        ImageError: several pages have the largest size and are not three colour channels.
    """
    import tifffile

    tiff = tifffile.TiffFile(file)
    pages: list[Any] = list(tiff.pages[:MAX_PAGES])
    pages += pages[0].pages or []
    page = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    frames = [other for other in pages if other.shape == page.shape]
    # ImageJ and OME-TIFF store each colour channel as a grey page.
    is_channel_stack = len(frames) == 3 and tiff.series[0].axes == "CYX"
    check_size(
        page.imagewidth,
        page.imagelength,
        slices=1 if is_channel_stack else len(frames) * page.imagedepth,
        bytes_per_pixel=len(frames) * page.samplesperpixel * page.dtype.itemsize,
    )
    if not is_channel_stack and page.bitspersample <= 8 and page is pages[0]:
        return None
    values = (
        np.dstack([frame.asarray() for frame in frames]) if is_channel_stack else page.asarray()
    )
    if page.axes.startswith("S"):
        values = np.moveaxis(values, 0, 2)
    if page.photometric.name == "MINISWHITE" and values.dtype.kind == "u":
        values = (2**page.bitspersample - 1) - values
    return values, int(page.tags.valueof("Orientation", 1))
