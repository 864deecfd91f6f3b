"""A study selects its style from its first label that was drawn afresh."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from torch.nn import Conv2d

from helpers import compute_f1, make_fundus, make_labelled_study, save_image
from retina_vessels import Segmenter
from retina_vessels.io import encode_nrrd
from retina_vessels.learning import Retrainer
from retina_vessels.learning.style_selection import read_style_state, select_style_from_study
from retina_vessels.models import registry
from retina_vessels.models.registry import DEFAULT_MODEL, MODEL_NAMES, STYLES
from retina_vessels.models.serialization import Model, read_metadata
from retina_vessels.studies import Study

FORMAT_1_STUDY = Path(__file__).parents[1] / "fixtures" / "format_1" / "study"


@pytest.fixture(scope="module", autouse=True)
def pretrained_weights(tmp_path_factory):
    """Each model is the default one, with heads that differ from `medium` by a known bias."""
    directory = tmp_path_factory.mktemp("weights")
    shutil.copytree(registry.WEIGHTS_DIRECTORY, directory, dirs_exist_ok=True)
    model = Model.load(registry.get_weights_path(DEFAULT_MODEL))
    heads = dict(zip(STYLES, model.network.get_heads(), strict=True))
    for style, bias in (("fine", -1.5), ("bold", 1.5)):
        heads[style].load_state_dict(heads["medium"].state_dict())
        *_, logit_layer = (layer for layer in heads[style].modules() if isinstance(layer, Conv2d))
        logit_layer.bias.data += bias
    for name in MODEL_NAMES:
        config = model.metadata.config.with_changes({"name": name})
        metadata = model.metadata.model_copy(update={"config": config})
        Model(model.network, metadata).save(directory / f"{name}.safetensors")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(registry, "WEIGHTS_DIRECTORY", directory)
        yield


@pytest.fixture(scope="module")
def segmenters(pretrained_weights):
    return {style: Segmenter.load(style=style, device="cpu:float32") for style in STYLES}


@pytest.fixture(scope="module")
def draw_label(segmenters):
    def draw_displaced_mask(style, variant=0):
        """A smooth random displacement makes every outline differ from the prediction's."""
        result = segmenters[style](make_fundus(variant))
        height, width = result.mask.shape
        noise = np.random.default_rng(variant).normal(0, 0.8, (50, 60, 2))
        grid = np.dstack(np.meshgrid(range(width), range(height)))
        coordinates = (grid + cv2.resize(noise, (width, height))).astype(np.float32)
        displaced = cv2.remap(result.probability, coordinates, None, cv2.INTER_NEAREST)
        return displaced >= result.threshold

    return draw_displaced_mask


def correct_locally(mask):
    corrected = mask.copy()
    corrected[100:200, 150:300] = False
    corrected[300:306, 200:400] = True
    return corrected


def list_serving_versions(study):
    return [study.models.get_serving_version(name) for name in MODEL_NAMES]


@pytest.mark.parametrize("style", ["fine", "bold"])
def test_select_style_publishes_a_version_of_each_model(tmp_path, draw_label, segmenters, style):
    study = make_labelled_study(tmp_path, [draw_label(style)])
    assert f"draws in the {style} style" in select_style_from_study(study)
    for name in MODEL_NAMES:
        config = read_metadata(study.models.weights(name)).config
        assert (config.default_style, tuple(config.styles)) == (style, STYLES)
        assert study.models.read_version(name, 1).style == style
    result = Segmenter.load(weights=study.models.weights, device="cpu:float32")(make_fundus(1))
    assert (result.style, result.version) == (style, "1")
    assert np.array_equal(result.mask, segmenters[style](make_fundus(1)).mask)


def test_select_style_keeps_the_first_labels_default_style(tmp_path, draw_label):
    study = make_labelled_study(tmp_path, [draw_label("medium"), draw_label("bold", 1)])
    assert "medium style" in select_style_from_study(study)
    assert select_style_from_study(study) is None
    assert list_serving_versions(study) == [0, 0, 0]


def test_select_style_is_not_repeated_after_a_rollback(tmp_path, draw_label):
    study = make_labelled_study(tmp_path, [draw_label("bold"), draw_label("fine", 1)])
    select_style_from_study(study)
    assert study.models.roll_back(DEFAULT_MODEL) == 0
    assert select_style_from_study(Study(tmp_path)) is None
    assert study.models.list_version_numbers(DEFAULT_MODEL) == [0, 1]
    assert list_serving_versions(study) == [0, 1, 1]


def test_select_style_skips_corrected_and_suspect_labels(tmp_path, draw_label, segmenters):
    labels = [correct_locally(segmenters[s](make_fundus(n)).mask) for n, s in enumerate(STYLES)]
    study = make_labelled_study(tmp_path, [*labels, np.fliplr(draw_label("bold", 3)), None])
    assert select_style_from_study(study) is None
    assert list(read_style_state(study).skipped_labels) == ["0", "1", "2", "3"]

    save_image(tmp_path / "labels/final/4.png", draw_label("fine", 4))
    study = Study(tmp_path)
    assert "fine style (F1 on the label of 4:" in select_style_from_study(study)


def test_select_style_skips_a_prediction_with_raised_sensitivity(tmp_path, segmenter):
    label = correct_locally(segmenter(make_fundus()).probability >= 0.3)
    study = make_labelled_study(tmp_path, [label])
    assert select_style_from_study(study) is None
    assert list(read_style_state(study).skipped_labels) == ["0"]


def test_select_style_skips_a_correction_of_the_recorded_prediction(tmp_path, draw_label):
    study, prediction = make_labelled_study(tmp_path, [None]), draw_label("bold")
    photograph = study.load_image(study.get_record("0"))
    nrrd = encode_nrrd(prediction, photograph.geometry)
    study.labels.record_opened("0", photograph, "grader", nrrd, "dau2net")
    path = save_image(tmp_path / "_study/label.png", correct_locally(prediction))
    study.labels.save("0", path, user_name="grader")
    assert select_style_from_study(study) is None


def test_select_style_leaves_a_retrained_model_unchanged(tmp_path, draw_label):
    study = make_labelled_study(tmp_path, [draw_label("bold")])
    shutil.copytree(FORMAT_1_STUDY / "_study/models", tmp_path / "_study/models")
    expected = study.models.weights(DEFAULT_MODEL).read_bytes()
    assert "of lea_unet, dau2net serves" in select_style_from_study(study)
    assert study.models.weights(DEFAULT_MODEL).read_bytes() == expected


def test_retraining_starts_from_the_selected_style(tmp_path, draw_label, segmenters):
    study = make_labelled_study(tmp_path, [draw_label("fine", variant) for variant in range(4)])
    job = Retrainer(study, "cpu:float32").run(steps=1)
    assert (job.status, job.version) == ("DONE", 2), job.message
    assert study.models.read_version(DEFAULT_MODEL, 2).parent == 1
    tuned = Segmenter.load(study.models.weights(DEFAULT_MODEL, 2), device="cpu:float32")
    mask = tuned(make_fundus()).mask
    assert max(STYLES, key=lambda s: compute_f1(mask, segmenters[s](make_fundus()).mask)) == "fine"
