"""The /anatomy routes, and `artery_vein` as the upstream plug-in uses it."""

import base64
import json
import re

import numpy as np
import pytest
import SimpleITK

from anatomy_labels import assert_same_classes, load_anatomy, make_landmarks
from helpers import (
    HEIGHT,
    WIDTH,
    find_longest_branch,
    make_fundus,
    read_study_label,
    save_image,
    save_volume,
)
from retina_vessels import Segmenter
from retina_vessels.anatomy import VesselTopology
from retina_vessels.server.routes.payloads import pack_mask, unpack_mask
from retina_vessels.studies import Study
from retina_vessels.studies.anatomy_labels import VesselClasses
from servers import create_client

SHAPE = HEIGHT, WIDTH
QUERY = {"image": "a"}


@pytest.fixture(scope="module")
def vessels():
    return Segmenter.load(device="cpu")(make_fundus()).mask


@pytest.fixture
def study(tmp_path):
    save_image(tmp_path / "study/a.png", make_fundus(), compress_level=1)
    return Study(tmp_path / "study")


@pytest.fixture
def client(study):
    return create_client(study)


def pack_classes(vessels, masks):
    return {"mask": pack_mask(vessels), "artery": pack_mask(masks[0]), "vein": pack_mask(masks[1])}


def unpack_classes(reply, shape=SHAPE):
    return np.stack([unpack_mask(base64.b64decode(reply[k]), shape) for k in ("artery", "vein")])


def open_anatomy(client, vessels, **fields):
    reply = client.post("/anatomy/open", params=QUERY, json={"mask": pack_mask(vessels)} | fields)
    assert reply.status_code == 200, reply.text
    return reply.json(), unpack_classes(reply.json())


def submit_anatomy(client, vessels, masks, query=None, **fields):
    body = pack_classes(vessels, masks) | {"disc_outline": None, "fovea": None} | fields
    return client.put("/anatomy/label", params=QUERY | (query or {}), json=body)


def submit_file(client, path, names=(), **query):
    label_info = [{"name": name, "idx": index + 1} for index, name in enumerate(names) if name]
    return client.put(
        "/datastore/label",
        params=QUERY | query,
        files={"label": (path.name, path.read_bytes())},
        data={"params": json.dumps({"label_info": label_info})},
    )


def test_click_changes_class_without_rebuilding_topology(client, vessels, monkeypatch):
    reply, masks = open_anatomy(client, vessels)
    assert (reply["source"], reply["label_version"]) == ("model", 0)
    assert all(mask.any() and not (mask & ~vessels).any() for mask in masks)
    x, y = find_longest_branch(vessels)[1]
    monkeypatch.setattr(VesselTopology, "from_mask", None)
    for class_name, expected in (("artery", [1, 0]), (None, [0, 1]), ("unclassified", [0, 0])):
        body = pack_classes(vessels, masks) | {"point": [x, y], "class_name": class_name}
        patch = client.post("/anatomy/class", params=QUERY, json=body).json()
        height, width = patch["shape"]
        box = masks[:, patch["top"] :, patch["left"] :][:, :height, :width]
        changed = unpack_mask(base64.b64decode(patch["pixels"]), (height, width))
        updated = unpack_classes(patch, (height, width))
        assert np.array_equal(changed, (box != updated).any(0))
        box[:] = updated
        assert masks[:, y, x].tolist() == expected


