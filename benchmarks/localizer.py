"""The localizer on test photographs: refusals, borders, modalities, landmarks and CPU time.

    python benchmarks/localizer.py DATA_DIRECTORY [--parts borders ...] [--out DIRECTORY]

DATA_DIRECTORY holds CHASE_DB1, HRF, FIVES, IDRiD and DeepDRiD. `--out` receives contact sheets.
"""

import argparse
import csv
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from harness import report_targets
from localizer_borders import BORDERS
from PIL import Image
from skimage import data

from retina_vessels import Segmenter
from retina_vessels.data.localizer.sources import read_point_annotations, threshold_fov
from retina_vessels.inference.localizer import (
    WIDE_FIELD_FLAG,
    Localization,
    locate_fundus,
    refine_landmarks,
)
from retina_vessels.types import Mask, RgbImage

# Each target, and whether it is met.
Checks = Iterator[tuple[str, bool | np.bool_]]

TEST_PATTERNS: dict[str, str | tuple[str, ...]] = {
    "CHASE_DB1": "CHASE_DB1/Image_1[1-4]?.jpg",
    "HRF": ("HRF/images/0[6-9]_*", "HRF/images/1?_*"),
    "FIVES": "FIVES/test/Original/*.png",
    "IDRiD grading": "IDRiD/B*/1*/b*/*.jpg",
    "IDRiD segmentation": "IDRiD/A*/1*/b*/*.jpg",
    "DeepDRiD": "DeepDRiD/regular*/*-training/Images/*/*.jpg",
    "DeepDRiD wide-field": "DeepDRiD/ultra*/*-training/Images/*/*.jpg",
}
# scikit-image's pictures of other things, none of which training has seen.
NON_FUNDUS_NAMES = (
    *("astronaut", "brick", "camera", "cell", "chelsea", "checkerboard", "clock", "coffee"),
    *("coins", "colorwheel", "grass", "gravel", "hubble_deep_field", "immunohistochemistry"),
    *("moon", "page", "rocket", "text"),
)
# JPEG files are decoded at a reduced size that is at least this wide.
MIN_DECODED_WIDTH_PX = 800
BORDER_WIDTH_PX = 1000
TILE_SIZE_PX = 160
TILES_PER_SHEET = 96


def list_test_paths(root: Path, name: str) -> list[Path]:
    """Return the test photographs of one entry of `TEST_PATTERNS`."""
    patterns = np.atleast_1d(TEST_PATTERNS[name]).tolist()
    return sorted(path for pattern in patterns for path in root.glob(pattern))


def read_reduced(path: Path) -> tuple[RgbImage, float]:
    """Return the pixels, and the number of native pixels that one of them spans."""
    with Image.open(path) as image:
        native_width = image.width
        image.draft("RGB", (MIN_DECODED_WIDTH_PX, 1))
        return np.array(image.convert("RGB")), native_width / image.width


def read_gradable_names(root: Path) -> set[str]:
    """Return the names of DeepDRiD's photographs whose overall quality is good enough to grade."""
    path = next(root.glob("DeepDRiD/regular*/*/regular-fundus-training.csv"))
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {row["image_id"] for row in csv.DictReader(file) if row["Overall quality"] == "1"}


def compute_dice(first: Mask, second: Mask) -> float:
    """Return the Dice coefficient, or F1, of two masks."""
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + second.sum())


