"""Segment, correct and measure the vessels in fundus photographs."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# MONAI imports MLflow, and both it and ONNX Runtime report usage unless told otherwise.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from retina_vessels.anatomy import Anatomy, AnatomySegmenter
    from retina_vessels.inference import Segmentation, Segmenter
    from retina_vessels.measurement import Measurement, measure, measure_mask

__version__ = "0.2.0"
__all__ = [
    "Anatomy",
    "AnatomySegmenter",
    "Measurement",
    "Segmentation",
    "Segmenter",
    "measure",
    "measure_mask",
]
_EXPORTS_BY_PACKAGE = {
    "anatomy": ("Anatomy", "AnatomySegmenter"),
    "inference": ("Segmentation", "Segmenter"),
    "measurement": ("Measurement", "measure", "measure_mask"),
}


def __getattr__(name: str) -> Any:
    # PyTorch and MONAI take seconds to import, which `--help` must not pay.
    for package, names in _EXPORTS_BY_PACKAGE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{package}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
