"""A served study, and a simulated grader who corrects what it assigns to match the annotations."""

import contextlib
import io
import json
import socket
import threading
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import requests
import uvicorn
from PIL import Image

from retina_vessels.inference.localizer import locate_fundus
from retina_vessels.io import encode_png, read_mask
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.server.app_factory import create_app
from retina_vessels.server.services import Services
from retina_vessels.studies import Study
from retina_vessels.studies.records import Region, rasterize_regions
from retina_vessels.types import Mask


@dataclass(frozen=True)
class Correction:
    """A label that is ready to submit, and its effort.

    Attributes:
        regions: the reviewed regions; None for the whole photograph.
        area: the reviewed fraction of the field of view.
        corrected_pixels: the number of pixels that differ from the served model's mask.
    """

    image_id: str
    mask: Mask
    regions: list[Region] | None
    area: float
    corrected_pixels: int


@contextlib.contextmanager
def serve_study(study: Study) -> Iterator[str]:
    """Serve `study` on a free loopback port from a thread, which saves the imports of a process."""
    config = uvicorn.Config(create_app(Services(study, "cpu")), log_level="warning")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class AnnotationGrader:
    """A client of the server at `url`. The annotations are `<truth_directory>/<image id>.png`."""

    def __init__(self, url: str, truth_directory: Path) -> None:
        self._url, self._truth_directory = url, truth_directory

    def correct_next(self, strategy: str) -> Correction:
        """Open the next photograph, and correct all of it or the regions that are asked for."""
        assignment = self._send("POST", f"/activelearning/{strategy}").json()
        query = {"image": assignment["id"], "regions": assignment["task"] == "regions"}
        content = self._send("POST", "/editing/open", params=query).content
        with zipfile.ZipFile(io.BytesIO(content)) as members:
            about = json.loads(members.read("about.json"))
            pixels, levels = (
                np.array(Image.open(members.open(name)))
                for name in ("photograph", "probability.png")
            )
        predicted, fov_mask = (
            levels >= about["threshold"],
            locate_fundus(pixels).fov.to_mask(levels.shape),
        )
        regions = [Region(*map(entry.get, Region._fields)) for entry in about["regions"]]
        reviewed = rasterize_regions(regions, levels.shape) if regions else fov_mask
        mask = np.where(
            reviewed, read_mask(self._truth_directory / f"{about['id']}.png"), predicted
        )
        area = np.count_nonzero(reviewed) / np.count_nonzero(fov_mask)
        corrected_pixels = int(np.count_nonzero(mask != predicted))
        return Correction(about["id"], mask, regions or None, area, corrected_pixels)

    def submit_label(self, correction: Correction) -> str | None:
        """Submit a label, and return why the server finds it suspect, if it does."""
        return self._send(
            "PUT",
            "/datastore/label",
            params={"image": correction.image_id},
            files={"label": ("label.png", encode_png(correction.mask))},
            data={"params": json.dumps({"reviewed_regions": correction.regions})},
        ).json()["suspect"]

    def retrain_model(self, steps: int) -> dict[str, Any]:
        """Retrain the default model, and return the finished job."""
        path, query = f"/train/{DEFAULT_MODEL}", {"run_sync": True}
        return self._send("POST", path, params=query, json={"steps": steps}).json()

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        response = requests.request(method, self._url + path, **options)
        assert response.ok, response.text
        return response
