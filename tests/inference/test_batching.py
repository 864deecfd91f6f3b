import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from retina_vessels.errors import GpuMemoryError
from retina_vessels.inference.dynamic_batching import DynamicBatcher
from servers import wait_until


class FakeGpu:
    """Doubles up to `max_batch_size` inputs, and blocks until `released` is set."""

    def __init__(self, max_batch_size):
        self.max_batch_size, self.batch_sizes, self.released = max_batch_size, [], threading.Event()

    def __call__(self, inputs):
        self.released.wait(30)
        if len(inputs) > self.max_batch_size:
            raise torch.OutOfMemoryError
        self.batch_sizes.append(len(inputs))
        return list(2 * np.stack(inputs))


@pytest.mark.parametrize(("max_batch_size", "max_pass_count"), [(16, 3), (2, 8)])
def test_queued_calls_share_batches_that_fit(max_batch_size, max_pass_count):
    gpu = FakeGpu(max_batch_size)
    batcher = DynamicBatcher(gpu)
    inputs = [np.full(2 + number % 2, number) for number in range(12)]
    with ThreadPoolExecutor(13) as threads:
        first = threads.submit(batcher, np.zeros(1))
        wait_until(lambda: batcher._inference_lock.locked() and not batcher._queue)
        outputs = threads.map(batcher, inputs)
        wait_until(lambda: len(batcher._queue) == 12)
        gpu.released.set()
        assert all(map(np.array_equal, outputs, (2 * array for array in inputs)))
    assert first.result() == 0
    assert len(gpu.batch_sizes) <= max_pass_count + 1


def test_out_of_memory_raises_and_next_call_succeeds():
    gpu = FakeGpu(0)
    gpu.released.set()
    batcher = DynamicBatcher(gpu)
    with pytest.raises(GpuMemoryError, match="even one photograph"):
        batcher(np.ones(1))
    gpu.max_batch_size = 1
    assert batcher(np.ones(1)) == 2
