"""The region loop, through the HTTP interface."""

import numpy as np
import pytest

from helpers import HEIGHT, WIDTH, make_labelled_study, read_study_label
from retina_vessels.pipelines.export import export_study
from retina_vessels.studies import Study
from retina_vessels.studies.progress import compute_grader_progress
from retina_vessels.studies.records import PARTIAL, Region, rasterize_regions
from servers import assign_next, create_client, open_image, submit_mask


@pytest.fixture
def study(tmp_path):
    return make_labelled_study(tmp_path / "study", [None])


@pytest.fixture
def client(study):
    return create_client(study)


def parse_regions(entries):
    return [Region(*map(entry.get, Region._fields)) for entry in entries]


def test_partial_label_never_passes_for_a_finished_one(client, study, bold_labels, tmp_path):
    assert next(iter(client.get("/info/").json()["strategies"])) == "regions"
    assert assign_next(client, "regions", "ann")["task"] == "regions"
    assert assign_next(client, "regions", "bob") == {"held_by_others": 1}
    about, _ = open_image(client, "0", "ann", regions=True)
    assert {entry["reason"] for entry in about["regions"]} == {"typical", "uncertain"}
    regions = parse_regions(about["regions"])

    reply = submit_mask(client, "0", bold_labels[0], "ann", reviewed_regions=regions).json()
    assert (reply["tag"], reply["suspect"]) == (PARTIAL, None)
    counts = client.get("/datastore/").json()
    assert (counts["completed"], counts["partly_reviewed"]) == (0, 1)
    assert client.get("/datastore/label", params={"label": "0"}).status_code == 404
    assert client.get("/datastore/", params={"output": "train"}).json() == []
    assert client.get("/measure/", params={"image": "0"}).json()["source"] == "model"
    assert export_study(study, tmp_path / "export").rows == []
    record = study.get_record("0")
    assert record.split == "training"
    assert not record.model_copy(update={"path": "archive/0.dcm"}).awaits_archive
    progress = compute_grader_progress([record])["ann"]
    assert (progress.labels, progress.partial_labels) == (0, 1)

    assert assign_next(client, "regions", "bob") == {"partly_reviewed": 1}
    assert assign_next(client, "worst", "bob")["task"] == "whole"
    assert submit_mask(client, "0", bold_labels[0], "bob").json()["tag"] == "final"
    assert assign_next(client, "regions", "bob") == {}
    assert client.get("/datastore/").json()["partly_reviewed"] == 0
    about, _ = open_image(client, "0", "ann", regions=True)
    assert (about["regions"], about["reviewed_regions"], about["labelled_by"]) == ([], [], "bob")
    reply = submit_mask(client, "0", bold_labels[0], "ann", reviewed_regions=regions).json()
    assert "kept but not used" in reply["warning"]


def test_reviewed_regions_accumulate_and_other_pixels_are_ignored(client, study, bold_labels):
    first, second, *_ = parse_regions(open_image(client, "0", "ann", regions=True)[0]["regions"])
    is_first, is_second = (rasterize_regions([r], (HEIGHT, WIDTH)) for r in (first, second))
    submit_mask(client, "0", bold_labels[0] & is_first, "ann", reviewed_regions=[first])
    # This grader opened the photograph before the first submission.
    submit_mask(client, "0", bold_labels[0] & is_second, "bob", reviewed_regions=[second])
    is_reviewed = is_first | is_second
    assert np.array_equal(read_study_label(study, "0", PARTIAL), bold_labels[0] & is_reviewed)

    about, masks = open_image(client, "0", "ann", regions=True)
    assert parse_regions(about["reviewed_regions"]) == [first, second]
    assert (about["labelled_by"], about["label_version"]) == (None, 2)
    predicted = masks["probability"] >= about["threshold"]
    assert np.array_equal(masks["label"] > 0, np.where(is_reviewed, bold_labels[0], predicted))
    requested = rasterize_regions(parse_regions(about["regions"]), is_reviewed.shape)
    assert requested.any()
    assert not (requested & is_reviewed).any()
    reply = submit_mask(client, "0", bold_labels[0], "ann", [second], replaces=1).json()
    assert "that bob submitted meanwhile" in reply["warning"]


def test_submit_regions_names_a_wrong_region_and_rejects_invalid_ones(client, study, clean_mask):
    for invalid in ([], [[0, 0, WIDTH + 1, 9]], [[0, 0, 0, 9]], [[1, 2, 3]], "all", [[0.5] * 4]):
        assert submit_mask(client, "0", clean_mask, "ann", reviewed_regions=invalid).is_client_error
    assert submit_mask(client, "0", clean_mask, tag=PARTIAL).status_code == 422
    assert not study.get_record("0").versions
    regions = parse_regions(open_image(client, "0", "ann", regions=True)[0]["regions"])
    mask = clean_mask | rasterize_regions(regions[:1], clean_mask.shape)
    suspect = submit_mask(client, "0", mask, "ann", reviewed_regions=regions).json()["suspect"]
    assert [f"({r.x}, {r.y})" in suspect for r in regions] == [True, False, False, False]


def test_rejected_image_comes_first_until_it_is_labelled_again(tmp_path, clean_mask):
    study = make_labelled_study(tmp_path, [clean_mask, None, None])
    client = create_client(study)
    assert Study(tmp_path).queue.prioritize_images(["0"]) == ["0"]
    reply = assign_next(client, "regions", "ann")
    assert (reply["id"], reply["task"]) == ("0", "rejected")
    assert assign_next(client, "first", "bob")["held_by_others"] == 1
    submit_mask(client, "0", clean_mask, "ann")
    assert {study.assign_next_image("first", "ann") for _ in range(3)} == {"2"}
