"""Photographs, labels and data sets for the tests, all made from the shipped sample."""

import functools
import io
import subprocess
import sys

import cv2
import numpy as np
import torch
from PIL import Image

from retina_vessels.config import ModelConfig
from retina_vessels.models.registry import SAMPLE_PATH
from retina_vessels.morphology import VesselGraph
from retina_vessels.studies import Study

HEIGHT, WIDTH = 500, 600
COMMAND = [sys.executable, "-m", "retina_vessels"]


@functools.cache
def make_fundus(variant=0):
    """Neither square nor symmetric, so that a transposed or mirrored mask cannot pass."""
    whole = Image.open(SAMPLE_PATH).resize((WIDTH, WIDTH), Image.LANCZOS).rotate(23 * variant)
    pixels = np.array(whole)[30 : 30 + HEIGHT]
    pixels.flags.writeable = False
    return pixels


def detect_dark_lines(pixels):
    """A rough vessel mask that owes nothing to our networks."""
    green = cv2.GaussianBlur(pixels[..., 1], (0, 0), 0.8)
    depth = cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, np.ones((11, 11), np.uint8))
    return (depth > 9) & (cv2.erode(pixels[..., 0], np.ones((15, 15), np.uint8)) > 40)


def make_block_mask(seed, shape=(HEIGHT, WIDTH)):
    """A mask that differs for every seed."""
    coarse = np.random.default_rng(seed).random((10, 12)) < 0.2
    return cv2.resize(coarse.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST) > 0


def compute_f1(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def save_image(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array * np.uint8(255) if array.dtype == bool else array).save(path, **options)
    return path


def encode_png_bytes(array):
    content = io.BytesIO()
    Image.fromarray(array).save(content, "PNG", compress_level=1)
    return content.getvalue()


def save_volume(path, array, spacing=(1, 1, 1), origin=(0, 0, 0)):
    """W×H×1, written by ITK as Slicer writes it."""
    import SimpleITK

    array = array.view(np.uint8) if array.dtype == bool else array
    volume = SimpleITK.GetImageFromArray(array[None], isVector=array.ndim == 3)
    volume.SetSpacing(spacing)
    volume.SetOrigin(origin)
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(volume, str(path), useCompression=True)
    return path


def make_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def make_dataset(root, training=4, test=2):
    for variant in range(training + test):
        part = root / ("train" if variant < training else "test")
        save_image(part / "images" / f"{variant}.png", make_fundus(variant), compress_level=1)
        save_image(part / "masks" / f"{variant}.png", detect_dark_lines(make_fundus(variant)))
    return root


def make_tiny_config(**training):
    return ModelConfig.model_validate(
        {
            "name": "tiny",
            "network": {"architecture": "lea_unet", "widths": [4, 8, 8, 8]},
            "preprocessing": {"diameter": 256, "channels": [["green", "local_contrast"]]},
            "training": {
                "steps": 12,
                "epochs": 3,
                "batch_size": 4,
                "patch_size": 48,
                "cache_size": 4,
            }
            | training,
        }
    )


def run_cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def read_study_label(study, image, tag="final"):
    return study.labels.mask(*study.labels.current(image, tag))


def has_label(study, image, seed):
    return np.array_equal(read_study_label(study, image), make_block_mask(seed))


def find_longest_branch(mask):
    """(x, y) of its two ends, with its middle between them."""
    segments = VesselGraph.from_mask(mask, max(mask.shape)).segments
    points = max((segment.points for segment in segments), key=len).round().astype(int)
    return [tuple(points[index].tolist()) for index in (0, len(points) // 2, -1)]


def thicken_mask(mask):
    """The same vessels, in a bolder style."""
    return cv2.dilate(mask.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > 0


def make_labelled_study(root, labels):
    """A photograph of another variant for each label. The 2nd, 6th and 10th are for validation."""
    for variant in range(len(labels)):
        save_image(root / f"{variant}.png", make_fundus(variant), compress_level=1)
    study = Study(root)
    for variant, label in enumerate(labels):
        if label is not None:
            study.labels.save(
                str(variant), save_image(root / "_study/label.png", label), user_name="grader"
            )
    return study


def flatten_parameters(network):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in network.parameters()])