def draw_tile(image: RgbImage, localization: Localization, label: str) -> RgbImage:
    """Draw the field, the disc and the fovea on a thumbnail."""
    zoom = TILE_SIZE_PX / max(image.shape)
    small = cv2.resize(image, None, fx=2 * zoom, fy=2 * zoom)
    tile = cv2.resize(small, None, fx=0.5, fy=0.5)
    for shape, colour in ((localization.fov, (0, 255, 0)), (localization.disc, (0, 160, 255))):
        if shape:
            points = ((shape.outline * zoom - 0.5) * 16).astype(np.int32)
            cv2.polylines(tile, [points], True, colour, shift=4)
    if localization.fovea:
        position = [int(value * zoom) for value in localization.fovea]
        cv2.drawMarker(tile, position, (255, 255, 255), markerSize=6)
    tile = np.pad(tile, [*((0, TILE_SIZE_PX - side) for side in tile.shape[:2]), (0, 0)])
    text = f"{label} {localization.image_type} {localization.eye or ''}"
    return cv2.putText(tile, text, (1, TILE_SIZE_PX - 3), 0, 0.36, (255, 255, 0))


def write_contact_sheets(directory: Path | None, name: str, tiles: list[RgbImage]) -> None:
    """Write `tiles` in rows of 12, unless `directory` is None."""
    if directory is None:
        return
    for start in range(0, len(tiles), TILES_PER_SHEET):
        page = tiles[start : start + TILES_PER_SHEET]
        page += [np.zeros_like(page[0])] * (-len(page) % 12)
        sheet = np.vstack([np.hstack(page[row : row + 12]) for row in range(0, len(page), 12)])
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(sheet).save(directory / f"{name} {start // TILES_PER_SHEET}.png")


def benchmark_refusals(root: Path, output_directory: Path | None) -> Checks:
    """Count the types, flags and refusals in each test set, and in pictures of other things."""
    gradable_names = read_gradable_names(root)
    for name in TEST_PATTERNS:
        counts: Counter[str] = Counter()
        refused, tiles = [], []
        for path in list_test_paths(root, name):
            image, _ = read_reduced(path)
            result = locate_fundus(image)
            counts.update([str(result.image_type), *result.flags])
            tiles.append(draw_tile(image, result, path.stem[-7:]))
            if result.rejection_reason:
                refused.append(path.stem)
        print(f"{name}: {len(tiles)} images, {dict(counts)}, refused {refused}")
        write_contact_sheets(output_directory, name, tiles)
        if name == "DeepDRiD wide-field":
            yield "95% of wide-field images are named", counts[WIDE_FIELD_FLAG] >= 0.95 * len(tiles)
        else:
            refused = [stem for stem in refused if name != "DeepDRiD" or stem in gradable_names]
            yield f"no gradable photograph of {name} is refused", not refused
    images = {name: Image.fromarray(getattr(data, name)()) for name in NON_FUNDUS_NAMES}
    results = {
        name: locate_fundus(np.array(image.convert("RGB"))) for name, image in images.items()
    }
    accepted = {
        name: result.flags for name, result in results.items() if not result.rejection_reason
    }
    print(f"other pictures: {len(results)}, accepted with these flags: {accepted}")


