"""The gain of each version, and the detection of a plateau."""

import pytest

from retina_vessels.learning.improvement import summarize_improvement
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.studies import Study
from retina_vessels.studies.model_store import ModelVersion
from retina_vessels.utils.files import compute_sha256
from servers import create_client


def publish_version(study, label_count, gain, *, is_thorough=True):
    weights_path = study.directory.internal_directory / "candidate.safetensors"
    weights_path.write_bytes(b"weights")
    version = ModelVersion(
        **{"validation": {}, "left_out": {}, "config": {}, "reason": "", "user_name": "lead"},
        model=DEFAULT_MODEL,
        version=len(study.models.list_version_numbers(DEFAULT_MODEL)),
        parent=study.models.get_serving_version(DEFAULT_MODEL),
        promoted=gain > 0,
        metrics={
            "f1_before": 0.8,
            "f1": 0.8 + gain,
            "corrected_f1_before": 0.5,
            "corrected_f1": 0.6,
        },
        training={str(index): 1 for index in range(label_count)},
        thoroughly_validated=is_thorough,
        sha256=compute_sha256(weights_path),
    )
    study.models.publish(version, weights_path)


@pytest.mark.parametrize(
    ("rounds", "expected_gains", "is_plateau"),
    [
        ([], [], False),
        ([(8, -0.01), (16, -0.01)], [-0.01, -0.01], False),
        ([(8, 0.03), (16, -0.01), (24, 0.001)], [0.03, 0.02, 0.031], True),
        ([(8, 0.03), (16, 0.002), (24, 0.002)], [0.03, 0.032, 0.034], False),
        ([(8, 0.03), (8, 0), (9, 0)], [0.03, 0.03, 0.03], False),
    ],
    ids=["none", "too few", "plateau", "still rising", "too few new labels"],
)
def test_summarize_improvement_sums_gains_along_parents(
    tmp_path, rounds, expected_gains, is_plateau
):
    study = Study(tmp_path)
    for label_count, gain in rounds:
        publish_version(study, label_count, gain)
    improvement = summarize_improvement(study.models, DEFAULT_MODEL)
    assert [row.gain for row in improvement.versions] == pytest.approx(expected_gains)
    assert improvement.plateau == is_plateau == ("stopped helping" in improvement.message)


def test_progress_route_uses_the_corrections_of_sparse_labels(tmp_path):
    study = Study(tmp_path)
    publish_version(study, 8, 0.01, is_thorough=False)
    client = create_client(study)
    reply = client.get(f"/versions/{DEFAULT_MODEL}/progress").json()
    assert (reply["metric"], reply["versions"][0]["gain"]) == ("corrected_f1", pytest.approx(0.1))
    assert client.get("/versions/unknown/progress").status_code == 404
