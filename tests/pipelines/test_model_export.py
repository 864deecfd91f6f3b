import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from monai.bundle import verify_net_in_out

from helpers import compute_f1, make_exif, make_fundus, save_image
from retina_vessels import Segmenter
from retina_vessels.config import PreprocessingConfig
from retina_vessels.errors import ConflictError
from retina_vessels.inference import build_preprocessing
from retina_vessels.io import read_mask
from retina_vessels.models.registry import DEFAULT_MODEL, get_weights_path
from retina_vessels.pipelines.model_export import export_model

WEIGHTS_PATH = get_weights_path(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def bold_segmenter():
    return Segmenter.load(style="bold", device="cpu:float32")


def test_onnx_file_with_its_metadata_gives_the_segmenters_mask(bold_segmenter, tmp_path):
    graph_path, description_path = export_model(WEIGHTS_PATH, "onnx", tmp_path, "bold")
    onnx.checker.check_model(graph_path, full_check=True)
    session = onnxruntime.InferenceSession(graph_path)
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    config = PreprocessingConfig(**metadata["preprocessing"])
    preprocess = build_preprocessing(config, metadata["size_multiple"])
    inputs = preprocess({"image": np.moveaxis(make_fundus(), -1, 0)})["image"].numpy()[None]
    result = bold_segmenter(make_fundus())
    height, width = result.working_fov_mask.shape
    mask = session.run(None, {"inputs": inputs})[0][0, 0, :height, :width] >= metadata["threshold"]
    expected = result.working_probability >= result.threshold
    assert compute_f1(mask & result.working_fov_mask, expected) > 0.99
    assert f"at {result.threshold} or more" in description_path.read_text("utf-8")
    with pytest.raises(ConflictError, match="exists"):
        export_model(WEIGHTS_PATH, "onnx", tmp_path)


def test_bundle_runs_and_gives_the_segmenters_mask(bold_segmenter, tmp_path):
    bundle = tmp_path / "bundle"
    export_model(WEIGHTS_PATH, "bundle", bundle, "bold")
    path = save_image(tmp_path / "images/visit/eye.png", make_fundus(), exif=make_exif(6))
    configs = {
        "config_file": str(bundle / "configs/inference.json"),
        "meta_file": str(bundle / "configs/metadata.json"),
    }
    verify_net_in_out("network_def", n=4, **configs)
    options = configs | {
        "bundle_root": bundle,
        "dataset_dir": tmp_path / "images",
        "output_dir": tmp_path / "masks",
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    subprocess.run([sys.executable, "-m", "monai.bundle", "run", *arguments], check=True)
    mask = read_mask(tmp_path / "masks/visit/eye_vessels.png")
    assert compute_f1(mask, bold_segmenter(path).mask) > 0.99
