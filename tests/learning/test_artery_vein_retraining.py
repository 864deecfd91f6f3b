"""Retraining `artery_vein` on anatomy labels."""

import numpy as np
import pytest

from anatomy_labels import save_anatomy
from helpers import make_fundus, make_labelled_study, run_cli
from retina_vessels import AnatomySegmenter
from retina_vessels.errors import DataError
from retina_vessels.learning import Retrainer
from retina_vessels.learning.finetuning.artery_vein import ArteryVeinFineTuning
from retina_vessels.learning.finetuning.promotion import decide_promotion
from retina_vessels.models.registry import ARTERY_VEIN_MODEL as MODEL
from retina_vessels.models.registry import get_weights_path
from retina_vessels.models.serialization import Model
from retina_vessels.studies.anatomy_labels import VesselClasses
from servers import create_client

LABEL_COUNT = 5


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The model's own classes with the top rows changed. The last label has swapped classes."""
    study = make_labelled_study(tmp_path_factory.mktemp("anatomy"), [None] * LABEL_COUNT)
    segmenter = AnatomySegmenter.load(device="cpu")
    for variant in range(LABEL_COUNT):
        anatomy = segmenter(make_fundus(variant))
        masks = anatomy.masks.copy()
        rows = slice(None if variant == LABEL_COUNT - 1 else 100)
        masks[:, rows] = anatomy.masks[::-1, rows]
        save_anatomy(study, str(variant), VesselClasses(masks, anatomy.vessels))
    return study


def test_retrain_stores_version_that_serves_and_rolls_back(study):
    root = study.directory.root
    result = run_cli("retrain", "--studies", root, "--model", MODEL, "--steps", 4)
    assert result.returncode == 0, result.stderr
    version = study.models.read_version(MODEL, 1)
    assert (list(version.training), list(version.validation)) == (["0", "2", "3"], ["1"])
    assert "swapped" in version.left_out["4"]
    assert study.models.get_serving_version(MODEL) == int(version.promoted)
    assert study.models.list_version_numbers("lea_unet_fast") == [0]

    client = create_client(study)

    def get_served_version():
        query = {"image": "0", "output": "json"}
        return client.post(f"/infer/{MODEL}", params=query).json()["model_version"]

    assert client.put(f"/versions/{MODEL}", params={"version": 1}).is_success
    assert get_served_version() == 1
    assert [row["model"] for row in client.get("/versions/").json()].count(MODEL) == 2
    assert client.post(f"/versions/{MODEL}/rollback").json()["version"] == 0
    assert get_served_version() == 0


def test_promotion_prefers_model_that_matches_labels(study, tmp_path):
    pretrained_path, swapped_path = get_weights_path(MODEL), tmp_path / "swapped.safetensors"
    model = Model.load(pretrained_path)
    for parameter in model.network.get_heads()[0].parameters():
        parameter.data.neg_()
    model.metadata.version = 1
    model.save(swapped_path)

    def evaluate_weights(parent, candidate):
        task = ArteryVeinFineTuning(parent, "cpu")
        record = study.get_record("1")
        version = record.get_version(study.anatomy.get_label(record).number)
        prepared = task.write_sample(study, record, version, tmp_path / "sample")
        return task.evaluate_weights(candidate, [prepared.sample])

    assert "collapsed" in evaluate_weights(pretrained_path, swapped_path).reason
    assert "no better" in evaluate_weights(pretrained_path, pretrained_path).reason
    assert evaluate_weights(swapped_path, pretrained_path).promoted


def test_decide_promotion_applies_loss_limit():
    counts = np.array([[[0, 200], [100, 200]], [[10_000, 10_000], [9_700, 10_000]]])
    assert decide_promotion(counts, 1).promoted
    assert decide_promotion(counts, 1, max_loss_elsewhere=0).regressed_outside_corrections


def test_retrainer_requires_anatomy_labels(tmp_path, bold_labels):
    study = make_labelled_study(tmp_path, bold_labels[:4])
    with pytest.raises(DataError, match="more anatomy labels"):
        Retrainer(study).start(MODEL)
