"""Artery/vein accuracy, and the errors that a simulated grader's clicks remove.

python benchmarks/artery_vein.py --hrf HRF --hrf-av HRF-AV/HRF_AV_GT --avrdb AVRDB
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from retina_vessels import Anatomy, AnatomySegmenter, Segmenter
from retina_vessels.anatomy import ClassPatch, set_vessel_class
from retina_vessels.data.artery_vein_sources import find_labelled_samples
from retina_vessels.io import encode_label, find_images, read_label, read_photograph
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.types import Mask

CLICK_COUNT = 10
FIRST_HRF_TEST_NUMBER = 6


def count_pixels(predicted: Mask, expected: Mask) -> NDArray[np.int64]:
    """Return the correct, compared and annotated pixels, then each class's Dice terms.

    Accuracy leaves out the crossings of both maps. Dice includes them.
    """
    is_annotated = expected[0] != expected[1]
    is_compared = is_annotated & (predicted[0] != predicted[1])
    regions = [is_compared & (predicted[0] == expected[0]), is_compared, is_annotated]
    counts = list(map(np.count_nonzero, regions))
    counts += [2 * np.count_nonzero(overlap) for overlap in predicted & expected]
    counts += [sum(map(np.count_nonzero, pair)) for pair in zip(predicted, expected, strict=True)]
    return np.array(counts)


def find_errors(predicted: Mask, expected: Mask) -> Mask:
    """Return the pixels that have only one class in both maps, and not the same one."""
    is_compared = (expected[0] != expected[1]) & (predicted[0] != predicted[1])
    return is_compared & (predicted[0] != expected[0])


def simulate_clicks(anatomy: Anatomy, expected: Mask) -> tuple[Mask, list[float]]:
    """Return the masks after `CLICK_COUNT` clicks, and the CPU milliseconds of each edit.

    The grader takes the largest wrong stretch of vessel, and clicks either its largest segment or,
    with the subtree modifier, its segment nearest the disc: whichever corrects more. A click that
    corrects nothing is undone, and still counts.
    """
    masks, topology, disc = anatomy.masks.copy(), anatomy.topology, anatomy.localization.disc
    origin = disc.centre if disc else np.divide(masks.shape[:0:-1], 2)
    is_skipped = np.zeros(len(topology.flat_pixels), bool)
    durations_ms = []

    def compute_gain(patch: ClassPatch) -> int:
        reference = expected[:, *patch.box]
        before = find_errors(masks[:, *patch.box], reference)
        return int(before.sum() - find_errors(patch.masks, reference).sum())

    for _ in range(CLICK_COUNT):
        components = cv2.connectedComponents(find_errors(masks, expected).view(np.uint8))[1]
        # A stretch has one class, even where a wrong artery touches a wrong vein.
        labels = components[topology.pixels]
        labels = np.where((labels > 0) & ~is_skipped, 2 * labels + expected[0][topology.pixels], 0)
        if not labels.any():
            break
        label = np.bincount(labels[labels > 0]).argmax()
        pixels = np.flatnonzero(labels == label)
        positions, segments = topology.get_pixel_positions(pixels), topology.pixel_segments[pixels]
        indices, areas = np.unique(segments, return_counts=True)
        is_visible = np.isin(segments, indices[areas >= 0.1 * areas.max()])
        distances = np.where(is_visible, np.hypot(*(positions - origin).T), np.inf)
        patches = []
        for segment, subtree in (
            (indices[areas.argmax()], False),
            (segments[distances.argmin()], True),
        ):
            candidates = positions[segments == segment]
            start_time = time.process_time()
            patch = set_vessel_class(
                topology,
                masks,
                candidates[len(candidates) // 2],
                "artery" if label % 2 else "vein",
                subtree=subtree,
                disc_centre=disc.centre if disc else None,
            )
            durations_ms.append(1000 * (time.process_time() - start_time))
            patches.append(patch)
        if compute_gain(patch := max(patches, key=compute_gain)) > 0:
            patch.apply_in_place(masks)
        else:
            is_skipped[pixels] = True
    return masks, durations_ms


def iter_datasets(arguments: argparse.Namespace) -> Iterator[tuple[str, list[tuple[Path, Path]]]]:
    """Yield the name and the (photograph, label) test pairs of each given data set."""
    if arguments.hrf and arguments.hrf_av:
        yield (
            "HRF-AV",
            [
                (image, arguments.hrf_av / f"{image.stem}_AVmanual.png")
                for image in sorted(find_images(arguments.hrf / "images"))
                if int(image.stem[:2]) >= FIRST_HRF_TEST_NUMBER
            ],
        )
    if arguments.avrdb:
        samples = find_labelled_samples(arguments.avrdb, "test")
        yield "AVRDB", [(sample.image, sample.label) for sample in samples]


def main() -> None:
    """Print the figures of each data set. Exit with 1 if HRF-AV misses a target."""
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--hrf", "--hrf-av", "--avrdb", "--out"):
        parser.add_argument(option, type=Path)
    parser.add_argument("--model", default="artery_vein")
    arguments = parser.parse_args()
    segmenter = Segmenter.load(device="cpu", threads=1)
    classifier = AnatomySegmenter.load(arguments.model, device="cpu", threads=1)
    meets_targets = True
    for name, pairs in iter_datasets(arguments):
        counts, remaining_count, click_ms, anatomy_ms = np.zeros(7, np.int64), 0, [], []
        for image, label in pairs:
            photograph = read_photograph(image)
            expected = read_label(label, ARTERY_VEIN_SCHEMA, like=photograph)
            vessels = segmenter(photograph, force=True)
            start_time = time.process_time()
            anatomy = classifier(photograph, vessels)
            anatomy_ms.append(1000 * (time.process_time() - start_time))
            counts += count_pixels(anatomy.masks, expected)
            corrected, durations_ms = simulate_clicks(anatomy, expected)
            remaining_count += np.count_nonzero(find_errors(corrected, expected))
            click_ms += durations_ms
            if arguments.out:
                arguments.out.mkdir(parents=True, exist_ok=True)
                content = encode_label(anatomy.masks, ARTERY_VEIN_SCHEMA, anatomy.vessels)
                (arguments.out / f"{image.stem}_artery_vein.png").write_bytes(content)
        accuracy, coverage = counts[:2] / counts[1:3]
        artery_dice, vein_dice = counts[3:5] / counts[5:]
        removed = 1 - remaining_count / (counts[1] - counts[0])
        print(
            f"{name}, {len(pairs)} photographs: accuracy {accuracy:.3f} on {coverage:.1%} of the "
            f"annotation; Dice {artery_dice:.3f} (artery), {vein_dice:.3f} (vein); "
            f"{np.median(anatomy_ms):.0f} ms of CPU each. {CLICK_COUNT} clicks remove "
            f"{removed:.1%} of the errors, in {np.median(click_ms):.0f} ms (at most "
            f"{max(click_ms):.0f})."
        )
        if name == "HRF-AV":
            meets_targets = accuracy >= 0.93 and coverage >= 0.72 and removed >= 0.5
            meets_targets &= max(click_ms) < 150
    sys.exit(not meets_targets)


if __name__ == "__main__":
    main()
