"""A label stays with its photograph under any renaming."""

import itertools
import shutil
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from helpers import has_label, make_block_mask, make_fundus, read_study_label, save_image
from retina_vessels.studies import Study

# Uncompressed, so that all files have the same size.
NAMES = ["11L.bmp", "11R.bmp", "12L.bmp", "visit 2/12R.bmp", "spare.bmp"]
LABELLED_VARIANTS = (0, 1)
UNGRADABLE_VARIANT = 2
IMAGE_COUNT = 4
SHAPE = 50, 60


class SimulatedCrash(BaseException):
    pass


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A study of two labelled photographs, one ungradable, and one without a record."""
    directory = tmp_path_factory.mktemp("template")
    for variant in range(IMAGE_COUNT):
        save_image(directory / "study" / NAMES[variant], make_fundus(variant)[::10, ::10])
    study = Study(directory / "study")
    for variant in LABELLED_VARIANTS:
        label = save_image(directory / "label.png", make_block_mask(variant, SHAPE))
        study.labels.save(NAMES[variant], label, user_name="grader")
    study.set_ungradable(NAMES[UNGRADABLE_VARIANT], "grader")
    return directory / "study"


def rename_files(root, new_names, after_step=lambda: None):
    """Rename through hidden temporary names, as a script that shifts a series would."""
    for variant in range(IMAGE_COUNT):
        (root / NAMES[variant]).rename(root / f".{variant}")
        after_step()
    for variant in range(IMAGE_COUNT):
        (root / f".{variant}").rename(root / new_names[variant])
        after_step()


def assert_annotations_followed(study, names):
    records = {row.path: row.record for row in study.rows()}
    assert sorted(row.path for row in study.rows(listed_only=False)) == sorted(names[:IMAGE_COUNT])
    for variant, name in enumerate(names[:IMAGE_COUNT]):
        assert bool(records[name].ungradable) == (variant == UNGRADABLE_VARIANT)
        assert len(records[name].versions) == (variant in LABELLED_VARIANTS)
        if variant in LABELLED_VARIANTS:
            assert (
                read_study_label(study, records[name].id) == make_block_mask(variant, SHAPE)
            ).all()
    assert len(list(study.directory.labels_directory.glob("final/[!.]*"))) == len(LABELLED_VARIANTS)
    assert study.list_unused_labels() == study.list_file_problems() == []


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.permutations(NAMES),
    st.lists(st.booleans(), min_size=2 * IMAGE_COUNT, max_size=2 * IMAGE_COUNT),
    st.sampled_from(["running", "stopped", "index lost"]),
)
@example([NAMES[1], NAMES[0], *NAMES[2:]], [False] * 8, "running")
@example([*NAMES[1:], NAMES[0]], [False] * 8, "stopped")
@example([NAMES[3], NAMES[2], NAMES[0], NAMES[1], NAMES[4]], [True] * 8, "running")
def test_annotations_follow_any_permutation(tmp_path_factory, template, names, scans, mode):
    root = shutil.copytree(template, tmp_path_factory.mktemp("renamed") / "study")
    study, should_scan = Study(root), iter(scans)
    rename_files(root, names, lambda: next(should_scan) and study.scan())
    if mode == "index lost":
        (root / "_study/index.sqlite").unlink()
    study.scan() if mode == "running" else (study := Study(root))
    assert_annotations_followed(study, names)


def test_annotations_follow_after_crash_at_every_write(template, tmp_path, monkeypatch):
    names, replace = [NAMES[1], NAMES[2], NAMES[3], NAMES[0]], Path.replace
    for step, is_after_write in itertools.product(range(3), (False, True)):
        root = shutil.copytree(template, tmp_path / f"{step}{is_after_write}")
        study, calls = Study(root), itertools.count()
        rename_files(root, names)

        def crash_at_step(*arguments, calls=calls, step=step, is_after_write=is_after_write):
            is_crash = next(calls) == step
            if is_after_write or not is_crash:
                replace(*arguments)
            if is_crash:
                raise SimulatedCrash

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", crash_at_step)
            with pytest.raises(SimulatedCrash):
                study.scan()
        study.scan() if step % 2 else (study := Study(root))
        assert_annotations_followed(study, names)


def test_overwritten_photograph_keeps_label_until_it_returns(study, root, submit_label):
    submit_label(study, "a", 1)
    submit_label(study, "b", 2)
    content = (root / "b.jpg").read_bytes()
    (root / "a.jpg").replace(root / "b.jpg")
    study.scan()
    assert has_label(study, "b.jpg", 1)
    assert study.list_unused_labels() == [".overwritten/b.jpg: it is missing; its label is kept"]
    (root / "c.jpg").write_bytes(content)
    study.scan()
    assert has_label(study, "c.jpg", 2)


def test_deletion_and_info_follow_swap(study, root):
    study.set_removed("a", removed=True)
    study.update_info("b", {"score": 1})
    for source, target in (("a", "t"), ("b", "a"), ("t", "b")):
        (root / f"{source}.jpg").rename(root / f"{target}.jpg")
    assert [(row.path, row.record.info) for row in Study(root).rows()] == [("a.jpg", {"score": 1})]
