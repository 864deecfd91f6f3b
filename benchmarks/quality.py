"""The quality flags and `estimated_f1` against true errors, on test photographs and copies."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from degraded_copies import Case, load_cases
from harness import report_targets
from result_cache import CACHE_HELP, ResultCache
from scipy.stats import spearmanr

from retina_vessels import Segmenter
from retina_vessels.data.datasets import find_samples
from retina_vessels.io.csv import write_csv
from retina_vessels.quality.image_quality import ImageQuality
from retina_vessels.utils.process_setup import retain_freed_memory

MIN_RANK_CORRELATION = 0.85
MIN_WRONG_FLAGGED_FRACTION = 0.95
MAX_CLEAN_FLAGGED_FRACTION = 0.05
CASE_COLUMNS = ("degradation", "f1", "width_error", "is_clean", "has_wrong_width")


def describe_case(dataset: str, case: Case) -> dict[str, Any]:
    """Return a table row with the true errors, the flags and the quality metrics of `case`."""
    quality = ImageQuality.from_segmentation(case.result)
    return (
        {"dataset": dataset, "image": case.path.name}
        | {name: getattr(case, name) for name in CASE_COLUMNS}
        | {"flags": "; ".join(quality.list_flags(case.result))}
        | vars(quality)
    )


def check_flags(rows: list[dict[str, Any]]) -> list[tuple[str, bool]]:
    """Count the flagged among the clean photographs and among the copies with a wrong width."""
    clean, wrong = ([row for row in rows if row[key]] for key in ("is_clean", "has_wrong_width"))
    false_alarms = [row for row in clean if row["flags"]]
    misses = [row for row in wrong if not row["flags"]]
    for row in false_alarms + misses:
        status = row["flags"] or "ok"
        print(f"{row['image']}, {row['degradation']}, width {row['width_error']:+.0%}: {status}")
    hit_count = len(wrong) - len(misses)
    return [
        (
            f"{hit_count} of {len(wrong)} copies with a wrong width are flagged (95%)",
            hit_count >= MIN_WRONG_FLAGGED_FRACTION * len(wrong),
        ),
        (
            f"{len(false_alarms)} of {len(clean)} clean photographs are flagged (5%)",
            len(false_alarms) <= MAX_CLEAN_FLAGGED_FRACTION * len(clean),
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--limit", type=int, default=200, help="photographs from each data set")
    parser.add_argument("--copies", type=int, default=3, help="degraded copies of each photograph")
    parser.add_argument("--table", type=Path, help="a CSV file with a row for each case")
    parser.add_argument("--cache", type=Path, help=CACHE_HELP)
    arguments = parser.parse_args()
    retain_freed_memory()
    segmenter, cache, rows, checks = Segmenter.load(threads=1), ResultCache(arguments.cache), [], []
    for directory in arguments.data:
        samples = cache.load_or_compute(
            ([directory], "test"), partial(find_samples, [directory], "test")
        )
        dataset_rows = [
            describe_case(sample.dataset, case)
            for sample in samples[:: -(-len(samples) // arguments.limit)]
            for case in load_cases(segmenter, sample, arguments.copies, cache)
        ]
        pairs = np.array([(row["estimated_f1"], row["f1"]) for row in dataset_rows])
        correlation, error = spearmanr(pairs)[0], np.abs(np.diff(pairs)).mean()
        text = (
            f"{directory.name}: estimated_f1 has Spearman {correlation:.2f} (0.85) on "
            f"{len(pairs)} cases, mean absolute error {error:.3f}"
        )
        checks.append((text, correlation >= MIN_RANK_CORRELATION))
        rows += dataset_rows
    if arguments.table:
        write_csv(arguments.table, rows)
    report_targets(*checks, *check_flags(rows))


if __name__ == "__main__":
    main()
