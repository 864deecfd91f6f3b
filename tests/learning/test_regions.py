"""The selection of regions, their check, and learning from them alone."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import HEIGHT, WIDTH, make_fundus, make_labelled_study, save_image
from retina_vessels.errors import DataError
from retina_vessels.io import read_mask
from retina_vessels.learning import Retrainer
from retina_vessels.learning.active.region_selection import select_regions
from retina_vessels.learning.finetuning.hyperparameters import compute_corrected_fraction
from retina_vessels.learning.finetuning.sample_preparation import write_vessel_sample
from retina_vessels.learning.region_labels import check_regions
from retina_vessels.studies.records import PARTIAL, Region, rasterize_regions
from retraining_jobs import retrain_in_process

SHAPE = HEIGHT, WIDTH
REGIONS = Region(150, 100, 150, 150), Region(300, 270, 150, 150)


@pytest.fixture(scope="module")
def reference(segmenter):
    return segmenter(make_fundus())


def save_regions(study, index, mask):
    """Outside `REGIONS`, the file is inverted."""
    mask = np.where(rasterize_regions(REGIONS, SHAPE), mask, ~mask)
    path = save_image(study.directory.internal_directory / "label.png", mask)
    study.labels.save(str(index), path, user_name="ann", tag=PARTIAL, reviewed_regions=REGIONS)


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.integers(1, WIDTH))
def test_select_regions_are_disjoint_and_in_the_field(reference, seed, reviewed_width):
    reviewed = Region(0, 0, reviewed_width, HEIGHT // 2)
    regions = [region for region, _ in select_regions(reference, seed, [reviewed])]
    areas = [region.width * region.height for region in (*regions, reviewed)]
    assert len(regions) == 4
    assert rasterize_regions([*regions, reviewed], SHAPE).sum() == sum(areas)
    assert all(reference.field_of_view[region.slices].mean() > 0.75 for region in regions)


def test_uncertain_regions_prefer_uncertain_pixels(reference):
    probabilities = np.zeros_like(reference.working_probabilities)
    probabilities[..., : probabilities.shape[-1] // 2] = 0.5
    result = replace(reference, working_probabilities=probabilities)
    is_uncertain = {"typical": [], "uncertain": []}
    for seed in range(40):
        for region, reason in select_regions(result, seed):
            is_uncertain[reason].append(region.x < WIDTH / 2)
    assert np.mean(is_uncertain["uncertain"]) > 0.85 > 0.7 > np.mean(is_uncertain["typical"])


def test_select_regions_returns_none_once_all_is_reviewed(reference):
    assert select_regions(reference, 0, [Region(0, 0, WIDTH, HEIGHT)]) == []


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [(np.fliplr, "does not follow"), (np.zeros_like, "is empty"), (np.logical_not, "inverted")],
)
def test_check_regions_names_only_the_wrong_region(reference, bold_labels, corrupt, expected):
    label = bold_labels[0]
    assert check_regions(label, reference, REGIONS) == (list(REGIONS), None)
    mask = np.where(rasterize_regions(REGIONS[:1], SHAPE), corrupt(label), label)
    valid, description = check_regions(mask, reference, REGIONS)
    assert valid == [REGIONS[1]]
    assert "(150, 100)" in description
    assert expected in description


def test_unchanged_region_is_confirmed(tmp_path, segmenter, clean_mask):
    study = make_labelled_study(tmp_path, [None])
    save_regions(study, 0, clean_mask)
    sample = write_vessel_sample(
        study,
        *study.labels.current("0", PARTIAL),
        tmp_path / "_study/sample",
        pretrained=segmenter,
        parent=segmenter,
    ).sample
    assert np.array_equal(read_mask(sample.reviewed), rasterize_regions(REGIONS, SHAPE))
    assert (sample.uncertain, compute_corrected_fraction([sample])) == (None, 0)


def test_retraining_uses_only_the_correct_reviewed_regions(tmp_path, bold_labels, monkeypatch):
    study = make_labelled_study(tmp_path / "study", [None] * 6)
    for index in range(4):
        save_regions(study, index, bold_labels[index])
    with pytest.raises(DataError, match=r"has 1\.5 and 0\.5, with a partial label counted as"):
        Retrainer(study).start()
    monkeypatch.setattr("retina_vessels.learning.finetuning.data_selection.PARTIAL_LABEL_WEIGHT", 1)
    save_regions(study, 4, np.flipud(bold_labels[4]))
    save_regions(study, 0, bold_labels[0] | rasterize_regions(REGIONS[:1], SHAPE))
    version = retrain_in_process(study, steps=12)
    assert (list(version.training), list(version.validation)) == (["0", "2", "3"], ["1"])
    assert (version.region_count, sorted(version.left_out)) == (7, ["0", "4"])
    assert version.promoted, version.reason
    assert version.thoroughly_validated
    assert version.metrics["f1"] > version.metrics["f1_before"] + 0.02 > 0.6
