"""The selection of labels, the fine-tuning recipe, and the promotion check."""

import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import make_block_mask, make_fundus, make_labelled_study, save_image
from retina_vessels.config import load_config
from retina_vessels.errors import DataError
from retina_vessels.learning import Retrainer
from retina_vessels.learning.finetuning import data_selection
from retina_vessels.learning.finetuning.data_selection import (
    find_split_leakage,
    list_inherited_records,
    list_submitted_records,
    select_newest_records,
)
from retina_vessels.learning.finetuning.hyperparameters import build_finetuning_config
from retina_vessels.learning.finetuning.promotion import decide_promotion
from retina_vessels.models.registry import (
    DEFAULT_MODEL,
    MODEL_NAMES,
    get_config_path,
    get_weights_path,
)
from retina_vessels.networks import build_network
from retina_vessels.studies.model_store import ModelVersion
from retina_vessels.utils.files import compute_sha256


def make_counts(near_f1, elsewhere_f1):
    """Each argument is (parent, candidate). A tenth as many pixels are near as elsewhere."""
    regions = (near_f1, 1e5), (elsewhere_f1, 1e6)
    return np.array([[[f1 * size, size] for f1 in pair] for pair, size in regions])


def save_label(study, image_id, mask, **options):
    path = save_image(study.directory.internal_directory / "label.png", mask)
    study.labels.save(image_id, path, **{"user_name": "grader"} | options)


def test_decide_promotion_accepts_a_gain_at_corrections_although_overall_f1_falls():
    decision = decide_promotion(make_counts((0.7, 0.8), (1, 0.96)), agreement=0.9)
    assert decision.promoted
    assert decision.metrics["f1"] < decision.metrics["f1_before"]


@pytest.mark.parametrize(
    ("near_f1", "elsewhere_f1", "agreement", "reason"),
    [
        ((0.7, 0.7), (1, 1), 0.9, "no better"),
        ((0.7, 0.9), (1, 0.8), 0.9, "elsewhere it fell"),
        ((0.2, 0.9), (0.2, 0.9), 0.1, "collapsed"),
    ],
)
def test_decide_promotion_rejects_with_a_reason(near_f1, elsewhere_f1, agreement, reason):
    decision = decide_promotion(make_counts(near_f1, elsewhere_f1), agreement)
    assert not decision.promoted
    assert reason in decision.reason


@given(*[st.tuples(st.floats(0, 1), st.floats(0, 1))] * 2, st.floats(0, 1))
def test_decide_promotion_rejects_any_loss_at_corrections(near_f1, elsewhere_f1, agreement):
    counts = make_counts(sorted(near_f1, reverse=True), elsewhere_f1)
    assert not decide_promotion(counts, agreement).promoted


def test_start_reports_the_number_of_missing_labels(tmp_path):
    study = make_labelled_study(tmp_path, [make_block_mask(0), None, None, None, None])
    with pytest.raises(DataError, match="needs 3 more labels"):
        Retrainer(study).start()
    for image_id in "123":
        save_label(study, image_id, make_block_mask(1))
    save_label(study, "4", make_block_mask(1), user_name="lea_unet", tag="original")
    study.set_ungradable("1", "grader")
    assert [record.id for record in list_submitted_records(study)] == ["0", "2", "3"]
    # The only validation label is now ungradable, and the next one is the sixth label.
    with pytest.raises(DataError, match="needs 2 more labels"):
        Retrainer(study).start()
    assert study.jobs.get_latest() is None


def test_select_newest_records_limits_each_split(tmp_path, monkeypatch):
    monkeypatch.setattr(data_selection, "MAX_LABEL_COUNTS", {"training": 2, "validation": 1})
    study = make_labelled_study(tmp_path, [make_block_mask(seed) for seed in range(6)])
    study.labels.restore("0", 1, user_name="grader")
    selected = select_newest_records(list_submitted_records(study))
    assert [record.id for record in selected] == ["0", "4", "5"]


def test_recompressed_copy_gets_the_split_of_its_original(tmp_path):
    study = make_labelled_study(tmp_path, [make_block_mask(0)])
    smaller = cv2.resize(make_fundus() // 4 * 3, (480, 400), interpolation=cv2.INTER_AREA)
    save_image(tmp_path / "copy.jpg", smaller, quality=70)
    save_image(tmp_path / "other.png", make_fundus(1))
    for image_id, shape in (("copy", (400, 480)), ("other", (500, 600))):
        save_label(study, image_id, make_block_mask(1, shape))
    splits = [study.get_record(image_id).split for image_id in ("0", "copy", "other")]
    assert splits == ["training", "training", "validation"]


@pytest.fixture
def leaking_study(tmp_path):
    """A manifest, added after the labels, gives validation image 1 the subject of image 2."""
    study = make_labelled_study(tmp_path, [make_block_mask(0)] * 3)
    assert not find_split_leakage(study, list_submitted_records(study))
    (tmp_path / "manifest.csv").write_text("image,subject\n1,A\n2,A\n")
    study.scan()
    return study


def test_find_split_leakage_names_a_validation_image_of_a_training_subject(leaking_study):
    leakage = find_split_leakage(leaking_study, list_submitted_records(leaking_study))
    assert leakage == {"1": "it shows the same person as 2, which is for training"}
    assert leaking_study.get_record("1").split == "validation"


def test_find_split_leakage_includes_a_deleted_label_that_an_ancestor_used(leaking_study):
    study = leaking_study
    for number, training in ((1, {"2": 1}), (2, {"0": 1})):
        weights_path = study.directory.internal_directory / "candidate.safetensors"
        shutil.copy(get_weights_path(DEFAULT_MODEL), weights_path)
        version = ModelVersion(
            **{"metrics": {}, "validation": {}, "left_out": {}, "config": {}, "reason": ""},
            model=DEFAULT_MODEL,
            version=number,
            parent=number - 1,
            user_name="lead",
            promoted=True,
            training=training,
            sha256=compute_sha256(weights_path),
        )
        study.models.publish(version, weights_path)
    study.labels.delete("2", "final", user_name="lead")
    records = list_submitted_records(study)
    assert not find_split_leakage(study, records)
    inherited = list_inherited_records(study, DEFAULT_MODEL, 2)
    assert list(find_split_leakage(study, inherited + records)) == ["1"]


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_finetuning_config_fits_the_network_and_grows_with_the_labels(model):
    config = load_config(get_config_path(model))
    few, many = (build_finetuning_config(config, count).training for count in (3, 32))
    assert (many.steps, few.teacher, few.final_stage) == (2 * few.steps, None, None)
    assert (few.loss.style_mixing, few.loss.dice) == (0, config.training.loss.dice)
    assert few.patch_size % build_network(config).size_multiple == 0


def test_finetuning_config_weights_sparse_corrections_more():
    config = load_config(get_config_path(DEFAULT_MODEL))
    weights = [
        build_finetuning_config(config, 8, fraction).training.loss.corrected_pixel_weight
        for fraction in (0.6, 0.07, 1e-4)
    ]
    assert weights == [1, pytest.approx(2.8, abs=0.1), 10]