def test_open_keeps_draft_classes_after_vessel_edit(client, vessels):
    earlier = vessels.copy()
    earlier[:, WIDTH // 2 :] = False
    draft = pack_classes(earlier, [earlier, earlier & False])
    draft["classified_mask"] = draft.pop("mask")
    _, (artery, vein) = open_anatomy(client, vessels, **draft)
    assert artery[earlier].all()
    assert not vein[earlier].any()
    assert (artery | vein)[vessels & ~earlier].mean() > 0.3


def test_submitted_anatomy_is_reopened_and_restored(client, study, vessels):
    assert "artery_vein" not in client.get("/info/").json()["trainers"]
    _, masks = open_anatomy(client, vessels)
    masks[:, :100] = False
    disc = make_landmarks().disc
    first = submit_anatomy(client, vessels, masks, disc_outline=disc.vertices, fovea=[330, 280])
    assert first.json() == {"version": 1, "suspect": None}
    second = submit_anatomy(client, vessels, masks[::-1], {"replaces": 0, "client_id": "other"})
    assert "swapped" in second.json()["suspect"]
    assert "kept as version 1" in second.json()["warning"]
    assert open_anatomy(client, vessels)[0]["disc"] is None
    assert client.post("/datastore/label/restore", params=QUERY | {"version": 1}).is_success

    reply, reopened = open_anatomy(client, vessels)
    assert np.array_equal(reopened, masks)
    assert tuple(map(tuple, reply["disc"]["outline"])) == disc.vertices
    assert ([reply["disc"][axis] for axis in "xy"], reply["fovea"]) == ([120, 300], [330, 280])
    assert (reply["source"], reply["label_version"], reply["eye"]) == ("label", 3, "L")
    assert open_anatomy(client, vessels, source="model")[1][:, :100].any()
    history = client.get("/datastore/label/history", params=QUERY).json()
    assert [entry["tag"] for entry in history] == ["anatomy"] * 3
    info = client.get("/info/").json()
    assert ("artery_vein" in info["trainers"], info["datastore"]["completed"]) == (True, 0)


def test_measure_uses_anatomy_label(client, vessels):
    disc = make_landmarks().disc
    masks = [vessels, vessels & False]
    submit_anatomy(client, vessels, masks, disc_outline=disc.vertices, fovea=[330, 280])
    row = client.get("/measure/", params=QUERY).json()
    assert (row["disc_x"], row["fovea_x"], row["detected_eye"]) == (120, 330, "L")
    assert row["artery_vessel_density"] == pytest.approx(row["vessel_density"], rel=0.05)


def test_open_selects_spots_around_draft_disc(client, vessels):
    draft = pack_classes(vessels, np.zeros((2, *SHAPE), bool))
    draft["classified_mask"] = draft.pop("mask")
    disc = make_landmarks(centre=(200, 120)).disc
    spots = open_anatomy(client, vessels, disc_outline=disc.vertices, **draft)[0]["spots"]
    assert spots
    assert all(np.hypot(spot["x"] - 200, spot["y"] - 120) < 2.5 * 88 for spot in spots)


@pytest.mark.parametrize(
    ("fields", "query", "status"),
    [
        ({"fovea": [WIDTH, 0]}, {}, 422),
        ({"disc_outline": [[1e9, 0], [0, 1e9], [0, 0]]}, {}, 422),
        ({"artery": pack_mask(np.zeros((9, 9), bool))}, {}, 422),
        ({}, {"image": "missing"}, 404),
        ({}, {"picture": "replaced"}, 409),
    ],
)
def test_submit_anatomy_rejects_invalid_request(client, study, vessels, fields, query, status):
    reply = submit_anatomy(client, vessels, [vessels, vessels], query, **fields)
    assert reply.status_code == status, reply.text
    assert load_anatomy(study, "a") is None


def test_upstream_submission_is_stored_as_anatomy(client, study, vessels, tmp_path):
    info = client.get("/info/").json()
    assert (list(info["models"]).index("artery_vein"), info["labels"]) == (3, ["vessel"])
    label_vessels = vessels.copy()
    label_vessels[:60] = False
    submit_file(client, save_volume(tmp_path / "vessels.nii.gz", label_vessels), ["vessel"])
    reply = client.post("/infer/artery_vein", params=QUERY | {"output": "image"})
    (tmp_path / "result.nrrd").write_bytes(reply.content)
    (label_map,) = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(tmp_path / "result.nrrd"))
    values = info["models"]["artery_vein"]["labels"]
    assert np.array_equal((label_map > 0) & (label_map != values["disc"]), label_vessels)

    # Slicer exports the vessel model's segment first, and the plug-in counts two scribbles.
    disc = make_landmarks().disc.to_mask(SHAPE)
    label_map[label_map == values["disc"]] = 0
    label_map[disc & ~label_vessels] = values["disc"]
    path = save_volume(tmp_path / "anatomy.nii.gz", label_map + (label_map > 0))
    expected = VesselClasses(open_anatomy(client, label_vessels)[1], label_vessels)
    for names in (["vessel", *values], ["vessel", None, None, *values]):
        assert "vessel label is unchanged" in submit_file(client, path, names).json()["notice"]
        classes, landmarks = load_anatomy(study, "a")
        assert_same_classes(classes, expected)
        assert (landmarks.disc.to_mask(SHAPE) != disc).sum() < 0.02 * disc.sum()
    assert study.get_record("a").labels["final"].number == 1

    only_vessels = save_volume(tmp_path / "vessels.nii.gz", vessels)
    assert submit_file(client, only_vessels, ["vessel", *values]).is_success
    assert np.array_equal(read_study_label(study, "a"), vessels)


@pytest.mark.parametrize(
    ("values", "message"),
    [((3, 3), "expected arteries or veins"), ((2, 4), "found .*cup"), ((2, 9), "values 0, 2, 9")],
)
def test_upstream_submission_rejects_other_segments(client, study, tmp_path, values, message):
    label_map = np.zeros(SHAPE, np.uint8)
    label_map[10:20], label_map[30:40] = values
    path = save_volume(tmp_path / "label.nii.gz", label_map)
    reply = submit_file(client, path, ["vessel", "artery", "disc", "cup"])
    assert reply.status_code == 422
    assert re.search(message, reply.json()["detail"])
    assert not study.get_record("a").versions


def test_label_map_under_anatomy_tag_keeps_landmarks(client, study, vessels, tmp_path):
    submit_anatomy(client, vessels, [vessels, vessels], fovea=[330, 280])
    path = save_image(tmp_path / "map.png", vessels * np.uint8(2))
    assert "hardly any arteries" in submit_file(client, path, tag="anatomy").json()["suspect"]
    classes, landmarks = load_anatomy(study, "a")
    assert (np.array_equal(classes.masks[1], vessels), landmarks.fovea) == (True, (330, 280))


@pytest.mark.parametrize(("model", "tag"), [("lea_unet_fast", "anatomy"), ("artery_vein", "x")])
def test_infer_never_stores_prediction_as_anatomy(client, study, model, tag):
    params = json.dumps({"save_label": True, "label_tag": tag})
    assert client.post(f"/infer/{model}", params=QUERY, data={"params": params}).status_code == 422
    assert not study.get_record("a").versions
