"""The training/validation split, by subject and before any augmentation."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from retina_vessels.data.sample import Sample
from retina_vessels.errors import DataError

SampleT = TypeVar("SampleT", bound=Sample)

# For each data set and group. It bounds the time of a validation pass on a large data set.
MAX_VALIDATION_SUBJECTS = 8


def split_validation(
    samples: Sequence[SampleT], fraction: float
) -> tuple[list[SampleT], list[SampleT]]:
    """Return (training, validation), with `fraction` of each group's subjects in validation.

    The split ignores the run's seed, so a teacher has never seen its student's validation
    photographs, and runs with different seeds are validated on the same ones.

    Raises:
        DataError: no subject can be held out.
    """
    strata = defaultdict(set)
    for sample in samples:
        strata[sample.dataset, sample.group].add(sample.subject)
    held_out = set()
    for (dataset, _), subjects in strata.items():
        ordered = sorted(subjects, key=lambda subject: hashlib.sha256(subject.encode()).digest())
        count = min(max(1, round(fraction * len(ordered))), len(ordered) - 1)
        held_out |= {(dataset, name) for name in ordered[: min(count, MAX_VALIDATION_SUBJECTS)]}
    if not held_out:
        raise DataError("training needs photographs of two subjects or more: one is for validation")
    return (
        [sample for sample in samples if (sample.dataset, sample.subject) not in held_out],
        [sample for sample in samples if (sample.dataset, sample.subject) in held_out],
    )
