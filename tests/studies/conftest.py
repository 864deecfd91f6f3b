import pytest

from helpers import make_block_mask, make_fundus, save_image
from retina_vessels.studies import Study


@pytest.fixture
def root(tmp_path):
    """A directory with the photographs a.jpg and b.jpg."""
    for variant, name in enumerate(("a.jpg", "b.jpg")):
        save_image(tmp_path / "study" / name, make_fundus(variant))
    return tmp_path / "study"


@pytest.fixture
def study(root):
    return Study(root)


@pytest.fixture
def submit_label(tmp_path):
    """A function that saves `make_block_mask(seed)` as an image's label."""

    def submit_label(study, image, seed, user_name="grader", **options):
        return study.labels.save(
            image,
            save_image(tmp_path / "label.png", make_block_mask(seed)),
            user_name=user_name,
            **options,
        )

    return submit_label
