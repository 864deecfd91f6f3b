"""Shared benchmark utilities: a server process, timers, pooled F1 and target reporting."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from retina_vessels import Segmenter
from retina_vessels.data.sample import Sample
from retina_vessels.evaluation.pixel_metrics import ProbabilityHistogram
from retina_vessels.transforms.resampling import resize_image
from retina_vessels.types import Mask, RgbImage

COMMAND = [sys.executable, "-m", "retina_vessels"]


@dataclass(frozen=True)
class Server:
    """A running `retina-vessels serve` process."""

    url: str
    pid: int
    seconds_to_ready: float

    def get_peak_gigabytes(self) -> float:
        """Return the peak resident memory. Linux only."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9

    def wait_until_idle(self) -> None:
        """Wait until background scoring of a new study has finished."""
        process = psutil.Process(self.pid)
        while process.cpu_percent(interval=3) > 5:
            pass


@contextlib.contextmanager
def run_server(study: Path) -> Iterator[Server]:
    """Serve `study` on a free loopback port."""
    start_time = time.perf_counter()
    command = [*COMMAND, "serve", "--studies", str(study), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            ready_line = next(line for line in process.stdout if line.startswith("Serving"))
            yield Server(ready_line.split()[-1], process.pid, time.perf_counter() - start_time)
        finally:
            process.kill()


def copy_photographs(directory: Path, photograph: Path, count: int) -> Path:
    """Create `directory` with `count` copies of `photograph`, whose ids count from 0."""
    directory.mkdir()
    for index in range(count):
        shutil.copy(photograph, directory / f"{index}{photograph.suffix}")
    return directory


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock time of one call."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_ms(function: Callable[[], object], repeat_count: int) -> float:
    """Return the median wall-clock time of `repeat_count` calls."""
    return 1000 * statistics.median(measure_seconds(function) for _ in range(repeat_count))


def resize_sample(image: RgbImage, mask: Mask, width: int) -> tuple[RgbImage, Mask]:
    """Resize a photograph and its mask to `width` px."""
    shape = round(width * len(mask) / mask.shape[1]), width
    return resize_image(image, shape), resize_image(mask.astype("float32"), shape) >= 0.5


def compute_pooled_f1(segmenter: Segmenter, samples: Iterable[Sample]) -> float:
    """Return the F1 over all pixels inside the fields of view, at native size."""
    total = ProbabilityHistogram.from_sum([])
    for sample in samples:
        image, truth, fov_mask = sample.read()
        result = segmenter(image, force=True)
        total += ProbabilityHistogram.from_prediction(
            result.probability, truth, result.field_of_view if fov_mask is None else fov_mask
        )
    return total.compute_metrics(segmenter.threshold)["f1"]


def report_targets(*checks: tuple[str, bool]) -> None:
    """Print each target's outcome, and exit with 1 if any was missed."""
    for text, is_met in checks:
        print("met:   " if is_met else "MISSED:", text)
    sys.exit(not all(is_met for _, is_met in checks))
