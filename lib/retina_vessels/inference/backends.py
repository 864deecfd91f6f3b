"""The back ends that run a network, from N×K×H×W inputs to N×C×H×W probabilities."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch

from retina_vessels.inference.dynamic_batching import DynamicBatcher
from retina_vessels.inference.onnx_export import create_session, load_cached_graph
from retina_vessels.models.serialization import Model
from retina_vessels.networks.fusion import fuse_for_inference
from retina_vessels.types import FloatArray
from retina_vessels.utils.device import (
    EXACT_CPU,
    choose_device,
    count_usable_cores,
    translate_gpu_oom,
)


class Backend(Protocol):
    """Runs a network on a float32 batch. `name` describes the runtime and the device."""

    name: str
    precision: str

    def __call__(self, inputs: FloatArray) -> FloatArray: ...


class TorchBackend:
    """Runs the unmodified network in PyTorch, for validation during training."""

    def __init__(self, model: Model, device: torch.device, *, bfloat16: bool = False) -> None:
        self.name = f"PyTorch on {device}"
        self.precision = "bfloat16" if bfloat16 else "float32"
        self.device, self.bfloat16 = device, bfloat16
        self.network = model.network.eval()
        self.network.move_to(device)

    def __call__(self, inputs: FloatArray) -> FloatArray:
        batch = torch.from_numpy(inputs).to(self.device, memory_format=torch.channels_last)
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, self.bfloat16):
            return self.network(batch).float().sigmoid().cpu().numpy()


class CudaBackend:
    """Runs in float16, whose masks match those of float32. Concurrent calls share a batch."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.name, self.device = f"PyTorch on {device}", device
        self.precision = "float16"
        self.network = fuse_for_inference(model.network).half()
        with translate_gpu_oom("for the model"):
            self.network.move_to(device)
        self._batcher = DynamicBatcher(self.run_batch)

    def __call__(self, inputs: FloatArray) -> FloatArray:
        return self._batcher(inputs)

    def run_batch(self, inputs: Sequence[FloatArray]) -> list[FloatArray]:
        """Run one forward pass over `inputs` of equal shape."""
        batch = torch.cat([torch.from_numpy(array).to(self.device) for array in inputs])
        logits = self.network(batch.to(torch.float16, memory_format=torch.channels_last))
        return [part.cpu().numpy() for part in logits.float().sigmoid().chunk(len(inputs))]


class OnnxBackend:
    """Runs in ONNX Runtime on the CPU, with `threads` threads.

    Given `get_calibration_inputs`, it runs in int8 if that leaves the masks nearly unchanged.
    """

    def __init__(
        self,
        model: Model,
        threads: int,
        get_calibration_inputs: Callable[[], FloatArray] | None = None,
    ) -> None:
        self.session = create_session(load_cached_graph(model, get_calibration_inputs), threads)
        self.precision = self.session.get_modelmeta().custom_metadata_map.get(
            "precision", "float32"
        )
        self.name = f"ONNX Runtime on cpu, {self.precision}"

    def __call__(self, inputs: FloatArray) -> FloatArray:
        return self.session.run(None, {"inputs": inputs})[0]


def create_backend(
    model: Model,
    device: str = "auto",
    threads: int | None = None,
    get_calibration_inputs: Callable[[], FloatArray] | None = None,
) -> Backend:
    """Create the fastest back end for `device`. See `Segmenter.load` and `OnnxBackend`."""
    torch_device = choose_device(device)
    if torch_device.type == "cuda":
        return CudaBackend(model, torch_device)
    calibration = None if device == EXACT_CPU else get_calibration_inputs
    return OnnxBackend(model, threads or count_usable_cores(), calibration)
