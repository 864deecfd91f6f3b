"""End-to-end retraining jobs, in real processes."""

import json
import resource
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from monailabel.client import MONAILabelClient

from helpers import COMMAND, compute_f1, make_fundus, make_labelled_study, run_cli, save_image
from retina_vessels.config import read_yaml
from retina_vessels.errors import BusyError, ModelError
from retina_vessels.io import read_mask
from retina_vessels.learning import Retrainer
from retina_vessels.learning.finetuning import hyperparameters
from retina_vessels.learning.style_selection import StyleSelection, StyleState
from retina_vessels.models.registry import CONFIG_DIRECTORY
from retina_vessels.studies import Study
from retina_vessels.utils.files import write_atomically
from retraining_jobs import retrain_in_process
from servers import invoke_command, run_server, wait_until

MODEL = "lea_unet_fast"
STEPS = 40
WORKER_MODULE = "retina_vessels.learning.finetuning.worker"
FORMAT_1_STUDY = Path(__file__).parents[1] / "fixtures" / "format_1" / "study"


@pytest.fixture
def study(tmp_path, bold_labels):
    return make_study(tmp_path / "study", bold_labels[:4])


@pytest.fixture(scope="module")
def retrained(tmp_path_factory, bold_labels):
    """Retrained by the command line, with a mirrored label in each split."""
    labels = [np.fliplr(label) if n in (1, 2) else label for n, label in enumerate(bold_labels)]
    root = tmp_path_factory.mktemp("retrained")
    make_study(root, labels)
    return root, run_cli("retrain", "--studies", root, "--steps", STEPS)


@pytest.fixture
def copied_study(retrained, tmp_path):
    return Study(shutil.copytree(retrained[0], tmp_path / "copied_study"))


def make_study(root, labels):
    """The style is already selected, so version 1 is the first retrained one."""
    study = make_labelled_study(root, labels)
    selection = StyleSelection(style="medium", image_id="0", label_version=1, f1_by_style={})
    content = StyleState(selection=selection).model_dump_json().encode()
    write_atomically(study.directory.internal_directory / "models" / "style.json", content)
    return study


def wait_for_worker(parent_pid):
    def list_workers():
        children = psutil.Process(parent_pid).children()
        return [child for child in children if WORKER_MODULE in child.cmdline()]

    return wait_until(list_workers)[0]


