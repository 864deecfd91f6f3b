"""ONNX graphs, derived from a model on first use and kept in the user's cache."""

import contextlib
import hashlib
import inspect
import io
import logging
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import platformdirs
import torch
from torch import nn

from retina_vessels import networks
from retina_vessels.models.registry import LOCALIZER_MODEL, get_weights_path
from retina_vessels.models.serialization import Model
from retina_vessels.networks.fusion import fuse_for_inference
from retina_vessels.types import FloatArray
from retina_vessels.utils.device import count_usable_cores
from retina_vessels.utils.files import write_atomically

logger = logging.getLogger(__name__)

# The minimum F1 between the two graphs' masks of the sample photograph, for int8 to be used.
MIN_INT8_F1 = 0.99
# Every retraining adds a graph.
MAX_CACHED_GRAPHS = 24
# The directory may also hold files of other programs.
_CACHE_FILE_PATTERN = "[0-9a-f]" * 64 + "*.onnx"
# PyTorch's exporter keeps its state in globals. Re-entrant, since calibration loads the localizer.
_export_lock = threading.RLock()


def create_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Create a CPU session for a serialized graph."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Spinning threads would take the cores from decoding and from other requests.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Memory is planned for each input size and kept, and every photograph has its own size.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def load_cached_graph(
    model: Model, get_calibration_inputs: Callable[[], FloatArray] | None = None
) -> bytes:
    """Return the model's graph, in int8 if it can be calibrated. The cache may be read-only."""
    directory = os.environ.get("RETINA_VESSELS_CACHE") or platformdirs.user_cache_dir(
        "retina-vessels"
    )
    path = (
        Path(directory)
        / f"{_compute_cache_key(model)}{'-int8' if get_calibration_inputs else ''}.onnx"
    )
    if graph := _read_cached(path):
        return graph
    with _export_lock:
        if graph := _read_cached(path):
            return graph
        graph = export_graph(model)
        try:
            if get_calibration_inputs and not model.network.window:
                graph = _quantize_if_accurate(graph, model, get_calibration_inputs())
        except Exception as error:
            # It needs temporary files, and on a full disk it fails in several ways.
            logger.warning("%s runs in float32 for now: %s", model.metadata.config.name, error)
            return graph
        with contextlib.suppress(OSError):
            write_atomically(path, _compute_checksum(graph) + b"\n" + graph)
            for old in sorted(path.parent.glob(_CACHE_FILE_PATTERN), key=os.path.getmtime)[
                :-MAX_CACHED_GRAPHS
            ]:
                old.unlink()
    return graph


def _read_cached(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        checksum, _, graph = path.read_bytes().partition(b"\n")
        if checksum == _compute_checksum(graph):
            return graph
    return None


def _quantize_if_accurate(graph: bytes, model: Model, inputs: FloatArray) -> bytes:
    # Imported here, since a start with a warm cache does not need ONNX's tools.
    from retina_vessels.inference.quantization import quantize_graph

    quantized = quantize_graph(graph, inputs)
    # Flipped, so that the check does not use the calibration inputs.
    flipped = inputs[:, :, ::-1].copy()
    thresholds = np.reshape(model.metadata.thresholds, (-1, 1, 1))
    exact, rounded = (
        (
            create_session(version, count_usable_cores()).run(None, {"inputs": flipped})[0]
            >= thresholds
        )
        & flipped.any(1, keepdims=True)
        for version in (graph, quantized)
    )
    agrees = 2 * (exact & rounded).sum() > MIN_INT8_F1 * (exact.sum() + rounded.sum())
    return quantized if agrees else graph


def _compute_checksum(graph: bytes) -> bytes:
    return hashlib.sha256(graph).hexdigest().encode()


def _compute_cache_key(model: Model) -> str:
    metadata = model.metadata.model_dump_json(include={"config", "thresholds"})
    digest = hashlib.sha256(f"{onnxruntime.__version__} {metadata}".encode())
    sources = sorted(Path(inspect.getfile(networks)).parent.glob("*.py"))
    # The localizer crops the calibration image.
    sources.append(get_weights_path(LOCALIZER_MODEL))
    for source in (*sources, Path(__file__), Path(__file__).with_name("quantization.py")):
        digest.update(source.read_bytes())
    for tensor in model.network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def export_graph(model: Model) -> bytes:
    """Export a single-head model as a float32 graph from `inputs` to `probability`."""
    size = model.network.window or 2 * model.network.size_multiple
    example = torch.zeros(1, len(model.metadata.config.preprocessing.channels), size, size)
    axes = {0: "batch", 2: "height", 3: "width"}
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracing exporter is deprecated, but the newer one would add many seconds to first use.
        torch.onnx.export(
            nn.Sequential(fuse_for_inference(model.network), nn.Sigmoid()).eval(),
            (example,),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            input_names=["inputs"],
            output_names=["probability"],
            dynamic_axes={"inputs": axes, "probability": axes},
        )
    return graph.getvalue()
