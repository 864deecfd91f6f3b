from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retina_vessels.io.output_paths import MASK_SUFFIX, assign_output_stems
from retina_vessels.io.pairing import (
    FOV_NAMING,
    find_annotation_files,
    find_masks,
    list_image_names,
    pair_masks,
)


def index_paths(*names):
    return {name: PurePosixPath(name) for name in names}


@pytest.mark.parametrize(
    ("image", "expected", "other_files"),
    [
        ("a.jpg", "a.png", ["b.png", "sub/a.png"]),
        ("a.jpg", "a_vessels.png", ["a.png", "a_vessels_overlay.jpg"]),
        ("a.jpg", "a.jpg_vessels.png", ["a_vessels.png", "a.png_vessels.png"]),
        ("é.JPG", "E\u0301-Mask.nii.gz", []),
        ("1.2.840.1", "1.2.840.1.seg.nrrd", ["1.2.840.png"]),
        ("visit/a.jpg", "visit/a_gt.tif", ["a.png"]),
        ("train/images/x/a.jpg", "train/labels/x/a.png", ["test/labels/x/a.png"]),
        ("Image_01L.jpg", "Image_01L_1stHO.png", ["Image_01L_2ndHO.png", "masks/Image_01L.png"]),
        ("images/01_h.jpg", "manual1/01_h.tif", ["mask/01_h_mask.tif", "images/01_h.jpg"]),
        ("images/21_training.tif", "1st_manual/21_manual1.gif", ["mask/21_training_mask.gif"]),
        ("test/Original/1_A.png", "test/Ground truth/1_A.png", ["train/Ground truth/1_A.png"]),
        ("stare-images/im0001.ppm.gz", "labels-ah/im0001.ah.ppm.gz", ["labels-vk/im0001.vk.ppm"]),
    ],
)
def test_pair_masks_selects_expected_file(image, expected, other_files):
    pairing = pair_masks(index_paths(image), index_paths(*other_files, expected))
    assert (pairing.masks, pairing.ambiguous) == ({image: expected}, {})


def test_pair_masks_never_uses_fov_mask_as_vessel_mask():
    images = index_paths("images/01_h.jpg", "images/02_h.jpg")
    masks = index_paths("manual1/01_h.tif", "mask/02_h_mask.tif")
    assert pair_masks(images, masks).masks == {"images/01_h.jpg": "manual1/01_h.tif"}
    assert pair_masks(images, masks, FOV_NAMING).masks == {"images/02_h.jpg": "mask/02_h_mask.tif"}


def test_pair_masks_reports_ambiguous_and_unpaired_masks():
    pairing = pair_masks(
        index_paths("a.jpg", "a.tif", "b.jpg"), index_paths("a.png", "b.png", "b_gt.png", "c.png")
    )
    assert pairing.masks == {}
    assert pairing.ambiguous == {
        "a.jpg": ["a.png"],
        "a.tif": ["a.png"],
        "b.jpg": ["b.png", "b_gt.png"],
    }
    assert pairing.unpaired_masks == ["c.png"]


@given(
    st.sets(
        st.tuples(
            st.sampled_from(["", "x/", "images/", "masks/"]),
            st.sampled_from(["a", "A", "a_mask", "a_vessels", "a.jpg", "21_test", "21"]),
            st.sampled_from([".jpg", ".png"]),
        ).map("".join)
    )
)
def test_pair_masks_inverts_output_names(names):
    images = index_paths(*sorted(names))
    outputs = {name: stem + MASK_SUFFIX for name, stem in assign_output_stems(images).items()}
    assert pair_masks(images, index_paths(*outputs.values())).masks == outputs


@pytest.mark.parametrize("mask_directory", ["", "test", "test/masks"])
@pytest.mark.parametrize("image_directory", ["", "test", "test/images"])
def test_find_masks_accepts_any_level_of_dataset(tmp_path, image_directory, mask_directory):
    for name in ("test/images/a.png", "test/masks/a.png", "train/masks/a.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    image = tmp_path / "test/images/a.png"
    images = {image: image.relative_to(tmp_path / image_directory)}
    assert find_masks(images, tmp_path / mask_directory).masks == {
        image: tmp_path / "test/masks/a.png"
    }


def test_find_annotation_files_keeps_photographs():
    annotations = {"a_1stHO.png", "a_2ndHO.png", "fov/a.png", "x/masks/b.png"}
    files = index_paths("a.jpg", "wide_field.jpg", "x/images/b.png", *annotations)
    assert find_annotation_files(files) == annotations


def test_list_image_names_gives_own_stem_first():
    assert list_image_names(PurePosixPath("x/A_vessels.png")) == ["x/A_vessels", "x/A"]
