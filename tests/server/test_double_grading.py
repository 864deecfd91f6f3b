"""Masked double grading, through the HTTP interface."""

import base64
import io
import json
import math
import zipfile

import numpy as np
import pytest

from helpers import (
    HEIGHT,
    WIDTH,
    encode_png_bytes,
    make_block_mask,
    make_fundus,
    make_labelled_study,
    read_study_label,
    save_image,
)
from retina_vessels.errors import ConflictError, DataError, StudyError
from retina_vessels.learning import Retrainer
from retina_vessels.learning.finetuning.data_selection import count_vessel_labels
from retina_vessels.pipelines.double_grading import adjudicate_image
from retina_vessels.server.routes.payloads import pack_mask, unpack_mask
from retina_vessels.studies import Study
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.landmarks import Landmarks
from retina_vessels.studies.masking import list_visible_versions, mask_record
from servers import assign_next, create_client, invoke_command, open_image, submit_mask


@pytest.fixture
def study(tmp_path, bold_labels):
    """Its one photograph has a first label by `grader`, and awaits the second."""
    study = make_labelled_study(tmp_path, bold_labels[:1])
    study.double_grading.set_fraction(1)
    return study


def test_second_grader_gets_the_first_label_from_no_route(study, bold_labels, clean_mask):
    classes = VesselClasses(np.stack([bold_labels[0], ~bold_labels[0]]), bold_labels[0])
    landmarks = Landmarks(None, None)
    study.anatomy.save_classes(study.get_record("0"), classes, landmarks, user_name="grader")
    client = create_client(study)

    def list_sources(user_name):
        """Return the routes that answer from the first grader's labels."""
        query = {"image": "0", "label": "0", "client_id": user_name}

        def get(path, **further):
            return client.get(path, params=query | further)

        anatomy = client.post("/anatomy/open", params=query, json={"mask": pack_mask(clean_mask)})
        listing = get("/datastore/", output="all").json()["objects"]["0"]["labels"]
        dataset = zipfile.ZipFile(io.BytesIO(get("/datastore/dataset").content))
        about, _ = open_image(client, "0", user_name)
        sources = {
            "open": about["labelled_by"] == "grader" or about["anatomy_version"],
            "download": get("/datastore/label").content == encode_first_label(),
            "version": get("/datastore/label", version=1).is_success,
            "anatomy file": get("/datastore/label", tag="anatomy").is_success,
            "info": get("/datastore/label/info").json().get("who") == "grader",
            "history": "grader" in get("/datastore/label/history").text,
            "listing": "grader" in str(listing),
            "datalist": get("/datastore/", output="train").json(),
            "dataset": "masks/0_vessels.png" in dataset.namelist(),
            "measure": get("/measure/").json().get("label_version") == 1,
            "anatomy": anatomy.json()["source"] == "label",
        }
        return [name for name, is_source in sources.items() if is_source]

    def encode_first_label():
        return study.labels.read_content(*study.labels.current("0"))

    def classify_vessels(user_name):
        data = {"params": json.dumps({"client_id": user_name})}
        query = {"image": "0", "output": "image"}
        return client.post("/infer/artery_vein", params=query, data=data).content

    assert len(list_sources("grader")) == 11
    assert list_sources("bob") == []
    assert classify_vessels("bob") != classify_vessels("grader")
    assert client.get("/datastore/label", params={"label": "0"}).status_code == 404
    assert client.get("/double-grading/pair", params={"image": "0"}).status_code == 404
    assert submit_mask(client, "0", clean_mask, "bob", tag="anatomy").is_client_error

    assert submit_mask(client, "0", clean_mask, "bob").json()["tag"] == "final.second"
    assert list_sources("bob") == []
    assert np.array_equal(open_image(client, "0", "bob")[1]["label"] > 0, clean_mask)
    query = {"label": "0", "tag": "final.second", "client_id": "grader"}
    assert client.get("/datastore/label", params=query).status_code == 404


@pytest.mark.parametrize("decision", ["second", "merged"])
def test_lead_adjudicates_after_the_second_grader(study, bold_labels, decision):
    tokens = {name: study.accounts.add(name, "grader") for name in ("grader", "bob", "eve")}
    tokens["lead"] = study.accounts.add("lead", "lead")
    client = create_client(study)

    def log_in(name):
        client.headers["Authorization"] = f"Bearer {tokens[name]}"
        return client

    assert assign_next(log_in("grader"), "random") == {"awaiting_other_grader": 1}
    assert assign_next(log_in("bob"), "regions")["task"] == "second"
    assert assign_next(log_in("eve"), "random") == {"held_by_others": 1}
    # With accounts, the claimed name is ignored.
    about, masks = open_image(log_in("bob"), "0", "grader", regions=True)
    assert (about["second_grading"], about["regions"], "label" in masks) == (True, [], False)
    second = bold_labels[0].copy()
    second[200:260, 300:380] = False
    assert submit_mask(client, "0", second, tag="final.second").status_code == 422
    assert "warning" not in submit_mask(client, "0", second, replaces=0).json()
    assert assign_next(client, "random") == {}
    for path in ("/double-grading/", "/double-grading/pair", "/double-grading/agreement"):
        assert client.get(path, params={"image": "0"}).status_code == 403
    assert np.array_equal(read_study_label(study, "0"), bold_labels[0])

    pending = log_in("lead").get("/double-grading/").json()["awaiting_adjudication"]
    assert pending == [{"image": "0", "first_by": "grader", "second_by": "bob"}]
    pair = client.get("/double-grading/pair", params={"image": "0"}).json()
    packed = base64.b64decode(pair["second"]["mask"])
    assert np.array_equal(unpack_mask(packed, (HEIGHT, WIDTH)), second)
    assert pair["f1"] == pytest.approx(
        2 * second.sum() / (second.sum() + bold_labels[0].sum()), 1e-4
    )
    assert pair["differences"]
    assert all(300 <= box["x"] < 380 and 200 <= box["y"] < 260 for box in pair["differences"])

    expected, path = second, "/double-grading/adjudication"
    options = {"params": {"image": "0", "choice": decision}}
    if decision == "merged":
        expected = second | (bold_labels[0] & (np.arange(WIDTH) < 340))
        options = {"params": {"image": "0"}, "files": {"label": encode_png_bytes(expected)}}
    assert client.put(path, params={"image": "0"}).status_code == 422
    assert client.put(path, **options).json()["version"] == 3
    assert np.array_equal(read_study_label(study, "0"), expected)
    assert client.get("/double-grading/").json()["adjudicated"] == 1
    assert not open_image(log_in("bob"), "0")[0]["second_grading"]
    if decision == "merged":
        output = invoke_command("status", "--studies", study.directory.root)
        rows = [line.split() for line in output.splitlines()]
        assert ["bob", "1", f"{pair['f1']:.3f}"] in rows
        assert ["vessel_density", "1"] in rows


