"""Several clients, servers and commands on one study."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from helpers import encode_png_bytes, make_block_mask, make_fundus, run_cli, save_image
from retina_vessels.models.registry import APP_DIRECTORY
from retina_vessels.studies import Study
from servers import run_server, wait_until


def test_concurrent_clients_servers_and_export_lose_no_update(tmp_path):
    root = tmp_path / "study"
    for number in range(16):
        save_image(root / f"{number}.jpg", make_fundus(number % 3))
    with run_server(root) as first, run_server(root) as second, ThreadPoolExecutor(9) as pool:
        wait_until(lambda: f"at {first.url}" in first.log.read_text())

        def grade_images(client):
            server, assigned = (first, second)[client % 2], []
            for round_index in range(2):
                assigned.append(server.request("POST", "/activelearning/random").json()["id"])
                assert server.submit(assigned[-1], make_block_mask(int(assigned[-1]))).ok
                for step in range(4):
                    seed = 100 * client + 10 * round_index + step
                    assert server.submit(
                        "0", make_block_mask(seed), user_name=seed, tag="review"
                    ).ok
                    score = {"info": json.dumps({f"score {seed}": seed})}
                    assert server.request("PUT", "/datastore/image/info", image="1", data=score).ok
            return assigned

        export = pool.submit(run_cli, "export", "--studies", root, "--out", tmp_path / "out")
        assigned = [image for images in pool.map(grade_images, range(8)) for image in images]
        assert export.result().returncode == 0
        assert first.list_images() == second.list_images()

    study = Study(root)
    assert len(set(assigned)) == study.count_images()["completed"] == 16
    record = study.get_record("0")
    reviews = [version for version in record.versions if version.tag == "review"]
    assert len(reviews) == len(study.get_record("1").info) == 64
    assert all(
        np.array_equal(study.labels.mask(record, v), make_block_mask(int(v.user_name)))
        for v in reviews
    )


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True
    )
    if mount.returncode:
        pytest.skip("mounting a small disk needs root; test_crashes.py simulates one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_full_disk_refuses_label_and_keeps_previous_version(small_disk):
    save_image(small_disk / "a.jpg", make_fundus())
    with run_server(small_disk) as server:
        assert server.submit("a", make_block_mask(1)).ok
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(5_000_000))
        refused = server.submit("a", make_block_mask(2))
        assert (refused.status_code, refused.json()["code"]) == (507, "disk_full")
        assert server.request("GET", "/datastore/label", label="a").content == encode_png_bytes(
            make_block_mask(1)
        )
        assert server.request("POST", "/infer/lea_unet_fast", image="a").ok
        (small_disk / "filler").unlink()
        assert server.submit("a", make_block_mask(2)).json()["version"] == 2


def test_start_server_defaults_studies_option(tmp_path):
    command = [Path(sys.executable).with_name("monailabel"), "start_server", "--app", APP_DIRECTORY]
    with run_server(None, "--host", "127.0.0.1", command=command, cwd=tmp_path) as server:
        assert list(server.list_images()) == ["sample"]
    assert (tmp_path / "studies/sample.jpg").is_file()
