import hashlib
import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from monailabel.client.client import MONAILabelClientException

from dicom_files import PATIENT_ID, PATIENT_NAME
from helpers import (
    HEIGHT,
    WIDTH,
    compute_f1,
    encode_png_bytes,
    make_block_mask,
    make_fundus,
    save_image,
    save_volume,
)
from retina_vessels.models.registry import MODEL_NAMES
from servers import wait_until

READABLE_IDS = ["plain", "visit 1/Zoë 300.dpi", "turned", "scan", "web", "1.2.840.7", "volume"]


def read_volume_mask(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))[0] == 1


def test_client_round_trip_from_next_sample_to_label_download(client, server, tmp_path, clean_mask):
    info = client.info()
    assert list(info["models"])[:3] == list(MODEL_NAMES)
    assert "config" not in info
    sample = client.next_sample("random", {})
    assert (
        sample["checksum"]
        == "SHA256:" + hashlib.sha256(Path(sample["path"]).read_bytes()).hexdigest()
    )

    for model in MODEL_NAMES:
        assert (info["models"][model]["type"], info["models"][model]["labels"]) == (
            "segmentation",
            {"vessel": 1},
        )
        path, params = client.infer(model, sample["id"], {})
        result = SimpleITK.ReadImage(path)
        assert (result.GetSize(), result.GetPixelID()) == ((WIDTH, HEIGHT, 1), SimpleITK.sitkUInt8)
        assert (Path(path).suffix, params["model"]) == (".nrrd", model)
        assert compute_f1(read_volume_mask(path), clean_mask) > 0.85

    label = save_volume(tmp_path / "label.nii.gz", read_volume_mask(path) ^ make_block_mask(1))
    client.save_label(sample["id"], str(label))
    assert Path(client.download_label(sample["id"], "final")).read_bytes() == label.read_bytes()
    assert (server.study / f"labels/final/{sample['id']}.nii.gz").read_bytes() == label.read_bytes()
    (version,) = server.request("GET", "/datastore/label/history", image=sample["id"]).json()
    assert (version["who"], version["started_from"]) == ("grader", MODEL_NAMES[-1])
    assert server.request("DELETE", "/datastore/label", id=sample["id"], tag="final").ok


@pytest.mark.parametrize("image", READABLE_IDS)
def test_infer_mask_matches_geometry_of_downloaded_image(
    client, server, tmp_path, clean_mask, image
):
    download = server.request("GET", "/datastore/image", image=image)
    suffix = (
        ".nii.gz"
        if image == "volume"
        else Path(download.headers["content-disposition"].strip('"')).suffix
    )
    (tmp_path / f"loaded{suffix}").write_bytes(download.content)
    loaded = SimpleITK.ReadImage(tmp_path / f"loaded{suffix}")
    assert np.abs(SimpleITK.GetArrayFromImage(loaded) - make_fundus().astype(int)).mean() < 2

    path, _ = client.infer("lea_unet_fast", image, {})
    result, corner = SimpleITK.ReadImage(path), (WIDTH - 1, HEIGHT - 1, 0)
    position = loaded.TransformIndexToPhysicalPoint(corner[: loaded.GetDimension()])
    assert result.TransformIndexToPhysicalPoint(corner)[: len(position)] == pytest.approx(position)
    assert compute_f1(read_volume_mask(path), clean_mask) > 0.92


def test_infer_mask_equals_library_mask(client, photo_file, clean_mask):
    assert np.array_equal(
        read_volume_mask(client.infer("lea_unet_fast", "plain", {})[0]), clean_mask
    )
    assert np.array_equal(
        read_volume_mask(client.infer("lea_unet_fast", "", {}, file=str(photo_file))[0]), clean_mask
    )


def test_next_sample_skips_unusable_images(client, server):
    samples = [client.next_sample("first", {}) for _ in range(len(server.list_images()))]
    assert (
        set(READABLE_IDS)
        <= {sample["id"] for sample in samples}
        <= set(server.list_images()) - {"blank", "cut"}
    )
    assert all(list(Path(s["path"]).parent.iterdir()) == [Path(s["path"])] for s in samples)
    assert all(
        "/" not in s["name"] and Path(s["name"]).suffix == Path(s["path"]).suffix for s in samples
    )
    assert "blank frame" in server.list_images()["blank"]["image"]["info"]["problem"]


