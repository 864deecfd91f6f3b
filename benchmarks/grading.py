"""Latency of the Slicer panel's actions, over loopback, on Slicer's core libraries.

Each measurement ends when its result is in the segmentation node. Rendering is timed separately,
since it runs in software on a machine without a GPU.
"""

import argparse
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import measure_seconds, report_targets, run_server

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "tests/slicer_harness"), str(ROOT / "slicer_extension/RetinaVessels")]

ROUNDS_PER_IMAGE = 4
MAX_P90_LATENCY_MS = {
    "trace": 150,
    "remove": 150,
    "class": 150,
    "subtree class": 150,
    "submit and next": 1000,
}


def grade_image(
    desktop: Any, latencies: dict[str, list[float]], rng: np.random.Generator, submit_anatomy: bool
) -> None:
    """Use each tool on the open image, submit it, and append milliseconds to `latencies`.

    The class edits are undone before the submission, unless `submit_anatomy` is true.
    """
    session = desktop.logic.session

    def is_queue_idle() -> bool:
        return not session.queue.is_busy

    def time_action(
        name: str, action: Callable[[], None], is_finished: Callable[[], bool] = is_queue_idle
    ) -> None:
        def run_action() -> None:
            action()
            desktop.wait_until(is_finished, poll_interval_seconds=0.001)

        latencies[name].append(1000 * measure_seconds(run_action))

    def sample_vessel_point(neighbor: tuple[int, int] | None = None) -> tuple[int, int]:
        mask = session.annotation.vessels.mask
        points = np.argwhere(mask[::4, ::4])[:, ::-1] * 4
        if neighbor:
            points = points[np.hypot(*(points - neighbor).T) < mask.shape[1] / 4]
        return tuple(rng.choice(points).tolist())

    for _ in range(ROUNDS_PER_IMAGE):
        desktop.press_key("2")
        time_action("remove", partial(desktop.click_point, sample_vessel_point()))
        desktop.press_key("1")
        desktop.click_point(start := sample_vessel_point())
        time_action("trace", partial(desktop.click_point, sample_vessel_point(start)))
        time_action("sensitivity", partial(desktop.press_key, "."))
        time_action("undo", partial(desktop.press_key, "Ctrl+Z"))
        desktop.press_key(".")
        time_action("drawing the view", desktop.view.render_frame)
    desktop.wait_until(lambda: desktop.widgets.measurements_label.enabled)
    desktop.wait_until_idle()
    time_action(
        "loading the anatomy", partial(desktop.press_key, "Y"), lambda: session.anatomy.is_current
    )
    desktop.press_key("5")
    for _ in range(ROUNDS_PER_IMAGE):
        time_action("class", partial(desktop.click_point, sample_vessel_point()))
        time_action("subtree class", partial(desktop.click_point, sample_vessel_point(), True))
        time_action("drawing the anatomy view", desktop.view.render_frame)
    while session.anatomy.state.is_edited and not submit_anatomy:
        desktop.press_key("Ctrl+Z")
    desktop.press_key("Y")
    desktop.wait_until_idle()
    time_action(
        "submit with anatomy and next" if submit_anatomy else "submit and next",
        partial(desktop.press_key, "Ctrl+Return"),
        lambda: desktop.logic.session is not session,
    )
    desktop.wait_until_idle()


def measure_latencies(photographs: list[Path]) -> tuple[dict[str, list[float]], float]:
    """Return each action's latencies in milliseconds, and the server's peak memory in GB."""
    from fake_desktop import FakeDesktop
    from offscreen_view import OffscreenView

    latencies: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary_directory:
        study_directory = Path(temporary_directory, "study")
        study_directory.mkdir()
        for photograph in photographs:
            shutil.copy(photograph, study_directory)
        with run_server(study_directory) as server:
            desktop = FakeDesktop(OffscreenView(), Path(temporary_directory))
            desktop.connect_server(server.url)
            desktop.select_item(desktop.widgets.strategy_box, "first")
            desktop.open_next_image()
            rng = np.random.default_rng(0)
            for index in range(len(photographs) - 1):
                grade_image(desktop, latencies, rng, submit_anatomy=index % 2 == 1)
            desktop.close()
            return latencies, server.get_peak_gigabytes()


def main() -> None:
    """Print the latencies, and exit with status 1 if any exceeds its limit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, nargs="+", help="two or more, such as 3504×2336")
    latencies, memory_gb = measure_latencies(parser.parse_args().photographs)
    print(f"server's peak memory: {memory_gb:.2f} GB")
    for name, values in latencies.items():
        print(f"{name}: median {np.median(values):.0f} ms, max {max(values):.0f}, n={len(values)}")
    report_targets(
        *(
            (f"{name}: p90 under {limit} ms", bool(np.percentile(latencies[name], 90) < limit))
            for name, limit in MAX_P90_LATENCY_MS.items()
        )
    )


if __name__ == "__main__":
    main()
