"""The label check, quality flags, styles and image assignment, over HTTP."""

import io
import json
import zipfile

import cv2
import numpy as np
import pytest

from helpers import encode_png_bytes, make_fundus, save_image
from retina_vessels import Segmenter, measure
from retina_vessels.errors import ModelError
from retina_vessels.models.registry import DEFAULT_MODEL, STYLES
from retina_vessels.server.routes.payloads import pack_mask
from retina_vessels.studies import Study
from servers import create_client


@pytest.fixture
def api(tmp_path):
    save_image(tmp_path / "eye.png", make_fundus(), compress_level=1)
    return create_client(Study(tmp_path))


def submit_label(api, mask, image="eye"):
    files = {"label": encode_png_bytes(np.ascontiguousarray(mask))}
    return api.put("/datastore/label", params={"image": image}, files=files).json()


def open_image(api, image="eye", **query):
    reply = api.post("/editing/open", params={"image": image, **query})
    return json.loads(zipfile.ZipFile(io.BytesIO(reply.content)).read("about.json"))


def infer_params(api, image="eye", **params):
    query, data = {"image": image, "output": "json"}, {"params": json.dumps(params)}
    return api.post(f"/infer/{DEFAULT_MODEL}", params=query, data=data).json()


def test_submit_accepts_matching_label(api, clean_mask):
    assert submit_label(api, clean_mask)["suspect"] is None
    assert api.get("/measure/", params={"image": "eye"}).json()["status"] == "ok"


@pytest.mark.parametrize("fault", ["mirrored", "other photograph", "noise", "single stroke"])
def test_suspect_label_is_stored_and_reported(api, clean_mask, segmenter, fault):
    stroke = np.zeros_like(clean_mask)
    stroke[250:256, 100:500] = True
    mask = {
        "mirrored": np.fliplr(clean_mask),
        "other photograph": segmenter(make_fundus(3)).mask,
        "noise": np.random.default_rng(0).random(clean_mask.shape) < 0.1,
        "single stroke": stroke,
    }[fault]
    draft = api.post("/measure/", params={"image": "eye"}, json={"mask": pack_mask(mask)}).json()
    reason = submit_label(api, mask)["suspect"]

    assert reason
    assert api.head("/datastore/label", params={"image": "eye"}).is_success
    assert reason in draft["status"]
    assert reason in api.get("/measure/", params={"image": "eye"}).json()["status"]
    restored = api.post("/datastore/label/restore", params={"image": "eye", "version": 1})
    assert restored.json() == {"version": 2, "suspect": reason}


@pytest.mark.parametrize(("style", "expected_call_count"), [(None, 1), ("bold", 2)])
def test_edit_and_submit_reuse_results_of_open(
    api, clean_mask, monkeypatch, style, expected_call_count
):
    """In another style than the label check's, opening also computes the check's reference."""
    calls, original_call = [], Segmenter.__call__
    monkeypatch.setattr(
        Segmenter, "__call__", lambda *a, **k: calls.append(None) or original_call(*a, **k)
    )
    query = {"image": "eye", "style": open_image(api, style=style)["style"]}
    assert len(calls) == expected_call_count
    clicks = {"start": (200, 200), "end": (260, 150)}
    assert api.post("/editing/trace", params=query, json=clicks).is_success
    assert api.post("/measure/", params=query, json={"mask": pack_mask(clean_mask)}).is_success
    assert submit_label(api, clean_mask)["version"] == 1
    assert len(calls) == expected_call_count


def test_trace_passes_through_waypoints(api):
    def trace_height(waypoints):
        body = {"start": (200, 250), "end": (260, 250), "waypoints": waypoints}
        return api.post("/editing/trace", params={"image": "eye"}, json=body).json()["shape"][0]

    assert trace_height([]) < 120 < trace_height([(230, 100)])


def test_submit_succeeds_when_label_check_fails(api, clean_mask, monkeypatch):
    def raise_model_error(*_, **__):
        raise ModelError("damaged weights")

    monkeypatch.setattr(Segmenter, "load", raise_model_error)
    reply = submit_label(api, clean_mask)
    assert (reply["version"], reply["suspect"]) == (1, None)
    assert "could not be checked: damaged weights" in reply["warning"]


def test_quality_flags_equal_measure_status(api, tmp_path, segmenter):
    path = save_image(tmp_path / "blurred.png", cv2.GaussianBlur(make_fundus(), (0, 0), 3))
    expected_status = measure(path, segmenter=segmenter, force=True).status
    assert expected_status != "ok"
    for describe_image in (open_image, infer_params):
        flags = describe_image(api, "blurred", force=True)["quality_flags"]
        assert "; ".join(flags) == expected_status
        assert describe_image(api)["quality_flags"] == []


def test_info_lists_styles(api):
    models = api.get("/info/").json()["models"]
    assert models[DEFAULT_MODEL]["styles"] == list(STYLES)
    assert models[DEFAULT_MODEL]["default_style"] == infer_params(api)["style"] == "medium"
    assert "styles" not in models["trace"]


def test_style_selects_head_and_is_recorded(api, clean_mask):
    densities = {}
    for style in STYLES:
        assert infer_params(api, style=style)["style"] == style
        assert open_image(api, style=style)["style"] == style
        row = api.get("/measure/", params={"image": "eye", "style": style}).json()
        assert row["style"] == style
        densities[style] = row["vessel_density"]
    expected = measure(make_fundus(), segmenter=Segmenter.load(style="fine", device="cpu"))
    assert densities["fine"] == expected.measures.vessel_density != densities["bold"]

    submit_label(api, clean_mask)
    (entry,) = api.get("/datastore/label/history", params={"image": "eye"}).json()
    assert entry["style"] == STYLES[-1]


def test_first_fresh_label_selects_style_until_rollback(api):
    def get_default_style():
        return api.get("/info/").json()["models"][DEFAULT_MODEL]["default_style"]

    bold_mask = Segmenter.load(style="bold", device="cpu")(make_fundus()).mask
    # Scattered errors along every vessel, as in a label that was drawn afresh.
    label = bold_mask & (np.random.default_rng(0).random(bold_mask.shape) > 0.15)
    assert "notice" not in submit_label(api, np.fliplr(label))
    notice = submit_label(api, label)["notice"]
    style = get_default_style()
    assert f"{style} style" in notice
    assert style == open_image(api)["style"] == "bold"
    assert "notice" not in submit_label(api, label)

    assert api.post(f"/versions/{DEFAULT_MODEL}/rollback").json()["version"] == 0
    assert get_default_style() == "medium"


def test_unknown_style_error_lists_choices(api):
    error = infer_params(api, style="thick")
    assert error["code"] == "not_found"
    assert ", ".join(STYLES) in error["detail"]


def test_next_sample_counts_images_held_by_others(api, clean_mask):
    def request_next(user_name):
        return api.post("/activelearning/first", json={"client_id": user_name}).json()

    assert "held_by_others" not in request_next("first grader")
    assert request_next("second grader") == {"held_by_others": 1}
    submit_label(api, clean_mask)
    assert request_next("second grader") == {}