@pytest.mark.parametrize(
    ("model", "image", "status", "cause"),
    [
        ("unet", "plain", 404, "unknown model 'unet'"),
        ("dau2net", "nobody", 404, "no image 'nobody'"),
        ("dau2net", "", 422, "give an image"),
        ("lea_unet_fast", "cut", 422, "cut.jpg: the file is truncated"),
        ("lea_unet_fast", "blank", 422, "blank.png: it is a blank frame"),
    ],
)
def test_infer_error_names_cause(client, model, image, status, cause):
    with pytest.raises(MONAILabelClientException) as caught:
        client.infer(model, image, {})
    assert f"Status: {status}" in caught.value.msg
    assert cause in caught.value.msg


def test_infer_does_not_block_other_requests(client, server):
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(client.infer, "lea_unet", "plain", {"flips": True})
        answered = 0
        while not slow.done():
            answered += server.request("GET", "/info/").ok
    assert slow.result()
    assert answered > 10


def test_image_and_label_survive_delete_and_restore(client, server, tmp_path):
    client.upload_image(str(save_volume(tmp_path / "up.nii.gz", make_fundus(1))), "from slicer.v1")
    assert (
        server.list_images()["from slicer.v1"]["image"]["info"]["name"] == "from slicer.v1.nii.gz"
    )
    for seed in (1, 2):
        assert server.submit("from slicer.v1", make_block_mask(seed)).json()["version"] == seed
    refused = server.submit("from slicer.v1", make_block_mask(3).T)
    assert (refused.status_code, "500×600" in refused.json()["detail"]) == (422, True)

    archive = zipfile.ZipFile(io.BytesIO(server.request("GET", "/datastore/dataset").content))
    assert {"images/from slicer.v1.nii.gz", "masks/from slicer.v1_vessels.png"} < set(
        archive.namelist()
    )

    assert server.request("DELETE", "/datastore/image", id="from slicer.v1").ok
    assert "from slicer.v1" not in server.list_images()
    assert server.request("POST", "/datastore/image/restore", image="from slicer.v1").ok
    assert server.request("POST", "/datastore/label/restore", image="from slicer.v1", version=1).ok
    assert Path(client.download_label("from slicer.v1", "final")).read_bytes() == encode_png_bytes(
        make_block_mask(1)
    )


def test_infer_saves_prediction_but_not_as_final_label(client, server):
    client.infer("lea_unet_fast", "scan", {"save_label": True})
    assert list(server.list_images()["scan"]["labels"]) == ["original"]
    params = json.dumps({"save_label": True, "label_tag": "final"})
    assert (
        server.request(
            "POST", "/infer/lea_unet_fast", image="scan", data={"params": params}
        ).status_code
        == 422
    )


def test_scan_detects_added_and_removed_files(client, server, tmp_path):
    total = client.info()["datastore"]["total"]
    shutil.move(save_image(tmp_path / "late.jpg", make_fundus(2)), server.study)
    wait_until(lambda: client.info()["datastore"]["total"] == total + 1)
    (server.study / "late.jpg").unlink()
    assert "late" not in server.list_images()


def test_dicom_patient_fields_are_not_served_or_logged(client, server):
    client.infer("lea_unet_fast", "1.2.840.7", {})
    assert server.submit("1.2.840.7", make_block_mask(1), tag="draft").ok
    replies = [
        server.request("GET", path, image="1.2.840.7", output="all")
        for path in ("/datastore/", "/datastore/image")
    ]
    for content in (*(reply.content for reply in replies), server.log.read_bytes()):
        assert PATIENT_ID.encode() not in content
        assert PATIENT_NAME.encode() not in content


def test_measure_prefers_label_to_prediction(server, bold_labels):
    predicted = server.request("GET", "/measure/", image="web", segments=True).json()
    assert (predicted["source"], predicted["model_version"], predicted["status"]) == (
        "model",
        0,
        "ok",
    )
    assert len(predicted["segments"]) == predicted["segment_count"]
    assert server.submit("web", bold_labels[0]).ok
    labelled = server.request("GET", "/measure/", image="web").json()
    assert labelled["source"] == "label"
    assert labelled["mask_width_median_px"] > predicted["mask_width_median_px"] + 1
    assert labelled["width_median_px"] == pytest.approx(predicted["width_median_px"], rel=0.05)
    assert "blank" in server.request("GET", "/measure/", image="blank").json()["detail"]
    server.request("DELETE", "/datastore/label", id="web")
