"""Time the tuned CPU paths beside their untuned baselines, in one run."""

import argparse
import cProfile
import pstats
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import requests
import torch
from harness import copy_photographs, measure_median_ms, report_targets, run_server
from monai import transforms
from monailabel.interfaces.tasks.infer_v2 import InferType
from monailabel.tasks.infer.basic_infer import BasicInferTask
from PIL import Image

from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.models.registry import DEFAULT_MODEL, MODEL_NAMES, get_weights_path
from retina_vessels.models.serialization import Model, read_metadata
from retina_vessels.networks.profiling import compute_part_costs
from retina_vessels.training.trainer import Trainer
from retina_vessels.utils.device import EXACT_CPU

INPUT_SIZE_PX = 768


class UpstreamTask(BasicInferTask):
    """The default network as a MONAI Label sample app would serve it, for timing only."""

    def __init__(self, photograph: Path) -> None:
        self.size = Image.open(photograph).size
        network = Model.load(get_weights_path(DEFAULT_MODEL)).select_style().network
        super().__init__(None, network, InferType.SEGMENTATION, {"vessel": 1}, 2, "upstream")

    def pre_transforms(self, data: Any = None) -> list[Any]:
        """Return the usual load, resize and scale transforms."""
        return [
            transforms.LoadImaged("image", image_only=False),
            transforms.EnsureChannelFirstd("image"),
            transforms.Resized("image", INPUT_SIZE_PX, size_mode="longest"),
            transforms.Lambdad("image", lambda image: image[:2]),
            transforms.ScaleIntensityd("image"),
            transforms.DivisiblePadd("image", 16),
        ]

    def post_transforms(self, data: Any = None) -> list[Any]:
        """Return the usual sigmoid, resize and threshold transforms."""
        return [
            transforms.Activationsd("pred", sigmoid=True),
            transforms.Resized("pred", self.size, mode="bilinear"),
            transforms.AsDiscreted("pred", threshold=0.5),
        ]


def measure_infer_speedup(photograph: Path, directory: Path) -> float:
    """Return the speed of `/infer` relative to `UpstreamTask`."""
    upstream, image_ids = UpstreamTask(photograph), list(range(9))

    def run_upstream_task() -> None:
        request = {"image": str(photograph), "device": "cpu", "result_extension": ".nrrd"}
        Path(upstream(request | {"result_dtype": "uint8", "logging": "ERROR"})[0]).unlink()

    with run_server(copy_photographs(directory / "study", photograph, len(image_ids))) as server:
        server.wait_until_idle()
        url = f"{server.url}/infer/{DEFAULT_MODEL}?image="
        tuned_ms = measure_median_ms(
            lambda: requests.post(f"{url}{image_ids.pop()}").raise_for_status(), 9
        )
    baseline_ms = measure_median_ms(run_upstream_task, 5)
    print(f"/infer: {tuned_ms:.0f} ms; BasicInferTask, without HTTP: {baseline_ms:.0f} ms")
    return baseline_ms / tuned_ms


def measure_network_speed(name: str) -> tuple[float, float]:
    """Return the speed-up over plain PyTorch, and the GFLOP/s in float32."""
    backends = [Segmenter.load(name, device=d).predictors[0].backend for d in ("cpu", EXACT_CPU)]
    plain = Model.load(get_weights_path(name)).select_style()
    channels = len(plain.metadata.config.preprocessing.channels)
    inputs = np.random.default_rng(0).random(
        (1, channels, INPUT_SIZE_PX, INPUT_SIZE_PX), np.float32
    )
    with torch.no_grad():
        baseline_ms = measure_median_ms(partial(plain.network, torch.from_numpy(inputs)), 3)
    tuned_ms, float32_ms = (measure_median_ms(partial(backend, inputs), 3) for backend in backends)
    flops = sum(
        cost.flop_count
        for cost in compute_part_costs(plain.network, channels, INPUT_SIZE_PX).values()
    )
    print(f"{name}: {tuned_ms:.0f} ms; float32 {float32_ms:.0f} ms; PyTorch {baseline_ms:.0f} ms")
    return baseline_ms / tuned_ms, flops / float32_ms / 1e6


def measure_matmul_gflops() -> float:
    """Return the machine's float32 GFLOP/s, from the faster of NumPy and PyTorch."""
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    products = (partial(np.matmul, matrix), partial(torch.mm, torch.from_numpy(matrix)))
    operands = matrix, torch.from_numpy(matrix)
    fastest = min(
        measure_median_ms(partial(p, o), 7) for p, o in zip(products, operands, strict=True)
    )
    return 2 * len(matrix) ** 3 / fastest / 1e6


def measure_network_fraction(data: Path, directory: Path) -> float:
    """Return the fraction of a training step spent in the network and the optimiser."""
    config = read_metadata(get_weights_path(DEFAULT_MODEL)).config
    config = config.with_changes({"training": {"cache_size": 8, "steps": 150}})
    trainer = Trainer(config, find_samples([data], "train"), [], directory / "run", device="cpu")
    profiler = cProfile.Profile()
    # Profiling starts after the first step, which fills the cache.
    trainer.fit(lambda _: profiler.enable())
    profiler.disable()
    functions = pstats.Stats(profiler).get_stats_profile().func_profiles
    return functions["_update_weights"].cumtime / functions["_run_step"].cumtime


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", type=Path, help="a large one, such as 3504×2336")
    parser.add_argument("data", type=Path, help="a data set to train on")
    arguments = parser.parse_args()
    metrics, peak = (
        {name: measure_network_speed(name) for name in MODEL_NAMES[1:]},
        measure_matmul_gflops(),
    )
    rate = metrics["lea_unet"][1] / peak
    with tempfile.TemporaryDirectory() as directory:
        infer = measure_infer_speedup(arguments.photograph, Path(directory))
        fraction = measure_network_fraction(arguments.data, Path(directory))
    report_targets(
        (f"/infer at {infer:.1f}× the upstream task's speed (8×)", infer >= 8),
        *((f"{n} at {r:.1f}× plain PyTorch (2×)", r >= 2) for n, (r, _) in metrics.items()),
        (f"lea_unet at {rate:.0%} of {peak:.0f} GFLOP/s (70%)", rate >= 0.7),
        (f"{fraction:.0%} of training in the network and its optimiser (85%)", fraction >= 0.85),
    )


if __name__ == "__main__":
    main()
