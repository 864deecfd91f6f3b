"""CRAE, CRVE and widths: their repeatability, agreement with annotations, and mirror symmetry."""

import argparse
import csv
import functools
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from harness import report_targets
from result_cache import CACHE_HELP, ResultCache

from retina_vessels import AnatomySegmenter, Segmenter, measure
from retina_vessels.errors import ImageError
from retina_vessels.inference.localizer import Localization
from retina_vessels.inference.localizer_landmarks import OpticDisc
from retina_vessels.io import read_label, read_photograph
from retina_vessels.io.csv import write_csv
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.measurement.agreement import compute_agreement
from retina_vessels.measurement.anatomy_metrics import measure_anatomy
from retina_vessels.measurement.vessel_metrics import measure_vessels
from retina_vessels.models.registry import AUXILIARY_MODEL_NAMES, DEFAULT_MODEL
from retina_vessels.types import Mask, RgbImage
from retina_vessels.utils.perceptual_hash import compute_perceptual_hash, find_near_duplicates
from retina_vessels.utils.process_setup import retain_freed_memory

Row = dict[str, Any]
Check = tuple[str, bool]

MIN_REPEAT_ICCS = {"crae_px": 0.85, "crve_px": 0.85, "avr": 0.75}
MIN_ANNOTATION_ICC = 0.85
MIN_MEASURED_FRACTION = 0.8
MAX_MIRROR_CHANGE = 0.03
MIRRORED_COLUMNS = (
    *("width_median_px", "artery_width_median_px", "vein_width_median_px"),
    *("crae_px", "crve_px"),
)
FIRST_HRF_TEST_NUMBER = 6


def read_rows(path: Path) -> list[dict[str, str]]:
    """Read a CSV file with a header."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@functools.cache
def load_models() -> dict[str, Any]:
    """Return the arguments of `measure` for the default models, on one thread."""
    return {
        "segmenter": Segmenter.load(threads=1),
        "anatomy_segmenter": AnatomySegmenter.load(threads=1),
    }


def measure_row(image: RgbImage) -> Row:
    """Return the row of `image` with the CPU time taken, or only the status of a failure."""
    models = load_models()
    start = time.process_time()
    try:
        return measure(image, **models).row() | {"cpu_seconds": time.process_time() - start}
    except ImageError as error:
        return {"status": f"failed: {error}"}


def list_deepdrid_eyes(directory: Path) -> list[list[Path]]:
    """List, in a seeded random order, the two paths of each eye whose photographs are gradable."""
    rows = read_rows(directory / "regular-fundus-training.csv")
    gradable = {row["image_id"] for row in rows if row["Overall quality"] == "1"}
    paths = {path.stem: path for path in directory.glob("Images/*/*.jpg") if path.stem in gradable}
    eyes = sorted(name[:-1] for name in paths if name[-1] == "1" and f"{name[:-1]}2" in paths)
    return [
        [paths[f"{eye}{n}"] for n in (1, 2)] for eye in np.random.default_rng(0).permutation(eyes)
    ]


def measure_eye(paths: list[Path]) -> list[Row]:
    """Return the rows of an eye's two photographs; none if one is a copy of the other."""
    images = [read_photograph(path).pixels for path in paths]
    first_hash, second_hash = map(compute_perceptual_hash, images)
    if find_near_duplicates(first_hash, [second_hash]).size:
        return []
    return [{"image": p.stem} | measure_row(image) for p, image in zip(paths, images, strict=True)]


def check_repeatability(
    directory: Path, limit: int | None, cache: ResultCache, table: list[Row]
) -> list[Check]:
    """Compare the two photographs of DeepDRiD's eyes, with widths relative to the field."""
    eyes = list_deepdrid_eyes(directory)
    results = (
        cache.load_or_compute(paths, functools.partial(measure_eye, paths)) for paths in eyes
    )
    pairs = list(islice(filter(None, results), limit))
    table += [row for pair in pairs for row in pair]
    checks = []
    for name in (*MIN_REPEAT_ICCS, *MIRRORED_COLUMNS[:3], "artery_tortuosity_weighted"):
        values = np.array([[row.get(name) for row in pair] for pair in pairs], float)
        if name.endswith("_px"):
            values /= np.array([[r.get("field_diameter_px") for r in p] for p in pairs], float)
        result = compute_agreement(values)
        icc, low, high = np.array([result.icc, result.icc_low, result.icc_high], float)
        text = (
            f"DeepDRiD {name}: ICC {icc:.2f} [{low:.2f}, {high:.2f}] on {result.pair_count} of "
            f"{len(pairs)} eyes"
        )
        if min_icc := MIN_REPEAT_ICCS.get(name):
            is_complete = result.pair_count >= MIN_MEASURED_FRACTION * len(pairs)
            checks.append((f"{text} ({min_icc}, 80%)", icc >= min_icc and is_complete))
        else:
            print(text)
    return checks


def measure_annotation(masks: Mask, localization: Localization) -> Row:
    """Measure 2×H×W annotated arteries and veins at their drawn widths, without the photograph."""
    vessels = masks.any(0)
    drawing = np.dstack([np.where(vessels, np.uint8(100), np.uint8(150))] * 3)
    calibres = measure_vessels(vessels, localization.fov, drawing)[2]
    assert calibres
    return measure_anatomy(masks, localization, calibres)