def test_agreement_by_measure_has_the_bias_of_the_second_grader(tmp_path, bold_labels):
    study = make_labelled_study(tmp_path, bold_labels[:3])
    study.double_grading.set_fraction(1)
    with pytest.raises(DataError, match="awaits its second grader"):
        Retrainer(study).start()
    for index in range(3):
        mask = bold_labels[index] & (np.arange(WIDTH) < WIDTH // 2)
        study.labels.save(str(index), save_image(tmp_path / "_study/l.png", mask), user_name="bob")
    client = create_client(study)
    report = client.get("/double-grading/agreement").json()
    assert [(row["name"], row["pair_count"]) for row in report["graders"]] == [
        ("bob", 3),
        ("grader", 3),
    ]
    density = next(row for row in report["measures"] if row["name"] == "vessel_density")
    assert density["pair_count"] == 3
    assert density["bias"] < -0.01
    assert client.get("/double-grading/agreement").json() == report


@pytest.fixture
def small_study(tmp_path):
    """Its one photograph is too small for a model, and has the first label of `save_label`."""
    save_image(tmp_path / "0.png", make_fundus()[200:220, 290:310])
    study = Study(tmp_path)
    study.double_grading.set_fraction(1)
    save_label(study, 1, "ann")
    return study


def save_label(study, seed, user_name, **options):
    path = save_image(study.directory.root / "_study/label.png", make_block_mask(seed, (20, 20)))
    return study.labels.save("0", path, user_name=user_name, **options)


def test_masked_label_never_replaces_the_first_one(small_study):
    study = small_study
    for user_name in ("bob", "eve"):
        study.labels.record_opened("0", study.load_image(study.get_record("0")), user_name)
    study.double_grading.set_fraction(0)
    assert save_label(study, 2, "bob").tag == "final.second"
    with pytest.raises(ConflictError, match="kept as version 3"):
        save_label(study, 3, "eve")
    with pytest.raises(ConflictError, match="adjudicate it instead"):
        study.labels.restore("0", 2, user_name="lead")
    study.labels.delete("0", "final", user_name="bob")
    assert study.labels.current("0")[1].number == 1
    assert study.double_grading.count_awaiting_second() == 1
    study.set_removed("0", True)
    record = study.get_record("0", include_removed=True)
    assert list_visible_versions(mask_record(record, "dan")) == []


def test_later_corrections_are_adjudicated_but_leave_the_agreement(small_study):
    study = small_study
    study.queue.prioritize_images(["0"])
    assert count_vessel_labels(study) == 0
    save_label(study, 2, "bob")
    assert count_vessel_labels(study) == 1
    assert [study.assign_next_image("first", name) for name in ("bob", "ann")] == [None, "0"]
    save_label(study, 3, "ann")
    save_label(study, 4, "bob")
    with pytest.raises(ConflictError, match=r"found \(3, 4\)"):
        adjudicate_image(study, "0", "first", "lead", versions=(1, 2))
    adjudicate_image(study, "0", "first", "lead", versions=(3, 4))
    assert np.array_equal(read_study_label(study, "0"), make_block_mask(3, (20, 20)))
    ((_, pair),) = study.double_grading.get_status().pairs
    assert (pair.first.number, pair.second.number, pair.is_adjudicated) == (1, 2, True)
    study.set_ungradable("0", "bob")
    assert [record.id for record in study.double_grading.get_status().ungradable] == ["0"]


def test_set_fraction_applies_to_present_and_future_labels(tmp_path):
    for index in range(12):
        save_image(tmp_path / f"{index}.png", make_fundus()[index : index + 20, 290:310])
    study = Study(tmp_path)
    label = save_image(tmp_path / "_study/label.png", make_block_mask(0, (20, 20)))

    def count_awaiting():
        return len(study.double_grading.get_status().awaiting_second)

    for index in range(12):
        if index == 4:
            assert count_awaiting() == 0
            Study(tmp_path).double_grading.set_fraction(0.25)
        study.labels.save(str(index), label, user_name="ann")
        assert index < 4 or abs(count_awaiting() - (index + 1) / 4) < 1
    (tmp_path / "_study/index.sqlite").unlink()
    study = Study(tmp_path)
    assert len({study.assign_next_image("first", "bob") for _ in range(5)}) == 3
    assert "0 await a second grader" in invoke_command("double-grade", 0, "--studies", tmp_path)
    assert (count_awaiting(), study.assign_next_image("first", "bob")) == (0, None)
    for invalid in (-0.1, 20, math.nan):
        with pytest.raises(StudyError, match="from 0 to 1"):
            study.double_grading.set_fraction(invalid)
