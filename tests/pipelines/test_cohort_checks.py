"""The checks of a row against its manifest and its cohort, and the table of subjects."""

import numpy as np
import pytest

from retina_vessels.pipelines import cohort_checks
from retina_vessels.pipelines.cohort_checks import check_eye, check_pixel_size, find_misfiled_copies
from retina_vessels.pipelines.cohort_subjects import summarize_visit
from retina_vessels.utils.perceptual_hash import HASH_SIZE_PX, find_near_duplicates


@pytest.mark.parametrize(
    ("diameter_um", "is_flagged"),
    [(None, False), (6_000, True), (8_600, False), (17_300, False), (21_000, True)],
)
def test_check_pixel_size_flags_implausible_fields(diameter_um, is_flagged):
    assert bool(check_pixel_size({"field_diameter_um": diameter_um})) == is_flagged


def test_check_eye_flags_only_a_contradiction():
    pairs = [(eye, detected) for eye in ("left", "right", None) for detected in ("L", "R", None)]
    flagged = [pair for pair in pairs if check_eye({"eye": pair[0], "detected_eye": pair[1]})]
    assert flagged == [("left", "R"), ("right", "L")]


@pytest.mark.parametrize("copy_count", [50, 5000])
def test_find_misfiled_copies_makes_few_comparisons(monkeypatch, copy_count):
    """Among 10,000 hashes: 50 copies of different photographs, or 5,000 of one."""
    generator = np.random.default_rng(0)
    bits = generator.random((10_000, HASH_SIZE_PX**2), np.float32) < 0.5
    originals = bits[:50] if copy_count == 50 else bits[0]
    flip_fraction = 0.1 if copy_count == 50 else 0.02
    bits[-copy_count:] = originals ^ (generator.random(bits[:copy_count].shape) < flip_fraction)
    hashes = [row.tobytes().hex() for row in np.packbits(bits, axis=1)]
    comparison_counts = []

    def count_comparisons(perceptual_hash, others):
        comparison_counts.append(len(others))
        return find_near_duplicates(perceptual_hash, others)

    monkeypatch.setattr(cohort_checks, "find_near_duplicates", count_comparisons)
    copies = find_misfiled_copies(hashes, list(map(str, range(len(hashes)))))
    expected = {*range(50 if copy_count == 50 else 1), *range(10_000 - copy_count, 10_000)}
    assert copies.keys() == expected
    assert sum(comparison_counts) < 10 * len(hashes)


def test_find_misfiled_copies_ignores_one_subject():
    hashes = ["0f" * 128, "0f" * 128, "f0" * 128, "f0" * 128]
    assert find_misfiled_copies(hashes, ["a", "a", "a", "b"]) == {2: 3, 3: 2}
    assert find_misfiled_copies([], []) == {}


def test_summarize_visit_weights_eyes_equally():
    common = {"subject": "S", "visit": "1", "source": "model", "field_diameter_px": 1000}
    rows = [
        common | {"eye": "left", "avr": 0.6, "crae_px": 10, "age": "60", "camera": "A"},
        common | {"eye": None, "detected_eye": "L", "avr": 0.8, "crae_px": None, "camera": "B"},
        common | {"eye": "right", "avr": 0.9, "crae_px": 20, "age": "60"},
        common | {"eye": "right", "avr": 5.0, "crae_px": 99},
    ]
    arguments = ["avr", "crae_px"], ["age", "camera"]
    summary = summarize_visit(rows, rows[:3], *arguments)
    expected = {"image_count": 4, "included_count": 3, "eyes": "left; right", "sources": "model"}
    expected |= {"avr": 0.8, "crae_px": 15, "age": "60", "camera": None}
    assert summary == {"subject": "S", "visit": "1"} | expected
    assert summarize_visit(rows, [], *arguments)["avr"] is None
    rows[2]["field_diameter_px"] = 2000
    summary = summarize_visit(rows, rows[:3], *arguments)
    assert (summary["avr"], summary.get("crae_px")) == (0.8, None)
