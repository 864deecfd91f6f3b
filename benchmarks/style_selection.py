"""The style that a study selects from one annotation, for training photographs of each data set."""

import argparse
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from harness import report_targets

from retina_vessels.data.datasets import find_samples
from retina_vessels.data.sample import Sample
from retina_vessels.learning.style_selection import read_style_state, select_style_from_study
from retina_vessels.models.registry import DEFAULT_MODEL, get_weights_path
from retina_vessels.models.serialization import read_metadata
from retina_vessels.studies import Study


def select_sample_style(sample: Sample) -> str:
    """Return the style of a new study whose only label is that of `sample`, or `none`."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(sample.image, directory)
        study = Study(Path(directory))
        study.labels.save(sample.image.name, sample.label, user_name="annotation")
        select_style_from_study(study)
        selection = read_style_state(study).selection
    return selection.style if selection else "none"


def main() -> None:
    """Expect each data set's own style for most of its annotations."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="CHASE_DB1, HRF or FIVES")
    parser.add_argument("--count", type=int, default=10, help="photographs of each data set")
    arguments = parser.parse_args()
    config, checks = read_metadata(get_weights_path(DEFAULT_MODEL)).config, []
    for directory in arguments.data:
        samples = find_samples([directory], "train")
        samples = samples[:: max(1, len(samples) // arguments.count)][: arguments.count]
        counts = Counter(map(select_sample_style, samples))
        expected = str(config.get_dataset_style(samples[0].dataset))
        text = f"{samples[0].dataset} selects {dict(counts)} (mostly {expected})"
        checks.append((text, 2 * counts[expected] > len(samples)))
    report_targets(*checks)


if __name__ == "__main__":
    main()
