"""The server's speed and memory on one photograph, and how it scales with the size of a study."""

import argparse
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import requests
from harness import copy_photographs, measure_median_ms, report_targets, run_server
from PIL import Image

from retina_vessels.io import encode_png
from retina_vessels.models.registry import DEFAULT_MODEL, SAMPLE_PATH

IMAGE_SIZE_PX = 600


def measure_peak_memory(photograph: Path, temporary_directory: Path) -> float:
    """Peak gigabytes, with four clients at once. Each request decodes a file of its own."""
    study = copy_photographs(temporary_directory / "one", photograph, 40)
    pending_ids = list(range(40))
    with run_server(study) as server, ThreadPoolExecutor(4) as pool:

        def request_inference(_: object = None) -> None:
            url = f"{server.url}/infer/{DEFAULT_MODEL}?image={pending_ids.pop()}"
            requests.post(url).raise_for_status()

        print(f"/infer on {photograph.name}: {measure_median_ms(request_inference, 15):.0f} ms")
        inferences = pool.map(request_inference, range(25))
        info_ms = measure_median_ms(lambda: requests.get(f"{server.url}/info/"), 100)
        print(f"/info meanwhile: {info_ms:.0f} ms")
        list(inferences)
        return server.get_peak_gigabytes()


def measure_memory_growth(temporary_directory: Path, count: int = 2000) -> float:
    """Megabytes that the peak gains after the first quarter of `count` mixed requests."""
    Image.open(SAMPLE_PATH).resize((IMAGE_SIZE_PX, IMAGE_SIZE_PX)).save(
        temporary_directory / "small.jpg"
    )
    label, peaks = {"label": encode_png(np.eye(IMAGE_SIZE_PX, dtype=bool))}, []
    with run_server(
        copy_photographs(temporary_directory / "long", temporary_directory / "small.jpg", 50)
    ) as server:
        for index in range(count // 5):
            send_request = partial(requests.request, params={"image": index % 50})
            replies = [
                send_request("POST", f"{server.url}/editing/open"),
                send_request("GET", f"{server.url}/editing/enhanced"),
                send_request(
                    "POST",
                    f"{server.url}/editing/trace",
                    json={"start": (200, 200), "end": (260, 150)},
                ),
                send_request("PUT", f"{server.url}/datastore/label", files=label),
                requests.get(f"{server.url}/datastore/label?label={index % 50}&tag=final"),
            ]
            for reply in replies:
                reply.raise_for_status()
            peaks.append(server.get_peak_gigabytes())
    return 1000 * (peaks[-1] - peaks[len(peaks) // 4])


def measure_scaling(count: int, temporary_directory: Path) -> tuple[float, float, float]:
    """Seconds to the first start, and milliseconds for a next sample and for a save."""
    study, source = temporary_directory / str(count), temporary_directory / "source.jpg"
    Image.open(SAMPLE_PATH).resize((IMAGE_SIZE_PX, IMAGE_SIZE_PX)).save(source)
    study.mkdir()
    for number in range(count):
        (study / f"{number % 50}").mkdir(exist_ok=True)
        shutil.copy(source, study / f"{number % 50}/{number}.jpg")
    label = encode_png(np.eye(IMAGE_SIZE_PX, dtype=bool))
    with run_server(study) as server:
        assigned_ids: list[str] = []

        def request_next_sample() -> None:
            assigned_ids.append(requests.post(f"{server.url}/activelearning/random").json()["id"])

        def save_label() -> None:
            url = f"{server.url}/datastore/label?image={assigned_ids.pop()}"
            requests.put(url, files={"label": label}).raise_for_status()

        costs = (
            (measure_median_ms(request_next_sample, 60), measure_median_ms(save_label, 60))
            if count
            else (np.nan, np.nan)
        )
    print(
        f"{count} images: ready in {server.seconds_to_ready:.1f} s, "
        f"next {costs[0]:.1f} ms, save {costs[1]:.1f} ms"
    )
    return server.seconds_to_ready, *costs


def main() -> None:
    """Run the measurements, and compare them with their targets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", type=Path, help="a large one, such as 3504×2336")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        memory = measure_peak_memory(arguments.photograph, Path(temporary_directory))
        growth = measure_memory_growth(Path(temporary_directory))
        empty, small, large = (
            measure_scaling(count, Path(temporary_directory)) for count in (0, 100, 10_000)
        )
    start_delay, next_ratio, save_ratio = (
        large[0] - empty[0],
        large[1] / small[1],
        large[2] / small[2],
    )
    report_targets(
        (f"peak memory {memory:.2f} GB (under 1.5)", memory < 1.5),
        (f"2,000 requests add {growth:.0f} MB after the first 500 (at most 50)", growth <= 50),
        (f"10,000 images delay the start by {start_delay:.1f} s (at most 3)", start_delay <= 3),
        (f"next sample costs {next_ratio:.2f}× what it does at 100 (at most 2)", next_ratio <= 2),
        (f"save costs {save_ratio:.2f}× what it does at 100 (at most 2)", save_ratio <= 2),
    )


if __name__ == "__main__":
    main()
