"""Time every feature through each interface that offers it, on small and large inputs.

Prints a Markdown table. The inputs are the sample photograph at each size, which no model was
trained on. Linux only.
"""

import argparse
import base64
import itertools
import subprocess
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import requests
from grading import measure_latencies
from harness import (
    COMMAND,
    copy_photographs,
    measure_median_ms,
    measure_seconds,
    report_targets,
    run_server,
)
from PIL import Image
from scipy.ndimage import binary_dilation

from retina_vessels import AnatomySegmenter, Segmenter, measure
from retina_vessels.anatomy import set_vessel_class
from retina_vessels.editing import EditingContext, remove_branch, trace_vessel_path
from retina_vessels.io import encode_png
from retina_vessels.learning import Retrainer
from retina_vessels.learning.active.acquisition import score_photograph
from retina_vessels.models.registry import DEFAULT_MODEL, MODEL_NAMES, SAMPLE_PATH
from retina_vessels.studies import Study

# (feature, interface, milliseconds, the process's peak gigabytes or 0 where it is this one)
Timing = tuple[str, str, float, float]
SIZES = {"600 px": (600, 600), "2.4 MP": (1900, 1266), "24 MP": (6000, 4000)}
IMAGE_COUNTS = (10, 10_000)
RETRAINING_STEPS = 20
# Near the upper arcade, as (x, y) fractions of the sample photograph.
TRACE_POINTS = ((0.22, 0.28), (0.45, 0.2))
# A child inherits its parent's peak memory, so commands are started by a small wrapper process.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_photograph(size: tuple[int, int], path: Path, angle: float = 0) -> Path:
    """Write the sample photograph, rotated by `angle` degrees, on a frame of `size`."""
    frame, length = Image.new("RGB", size), size[1]
    photograph = (
        Image.open(SAMPLE_PATH).rotate(angle).resize((length, length), Image.Resampling.LANCZOS)
    )
    frame.paste(photograph, ((size[0] - length) // 2, 0))
    frame.save(path, quality=92)
    return path


def time_command(feature: str, *arguments: object) -> Timing:
    """Time one run of the command line, with its peak memory."""
    started = time.perf_counter()
    kilobytes = subprocess.check_output(
        [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *COMMAND, *map(str, arguments)]
    )
    return feature, "command line", 1000 * (time.perf_counter() - started), int(kilobytes) * 1024e-9


def time_functions(
    interface: str, functions: dict[str, Callable[[], object]]
) -> Iterator[tuple[str, str, float]]:
    """Yield (feature, interface, median ms), after one warm-up call of each function."""
    for feature, function in functions.items():
        is_slow = measure_seconds(function) > 1
        yield feature, interface, measure_median_ms(function, 1 if is_slow else 3)


def time_by_image_size(size: tuple[int, int], directory: Path) -> Iterator[Timing]:
    """Time the features whose cost depends on the photograph."""
    path = write_photograph(size, directory / "photograph.jpg")
    segmenters = {name: Segmenter.load(name) for name in MODEL_NAMES}
    default = segmenters[DEFAULT_MODEL]
    result = default(path)
    context, mask = EditingContext.from_segmentation(result), result.mask
    points = np.argwhere(mask)[:, ::-1]
    targets = (np.array(TRACE_POINTS) - 0.5) * size[1] + np.divide(size, 2)
    start, end = (points[np.hypot(*(points - target).T).argmin()].tolist() for target in targets)
    label = directory / "label.png"
    label.write_bytes(encode_png(mask))
    study = Study(copy_photographs(directory / "library", path, 4))
    unscored = iter(study.queue.list_unscored("benchmark", 4))
    classifier = AnatomySegmenter.load()
    anatomy = classifier(path, result)
    functions: dict[str, Callable[[], object]] = {
        **{f"segment, {n}": partial(lambda s: s(path).mask, s) for n, s in segmenters.items()},
        "trace": partial(trace_vessel_path, context, start, end),
        "remove": partial(remove_branch, mask, start, context.zoom),
        "submit": partial(study.labels.save, "0", label, user_name="grader"),
        "score": lambda: score_photograph(study, default, *next(unscored), "benchmark"),
        "anatomy": lambda: classifier(path).masks,
        "class": partial(set_vessel_class, anatomy.topology, anatomy.masks, start),
        "measure": partial(measure, path, segmenter=default),
    }
    yield from ((*timing, 0) for timing in time_functions("Python", functions))

    for name in MODEL_NAMES:
        yield time_command(
            f"segment, {name}", "segment", path, "--model", name, "--out", directory / "a"
        )
    yield time_command("anatomy", "segment", path, "--anatomy", "--out", directory / "c")
    yield time_command("measure", "measure", path, "--out", directory / "b")

    with run_server(copy_photographs(directory / "served", path, 8)) as server:
        server.wait_until_idle()

        def send_request(method: str, route: str, **options: Any) -> None:
            requests.request(method, server.url + route, **options).raise_for_status()

        packed, artery, vein = (
            base64.b64encode(zlib.compress(np.packbits(plane).data, 1)).decode()
            for plane in (mask, *anatomy.masks)
        )
        ids = itertools.cycle(range(8))
        post = partial(partial, send_request, "POST")
        functions = {
            f"segment, {DEFAULT_MODEL}": lambda: send_request(
                "POST", f"/infer/{DEFAULT_MODEL}?image={next(ids)}"
            ),
            "trace": post("/editing/trace?image=0", json={"start": start, "end": end}),
            "remove": post("/editing/remove?image=0", json={"point": start, "mask": packed}),
            "submit": partial(
                send_request, "PUT", "/datastore/label?image=0", files={"label": label.read_bytes()}
            ),
            "anatomy, cached": lambda: send_request(
                "POST", f"/infer/artery_vein?image={next(ids)}"
            ),
            "class": post(
                "/anatomy/class?image=0",
                json={"mask": packed, "artery": artery, "vein": vein, "point": start},
            ),
            "measure": lambda: send_request("GET", f"/measure/?image={next(ids)}"),
            **{f"segment, {name}": post(f"/infer/{name}?image=2") for name in MODEL_NAMES[1:]},
        }
        yield from (
            (*timing, server.get_peak_gigabytes()) for timing in time_functions("HTTP", functions)
        )

    (directory / "photographs").mkdir()
    photographs = [
        write_photograph(size, directory / f"photographs/{angle}.jpg", 30 * angle)
        for angle in range(4)
    ]
    times, _ = measure_latencies(photographs[:3])
    for feature in ("trace", "remove", "class", "submit and next"):
        yield feature, "Slicer", float(np.median(times[feature])), 0

    study = Study(directory / "photographs")
    for photograph in photographs:
        dilated = binary_dilation(default(photograph).mask)
        label.write_bytes(encode_png(dilated))
        study.labels.save(photograph.stem, label, user_name="grader")
    feature = f"retrain, 4 labels, {RETRAINING_STEPS} steps"
    yield (
        feature,
        "any",
        1000 * measure_seconds(partial(Retrainer(study).run, steps=RETRAINING_STEPS)),
        0,
    )


def time_by_image_count(count: int, directory: Path) -> Iterator[Timing]:
    """Time the features whose cost may depend on the size of the study."""
    study = copy_photographs(
        directory / "study", write_photograph(SIZES["600 px"], directory / "small.jpg"), count
    )
    label = {"label": encode_png(np.eye(600, dtype=bool))}
    with run_server(study) as server:
        yield "start-up", "HTTP", 1000 * server.seconds_to_ready, server.get_peak_gigabytes()
        assigned_ids: list[str] = []

        def assign_image() -> None:
            assigned_ids.append(requests.post(f"{server.url}/activelearning/regions").json()["id"])

        def submit() -> None:
            url = f"{server.url}/datastore/label?image={assigned_ids.pop()}"
            requests.put(url, files=label).raise_for_status()

        functions: dict[str, Callable[[], object]] = {"next sample": assign_image, "submit": submit}
        yield from (
            (*timing, server.get_peak_gigabytes()) for timing in time_functions("HTTP", functions)
        )
    yield from (
        (*t, 0)
        for t in time_functions(
            "Python", {"next sample": partial(Study(study).assign_next_image, "first")}
        )
    )
    yield time_command("status", "status", "--studies", study)


def print_table(columns: dict[str, Callable[[Path], Iterator[Timing]]]) -> dict[Any, list[float]]:
    """Run the timings of each column, print them, and return the ms of each row."""
    rows: dict[tuple[str, str], list[float]] = defaultdict(list)
    peaks: dict[tuple[str, str], float] = defaultdict(float)
    for timings in columns.values():
        with tempfile.TemporaryDirectory() as directory:
            for feature, interface, ms, peak in timings(Path(directory)):
                rows[feature, interface].append(ms)
                peaks[feature, interface] = max(peak, peaks[feature, interface])
    print(f"\n| Feature | Through | {' | '.join(columns)} | Peak GB |")
    print("|---" * (len(columns) + 3) + "|")
    for key in sorted(rows):
        times = (f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.1f} s" for ms in rows[key])
        print("|", " | ".join([*key, *times, f"{peaks[key]:.1f}" if peaks[key] else ""]), "|")
    return rows


def main() -> None:
    """Run the benchmark."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    sizes = print_table({name: partial(time_by_image_size, size) for name, size in SIZES.items()})
    print_table(
        {f"{count:,} images": partial(time_by_image_count, count) for count in IMAGE_COUNTS}
    )
    growth, worst = max((times[-1] / times[-2], key) for key, times in sizes.items())
    report_targets(
        (f"ten times the pixels cost {growth:.1f}× at most, in {worst} (10×)", growth <= 10)
    )


if __name__ == "__main__":
    main()
