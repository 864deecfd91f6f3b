"""Static int8 quantization of an ONNX graph."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import QuantType, quantize_static
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from retina_vessels.types import FloatArray

# A kernel with fewer channels than this, in or out, is an input or output layer.
# Quantizing those would double the error and save little time.
MIN_QUANTIZED_CHANNELS = 16


def quantize_graph(graph: bytes, inputs: FloatArray) -> bytes:
    """Quantize a serialized graph, with activation ranges calibrated on N×K×H×W `inputs`."""
    exact = onnx.load_from_string(graph)
    onnx.helper.set_model_props(exact, {"precision": "int8"})
    # The batch norms are already fused, so no further preprocessing is needed.
    add_pre_process_metadata(exact)
    channels = {kernel.name: kernel.dims[:2] for kernel in exact.graph.initializer}
    excluded_nodes = [
        node.name
        for node in exact.graph.node
        if node.op_type == "Conv" and min(channels.get(node.input[1], [0])) < MIN_QUANTIZED_CHANNELS
    ]
    feeds = [None, {"inputs": inputs}]
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "exact.onnx"), Path(directory, "int8.onnx")
        onnx.save(exact, source)
        quantize_static(
            source,
            target,
            SimpleNamespace(get_next=feeds.pop),
            op_types_to_quantize=["Conv", "Relu", "MaxPool", "Concat", "Transpose", "Reshape"],
            nodes_to_exclude=excluded_nodes,
            activation_type=QuantType.QUInt8,
            per_channel=True,
            # Seven bits a weight: with eight, processors without VNNI overflow their sums.
            reduce_range=True,
        )
        return target.read_bytes()
