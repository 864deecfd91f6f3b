"""`retina-vessels measure`: its tables, its inputs, and what a second run does to the first."""

import csv
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from dicom_files import save_dicom
from helpers import (
    COMMAND,
    make_block_mask,
    make_fundus,
    make_labelled_study,
    run_cli,
    save_image,
    thicken_mask,
)
from retina_vessels import __version__, measure
from retina_vessels.anatomy import AnatomySegmenterSpec
from retina_vessels.errors import DataError
from retina_vessels.inference.segmenter_spec import SegmenterSpec
from retina_vessels.io import encode_nrrd
from retina_vessels.models.registry import DEFAULT_MODEL, get_weights_path
from retina_vessels.models.serialization import Model
from retina_vessels.pipelines.cohort import CohortRun, lock_output_directory
from retina_vessels.pipelines.cohort_cache import CACHE_DIRECTORY
from retina_vessels.pipelines.cohort_columns import COLUMNS, MEASURE_COLUMNS
from retina_vessels.pipelines.cohort_inputs import plan_cohort
from retina_vessels.pipelines.cohort_review import Decision, encode_decisions
from retina_vessels.pipelines.cohort_task import MeasureImageTask
from retina_vessels.studies import Study
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.landmarks import Landmarks
from retina_vessels.studies.model_store import ModelVersion
from retina_vessels.studies.records import PARTIAL
from retina_vessels.utils.files import compute_sha256
from servers import find_free_port, wait_until


