"""Evaluation by class and style, and of studies and exports through the command line."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from helpers import make_fundus, make_labelled_study, make_tiny_config, save_image
from retina_vessels import Segmenter
from retina_vessels.cli import app
from retina_vessels.data.sample import Sample
from retina_vessels.evaluation.evaluator import compute_pooled_metrics, evaluate_sample
from retina_vessels.io import encode_label
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.models.serialization import Model, ModelMetadata
from retina_vessels.networks import build_network


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_evaluate_sample_uses_per_class_thresholds_and_annotated_pixels(tmp_path, clean_mask):
    config = make_tiny_config().model_copy(update={"labels": ARTERY_VEIN_SCHEMA})
    # An untrained network outputs about 0.1, so it marks every pixel as artery and none as vein.
    metadata = ModelMetadata(config=config, thresholds=(1 / 128, 0.75))
    Model(build_network(config), metadata).save(tmp_path / "model.safetensors")
    segmenter = Segmenter.load(tmp_path / "model.safetensors", device="cpu:float32")
    is_upper = np.indices(clean_mask.shape)[0] < 250
    masks = np.stack([clean_mask & is_upper, clean_mask & ~is_upper])
    (tmp_path / "label.png").write_bytes(encode_label(masks, ARTERY_VEIN_SCHEMA))
    image_path = save_image(tmp_path / "image.png", make_fundus())
    sample = Sample("set", "image", image_path, tmp_path / "label.png", None, "A")

    artery, vein = evaluate_sample(segmenter, sample, tmp_path)
    assert (artery.class_name, vein.class_name) == ("artery", "vein")
    assert compute_pooled_metrics([artery])["sensitivity"] > 0.99
    assert compute_pooled_metrics([vein])["sensitivity"] == 0
    assert (tmp_path / "set/image_vein_errors.jpg").is_file()

    reviewed = np.zeros_like(clean_mask)
    reviewed[200:300, 200:400] = True
    reviewed_path = save_image(tmp_path / "reviewed.png", reviewed)
    partial = replace(sample, classes=("vein",), reviewed=reviewed_path)
    (vein,) = evaluate_sample(segmenter, partial)
    positive_count = np.count_nonzero(masks[1] & reviewed)
    assert vein.histogram.counts.sum(1).tolist() == [20000 - positive_count, positive_count]


@pytest.mark.parametrize("source", ["study", "export"])
def test_evaluate_command_records_the_style_and_no_interval_for_one_subject(
    tmp_path, source, caplog
):
    label = Segmenter.load(style="fine", device="cpu:float32")(make_fundus()).mask
    make_labelled_study(tmp_path / "study", [label])
    if source == "export":
        run_command("export", "--studies", tmp_path / "study", "--out", tmp_path / "export")
    options = "--style", "fine", "--device", "cpu:float32", "--out", tmp_path / "report"
    assert "fine style" in run_command("evaluate", "--data", tmp_path / source, *options)
    assert "needs at least 2 subjects" in caplog.text
    row = read_rows(tmp_path / "report/pooled.csv")[0]
    assert (row["metric"], float(row["value"])) == ("f1", pytest.approx(1))
    assert [row[key] for key in ("class", "style", "low", "high")] == ["vessels", "fine", "", ""]
    assert read_rows(tmp_path / "report/by_image.csv")[0]["style"] == "fine"
