"""Eight graders with accounts work at once, while a lead keeps retraining the model."""

import argparse
import hashlib
import io
import itertools
import tempfile
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import requests
from harness import report_targets, run_server
from PIL import Image

from retina_vessels.io import encode_jpeg, encode_png, read_photograph
from retina_vessels.studies import Study

GRADER_COUNT = 8


class ApiClient:
    """One user's HTTP client, which records latencies and errors."""

    def __init__(self, url: str, name: str, token: str) -> None:
        self.url, self.name = url, name
        self.headers = {"Authorization": f"Bearer {token}"}
        self.errors: list[str] = []
        self.latencies_seconds: dict[str, list[float]] = {}
        # Each image's id, with the hash of the label that the server acknowledged.
        self.submitted: list[tuple[str, str]] = []

    def send_request(self, method: str, path: str, **options: Any) -> requests.Response:
        """Send an authenticated request. `options` are passed to `requests.request`."""
        started = time.perf_counter()
        reply = requests.request(method, self.url + path, headers=self.headers, **options)
        self.latencies_seconds.setdefault(f"{method} {path}", []).append(
            time.perf_counter() - started
        )
        if not reply.ok:
            self.errors.append(f"{method} {path}: {reply.status_code} {reply.text}")
        return reply

    def grade_next_image(self, pause: float) -> None:
        """Open the next image, trace in it, and submit it in a bolder style."""
        query = {"image": self.send_request("POST", "/activelearning/diverse").json()["id"]}
        parts = zipfile.ZipFile(
            io.BytesIO(self.send_request("POST", "/editing/open", params=query).content)
        )
        mask = np.asarray(Image.open(parts.open("probability.png"))) > 128
        x, y = mask.shape[1] / 2, mask.shape[0] / 2
        for step in range(3):
            time.sleep(pause / 3)
            clicks = {"start": (x, y + 20 * step), "end": (x + 80, y)}
            self.send_request("POST", "/editing/trace", params=query, json=clicks)
        label = encode_png(cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)) > 0)
        if self.send_request("PUT", "/datastore/label", params=query, files={"label": label}).ok:
            self.submitted.append((query["image"], hashlib.sha256(label).hexdigest()))


def populate_study(root: Path, photographs: list[Path], count: int) -> None:
    """Write `count` photographs, each rotated by another angle so that none is a duplicate."""
    for number, path in zip(range(count), itertools.cycle(photographs)):
        rotated = Image.fromarray(read_photograph(path).pixels).rotate(11 * number)
        (root / f"{number:04}.jpg").write_bytes(encode_jpeg(np.asarray(rotated)))


def main() -> None:
    """Run the simulation, and check that no label was lost."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, nargs="+")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--pause", type=float, default=8, help="a grader's seconds on an image")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root, pause = Path(temporary_directory), arguments.pause
        populate_study(
            root, arguments.photographs, GRADER_COUNT * int(3 + 60 * arguments.minutes / pause)
        )
        study = Study(root)
        with run_server(root) as server, ThreadPoolExecutor(GRADER_COUNT) as pool:
            lead = ApiClient(server.url, "lead", study.accounts.add("lead", "lead"))
            names = (f"grader {number}" for number in range(GRADER_COUNT))
            graders = [
                ApiClient(server.url, name, study.accounts.add(name, "grader")) for name in names
            ]
            list(pool.map(lambda grader: grader.grade_next_image(0), graders))
            deadline = time.monotonic() + 60 * arguments.minutes

            def grade_until_deadline(grader: ApiClient) -> None:
                while time.monotonic() < deadline:
                    grader.grade_next_image(pause)

            grading_runs = pool.map(grade_until_deadline, graders)
            while time.monotonic() < deadline:
                job = lead.send_request("POST", "/train/").json()
                while job["status"] == "RUNNING" and time.monotonic() < deadline:
                    time.sleep(1)
                    job = lead.send_request("GET", "/train/").json()
                print(job["status"], job["message"])
                lead.errors += [job["message"]] * (job["status"] == "ERROR")
            list(grading_runs)
            print(f"server's peak memory: {server.get_peak_gigabytes():.2f} GB")
        stored = {row.id: row.record.labels.get("final") for row in Study(root).rows()}
    for route in graders[0].latencies_seconds:
        median, p95 = np.percentile(
            [s for g in graders for s in g.latencies_seconds[route]], [50, 95]
        )
        print(f"{route}: {1000 * median:.0f} ms, 95th percentile {1000 * p95:.0f} ms")
    errors = [error for user in (lead, *graders) for error in user.errors]
    sent = [(grader.name, *label) for grader in graders for label in grader.submitted]
    kept = {(label.user_name, image, label.sha256) for image, label in stored.items() if label}
    duplicate_count = sum(count > 1 for count in Counter(image for _, image, _ in sent).values())
    report_targets(
        (f"{len(errors)} errors {errors[:3]}", not errors),
        (f"{len(set(sent) - kept)} of {len(sent)} labels lost or misnamed", set(sent) == kept),
        (f"{duplicate_count} images assigned twice", not duplicate_count),
    )


if __name__ == "__main__":
    main()
