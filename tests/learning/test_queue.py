"""The order in which the queue assigns photographs."""

import shutil
from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import make_block_mask, make_fundus, save_image
from retina_vessels.learning.active.acquisition import (
    UNCERTAIN_INTERVAL,
    select_covering,
    select_diverse,
)
from retina_vessels.quality.image_quality import ImageQuality
from retina_vessels.server.background import AcquisitionScorer
from retina_vessels.studies import Study, queue
from retina_vessels.studies.queue import AcquisitionScore


def blur_image(pixels, sigma):
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


@pytest.fixture(scope="module")
def scored_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scored")
    images = {
        "clear": make_fundus(),
        "blurred 1": blur_image(make_fundus(1), 1.5),
        "blurred 2": blur_image(make_fundus(2), 1.5),
        "ungradable": blur_image(make_fundus(3), 5),
        "blank": make_fundus() * 0,
    }
    for name, pixels in images.items():
        save_image(root / f"{name}.png", pixels, compress_level=1)
    with mock.patch("os.setpriority"):
        assert AcquisitionScorer(Study(root), "cpu", lambda: False)()
    return root


@pytest.fixture
def study(scored_root, tmp_path):
    """A copy of the scored study. The links keep the photographs' signatures."""
    shutil.copytree(scored_root / "_study", tmp_path / "_study")
    for path in scored_root.glob("*.png"):
        (tmp_path / path.name).symlink_to(path)
    return Study(tmp_path)


def list_assigned_ids(study, order):
    return list(dict.fromkeys(study.assign_next_image(order) for _ in range(5)))


def test_uncertainty_order_puts_uncertain_first_and_ungradable_last(study):
    first, second, third, *rest = list_assigned_ids(study, "uncertainty")
    assert ({first, second}, third) == ({"blurred 1", "blurred 2"}, "clear")
    assert rest in ([], ["ungradable"])


def test_worst_order_sorts_by_estimated_f1(study, segmenter):
    image_ids = list_assigned_ids(study, "worst")
    results = [segmenter(study.load_image(study.get_record(image_id))) for image_id in image_ids]
    estimates = [ImageQuality.from_segmentation(result).estimated_f1 for result in results]
    assert estimates == sorted(estimates)
    assert image_ids[-1] == "clear"


def test_select_covering_starts_with_the_centre_of_each_camera():
    features = [*np.linspace(0, 1, 21), *np.linspace(10, 11, 5), 14]
    scores = [
        AcquisitionScore(str(index), 0.1, np.float32([feature]).tobytes(), index == 10)
        for index, feature in enumerate(features)
    ]
    centre, *others = select_covering(scores, 4)
    assert centre in ("23", "24")
    assert sum(int(image_id) < 21 for image_id in others) == 2


def test_select_covering_takes_uncertain_photograph_at_fixed_interval():
    scores = [
        AcquisitionScore(str(index), 0.9 if index == 1 else 0.01, feature.tobytes(), False)
        for index, feature in enumerate(np.linspace(0, 1, 100, dtype=np.float32))
    ]
    assert select_covering(scores).index("1") == UNCERTAIN_INTERVAL - 1


def test_diverse_order_defers_a_photograph_similar_to_a_labelled_one(study, tmp_path):
    study.labels.save(
        "blurred 1",
        save_image(tmp_path / "_study/label.png", make_block_mask(0)),
        user_name="grader",
    )
    AcquisitionScorer(study, "cpu", lambda: False).update_orders()
    assert list_assigned_ids(study, "diverse")[:2] == ["clear", "blurred 2"]


def test_score_expires_when_the_photograph_or_the_model_changes(study, tmp_path):
    assert not study.queue.list_unscored("lea_unet_fast 0", 9)
    assert len(study.queue.list_unscored("lea_unet_fast 1", 9)) >= 3
    (tmp_path / "clear.png").unlink()
    save_image(tmp_path / "clear.png", make_fundus(5))
    study.scan()
    assert [image for image, _ in study.queue.list_unscored("lea_unet_fast 0", 9)] == ["clear"]


def test_assign_next_image_holds_a_photograph_for_its_grader(tmp_path, monkeypatch):
    for name in "abc":
        save_image(tmp_path / f"{name}.png", make_fundus()[:9])
    study = Study(tmp_path)
    user_names = ["first", "second", "first", "third", "first", "second"]
    assert [study.assign_next_image("first", user_name) for user_name in user_names] == [
        "a",
        "b",
        "c",
        None,
        "a",
        "b",
    ]
    monkeypatch.setattr(queue, "HOLD_SECONDS", 0)
    assert study.assign_next_image("first", "third") == "c"


@pytest.mark.parametrize("select", [select_diverse, select_covering])
@given(st.lists(st.tuples(st.floats(-1, 1), st.integers(0, 5), st.booleans()), max_size=20))
def test_selection_excludes_duplicates_and_assigned(select, rows):
    scores = [
        AcquisitionScore(str(n), uncertainty, np.float32([feature, 0]).tobytes(), is_assigned)
        for n, (uncertainty, feature, is_assigned) in enumerate(rows)
    ]
    selected = [scores[int(image)] for image in select(scores)]
    assert len({score.feature_vector for score in selected}) == len(selected)
    assert not any(score.is_assigned for score in selected)
    assert select is select_covering or all(score.uncertainty > 0 for score in selected)
