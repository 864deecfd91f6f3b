"""No acknowledged label or score is lost, whatever happens to the process or the disk."""

import errno
import itertools
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from helpers import has_label, make_block_mask, read_study_label, save_image, save_volume
from retina_vessels.io import read_mask
from retina_vessels.studies import Study

ROUND_COUNT = int(os.environ.get("KILL_ROUNDS", "8"))
WRITER_SCRIPT = """
import itertools, sys
from pathlib import Path
from retina_vessels.studies import Study
study, files = Study(sys.argv[1]), sorted(Path(sys.argv[2]).iterdir())
for iteration in itertools.count(int(sys.argv[3])):
    study.labels.save("a", files[iteration % len(files)], user_name=str(iteration))
    study.update_info("b", {"score": iteration})
    print(iteration, flush=True)
"""


def assert_consistent(study, root):
    (published,) = root.glob("labels/final/[!.]*")
    assert np.array_equal(read_mask(published), read_study_label(study, "a"))
    assert study.count_images()["completed"] == 1


def test_save_survives_sigkill(root, tmp_path):
    for seed in range(6):
        write, suffix = (save_image, "png") if seed % 3 else (save_volume, "nrrd")
        write(tmp_path / "masks" / f"{seed}.{suffix}", make_block_mask(seed))
    acknowledged, rng = [], random.Random(0)
    for round_index in range(ROUND_COUNT):
        command = [
            sys.executable,
            "-c",
            WRITER_SCRIPT,
            root,
            tmp_path / "masks",
            str(6000 * round_index),
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
            acknowledged.append(int(writer.stdout.readline()))
            time.sleep(rng.uniform(0, 0.15))
            writer.kill()
            acknowledged += map(int, writer.stdout)
        study = Study(root)
        record = study.get_record("a")
        saved = {version.user_name: version for version in record.versions}
        for iteration in acknowledged[-30:]:
            assert np.array_equal(
                study.labels.mask(record, saved[str(iteration)]), make_block_mask(iteration % 6)
            )
        assert saved.keys() >= set(map(str, acknowledged))
        assert any(has_label(study, "a", (acknowledged[-1] + offset) % 6) for offset in (0, 1))
        assert study.get_record("b").info["score"] >= acknowledged[-1]
        assert_consistent(study, root)


class SimulatedCrash(BaseException):
    pass


@pytest.mark.parametrize(
    ("call", "error"), [("replace", SimulatedCrash()), ("fsync", OSError(errno.ENOSPC, "full"))]
)
def test_save_survives_failure_at_every_step(
    study, root, submit_label, tmp_path, monkeypatch, call, error
):
    new = save_volume(tmp_path / "new.nrrd", make_block_mask(2))
    owner = Path if call == "replace" else os
    original = getattr(owner, call)
    for step in itertools.count():
        submit_label(study, "a", 1)
        calls = itertools.count()

        def fail_at_step(*arguments, calls=calls, step=step):
            if next(calls) == step:
                raise error
            return original(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(owner, call, fail_at_step)
            try:
                study.labels.save("a", new, user_name="grader")
                break
            except type(error):
                pass
        study = Study(root)
        # A disk fills while the three files are written, before any is renamed.
        assert has_label(study, "a", 1) or (
            (call == "replace" or step > 2) and has_label(study, "a", 2)
        )
        assert_consistent(study, root)
    assert step >= 4
