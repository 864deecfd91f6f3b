"""Image, mask and label I/O: the only package that handles file formats and axis order."""

from retina_vessels.io.decoded_image import MAX_BYTES, VoxelGeometry
from retina_vessels.io.discovery import find_images, get_stem, get_suffix
from retina_vessels.io.encoders import encode_jpeg, encode_nrrd, encode_png
from retina_vessels.io.image_reader import Photograph, convert_to_rgb, read_photograph
from retina_vessels.io.label_codec import LabelFile, encode_label, read_label, read_label_file
from retina_vessels.io.mask_reader import read_mask
from retina_vessels.io.metadata_removal import encode_without_metadata

__all__ = [
    "MAX_BYTES",
    "LabelFile",
    "Photograph",
    "VoxelGeometry",
    "convert_to_rgb",
    "encode_jpeg",
    "encode_label",
    "encode_nrrd",
    "encode_png",
    "encode_without_metadata",
    "find_images",
    "get_stem",
    "get_suffix",
    "read_label",
    "read_label_file",
    "read_mask",
    "read_photograph",
]
