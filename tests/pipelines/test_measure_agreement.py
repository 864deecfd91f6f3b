"""The agreement of measures that `evaluate` reports."""

import csv

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from helpers import make_fundus, make_labelled_study, save_image, thicken_mask
from retina_vessels import measure
from retina_vessels.cli import app
from retina_vessels.errors import DataError
from retina_vessels.io.label_codec import encode_label
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.pipelines.artery_vein_annotations import find_artery_vein_annotations
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.landmarks import Landmarks


def test_evaluate_reports_agreement_with_annotations(tmp_path, segmenter):
    data, output_directory = tmp_path / "$own_{$", tmp_path / "report"
    for variant in range(3):
        image = make_fundus(variant)
        save_image(data / "images" / f"{variant}.png", image)
        save_image(data / "masks" / f"{variant}.png", thicken_mask(segmenter(image).mask))
    # The one artery/vein annotation has the classes swapped.
    anatomy = measure(image, segmenter=segmenter).anatomy
    (data / "artery_vein").mkdir()
    (data / "artery_vein/2.png").write_bytes(encode_label(anatomy.masks[::-1], ARTERY_VEIN_SCHEMA))
    arguments = ["evaluate", "--data", str(data), "--out", str(output_directory)]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    assert "ICC" in result.output

    with (output_directory / "agreement.csv").open(encoding="utf-8-sig") as file:
        rows = {row["measure"]: row for row in csv.DictReader(file)}
    assert rows["vessel_density"]["pair_count"] == "3"
    assert float(rows["vessel_density"]["upper_limit"]) < 0
    assert float(rows["mask_width_median_px"]["bias"]) < -0.5
    assert abs(float(rows["width_median_px"]["bias"])) < 0.3
    assert rows["avr"]["pair_count"] == "1"
    with (output_directory / "measures_by_image.csv").open(encoding="utf-8-sig") as file:
        *_, model, annotation = csv.DictReader(file)
    ratio = float(model["artery_vessel_density"]) / float(annotation["vein_vessel_density"])
    assert ratio == pytest.approx(1, abs=0.01)
    assert float(model["avr"]) < 0.9 < float(annotation["avr"])
    assert Image.open(output_directory / "bland_altman.png").width > 1000


def test_find_artery_vein_annotations_prefers_given_directory_to_study(tmp_path, clean_mask):
    root = tmp_path / "study"
    study = make_labelled_study(root, [None] * 3)
    classes = VesselClasses(np.stack([clean_mask] * 2), clean_mask)
    for image_id in "01":
        record = study.refresh_record(image_id)
        study.anatomy.save_classes(record, classes, Landmarks(), user_name="grader")
    photographs, directory = sorted(root.glob("*.png")), tmp_path / "maps"
    directory.mkdir()
    with pytest.raises(DataError, match=r"0_artery_vein\.png in .*maps, found none"):
        find_artery_vein_annotations(photographs, [root], directory)

    given = save_image(directory / "1_AVmanual.png", clean_mask)
    annotations = find_artery_vein_annotations(photographs, [root], directory)
    assert list(annotations) == photographs[:2]
    assert (annotations[photographs[0]].user_name, annotations[photographs[1]].path) == (
        "grader",
        given,
    )