def iter_annotated_photographs(root: Path) -> Iterator[tuple[RgbImage, Mask]]:
    """Yield (image, vessel mask) of 8 test photographs from each of the vessel data sets."""
    label_paths = {
        "CHASE_DB1": lambda path: path.with_name(f"{path.stem}_1stHO.png"),
        "HRF": lambda path: next(path.parents[1].glob(f"manual1/{path.stem}.*")),
        "FIVES": lambda path: path.parents[1] / "Ground truth" / path.name,
    }
    for name, get_label_path in label_paths.items():
        paths = list_test_paths(root, name)
        for path in paths[:: len(paths) // 8][:8]:
            image, _ = read_reduced(path)
            size = BORDER_WIDTH_PX, round(BORDER_WIDTH_PX * len(image) / image.shape[1])
            label = np.array(Image.open(get_label_path(path)).convert("L"))
            image, label = (
                cv2.resize(a, size, interpolation=cv2.INTER_AREA) for a in (image, label)
            )
            yield image, label > 127


def benchmark_borders(root: Path, output_directory: Path | None) -> Checks:
    """Compare the diameter and the vessels' F1 in each border with the plain photograph's."""
    segmenter, rng = Segmenter.load(device="cpu"), np.random.default_rng(0)
    errors, losses, tiles = defaultdict(list), defaultdict(list), []
    for image, vessels in iter_annotated_photographs(root):
        reference = threshold_fov(image)
        plain_f1 = compute_dice(segmenter(image, force=True).mask, vessels)
        for name, draw_border in BORDERS.items():
            framed, (top, left) = draw_border(image, reference.to_mask(image.shape), rng)
            result = segmenter(framed, force=True)
            localization = result.localization
            expected = np.zeros(framed.shape[:2], bool)
            expected[top : top + len(image), left : left + image.shape[1]] = vessels
            # The whole frame counts, and a refused image counts as an empty mask.
            f1 = 0 if localization.rejection_reason else compute_dice(result.mask, expected)
            errors[name].append(abs(localization.fov.diameter / reference.diameter - 1))
            losses[name].append(plain_f1 - f1)
            tiles.append(draw_tile(framed, localization, f"{errors[name][-1]:.1%}"))
    write_contact_sheets(output_directory, "borders", tiles)
    for name in BORDERS:
        print(
            f"{name}: diameter within 2% on {np.sum(np.array(errors[name]) <= 0.02)} of "
            f"{len(errors[name])} (median error {np.median(errors[name]):.2%}); F1 loss mean "
            f"{np.mean(losses[name]):.4f}, maximum {np.max(losses[name]):.4f}"
        )
    fraction = np.mean(np.array(list(errors.values())) <= 0.02)
    yield f"the diameter is within 2% on 98% of images ({fraction:.1%})", fraction >= 0.98
    yield "mean F1 is within 0.01 in each border", max(map(np.mean, losses.values())) <= 0.01


def benchmark_modalities(root: Path, output_directory: Path | None) -> Checks:
    """Segment red-free images and angiograms, simulated as the green channel and its negative."""
    segmenter, scores = Segmenter.load(device="cpu"), defaultdict(list)
    types: dict[str, Counter[str]] = defaultdict(Counter)
    for image, vessels in iter_annotated_photographs(root):
        fov_mask, green = threshold_fov(image).to_mask(image.shape), image[..., 1]
        white_level = min(255, 1.2 * np.percentile(green[fov_mask], 99))
        negative = np.clip(white_level - green.astype(np.float32), 0, 255) * fov_mask
        for name, grey in (("red-free", green), ("angiogram", negative.astype(np.uint8))):
            result = segmenter(grey, force=True)
            scores[name].append(compute_dice(result.mask, vessels))
            types[name][str(result.localization.image_type)] += 1
    for name, values in scores.items():
        print(f"{name}: mean F1 {np.mean(values):.3f}, types {dict(types[name])}")
    yield "F1 is 0.65 on simulated angiograms", np.mean(scores["angiogram"]) >= 0.65


def iter_landmarks(paths: list[Path]) -> Iterator[tuple[Path, RgbImage, float, Localization]]:
    """Yield (path, image, native pixels per pixel, refined localization)."""
    for path in paths:
        image, scale = read_reduced(path)
        yield path, image, scale, refine_landmarks(image, locate_fundus(image))


def benchmark_landmarks(root: Path, output_directory: Path | None) -> Checks:
    """Score the disc and the fovea. An empty result counts as Dice 0 or as an infinite error."""
    dice, tiles = [], []
    for path, image, _, result in iter_landmarks(list_test_paths(root, "IDRiD segmentation")):
        mask_path = next(root.glob(f"IDRiD/A*/2*/b*/5*/{path.stem}_OD.*"))
        expected = np.array(Image.open(mask_path).convert("L").resize([*image.shape[1::-1]], 0)) > 0
        dice.append(compute_dice(result.disc.to_mask(image.shape), expected) if result.disc else 0)
    print(f"IDRiD disc Dice: mean {np.mean(dice):.4f}, minimum {min(dice):.4f}")
    yield "disc Dice is 0.95", np.mean(dice) >= 0.95

    annotations, errors = read_point_annotations(root / "IDRiD", "test"), defaultdict(list)
    for path, image, scale, result in iter_landmarks(list_test_paths(root, "IDRiD grading")):
        tiles.append(draw_tile(image, result, path.stem[-3:]))
        for name, point in (("disc", result.disc and result.disc.centre), ("fovea", result.fovea)):
            target = [annotations[path.stem][f"{name}_{axis}"] for axis in "xy"]
            errors[name].append(np.hypot(*np.multiply(point, scale) - target) if point else np.inf)
    write_contact_sheets(output_directory, "landmarks", tiles)
    for name, max_error in (("disc", 25), ("fovea", 45)):
        values = np.array(errors[name])
        print(
            f"IDRiD {name}: median error {np.median(values):.1f} px; of {len(values)}, "
            f"{np.isinf(values).sum()} empty and {(values[np.isfinite(values)] > 260).sum()} "
            "more than a disc radius away"
        )
        yield f"the {name}'s median error is at most {max_error} px", np.median(values) <= max_error

    annotations, ratios = read_point_annotations(root / "HRF"), []
    for path, _, scale, result in iter_landmarks(list_test_paths(root, "HRF")):
        diameter = result.disc.diameter * scale if result.disc else np.inf
        ratios.append(diameter / annotations[path.stem]["disc_diameter"] - 1)
    error = np.median(np.abs(ratios))
    print(f"HRF disc diameter: median error {error:.1%}, median bias {np.median(ratios):+.1%}")
    yield "the disc's diameter is within 6%", error <= 0.06


def benchmark_eye(root: Path, output_directory: Path | None) -> Checks:
    """Compare the eye with the one in the name of each of DeepDRiD's gradable photographs."""
    gradable_names, tiles = read_gradable_names(root), []
    counts: Counter[str] = Counter()
    paths = [path for path in list_test_paths(root, "DeepDRiD") if path.stem in gradable_names]
    for path, image, _, result in iter_landmarks(paths):
        expected = path.stem.partition("_")[2][0].upper()
        counts["right" if result.eye == expected else "wrong" if result.eye else "empty"] += 1
        if result.eye != expected:
            tiles.append(draw_tile(image, result, path.stem))
    write_contact_sheets(output_directory, "eye errors", tiles)
    print(f"DeepDRiD eye: {dict(counts)}")
    yield "the eye is right on 97%", counts["right"] >= 0.97 * len(paths)


def measure_cpu_ms(function: Callable[..., object], *arguments: object) -> float:
    """Return the median process CPU time of 31 calls, in milliseconds."""
    durations = []
    for _ in range(31):
        start_time = time.process_time()
        function(*arguments)
        durations.append(1000 * (time.process_time() - start_time))
    return statistics.median(durations)


def benchmark_time(root: Path, output_directory: Path | None) -> Checks:
    """Time both calls at native size, on one core."""
    for name in ("CHASE_DB1", "HRF"):
        image = np.array(Image.open(list_test_paths(root, name)[0]))
        locate_ms = measure_cpu_ms(locate_fundus, image)
        refine_ms = measure_cpu_ms(refine_landmarks, image, locate_fundus(image))
        print(f"{name}: locate_fundus {locate_ms:.1f} ms, refine_landmarks {refine_ms:.0f} ms")
        yield f"locate_fundus takes at most 10 ms on {name}", locate_ms <= 10


PARTS = {
    "refusals": benchmark_refusals,
    "borders": benchmark_borders,
    "modalities": benchmark_modalities,
    "landmarks": benchmark_landmarks,
    "eye": benchmark_eye,
    "time": benchmark_time,
}


def main() -> None:
    """Run the requested parts, and exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    checks = [
        check
        for name in arguments.parts
        for check in PARTS[name](arguments.data_directory, arguments.out)
    ]
    report_targets(*((text, bool(is_met)) for text, is_met in checks))


if __name__ == "__main__":
    main()
