import os

import pytest
from hypothesis import settings
from PIL import Image

from helpers import make_fundus, thicken_mask
from retina_vessels import Segmenter

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--pacs", action="store_true", help="fail, not skip, without Orthanc")
    parser.addoption("--gpu", action="store_true", help="fail, not skip, without a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    # Parallel workers share it, or each would quantise the large models.
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("RETINA_VESSELS_CACHE", str(shared / "cache"))
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def segmenter(private_cache):
    return Segmenter.load(device="cpu")


@pytest.fixture(scope="session")
def clean_mask(segmenter):
    return segmenter(make_fundus()).mask


@pytest.fixture(scope="session")
def bold_labels(segmenter):
    return [thicken_mask(segmenter(make_fundus(variant)).mask) for variant in range(6)]


@pytest.fixture
def photo_file(tmp_path):
    path = tmp_path / "photo.png"
    Image.fromarray(make_fundus()).save(path)
    return path
