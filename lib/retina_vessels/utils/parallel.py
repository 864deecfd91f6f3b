"""Run one function over many photographs: on this machine's cores, or on a Dask cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from retina_vessels.errors import ClusterError, ImageError
from retina_vessels.utils.device import count_usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 15


def get_threads_per_item(item_count: int, scheduler: str | None) -> int:
    """Return the inference threads per item. Parallel items are faster than parallel operators."""
    return 1 if scheduler else max(1, count_usable_cores() // max(item_count, 1))


def map_unordered(
    function: Callable[[Item], Result], items: Iterable[Item], scheduler: str | None = None
) -> Iterator[tuple[Item, Result | ImageError]]:
    """Apply `function` to each item, with at most two items per worker in flight.

    Args:
        function: picklable if `scheduler` is given.
        items: consumed lazily.
        scheduler: a Dask scheduler's address; None uses one thread per local core.

    Yields:
        Each item with its result or its `ImageError`, in order of completion.

    Raises:
        ClusterError: the scheduler is unreachable.
    """
    pending = iter(items)
    running: dict[Future[Result], Item] = {}
    pool = _open_cluster(scheduler) if scheduler else _open_thread_pool()
    with pool as (executor, count_workers, worker_errors):
        while True:
            for item in islice(pending, max(0, 2 * count_workers() - len(running))):
                running[executor.submit(function, item)] = item
            if not running:
                return
            for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
                outcome: Result | ImageError
                try:
                    outcome = future.result()
                except ImageError as error:
                    outcome = error
                except MemoryError:
                    outcome = ImageError("there is not enough memory to process the image")
                except worker_errors:
                    outcome = ImageError("every worker that processed the image died")
                yield running.pop(future), outcome


# An executor, its current thread count, and its exceptions for an item that kills workers.
_Workers = tuple[Executor, Callable[[], int], tuple[type[Exception], ...]]


@contextmanager
def _open_thread_pool() -> Iterator[_Workers]:
    core_count = count_usable_cores()
    executor = ThreadPoolExecutor(core_count)
    try:
        yield executor, lambda: core_count, ()
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _open_cluster(address: str) -> Iterator[_Workers]:
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError as error:
        raise ClusterError(
            "--scheduler needs Dask: install this package's `cluster` extra"
        ) from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"no Dask scheduler answers at {address}") from error
    disconnected = (
        f"the Dask scheduler at {address} is gone: run the same command again when it is back"
    )

    def count_workers() -> int:
        if client.status != "running":
            raise ClusterError(disconnected)
        return max(1, sum(client.nthreads().values()))

    with client:
        if not client.nthreads():
            logger.warning("waiting for a worker to join %s", address)
        try:
            yield client.get_executor(pure=False), count_workers, (KilledWorker,)
        except (CancelledError, ConnectionError, CommClosedError) as error:
            raise ClusterError(disconnected) from error
