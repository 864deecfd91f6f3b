import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from helpers import make_fundus, thicken_mask
from retina_vessels import AnatomySegmenter
from retina_vessels.anatomy import AnatomySegmenterSpec
from retina_vessels.errors import ImageError, ModelError, NotAFundusError
from retina_vessels.inference.localizer_inputs import ImageType
from retina_vessels.io import read_photograph
from retina_vessels.models.registry import SAMPLE_PATH, get_weights_path


@pytest.fixture(scope="module")
def classifier(private_cache):
    return AnatomySegmenter.load(device="cpu")


@pytest.fixture(scope="module")
def anatomy(classifier):
    return classifier(SAMPLE_PATH)


@pytest.fixture(scope="module")
def pixels():
    return read_photograph(SAMPLE_PATH).pixels


def compute_class_agreement(first, second):
    is_compared = (first[0] != first[1]) & (second[0] != second[1])
    assert is_compared.sum() > 0.6 * first.any(0).sum()
    return (first[0] == second[0])[is_compared].mean()


def test_classes_partition_the_default_vessel_mask(anatomy, segmenter):
    assert np.array_equal(anatomy.vessels, segmenter(SAMPLE_PATH).mask)
    assert np.array_equal(anatomy.artery | anatomy.vein | anatomy.unclassified, anatomy.vessels)
    fractions = anatomy.masks.sum((1, 2)) / anatomy.vessels.sum()
    assert fractions.min() > 0.25
    assert 0 < (anatomy.artery & anatomy.vein).sum() < 0.05 * anatomy.vessels.sum()


def test_veins_are_darker_than_arteries(anatomy, pixels):
    red = pixels[..., 0]
    assert red[anatomy.vein].mean() < red[anatomy.artery].mean() - 3


def test_landmarks_of_the_sample_are_those_of_a_left_eye(anatomy):
    assert anatomy.eye == "L"
    assert 0 < np.nonzero(anatomy.disc)[1].max() < anatomy.fovea[0]


def test_classes_agree_on_a_mirrored_photograph(classifier, anatomy, pixels):
    mirrored = classifier(pixels[:, ::-1], anatomy.vessels[:, ::-1])
    assert compute_class_agreement(anatomy.masks, mirrored.masks[..., ::-1]) > 0.9


def test_graders_mask_is_classified_and_kept_exactly(classifier, anatomy, pixels):
    mask = thicken_mask(anatomy.vessels)
    result = classifier(pixels, mask * np.uint8(255))
    assert np.array_equal(result.vessels, mask)
    assert compute_class_agreement(anatomy.masks, result.masks) > 0.9


def test_empty_mask_has_no_classes(classifier):
    result = classifier(make_fundus(), np.zeros(make_fundus().shape[:2], bool))
    assert not result.masks.any()


def test_angiogram_stays_unclassified_and_is_flagged(classifier, anatomy, pixels):
    localization = replace(anatomy.localization, image_type=ImageType.ANGIOGRAM)
    result = classifier.classify_vessels(pixels, anatomy.vessels, localization)
    assert np.array_equal(result.unclassified, anatomy.vessels)
    assert result.flags
    assert not anatomy.flags


def test_grey_photograph_stays_unclassified_and_is_flagged(classifier):
    result = classifier(make_fundus()[..., 1])
    assert result.unclassified.any()
    assert not result.masks.any()
    assert result.flags


def test_invalid_inputs_are_rejected(classifier):
    with pytest.raises(ImageError, match=r"expected vessels of shape \(500, 600\), got \(5, 6\)"):
        classifier(make_fundus(), np.zeros((5, 6)))
    with pytest.raises(NotAFundusError):
        classifier(np.zeros((300, 300, 3), np.uint8), np.zeros((300, 300)))
    with pytest.raises(ModelError, match="expected an artery_vein model"):
        AnatomySegmenter.load("lea_unet_fast")


def test_spec_survives_pickling_and_detects_changed_weights(tmp_path):
    spec = pickle.loads(pickle.dumps(AnatomySegmenterSpec.from_model(device="cpu")))
    assert spec.load() is spec.load()
    path = shutil.copy(get_weights_path("artery_vein"), tmp_path / "copy.safetensors")
    spec = AnatomySegmenterSpec.from_model(path, device="cpu")
    shutil.copy(get_weights_path("lea_unet_fast"), path)
    with pytest.raises(ModelError, match="has other ones"):
        spec.load()


def test_vessel_segmentation_does_not_import_anatomy():
    script = "import sys, retina_vessels.pipelines.segment; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=300)
    assert "retina_vessels.anatomy" not in modules
