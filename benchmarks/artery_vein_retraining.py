"""The artery/vein errors that retraining on 8 corrected photographs removes for their camera.

python benchmarks/artery_vein_retraining.py HRF HRF-AV/HRF_AV_GT

The labels are of HRF's photographs 01 to 05, and the score is of later ones. The study is
temporary, and no weights are kept.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from artery_vein import FIRST_HRF_TEST_NUMBER, count_pixels, simulate_clicks
from harness import report_targets

from retina_vessels import Anatomy, AnatomySegmenter, Segmenter
from retina_vessels.io import find_images, read_label, read_photograph
from retina_vessels.labels import ARTERY_VEIN_SCHEMA
from retina_vessels.learning.finetuning.pipeline import FineTuningPipeline
from retina_vessels.learning.finetuning.request import FineTuneRequest
from retina_vessels.models.registry import ARTERY_VEIN_MODEL
from retina_vessels.studies import Study
from retina_vessels.studies.anatomy_labels import VesselClasses
from retina_vessels.studies.landmarks import Landmarks
from retina_vessels.types import Mask

LABEL_COUNT = 8
MIN_REMOVED_FRACTION = 0.25
# From the model's result and the annotation to the grader's classes.
CORRECTORS: dict[str, Callable[[Anatomy, Mask], Mask]] = {
    "full": lambda _, expected: expected,
    "clicks": lambda anatomy, expected: simulate_clicks(anatomy, expected)[0],
}


def read_annotation(directory: Path, image: Path) -> Mask:
    """Return HRF-AV's 2×H×W classes of `image`."""
    return read_label(directory / f"{image.stem}_AVmanual.png", ARTERY_VEIN_SCHEMA)


def build_study(root: Path, images: Sequence[Path], annotations: Path, kind: str) -> Study:
    """Label the default model's vessels of `images` with the corrector `kind`."""
    for image in images:
        shutil.copy(image, root)
    study, classifier = Study(root), AnatomySegmenter.load()
    for image in images:
        anatomy = classifier(image)
        masks = CORRECTORS[kind](anatomy, read_annotation(annotations, image))
        study.anatomy.save_classes(
            study.get_record(image.name),
            VesselClasses(masks, anatomy.vessels),
            Landmarks(annotated=()),
            user_name="simulated grader",
        )
    return study


def retrain_model(study: Study, steps: int | None) -> None:
    """Run a job in this process, and publish its version."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        request = FineTuneRequest(
            study_directory=study.directory.root,
            scratch_directory=Path(scratch_directory),
            model=ARTERY_VEIN_MODEL,
            user_name="benchmark",
            device="auto",
            steps=steps,
        )
        start_time = time.process_time()
        version = FineTuningPipeline(request, lambda **_: None).run()
        study.models.publish(version, request.weights_path)
    print(
        f"{version.steps} steps, {time.process_time() - start_time:.0f} CPU s, "
        f"promoted: {version.promoted}, left out: {version.left_out}\n{version.reason}"
    )


def count_test_pixels(
    weights: Sequence[Path], images: Sequence[Path], annotations: Path
) -> np.ndarray:
    """Return the correct, compared and annotated pixels of each of `weights`."""
    segmenter, classifiers = Segmenter.load(), [AnatomySegmenter.load(path) for path in weights]
    counts = np.zeros((len(weights), 3), np.int64)
    for image in images:
        photograph, expected = read_photograph(image), read_annotation(annotations, image)
        vessels = segmenter(photograph)
        inputs = photograph.pixels, vessels.mask, vessels.localization
        for row, classifier in zip(counts, classifiers, strict=True):
            row += count_pixels(classifier.classify_vessels(*inputs).masks, expected)[:3]
    return counts


def main() -> None:
    """Retrain once, and compare the serving version with the pretrained one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hrf", type=Path)
    parser.add_argument("hrf_av", type=Path)
    parser.add_argument("--labels", choices=CORRECTORS, default="full")
    parser.add_argument("--steps", type=int, help="replaces the recipe's budget")
    parser.add_argument("--test-count", type=int, help="score only the first N test photographs")
    arguments = parser.parse_args()
    images = sorted(find_images(arguments.hrf / "images"))
    test_images = [image for image in images if int(image.stem[:2]) >= FIRST_HRF_TEST_NUMBER]
    test_images = test_images[: arguments.test_count]
    with tempfile.TemporaryDirectory() as directory:
        study = build_study(
            Path(directory), images[:LABEL_COUNT], arguments.hrf_av, arguments.labels
        )
        retrain_model(study, arguments.steps)
        weights = [study.models.weights(ARTERY_VEIN_MODEL, version) for version in (0, None)]
        correct, compared, annotated = count_test_pixels(weights, test_images, arguments.hrf_av).T
    accuracy, coverage = correct / compared, compared / annotated
    removed_fraction = 1 - (1 - accuracy[1]) / (1 - accuracy[0])
    summary = (
        f"{len(test_images)} photographs: accuracy {accuracy[0]:.4f} to {accuracy[1]:.4f}, "
        f"coverage {coverage[0]:.3f} to {coverage[1]:.3f}, error rate {removed_fraction:.0%} "
        f"lower ({MIN_REMOVED_FRACTION:.0%})"
    )
    report_targets((summary, removed_fraction >= MIN_REMOVED_FRACTION))


if __name__ == "__main__":
    main()
