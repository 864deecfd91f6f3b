"""Time each model on a GPU, and compare its masks with the CPU's."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import measure_median_ms, report_targets

from retina_vessels import Segmenter
from retina_vessels.inference.backends import CudaBackend
from retina_vessels.inference.dynamic_batching import MAX_BATCH_SIZE
from retina_vessels.io import read_photograph
from retina_vessels.models.registry import DEFAULT_MODEL, MODEL_NAMES, SAMPLE_PATH

INPUT_SIZE_PX = 768
MIN_F1 = 0.998


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, nargs="*", default=[SAMPLE_PATH])
    photographs = list(map(read_photograph, parser.parse_args().photographs))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    checks = []
    for name in MODEL_NAMES:
        on_gpu, on_cpu = (Segmenter.load(name, device=device) for device in ("cuda", "cpu:float32"))
        masks = [(on_gpu(photograph).mask, on_cpu(photograph).mask) for photograph in photographs]
        agreement = min(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks)
        alone, batched, resident = (measure_network_ms(on_gpu, *mode) for mode in BATCH_MODES)
        total_ms = [
            measure_median_ms(partial(predict_mask, on_gpu, photograph.pixels), 9)
            for photograph in photographs
        ]
        print(
            f"{name}, ms an image: {alone:.2f} alone, {batched:.2f} in batches, {resident:.2f} "
            f"without the copies; pixels to mask {', '.join(f'{ms:.0f}' for ms in total_ms)}"
        )
        target = 2 if name == DEFAULT_MODEL else 10
        checks += [
            (f"{name}: {batched:.2f} ms in batches (under {target})", batched < target),
            (f"{name}: F1 {agreement:.4f} against the CPU ({MIN_F1})", agreement > MIN_F1),
        ]
    report_targets(*checks)


def predict_mask(segmenter: Segmenter, pixels: np.ndarray) -> np.ndarray:
    """Segment an array, up to the native-size mask."""
    return segmenter(pixels).mask


# (images in a pass, whether they are copied to the GPU and back)
BATCH_MODES = (1, True), (MAX_BATCH_SIZE, True), (MAX_BATCH_SIZE, False)


def measure_network_ms(segmenter: Segmenter, count: int, includes_copies: bool) -> float:
    """Return the time for each image of a batch of `count`."""
    (predictor,) = segmenter.predictors
    backend = predictor.backend
    assert isinstance(backend, CudaBackend)
    shape = (
        count,
        1,
        len(predictor.model.metadata.config.preprocessing.channels),
        INPUT_SIZE_PX,
        INPUT_SIZE_PX,
    )
    inputs = np.random.default_rng(0).random(shape, np.float32)
    batch = torch.from_numpy(inputs[:, 0]).to(backend.device, torch.float16)
    batch = batch.contiguous(memory_format=torch.channels_last)

    def run_pass() -> None:
        backend.run_batch(list(inputs)) if includes_copies else backend.network(batch)
        torch.cuda.synchronize()

    run_pass()
    return measure_median_ms(run_pass, 15) / count


if __name__ == "__main__":
    main()