def has_ended(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_server_retrains_promotes_restarts_and_rolls_back(tmp_path, bold_labels):
    root, held_out_label = tmp_path / "study", bold_labels[5]
    make_study(root, [None] * 6)

    def run_inference(image="5"):
        path, params = client.infer(MODEL, image, {})
        return read_mask(tmp_path / path), params["model_version"]

    with run_server(root) as server:
        client = MONAILabelClient(server.url, str(tmp_path), client_id="lead")
        assert list(client.info()["trainers"]) == [MODEL, "lea_unet", "dau2net"]
        assert "needs 4 more" in server.request("POST", f"/train/{MODEL}").json()["detail"]
        for image in range(4):
            run_inference(str(image))
            assert server.submit(str(image), bold_labels[image]).ok
        pretrained_mask, _ = run_inference()

        assert client.train_start(MODEL, {"steps": STEPS})["status"] == "RUNNING"
        second = server.request("POST", "/train/dau2net")
        assert (second.status_code, "lead is retraining" in second.text) == (429, True)
        assert "lead is retraining" in run_cli("retrain", "--studies", root).stderr
        assert run_inference()[1] == 0
        wait_until(lambda: not client.train_status(check_if_running=True), seconds=300)
        assert client.train_status()["promoted"], client.train_status()
        retrained_mask, version = run_inference()
        assert version == 1
        assert (
            compute_f1(retrained_mask, held_out_label)
            > compute_f1(pretrained_mask, held_out_label) + 0.05
        )
        assert client.info()["train_stats"][MODEL]["best_metric"] > 0.8

    with run_server(root) as server:
        client = MONAILabelClient(server.url, str(tmp_path), client_id="lead")
        assert np.array_equal(run_inference()[0], retrained_mask)
        assert server.request("POST", f"/versions/{MODEL}/rollback").json()["version"] == 0
        assert np.array_equal(run_inference()[0], pretrained_mask)
        assert server.request("POST", f"/versions/{MODEL}/rollback").status_code == 409
        assert server.request("PUT", f"/versions/{MODEL}", version=7).status_code == 404
        assert server.request("PUT", f"/versions/{MODEL}", version=1).ok
        assert [v["serving"] for v in server.request("GET", "/versions/", model=MODEL).json()] == [
            False,
            True,
        ]

        # The upstream plug-in's progress bar reads the first trainer, whichever one runs.
        client.train_start("lea_unet", {})
        wait_until(lambda: client.info()["train_stats"][MODEL]["epoch"], seconds=120)
        stats = client.info()["train_stats"][MODEL]
        assert (stats["model"], stats["total_epochs"]) == ("lea_unet", 100)
        worker = wait_for_worker(server.process.pid)
        server.process.kill()
        wait_until(lambda: has_ended(worker), seconds=20)
    assert "cut off" in Study(root).jobs.get_latest().message
    assert Study(root).models.list_version_numbers("lea_unet") == [0]


def test_retrain_names_wrong_labels_and_uses_the_others(retrained, copied_study):
    _, result = retrained
    assert "Version 1 of lea_unet_fast now serves" in result.stdout, result.stderr
    assert "1 (its label is mirrored left to right); 2 (its" in result.stdout
    version = copied_study.models.read_version(MODEL, 1)
    assert (list(version.training), list(version.validation)) == (["0", "3", "4"], ["5"])
    assert version.steps == version.planned_steps == version.config["training"]["steps"] == STEPS
    assert "time limit" not in version.reason


def test_copied_study_serves_its_retrained_model(copied_study, tmp_path, photo_file, clean_mask):
    root = copied_study.directory.root
    output = invoke_command("segment", photo_file, "--out", tmp_path / "out", "--studies", root)
    assert "by lea_unet_fast version 1" in output
    assert read_mask(tmp_path / "out/photo_vessels.png").sum() > 1.15 * clean_mask.sum()
    assert "Version 0" in invoke_command("rollback", "--studies", root)
    output = invoke_command("versions", "--studies", root, "--pick", 1)
    assert "1 (serves)" in output
    assert "Version 1 has changed F1 by +0." in output


def test_damaged_weights_never_serve_and_can_be_rolled_back(copied_study):
    path = copied_study.models.weights(MODEL)
    path.write_bytes(path.read_bytes()[:-2] + b"\1\1")
    with pytest.raises(ModelError, match="roll back"):
        copied_study.models.weights(MODEL)
    assert copied_study.models.roll_back(MODEL) == 0


def test_publish_does_not_promote_over_a_changed_serving_version(copied_study, tmp_path):
    stale_version = copied_study.models.read_version(MODEL, 1).model_copy(
        update={"version": 2, "parent": 1}
    )
    weights = shutil.copy(
        copied_study.models.weights(MODEL),
        copied_study.directory.internal_directory / "stale_version.safetensors",
    )
    copied_study.models.roll_back(MODEL)
    assert not copied_study.models.publish(stale_version, weights).promoted
    assert (
        copied_study.models.get_serving_version(MODEL),
        copied_study.models.list_version_numbers(MODEL),
    ) == (
        0,
        [0, 1, 2],
    )


def test_job_fails_if_all_labels_are_wrong(tmp_path, bold_labels):
    study = make_study(tmp_path, [~bold_labels[0], *bold_labels[2:5]])
    job = Retrainer(study).run()
    assert (job.status, list(job.left_out)) == ("ERROR", ["0", "1", "2", "3"])
    assert study.models.list_version_numbers(MODEL) == [0]


def test_job_stores_but_does_not_promote_a_version_without_gain(tmp_path, segmenter, bold_labels):
    thin = segmenter(make_fundus(1)).probability > 0.9
    study = make_study(tmp_path, [bold_labels[0], thin, *bold_labels[2:4]])
    job = Retrainer(study, "cpu:float32").run(steps=15)
    assert (job.status, job.version, job.promoted) == ("DONE", 1, False)
    assert "no better" in study.models.read_version(MODEL, 1).reason
    assert study.models.get_serving_version(MODEL) == 0


def test_job_reports_a_stop_from_another_process_and_a_killed_worker(study):
    retrainer = Retrainer(study)
    retrainer.start()
    worker = wait_for_worker(None)
    with pytest.raises(BusyError):
        Retrainer(Study(study.directory.root)).start()
    assert "was stopped" in run_cli("retrain", "--studies", study.directory.root, "--stop").stdout
    assert has_ended(worker)

    retrainer.start()
    wait_for_worker(None).kill()
    assert "killed" in retrainer.wait().message
    assert study.models.list_version_numbers(MODEL) == [0]
    assert not study.jobs.scratch.exists()


def test_job_publishes_nothing_on_a_full_disk(study):
    result = subprocess.run(
        [*COMMAND, "retrain", "--studies", study.directory.root, "--steps", "1"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
    )
    assert (result.returncode, "the disk is full" in result.stderr) == (1, True)
    assert study.models.list_version_numbers(MODEL) == [0]


def test_server_scores_assigns_and_retrains_automatically(tmp_path, bold_labels):
    root = tmp_path / "study"
    study = make_study(root, [*bold_labels[:3], None, None])
    save_image(root / "blank.png", make_fundus() * 0)
    with run_server(root, "--retrain-every", 4) as server:
        wait_until(
            lambda: len(study.queue.list_scores()) == 5 and study.count_images()["flagged"] == 1
        )
        client = MONAILabelClient(server.url, str(tmp_path))
        worst = max(
            (s for s in study.queue.list_scores() if not s.is_assigned), key=lambda s: s.uncertainty
        )
        assert client.next_sample("uncertainty", {})["id"] == worst.id
        assert study.jobs.get_latest() is None
        assert server.submit("3", bold_labels[3]).ok
        assert wait_until(study.jobs.get_running).user_name == "the server"
        assert client.train_stop()["status"] == "STOPPED"
        assert json.loads(server.request("DELETE", "/train/").text) == {}


def test_close_stops_the_job_and_joins_its_threads(study):
    retrainer = Retrainer(study)
    retrainer.start()
    worker = wait_for_worker(None)
    retrainer.close()
    assert has_ended(worker)
    assert "retraining" not in [thread.name for thread in threading.enumerate()]
    assert retrainer.get_latest_job().status == "STOPPED"


def test_time_limit_reports_the_steps_that_ran(study, monkeypatch):
    recipes = read_yaml(CONFIG_DIRECTORY / "retraining.yaml")
    recipes[MODEL]["minutes"] = 1e-6
    monkeypatch.setattr(hyperparameters, "read_yaml", lambda _: recipes)
    version = retrain_in_process(study)
    assert version.steps == 1 < version.planned_steps
    assert f"ran only 1 of its {version.planned_steps} steps" in version.reason
    output = invoke_command("versions", "--studies", study.directory.root)
    assert f"1 of {version.planned_steps}" in output


def test_retraining_continues_from_a_format_1_version(study):
    models_directory = study.directory.internal_directory / "models"
    shutil.copytree(FORMAT_1_STUDY / "_study/models", models_directory, dirs_exist_ok=True)
    retrain_in_process(study, steps=2)
    assert study.models.read_version(MODEL, 2).parent == 1
