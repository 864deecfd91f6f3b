"""Dynamic batching: calls that arrive while the GPU is busy share its next forward pass."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import torch

from retina_vessels.errors import GpuMemoryError
from retina_vessels.types import FloatArray

MAX_BATCH_SIZE = 16


class DynamicBatcher:
    """Batches concurrent calls of `run`, which maps inputs of equal shape to their outputs.

    The thread that holds the inference lock runs up to `MAX_BATCH_SIZE` queued inputs of equal
    shape. There is no batching delay. A batch that exceeds the GPU's memory is halved.
    """

    def __init__(self, run: Callable[[Sequence[FloatArray]], Sequence[FloatArray]]) -> None:
        self._run = run
        self._queue: dict[Future[FloatArray], FloatArray] = {}
        self._queue_lock, self._inference_lock = threading.Lock(), threading.Lock()

    def __call__(self, inputs: FloatArray) -> FloatArray:
        future: Future[FloatArray] = Future()
        with self._queue_lock:
            self._queue[future] = inputs
        with self._inference_lock:
            while not future.done():
                with self._queue_lock:
                    same_shape = [key for key, x in self._queue.items() if x.shape == inputs.shape]
                    calls = [(key, self._queue.pop(key)) for key in same_shape[:MAX_BATCH_SIZE]]
                self._run_batch(calls)
        return future.result()

    def _run_batch(self, calls: list[tuple[Future[FloatArray], FloatArray]]) -> None:
        futures, inputs = zip(*calls, strict=True)
        try:
            outputs = self._run(inputs)
        except torch.OutOfMemoryError:
            # Handled below, after the traceback has released the memory of the failed pass.
            outputs = None
        except BaseException as error:
            for future in futures:
                future.set_exception(error)
            return
        if outputs is not None:
            for future, output in zip(futures, outputs, strict=True):
                future.set_result(output)
        elif len(calls) > 1:
            self._run_batch(calls[::2])
            self._run_batch(calls[1::2])
        else:
            futures[0].set_exception(GpuMemoryError("for even one photograph"))
