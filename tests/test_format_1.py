"""Files written by the format-1 release open without loss."""

import contextlib
import json
import shutil
import sqlite3
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import make_block_mask, read_study_label
from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.data.splits import split_validation
from retina_vessels.learning.finetuning.data_selection import find_split_leakage
from retina_vessels.models.serialization import Model, read_metadata
from retina_vessels.studies import Study
from retina_vessels.training.trainer import Trainer
from retina_vessels.utils.files import get_file_signature

FIXTURES = Path(__file__).parent / "fixtures" / "format_1"
SHAPE = 250, 300
LEAD_TOKEN = "rv_c506ac691d5d900aadac7cdba5c85acf856463bbbe477bcafddc782289022587"


@pytest.fixture(params=["with_index", "without_index"])
def study(request, tmp_path):
    root = shutil.copytree(FIXTURES / "study", tmp_path / "study")
    if request.param == "without_index":
        (root / "_study/index.sqlite").unlink()
    return Study(root)


def test_study_keeps_labels_history_and_metadata(study):
    assert np.array_equal(read_study_label(study, "left"), make_block_mask(2, SHAPE))
    assert np.array_equal(read_study_label(study, "right"), make_block_mask(3, SHAPE))
    record = study.get_record("left")
    first = record.get_version(1)
    assert [version.user_name for version in record.versions] == ["grader", "lead"]
    assert (first.info, first.created_at.date().isoformat()) == ({"note": "first"}, "2027-01-08")
    assert np.array_equal(study.labels.mask(record, first), make_block_mask(1, SHAPE))
    assert np.array_equal(study.labels.load_prediction(record, first), make_block_mask(9, SHAPE))
    assert record.perceptual_hash.startswith("07ffc0e00a04")
    assert (record.split, study.get_record("right").split) == ("training", "validation")
    assert (study.get_metadata(record).subject, study.get_metadata(record).pixel_size_um) == (
        "S1",
        12.5,
    )
    assert study.get_record("right").get_version(1).archived == "1.2.3"
    assert study.get_record("blurred").ungradable.user_name == "grader"
    assert not study.get_record("deleted").labels
    assert not list(study.directory.root.rglob("record.damaged-*"))


def test_study_keeps_accounts_and_retrained_model(study):
    assert study.accounts.find_user_by_token(LEAD_TOKEN).role == "lead"
    version = study.models.read_version("lea_unet_fast", 1)
    assert (version.user_name, version.metrics) == ("lead", {"f1": 0.5})
    assert study.jobs.get_latest().user_name == "lead"
    segmenter = Segmenter.load(weights=study.models.weights, device="cpu:float32")
    assert (segmenter.version, segmenter.threshold) == ("1", 0.5078125)
    assert segmenter(study.directory.root / "left.jpg").mask.any()


def test_index_migration_keeps_holds_scores_and_problems(tmp_path):
    root = shutil.copytree(FIXTURES / "study", tmp_path / "study")
    shutil.copy(root / "unlabelled.jpg", root / "flagged.jpg")
    with contextlib.closing(sqlite3.connect(root / "_study/index.sqlite")) as index, index:
        index.execute(
            "UPDATE images SET (signature, holder, offered, scorer, doubt, look) "
            "= (?, 'grader', ?, 'model', 0.5, x'01') WHERE id = 'unlabelled'",
            (get_file_signature(root / "unlabelled.jpg"), time.time()),
        )
        index.execute(
            "INSERT INTO images (id, key, path, signature, problem) "
            "VALUES ('flagged', 'flagged', 'flagged.jpg', ?, 'it is blank')",
            (get_file_signature(root / "flagged.jpg"),),
        )
    study = Study(root)
    assert study.queue.assign_image("unlabelled", "lead") == "grader"
    assert study.queue.list_scores() == [("unlabelled", 0.5, b"\x01", True)]
    assert "it is blank" in study.list_image_problems()
    assert study.get_record("left").labels["final"].classes == ("vessels",)


def test_upgrade_reattaches_labels_of_swapped_photographs(tmp_path):
    root = shutil.copytree(FIXTURES / "study", tmp_path / "study")
    for source, target in (("left", "t"), ("right", "left"), ("t", "right")):
        (root / f"{source}.jpg").rename(root / f"{target}.jpg")
    # What format 1 then did: each record took the identity of the file at its path.
    paths = [next(root.glob(f"_study/history/{name}_*/record.json")) for name in ("left", "right")]
    records = [json.loads(path.read_text()) for path in paths]
    for path, record, other in zip(paths, records, reversed(records), strict=True):
        identity = {key: other[key] for key in ("signature", "sha256", "fingerprint", "likeness")}
        path.write_text(json.dumps(record | identity))
    for path in root.glob("labels/final/*"):
        path.unlink()
    study = Study(root)
    assert np.array_equal(read_study_label(study, "right.jpg"), make_block_mask(2, SHAPE))
    assert np.array_equal(read_study_label(study, "left.jpg"), make_block_mask(3, SHAPE))


def test_retraining_excludes_validation_eye_of_training_subject(study):
    """Format 1 ignored this title, so these eyes are in different splits."""
    (study.directory.root / "manifest.csv").write_text("image,Subject No\nleft,11\nright,11\n")
    study.scan()
    assert list(find_split_leakage(study, study.list_labelled_records())) == ["right"]


@pytest.mark.parametrize("name", ["lea_unet", "dau2net"])
def test_weights_give_recorded_logits(name):
    model, expected = Model.load(FIXTURES / f"{name}.safetensors"), np.load(FIXTURES / "logits.npz")
    with torch.no_grad():
        logits = model.network(torch.from_numpy(expected["inputs"]))
    np.testing.assert_allclose(logits, expected[name], atol=1e-4)
    assert len(model.metadata.training_image_hashes) == 3


def test_checkpoint_resumes(tmp_path):
    run_directory = shutil.copytree(FIXTURES / "run", tmp_path / "run")
    config = read_metadata(FIXTURES / "lea_unet.safetensors").config
    config = config.with_changes({"training": {"steps": 124}})
    splits = split_validation(find_samples([FIXTURES / "dataset"], "train"), 0.15)
    trainer = Trainer(config, *splits, run_directory, device="cpu")
    assert (trainer.progress.step, len(trainer.progress.epochs)) == (120, 2)
    trainer.run()
    assert trainer.progress.step == 124