def read_table(directory, name="measurements.csv"):
    with (directory / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_rows_by_image(directory):
    return {row["image"]: row for row in read_table(directory)}


def get_cached_results(directory):
    return {path: path.stat().st_mtime_ns for path in (directory / CACHE_DIRECTORY).glob("*.jsonl")}


def read_methods(directory):
    return (directory / "measurements_methods.txt").read_text("utf-8")


def write_review(path, rows, **verdicts):
    """Save a (verdict, reason) for each stem in `verdicts`, with the ids of the table's `rows`."""
    decisions = {
        rows[f"{stem}.png"]["review_id"]: Decision(f"{stem}.png", *verdict)
        for stem, verdict in verdicts.items()
    }
    path.write_bytes(encode_decisions(decisions))
    return path


def make_task(**options):
    return MeasureImageTask(
        SegmenterSpec.from_model(DEFAULT_MODEL, **options),
        SegmenterSpec.from_model(DEFAULT_MODEL),
        AnatomySegmenterSpec.from_model(),
        "",
    )


def run_cohort(
    output_directory, *paths, overwrite=False, pixel_size_um=None, review_files=(), **plan_options
):
    """Run the pipeline in this process, and return the names of the images that it measured."""
    with lock_output_directory(output_directory):
        plan = plan_cohort(paths, **plan_options)
        run = CohortRun(
            plan,
            make_task(),
            output_directory,
            pixel_size_um,
            overwrite=overwrite,
            review_files=review_files,
        )
        names = sorted(run.measure_pending())
        run.write_outputs()
    return names


def publish_artery_vein_version(study, path):
    """Serve the pretrained weights as the study's version 1, and return their SHA-256."""
    model = Model.load(get_weights_path("artery_vein"))
    replace(model, metadata=model.metadata.model_copy(update={"version": 1})).save(path)
    version = ModelVersion(
        model="artery_vein",
        version=1,
        parent=0,
        user_name="lead",
        promoted=True,
        reason="",
        sha256=compute_sha256(path),
        **{name: {} for name in ("metrics", "training", "validation", "left_out", "config")},
    )
    return study.models.publish(version, path).sha256


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    root = tmp_path_factory.mktemp("cohort")
    save_image(root / "visit 1/Zoë.png", make_fundus(), dpi=(300, 300))
    save_image(root / "=1+1.png", make_fundus(1))
    save_image(root / "blurred.png", cv2.GaussianBlur(make_fundus(), (0, 0), 3.5))
    save_image(root / "blank.png", make_fundus() * 0)
    save_dicom(root / "scan.dcm", make_fundus(), PixelSpacing=[0.02, 0.02])
    (root / "cut.png").write_bytes((root / "=1+1.png").read_bytes()[:9000])
    (root / "manifest.csv").write_text(
        "Filename;Subject No;eye;pixel size;Age;Status\n"
        "=1+1;S1;OS;21,5;61;=A1\ncut;S2;R;;62;\nabsent.png;S3;R;;63;\n"
    )
    return root, run_cli("measure", root, "--out", root / "out")


@pytest.fixture
def masked_cohort(tmp_path, clean_mask):
    """Directories of four photographs, their masks, and the results of measuring those."""
    photographs, masks, output = tmp_path / "in", tmp_path / "masks", tmp_path / "out"
    for name in "abcd":
        save_image(photographs / f"{name}.png", make_fundus(), compress_level=1)
        save_image(masks / f"{name}_vessels.png", clean_mask)
    run_cohort(output, photographs, mask_directory=masks)
    return photographs, masks, output


def test_measure_writes_a_row_for_every_input_and_no_values_for_a_failure(cohort):
    root, result = cohort
    rows = read_rows_by_image(root / "out")
    assert len(rows) == 7, result.stderr
    assert (result.returncode, "3 ok, 1 doubtful, 3 failed" in result.stdout) == (1, True)
    assert re.match("failed: .*blank", rows["blank.png"]["status"])
    assert "out of focus" in rows["blurred.png"]["status"]
    assert (rows["cut.png"]["subject"], rows["cut.png"]["status"][:7]) == ("S2", "failed:")
    assert not any(rows["cut.png"][name] for name in COLUMNS[COLUMNS.index("vessel_density") :])


def test_measure_records_provenance(cohort, segmenter):
    row = read_rows_by_image(cohort[0] / "out")["scan.dcm"]
    expected = {"model": DEFAULT_MODEL, "model_version": "0", "software_version": __version__}
    expected |= {"style": segmenter.style, "flips": "False", "scale": "1.0"}
    expected |= {"model_sha256": compute_sha256(get_weights_path(DEFAULT_MODEL))}
    expected |= {"fov_source": "detected", "pixel_size_source": "dicom", "label_edits": ""}
    expected |= {"artery_vein_source": "model", "artery_vein_version": "0"}
    assert {name: row[name] for name in expected} == expected
    assert row["precision"] in ("int8", "float32", "float16")


def test_measure_reports_and_copies_manifest_columns(cohort):
    root, result = cohort
    rows = read_rows_by_image(root / "out")
    assert "subject from 'Subject No'" in result.stdout
    assert [rows[name]["Age"] for name in ("'=1+1.png", "cut.png", "scan.dcm")] == ["61", "62", ""]
    assert (rows["'=1+1.png"]["status"], rows["'=1+1.png"]["manifest_Status"]) == ("ok", "'=A1")
    absent = rows["absent.png"]
    assert (absent["subject"], absent["Age"]) == ("S3", "63")
    assert re.match("failed: .*no such photograph", absent["status"])


def test_pixel_size_comes_from_manifest_or_dicom_and_never_from_dpi(cohort):
    output = cohort[0] / "out"
    rows = read_rows_by_image(output)
    listed, dicom = rows["'=1+1.png"], rows["scan.dcm"]
    expected_width = 21.5 * float(listed["width_median_px"])
    assert float(listed["width_median_um"]) == pytest.approx(expected_width, 1e-4)
    assert (listed["eye"], rows["visit 1/Zoë.png"]["width_median_um"]) == ("left", "")
    assert dicom["pixel_size_um"] == "20.0"
    assert re.fullmatch("[0-9a-f]{12}", dicom["subject"])
    segments = [row for row in read_table(output, "segments.csv") if row["image"] == "'=1+1.png"]
    assert len(segments) == int(listed["segment_count"])
    total_length = sum(float(segment["length_um"]) for segment in segments)
    assert total_length == pytest.approx(float(listed["length_um"]), 1e-3)


def test_nested_manifest_overrides_pixel_size_option(tmp_path):
    for name in ("site/a.png", "b.png"):
        save_image(tmp_path / "in" / name, make_fundus(), compress_level=1)
    (tmp_path / "in/site/manifest.csv").write_text("image,um per pixel,camera\na,4,Topcon\n")
    run_cohort(tmp_path / "out", tmp_path / "in", pixel_size_um=9)
    rows = [(r["image"], r["pixel_size_um"], r["camera"]) for r in read_table(tmp_path / "out")]
    assert rows == [("b.png", "9.0", ""), ("site/a.png", "4.0", "Topcon")]


def test_single_file_gets_no_rows_for_other_manifest_entries(cohort):
    (item,) = plan_cohort([cohort[0] / "cut.png"]).inputs
    assert item.entry.metadata.subject == "S2"


def test_python_row_equals_table_row(cohort, segmenter):
    row = read_rows_by_image(cohort[0] / "out")["visit 1/Zoë.png"]
    for name, value in measure(make_fundus(), segmenter=segmenter).row().items():
        if isinstance(value, float):
            assert float(row[name]) == pytest.approx(value, rel=1e-3), name


def test_data_dictionary_defines_every_column(cohort):
    output = cohort[0] / "out"
    entries = read_table(output, "measurements_dictionary.csv")
    tables = ("measurements.csv", "segments.csv", "subject_measurements.csv")
    expected = [(table, column) for table in tables for column in read_table(output, table)[0]]
    assert [(e["table"], e["column"]) for e in entries if e["definition"]] == expected
    units = {(entry["column"][-3:], entry["unit"]) for entry in entries}
    assert {unit for unit in units if unit[0] in ("_px", "_um")} == {("_px", "px"), ("_um", "µm")}


def test_methods_paragraph_gives_settings_counts_and_references(cohort, segmenter):
    text = read_methods(cohort[0] / "out")
    phrases = [f"Retina Vessels {__version__}", "cohort of 7", f"{segmenter.style} drawing style"]
    phrases += ["4 photographs were segmented by the model lea_unet_fast (based on LEA U-Net [1]"]
    phrases += ["3 could not be measured, 0 rejected on review, and 1 flagged", "left 3 photo"]
    phrases += ["a manifest (1 photograph) and DICOM headers (1 photograph)", "\n[1] Ouyang"]
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert sum(row["included"] == "True" for row in read_table(cohort[0] / "out")) == 3


def test_version_option_prints_the_release():
    assert run_cli("--version").stdout.split() == ["retina-vessels", __version__]


def test_review_is_applied_kept_and_outdated_by_a_changed_mask(masked_cohort, clean_mask, tmp_path):
    photographs, masks, output = masked_cohort
    (photographs / "manifest.csv").write_text("image,subject\na,S1\nb,S1\nc,S1\nd,S1\n")
    first_rows = read_rows_by_image(output)
    verdicts = {"a": ("rejected", "=blur"), "b": ("accepted",), "c": ("rejected", "gaps")}
    review = write_review(tmp_path / "review (1).csv", first_rows, **verdicts)
    assert run_cohort(output, photographs, mask_directory=masks, review_files=[review]) == []
    a, b, _, d = read_table(output)
    assert (a["status"], a["review_reason"]) == ("rejected: =blur", "'=blur")
    assert (a["focus"], any(map(a.get, MEASURE_COLUMNS))) == (d["focus"], False)
    assert (b["review"], d["review"], b["length_px"]) == ("accepted", "", d["length_px"])
    assert {row["image"] for row in read_table(output, "segments.csv")} == {"b.png", "d.png"}
    (subject,) = read_table(output, "subject_measurements.csv")
    assert (subject["image_count"], subject["included_count"]) == ("4", "2")
    assert "2 rejected on review (=blur: 1; gaps: 1)" in read_methods(output)

    # Saving a mask again keeps its decision. Other mask or photograph pixels do not.
    save_image(masks / "a_vessels.png", clean_mask, compress_level=1)
    save_image(photographs / "b.png", make_fundus() // 10 * 9)
    save_image(masks / "c_vessels.png", clean_mask & (np.arange(600) < 550))
    assert len(run_cohort(output, photographs, mask_directory=masks)) == 3
    a, b, c, _ = read_table(output)
    assert [row["review"] for row in (a, b, c)] == ["rejected", "outdated", "outdated"]
    assert (c["review_reason"], "review it again" in c["status"]) == ("was rejected: gaps", True)
    assert "2 photographs with an outdated review decision" in read_methods(output)

    write_review(review, first_rows, a=("",))
    run_cohort(output, photographs, mask_directory=masks, review_files=[review])
    assert read_table(output)[0] == first_rows["a.png"] | {"subject": "S1"}


def test_misfiled_copy_and_implausible_pixel_size_are_flagged(tmp_path):
    save_image(tmp_path / "in/a.png", make_fundus(), compress_level=1)
    smaller = cv2.resize(make_fundus(), None, fx=0.85, fy=0.85, interpolation=cv2.INTER_AREA)
    save_image(tmp_path / "in/b.jpg", np.pad(smaller, [(0, 0), (0, 90), (0, 0)]), quality=85)
    save_image(tmp_path / "in/c.png", make_fundus(1), compress_level=1)
    manifest = "image,subject,pixel size\na,S1,\nb,S2,\nc,S3,10\n"
    (tmp_path / "in/manifest.csv").write_text(manifest)
    output = tmp_path / "out"
    run_cohort(output, tmp_path / "in")
    a, b, c = read_table(output)
    assert [row["duplicate_of"] for row in (a, b, c)] == ["b.jpg", "a.png", ""]
    assert "filed under another subject" in a["status"]
    assert re.match(r"implausible pixel size: .* (5\.9|6\.0) mm", c["status"])
    assert "1 photograph with an implausible pixel size" in read_methods(output)

    review = write_review(tmp_path / "review.csv", read_rows_by_image(output), a=("accepted",))
    run_cohort(output, tmp_path / "in", review_files=[review])
    subjects = read_table(output, "subject_measurements.csv")
    assert [row["vessel_density"] for row in subjects] == [a["vessel_density"], "", ""]


def test_eye_that_contradicts_the_manifest_is_flagged(tmp_path):
    save_image(tmp_path / "in/left.png", make_fundus(), compress_level=1)
    save_image(tmp_path / "in/right.png", np.fliplr(make_fundus()), compress_level=1)
    (tmp_path / "in/manifest.csv").write_text("image,eye\nleft,OD\nright,OD\n")
    run_cohort(tmp_path / "out", tmp_path / "in")
    statuses = [row["status"] for row in read_table(tmp_path / "out")]
    assert statuses == ["listed as a right eye, but it looks like a left eye", "ok"]


def test_study_rows_tell_edits_apart_and_rejected_image_leads_the_queue(tmp_path, segmenter):
    study = make_labelled_study(tmp_path / "study", [None] * 4)
    for image_id, edit in [("0", np.copy), ("1", thicken_mask)]:
        photograph = study.load_image(study.refresh_record(image_id))
        prediction = segmenter(photograph).mask
        nrrd = encode_nrrd(prediction, photograph.geometry)
        study.labels.record_opened(image_id, photograph, "grader", nrrd, DEFAULT_MODEL, 0, "bold")
        label = save_image(tmp_path / "label.png", edit(prediction))
        study.labels.save(image_id, label, user_name="grader")
    # A partly reviewed label leaves its row to the model.
    label = save_image(tmp_path / "label.png", segmenter(make_fundus(2)).mask)
    study.labels.save(
        "2", label, user_name="grader", tag=PARTIAL, reviewed_regions=[(0, 0, 300, 300)]
    )
    arguments = "measure", "--studies", study.directory.root, "--out", tmp_path / "out"
    assert "mixes graders' labels (2) with predictions (2)" in run_cli(*arguments).stderr
    rows = read_rows_by_image(tmp_path / "out")
    assert [row["label_edits"] for row in rows.values()] == ["untouched", "corrected", "", ""]
    assert rows["0.png"]["initial_model"] == f"{DEFAULT_MODEL} (version 0, bold)"
    assert "that a grader accepted untouched" in read_methods(tmp_path / "out")

    verdicts = dict.fromkeys("03", ("rejected", "vessels missed"))
    write_review(tmp_path / "out/review.csv", rows, **verdicts)
    result = run_cli(*arguments, "--queue-rejected")
    assert "first in the queue: 2" in result.stdout
    assert {study.assign_next_image("first", name) for name in ("one", "two")} == {"0", "3"}


@pytest.mark.parametrize(
    ("photograph", "mask", "other_files", "path", "mask_directory"),
    [
        ("images/a.jpg", "masks/a.png", [], "images", "masks"),
        ("images/a.jpg", "masks/a.png", [], ".", "."),
        ("test/Original/1_A.png", "test/Ground truth/1_A.png", [], ".", "."),
        ("images/1_h.jpg", "manual1/1_h.tif", ["mask/1_h_mask.tif"], "images", "."),
        ("1L.jpg", "1L_1stHO.png", ["1L_2ndHO.png"], ".", "."),
        ("a.jpg", "corrected/a.png", [], ".", "corrected"),
    ],
)
def test_plan_pairs_masks_of_data_set_layouts(
    tmp_path, photograph, mask, other_files, path, mask_directory
):
    create_empty_files(tmp_path, photograph, mask, *other_files)
    (item,) = plan_cohort([tmp_path / path], mask_directory=tmp_path / mask_directory).inputs
    assert (item.path, item.mask_path) == (tmp_path / photograph, tmp_path / mask)


def test_fov_mask_replaces_detected_field(tmp_path):
    for name in "ab":
        save_image(tmp_path / f"in/{name}.png", make_fundus(), compress_level=1)
    disc = cv2.circle(np.zeros(make_fundus().shape[:2], np.uint8), (300, 250), 200, 255, -1)
    save_image(tmp_path / "in/fields/a.png", disc)
    run_cohort(tmp_path / "out", tmp_path / "in", fov_mask_directory=tmp_path / "in/fields")
    a, b = read_table(tmp_path / "out")
    assert (float(a["field_diameter_px"]), a["fov_source"]) == (pytest.approx(401, 0.01), "mask")
    assert b["status"] == "failed: there is no mask b_fov.png"


def test_plan_fails_photograph_with_two_masks(tmp_path):
    create_empty_files(tmp_path, "in/a.jpg", "masks/a.png", "masks/a.tif")
    (item,) = plan_cohort([tmp_path / "in"], mask_directory=tmp_path / "masks").inputs
    assert (item.mask_path, "a.png, a.tif" in item.error) == (None, True)


def test_second_run_measures_only_changed_inputs(masked_cohort, clean_mask):
    photographs, masks, output = masked_cohort
    first_results = get_cached_results(output)
    save_image(masks / "b_vessels.png", clean_mask[:, :400])
    save_image(masks / "c_vessels.png", clean_mask & (np.arange(600) < 420))
    (photographs / "d.png").rename(photographs / "e.png")
    assert run_cohort(output, photographs, mask_directory=masks, pixel_size_um=7.5) == [
        "b.png",
        "c.png",
    ]
    # The results of a and of the failed b remain. That of c is replaced, and that of d deleted.
    results = get_cached_results(output)
    assert (len(results.items() & first_results.items()), len(results)) == (2, 3)
    stems = {path.name.partition(".")[0] for path in (output / CACHE_DIRECTORY).glob("[!.]*")}
    assert stems == {path.stem for path in results}
    a, b, c, e = read_table(output)
    assert (a["source"], a["model"], a["pixel_size_um"]) == ("mask", "", "7.5")
    assert "400×500" in b["status"]
    assert float(c["vessel_density"]) < 0.9 * float(a["vessel_density"])
    assert e["status"] == "failed: there is no mask e_vessels.png"


@pytest.mark.parametrize("mistake", ["no masks", "other size", "mirrored", "other photographs"])
def test_wrong_run_keeps_table_and_cache(masked_cohort, clean_mask, tmp_path, mistake):
    photographs, masks, output = masked_cohort
    table = (output / "measurements.csv").read_bytes()
    (wrong := tmp_path / "wrong").mkdir()
    wrong_masks = {"other size": clean_mask[:300], "mirrored": np.fliplr(clean_mask)}
    for name in "abc" if mistake in wrong_masks else "":
        save_image(wrong / f"{name}_vessels.png", wrong_masks[mistake])
    paths, options = [photographs], {"mask_directory": wrong}
    if mistake == "other photographs":
        paths, options = [save_image(wrong / "x.png", make_fundus())], {}

    with pytest.raises(DataError, match="not replaced, since 4 of its 4"):
        run_cohort(output, *paths, **options)
    assert (output / "measurements.csv").read_bytes() == table
    assert run_cohort(output, photographs, mask_directory=masks) == []
    run_cohort(output, *paths, overwrite=True, **options)
    assert not any(row["image"] == "a.png" and row["status"] == "ok" for row in read_table(output))


def test_concurrent_run_is_refused_and_changes_nothing(masked_cohort, photo_file):
    output = masked_cohort[2]
    results, table = get_cached_results(output), read_table(output)
    with lock_output_directory(output):
        result = run_cli("measure", photo_file, "--out", output, "--overwrite")
    assert (result.returncode, "another `measure` run" in result.stderr) == (1, True)
    assert (get_cached_results(output), read_table(output)) == (results, table)


def test_study_is_measured_from_its_labels(tmp_path, bold_labels):
    labels = [bold_labels[0], None, None, None, bold_labels[0]]
    study = make_labelled_study(tmp_path / "study", labels)
    study.set_ungradable("2", "grader")
    study.set_removed("3", removed=True)
    digest = publish_artery_vein_version(study, tmp_path / "weights.safetensors")
    root = study.directory.root
    (root / "manifest.csv").write_text("image,age\n0,60\n3,63\n9,69\n")
    run_cli("measure", "--studies", root, "--out", root / "out")
    labelled, predicted, ungradable, mismatched, absent = read_table(root / "out")
    assert (labelled["source"], labelled["label_version"], labelled["age"]) == ("label", "1", "60")
    assert (labelled["status"], predicted["source"]) == ("ok", "model")
    assert labelled["label_edits"] == "unknown"
    assert float(labelled["mask_width_median_px"]) > float(predicted["mask_width_median_px"]) + 1
    assert (predicted["artery_vein_version"], predicted["artery_vein_sha256"]) == ("1", digest)
    assert ("ungradable" in ungradable["status"], ungradable["vessel_density"]) == (True, "")
    assert mismatched["status"] == mismatched["suspect"] != ""
    assert (absent["image"], absent["age"], absent["status"][:7]) == ("9", "69", "failed:")
    study.scan()
    assert study.count_images()["total"] == 4


def test_plan_includes_missing_study_photographs(tmp_path):
    for variant in range(2):
        save_image(tmp_path / f"share/{variant}.jpg", make_fundus(variant))
    study = Study(tmp_path / "study", tmp_path / "share")
    label = save_image(tmp_path / "label.png", make_block_mask(1))
    study.labels.save("0", label, user_name="grader")
    (tmp_path / "study/manifest.csv").write_text("image,age\n0,60\n")
    (tmp_path / "share/0.jpg").unlink()
    plan = plan_cohort([], study=Study(study.directory.root))
    present, missing = plan.inputs
    assert (present.name, present.error, plan.path_errors) == ("1.jpg", None, [])
    assert ("missing" in missing.error, missing.entry.extra) == (True, {"age": "60"})
    (tmp_path / "share/1.jpg").unlink()
    with pytest.raises(DataError, match="is it mounted"):
        plan_cohort([], study=study)


def test_plan_finds_label_through_symbolic_link(tmp_path):
    save_image(tmp_path / "data/a.png", make_fundus())
    (tmp_path / "study").mkdir()
    (tmp_path / "study/link").symlink_to(tmp_path / "data")
    study = Study(tmp_path / "study")
    label = save_image(tmp_path / "label.png", make_block_mask(1))
    study.labels.save("link/a", label, user_name="grader")
    for directory in ("study/link", "data"):
        (item,) = plan_cohort([tmp_path / directory], study=study).inputs
        assert item.source == "label"


def test_cache_key_depends_on_each_setting(photo_file):
    (item,) = plan_cohort([photo_file]).inputs
    settings = [{}, {"device": "cpu:float32"}, {"flips": True}, {"scale": 1.5}]
    settings += [{"style": "fine"}, {"style": "bold"}]
    assert len({make_task(**each).compute_cache_key(item) for each in settings}) == len(settings)


def test_cache_key_depends_on_the_artery_vein_weights(photo_file):
    (item,), task = plan_cohort([photo_file]).inputs, make_task()
    retrained = replace(task, anatomy_model=replace(task.anatomy_model, digest="other"))
    assert retrained.compute_cache_key(item) != task.compute_cache_key(item)


def test_anatomy_label_replaces_the_classes_and_outdates_the_result(tmp_path, clean_mask):
    study, output = make_labelled_study(tmp_path / "study", [clean_mask]), tmp_path / "out"
    run_cohort(output, study=study)
    (predicted,) = read_table(output)
    all_arteries = VesselClasses(np.stack([clean_mask, np.zeros_like(clean_mask)]), clean_mask)
    study.anatomy.save_classes(study.get_record("0"), all_arteries, Landmarks(), user_name="grader")
    assert run_cohort(output, study=study) == ["0.png"]
    (row,) = read_table(output)
    columns = ("artery_vein_source", "artery_vein_version", "anatomy_label_version")
    assert [row[column] for column in columns] == ["label", "0", "2"]
    assert float(row["artery_vessel_density"]) == pytest.approx(float(row["vessel_density"]), 0.01)
    assert row["review_id"] != predicted["review_id"]


@pytest.fixture
def cluster(tmp_path):
    address, dask = f"tcp://127.0.0.1:{find_free_port()}", Path(sys.executable).with_name("dask")
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [
        [dask, "scheduler", "--port", address.rpartition(":")[2], *options],
        *[[dask, "worker", address, "--nthreads", "1", "--no-nanny", *options]] * 2,
    ]
    processes = [subprocess.Popen(c, cwd=tmp_path, stderr=subprocess.DEVNULL) for c in commands]
    yield address, processes
    for process in processes:
        process.kill()
        process.wait()


def test_cluster_with_lost_worker_matches_resumed_local_run(cohort, cluster, tmp_path):
    address, (scheduler, worker, _) = cluster
    root = shutil.copytree(cohort[0], tmp_path / "in", ignore=shutil.ignore_patterns("out"))
    for variant in range(2, 7):
        save_image(root / f"{variant}.png", make_fundus(variant), compress_level=1)
    local, remote = tmp_path / "local", tmp_path / "remote"

    def start_measuring(output, *options):
        arguments = [*COMMAND, "measure", root, "--out", output, *options]
        process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
        wait_until(lambda: len(get_cached_results(output)) >= 2, 180)
        assert process.poll() is None
        return process

    start_measuring(local).kill()
    assert "measured already" in run_cli("measure", root, "--out", local).stdout
    process = start_measuring(remote, "--scheduler", address)
    worker.kill()
    process.communicate(timeout=180)
    for name in ("measurements.csv", "segments.csv"):
        assert read_table(remote, name) == read_table(local, name)

    result = run_cli("segment", root / "2.png", "--out", remote, "--scheduler", address)
    assert result.returncode == 0
    assert (remote / "2_vessels.png").is_file()
    process = start_measuring(tmp_path / "interrupted", "--scheduler", address)
    scheduler.kill()
    assert address in process.communicate(timeout=180)[1]
    assert process.returncode == 1