def measure_annotated_photograph(
    path: Path, label_path: Path, disc_row: dict[str, str]
) -> list[Row]:
    """Return the model's row, and that of the annotation around the experts' disc."""
    measurement = measure(path, **load_models())
    x, y, diameter = (float(disc_row[f"disc_{key}"]) for key in ("x", "y", "diameter"))
    disc = OpticDisc((x, y), diameter, np.empty((0, 2)))
    localization = Localization(measurement.crop_params.fov, disc=disc)
    annotation = measure_annotation(read_label(label_path, ARTERY_VEIN_SCHEMA), localization)
    return [{"image": path.stem} | row for row in (measurement.row(), annotation)]


def check_annotations(
    hrf: Path, hrf_av: Path, limit: int | None, cache: ResultCache, table: list[Row]
) -> list[Check]:
    """Compare CRAE and CRVE with those of HRF-AV's masks."""
    discs = {row["image"]: row for row in read_rows(hrf / "optic_disc.csv")}
    paths = [p for p in sorted(hrf.glob("images/*")) if int(p.stem[:2]) >= FIRST_HRF_TEST_NUMBER]
    pairs = []
    for path in paths[:limit]:
        arguments = path, hrf_av / f"{path.stem}_AVmanual.png", discs[path.stem]
        compute = functools.partial(measure_annotated_photograph, *arguments)
        pairs.append(cache.load_or_compute(arguments, compute))
        table += pairs[-1]
    checks = []
    for name in ("crae_px", "crve_px"):
        result = compute_agreement([[row[name] for row in pair] for pair in pairs])
        icc, bias = np.array([result.icc_consistency, result.bias], float)
        text = f"HRF-AV {name}: ICC(C,1) {icc:.2f}, bias {bias:+.1f} px on {result.pair_count}"
        checks.append((f"{text} of {len(pairs)} (0.85)", icc >= MIN_ANNOTATION_ICC))
        print(f"HRF-AV {name}: {format_agreement_by_diagnosis(pairs, name)}")
    return checks


def format_agreement_by_diagnosis(pairs: list[list[Row]], column: str) -> str:
    """Return the ICC and bias of each of HRF's diagnoses, which are drawn at different widths."""
    values_by_diagnosis = defaultdict(list)
    for pair in pairs:
        values_by_diagnosis[pair[0]["image"].split("_")[1]].append([row[column] for row in pair])
    parts = []
    for diagnosis, values in values_by_diagnosis.items():
        result = compute_agreement(values)
        icc, bias = np.array([result.icc_consistency, result.bias], float)
        parts.append(f"{diagnosis} ICC(C,1) {icc:.2f}, bias {bias:+.1f} px")
    return "; ".join(parts)


def check_mirroring(paths: list[Path], table: list[Row]) -> list[Check]:
    """Compare the widths of each photograph with those of its mirror image."""
    values = []
    for path in paths:
        image = read_photograph(path).pixels
        rows = [{"image": path.stem} | measure_row(each) for each in (image, image[:, ::-1].copy())]
        values.append([[row.get(name) for name in MIRRORED_COLUMNS] for row in rows])
        table += rows
    originals, mirrored = np.array(values, float).transpose(1, 2, 0)
    return [
        (
            f"mirrored {name}: median {np.nanmedian(changes):.1%}, at most "
            f"{np.nanmax(changes):.1%} on {np.isfinite(changes).sum()} photographs (3%)",
            np.nanmax(changes) <= MAX_MIRROR_CHANGE,
        )
        for name, changes in zip(MIRRORED_COLUMNS, abs(mirrored / originals - 1), strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deepdrid", type=Path, help="DeepDRiD's regular-fundus-training")
    parser.add_argument("--hrf", type=Path, nargs=2, metavar=("HRF", "HRF_AV_GT"))
    parser.add_argument("--mirror", type=Path, nargs="+", help="photographs")
    parser.add_argument("--limit", type=int, help="the most eyes or photographs in each check")
    parser.add_argument("--table", type=Path, help="a CSV file for the measured rows")
    parser.add_argument("--cache", type=Path, help=CACHE_HELP)
    arguments = parser.parse_args()
    retain_freed_memory()
    cache = ResultCache(arguments.cache).select_models(DEFAULT_MODEL, *AUXILIARY_MODEL_NAMES)
    checks: list[Check] = []
    table: list[Row] = []
    if arguments.deepdrid:
        checks += check_repeatability(arguments.deepdrid, arguments.limit, cache, table)
    if arguments.hrf:
        checks += check_annotations(
            arguments.hrf[0], arguments.hrf[1], arguments.limit, cache, table
        )
    if arguments.mirror:
        checks += check_mirroring(arguments.mirror[: arguments.limit], table)
    if seconds := [row["cpu_seconds"] for row in table if "cpu_seconds" in row]:
        print(f"measure: median {np.median(seconds):.2f} s of CPU time")
    if arguments.table:
        columns = dict.fromkeys(name for row in table for name in row)
        write_csv(arguments.table, [columns | row for row in table])
    report_targets(*checks)


if __name__ == "__main__":
    main()
