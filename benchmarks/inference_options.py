"""Select the most accurate inference options on validation, and score them on the test sets."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from harness import compute_pooled_f1, report_targets

from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.data.sample import Sample
from retina_vessels.models.registry import DEFAULT_MODEL, get_weights_path
from retina_vessels.models.serialization import read_metadata
from retina_vessels.training.segmentation_task import find_training_samples

MIN_F1 = {"CHASE_DB1": 0.825, "HRF": 0.825, "FIVES": 0.91}
CANDIDATES: list[dict[str, Any]] = [
    *({"flips": flips, "scale": scale} for flips in (False, True) for scale in (1, 1.25, 1.5)),
    {"model": "lea_unet_fast+lea_unet+dau2net"},
]


def compute_f1_by_dataset(options: dict[str, Any], samples: Sequence[Sample]) -> dict[str, float]:
    """Return the pooled F1 of each data set in its own style, with `Segmenter.load`'s `options`."""
    config = read_metadata(get_weights_path(DEFAULT_MODEL)).config
    return {
        name: compute_pooled_f1(
            Segmenter.load(style=config.get_dataset_style(name), **options),
            [sample for sample in samples if sample.dataset == name],
        )
        for name in MIN_F1
    }


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the directory that holds {', '.join(MIN_F1)}")
    directories = [parser.parse_args().data / name for name in MIN_F1]
    config = read_metadata(get_weights_path(DEFAULT_MODEL)).config
    _, validation = find_training_samples(directories, config)
    scores = []
    for options in CANDIDATES:
        scores.append(mean(compute_f1_by_dataset(options, validation).values()))
        print(f"{options}: validation F1 {scores[-1]:.4f}", flush=True)
    best_options = CANDIDATES[scores.index(max(scores))]
    test_f1 = compute_f1_by_dataset(best_options, find_samples(directories, "test"))
    report_targets(
        *(
            (f"{name}: F1 {f1:.4f} ({MIN_F1[name]})", f1 >= MIN_F1[name])
            for name, f1 in test_f1.items()
        )
    )


if __name__ == "__main__":
    main()
