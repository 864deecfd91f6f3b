"""Process-wide settings. Only entry points call these; importing the library changes nothing."""

import ctypes
import gc
import importlib
import logging
import platform
import sys
import warnings

# MONAI imports every optional package that it finds, which triples its import time.
_UNUSED_BY_MONAI = (
    *("gdown", "ignite", "itk", "matplotlib", "mlflow", "nibabel", "nrrd", "onnx", "openslide"),
    *("pandas", "pydicom", "requests", "scipy.signal", "scipy.stats", "skimage", "sklearn"),
    *("tensorboard", "torchvision"),
)


_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
# The largest `M_MMAP_THRESHOLD` that glibc accepts.
_RETAINED_BLOCK_BYTES = 32 * 2**20


def silence_decoder_warnings() -> None:
    """Keep DICOM header values, which can name the patient, out of the process's output."""
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
    logging.getLogger("pydicom").disabled = True
    # Pillow warns from 89 megapixels, which is within `MAX_PIXELS`.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"PIL\.Image")


def limit_malloc_arenas() -> None:
    """Limit glibc to two arenas: each per-thread arena would retain freed image buffers."""
    _set_malloc_option(_M_ARENA_MAX, 2)


def retain_freed_memory() -> None:
    """Make glibc reuse image buffers. Mapping new pages costs a tenth of a segmentation's time."""
    _set_malloc_option(_M_MMAP_THRESHOLD, _RETAINED_BLOCK_BYTES)
    _set_malloc_option(_M_TOP_PAD, 2 * _RETAINED_BLOCK_BYTES)
    _set_malloc_option(_M_TRIM_THRESHOLD, 4 * _RETAINED_BLOCK_BYTES)


def _set_malloc_option(option: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(option, value)


def import_monai_without_extras() -> None:
    """Import MONAI with its unused optional packages hidden. They stay importable afterwards."""
    hidden = [name for name in _UNUSED_BY_MONAI if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        importlib.import_module("monai")
    finally:
        for name in hidden:
            del sys.modules[name]
        # Imported objects live until exit, so the garbage collector can skip them.
        gc.freeze()
        gc.enable()
