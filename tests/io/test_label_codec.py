import io

import numpy as np
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import detect_dark_lines, make_fundus, save_image, save_volume
from retina_vessels.errors import ImageError
from retina_vessels.io import encode_label, read_label, read_label_file
from retina_vessels.labels import ARTERY_VEIN_SCHEMA, LabelClass, LabelSchema

ARTERY = detect_dark_lines(make_fundus())
VEIN = detect_dark_lines(make_fundus(2))
UNCLASSIFIED = detect_dark_lines(make_fundus(5)) & ~ARTERY & ~VEIN
COLOURS = np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 255], [0, 255, 0], [255, 255, 255]])
COLOUR_CODED = COLOURS[ARTERY + 2 * VEIN + 4 * UNCLASSIFIED]
LABEL_MAP = np.where(VEIN, 2, ARTERY).astype(np.uint8)


def save_with_palette(path, indexes, colours):
    image = Image.fromarray(indexes)
    image.putpalette(colours)
    image.save(path)


def test_encode_label_uses_artery_vein_colours():
    masks = np.stack([ARTERY, VEIN])
    content = encode_label(masks, ARTERY_VEIN_SCHEMA, UNCLASSIFIED | ARTERY)
    assert np.array_equal(Image.open(io.BytesIO(content)), COLOUR_CODED)


@pytest.mark.parametrize(("name", "max_error_fraction"), [("a.png", 0), ("a.jpg", 0.002)])
def test_read_label_decodes_colours(tmp_path, name, max_error_fraction):
    path = save_image(tmp_path / name, COLOUR_CODED, quality=95, subsampling=0)
    label = read_label_file(path, ARTERY_VEIN_SCHEMA)
    assert (label.masks != [ARTERY, VEIN]).mean() <= max_error_fraction
    assert (label.unclassified != UNCLASSIFIED).mean() <= max_error_fraction


LABEL_MAP_WRITERS = {
    "grey.png": lambda path: save_image(path, LABEL_MAP),
    "rgb.png": lambda path: save_image(path, np.dstack([LABEL_MAP] * 3)),
    "a.nii.gz": lambda path: save_volume(path, LABEL_MAP),
    "display palette.png": lambda path: save_with_palette(
        path, LABEL_MAP, [0, 0, 0, 128, 0, 0, 0, 128, 0]
    ),
    "colour palette.png": lambda path: save_with_palette(
        path, np.uint8([0, 2, 1])[LABEL_MAP], [0, 0, 0, 0, 0, 255, 255, 0, 0]
    ),
}


@pytest.mark.parametrize("name", LABEL_MAP_WRITERS)
def test_read_label_decodes_label_maps(tmp_path, name):
    LABEL_MAP_WRITERS[name](tmp_path / name)
    assert np.array_equal(read_label(tmp_path / name, ARTERY_VEIN_SCHEMA), [ARTERY & ~VEIN, VEIN])


def test_read_label_matches_segments_by_name(tmp_path):
    layers = np.dstack([VEIN, ARTERY | VEIN | UNCLASSIFIED, ARTERY]).astype(np.uint8)
    volume = SimpleITK.GetImageFromArray(layers[None], isVector=True)
    for index, name in enumerate(["Vein", "vessels", "Arteries"]):
        volume.SetMetaData(f"Segment{index}_Name", name)
    SimpleITK.WriteImage(volume, tmp_path / "a.seg.nrrd")
    label = read_label_file(tmp_path / "a.seg.nrrd", ARTERY_VEIN_SCHEMA)
    assert np.array_equal(label.masks, [ARTERY, VEIN])
    assert np.array_equal(label.unclassified, UNCLASSIFIED)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (LABEL_MAP + 3 * UNCLASSIFIED.view(np.uint8), "found the values 0, 1, 2, 3"),
        (np.uint8([[0, 0, 0], [255, 0, 0], [255, 255, 0]])[LABEL_MAP], r"found \(255, 255, 0\)"),
        (np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 50]])[LABEL_MAP], r"found \(0, 0, 50\)"),
        (make_fundus(), "expected the colours"),
    ],
)
def test_read_label_rejects_undefined_classes(tmp_path, values, message):
    with pytest.raises(ImageError, match=message):
        read_label(save_image(tmp_path / "a.png", values), ARTERY_VEIN_SCHEMA)


@given(class_count=st.integers(1, 8), seed=st.integers(0, 1000))
def test_label_round_trip_preserves_overlaps(tmp_path_factory, class_count, seed):
    classes = [LabelClass(name=f"class_{index}", value=index + 1) for index in range(class_count)]
    schema = LabelSchema(classes=classes)
    masks = np.random.default_rng(seed).random((class_count, 9, 11)) < 0.5
    path = tmp_path_factory.getbasetemp() / "round_trip.png"
    path.write_bytes(encode_label(masks, schema))
    assert np.array_equal(read_label(path, schema), masks)
