import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from typer.testing import CliRunner

from helpers import make_fundus, save_image
from retina_vessels.cli import app
from retina_vessels.pipelines.segment import plan_jobs

ALL_OUTPUTS = ("--overlay", "--probability")


def run_segment(*arguments):
    arguments = ["segment", *map(str, arguments), "--device", "cpu"]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def output_directory(tmp_path, photo_file):
    assert run_segment(photo_file, "--out", tmp_path / "out", *ALL_OUTPUTS).exit_code == 0
    return tmp_path / "out"


def edit_image(path, *, keep_text=False):
    image = Image.open(path)
    info = PngImagePlugin.PngInfo()
    for key, text in image.text.items() if keep_text else ():
        info.add_text(key, text)
    pixels = np.array(image)
    pixels[:9, :9] = 255
    save_image(path, pixels, pnginfo=info)


def test_segment_replaces_own_output_and_deletes_stale_files(photo_file, output_directory):
    before = read_files(output_directory)
    assert run_segment(photo_file, "--out", output_directory).exit_code == 0
    assert read_files(output_directory) == before
    assert run_segment(photo_file, "--out", output_directory, "--scale", 0.6).exit_code == 0
    after = read_files(output_directory)
    assert list(after) == ["photo_vessels.png"]
    assert after["photo_vessels.png"] != before["photo_vessels.png"]


@pytest.mark.parametrize(
    ("name", "keep_text"),
    [
        ("photo_vessels.png", False),
        ("photo_vessels.png", True),
        ("photo_vessels_overlay.jpg", False),
    ],
)
def test_segment_keeps_edited_output(photo_file, output_directory, name, keep_text):
    edit_image(output_directory / name, keep_text=keep_text)
    before = read_files(output_directory)
    result = run_segment(photo_file, "--out", output_directory, "--scale", 0.6)
    assert result.exit_code == 1
    assert name in result.stderr
    assert "edited" in result.stderr
    assert read_files(output_directory) == before


def test_segment_needs_overwrite_for_other_photograph(tmp_path, output_directory, segmenter):
    other = save_image(tmp_path / "other/photo.png", make_fundus(1))
    save_image(tmp_path / "other/second.png", make_fundus(2))
    before = read_files(output_directory)
    result = run_segment(other.parent, "--out", output_directory)
    assert result.exit_code == 1
    assert "photo_vessels.png belongs to another photograph" in result.stderr
    assert before.items() < read_files(output_directory).items()

    assert run_segment(other, "--out", output_directory, "--overwrite").exit_code == 0
    assert set(read_files(output_directory)) == {"photo_vessels.png", "second_vessels.png"}
    mask = Image.open(output_directory / "photo_vessels.png")
    assert np.array_equal(mask, segmenter(other).mask * 255)


def test_segment_accepts_untagged_file_with_equal_pixels(photo_file, output_directory):
    path = output_directory / "photo_vessels.png"
    save_image(path, np.array(Image.open(path)))
    assert run_segment(photo_file, "--out", output_directory).exit_code == 0


def test_segment_prints_quality_flags(tmp_path, photo_file):
    save_image(tmp_path / "soft.png", cv2.GaussianBlur(make_fundus(), (0, 0), 3))
    result = run_segment(tmp_path, "--out", tmp_path)
    assert result.exit_code == 0
    (warning,) = result.stderr.splitlines()
    assert "soft.png: out of focus" in warning


def test_segment_uses_own_fov_masks(tmp_path, photo_file, clean_mask):
    fov_mask = cv2.circle(np.zeros(clean_mask.shape, np.uint8), (300, 250), 220, 1, -1) > 0
    save_image(tmp_path / "fov/photo.gif", fov_mask)
    save_image(tmp_path / "unpaired.png", make_fundus(1))
    result = run_segment(tmp_path, "--out", tmp_path / "out", "--fov-masks", tmp_path / "fov")
    assert result.exit_code == 1
    (error,) = (line for line in result.stderr.splitlines() if line.startswith("error"))
    assert "unpaired.png" in error
    mask = np.asarray(Image.open(tmp_path / "out/photo_vessels.png")) > 0
    assert mask[fov_mask].mean() > 0.03
    assert mask[~fov_mask].sum() < 0.02 * clean_mask[~fov_mask].sum()


def test_segment_anatomy_classifies_the_mask(tmp_path, photo_file, clean_mask):
    assert run_segment(photo_file, "--out", tmp_path, "--anatomy").exit_code == 0
    colours = np.asarray(Image.open(tmp_path / "photo_artery_vein.png"))
    assert np.array_equal(colours.any(axis=2), clean_mask)
    assert {(255, 0, 0), (0, 0, 255)} <= set(map(tuple, colours[clean_mask]))
    assert set(np.unique(Image.open(tmp_path / "photo_disc.png"))) == {0, 255}
    assert [job.name for job in plan_jobs([tmp_path])[0]] == ["photo.png"]


def test_plan_jobs_distinguishes_disc_mask_from_photograph(tmp_path):
    for name in ("a.jpg", "a_artery_vein.png", "a_disc.png", "left_disc.png"):
        (tmp_path / name).touch()
    assert [job.name for job in plan_jobs([tmp_path])[0]] == ["a.jpg", "left_disc.png"]
