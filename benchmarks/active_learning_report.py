"""The table, the plot and the targets of active_learning.py."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from retina_vessels.types import FloatArray

WHOLE_COUNT = 8
QUARTER = "regions quarter"
ROUNDS = "regions rounds"
MAX_F1_LOSS = 0.003


def summarize_f1(scores: list[float]) -> tuple[float, float]:
    """Return the mean F1 of all test photographs, and of the quarter with the lowest."""
    return float(np.mean(scores)), float(np.mean(sorted(scores)[: len(scores) // 4]))


def tabulate_runs(runs: dict[str, list[dict[str, Any]]]) -> FloatArray:
    """Return seeds × points × (area, thousands of corrected pixels, mean F1, worst quarter)."""
    return np.array(
        [
            [(p["area"], p["corrected_pixels"] / 1000, *summarize_f1(p["f1"])) for p in points]
            for points in runs.values()
        ]
    )


def compute_standard_error(values: FloatArray) -> FloatArray:
    """Return the standard error over the first axis; 0 for one seed."""
    return values.std(0) / np.sqrt(max(len(values) - 1, 1))


def draw_curves(tables: dict[str, FloatArray], initial: tuple[float, float]) -> Figure:
    """Plot both F1 values against both efforts, with standard errors over the seeds."""
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    grid = figure.subplots(2, 2, sharex="col", sharey="row")
    curves: dict[str, list[FloatArray]] = {}
    for name, table in tables.items():
        label = "regions, five rounds" if name == ROUNDS else name.split()[0]
        curves.setdefault(label, []).extend(
            np.hstack([table.mean(0), compute_standard_error(table)])
        )
    for (row, column), axes in np.ndenumerate(grid):
        for label, points in curves.items():
            values = np.array(sorted(points, key=lambda point: point[0]))
            x, y, error = values[:, column], values[:, 2 + row], values[:, 6 + row]
            axes.errorbar(
                x, y, error, label=label, marker="o", markersize=4, capsize=2, linewidth=1
            )
        axes.plot(0, initial[row], "ks", label="no labels")
        axes.grid(alpha=0.3)
    grid[0, 0].set_ylabel("mean F1")
    grid[1, 0].set_ylabel("F1 of the worst quarter")
    grid[1, 0].set_xlabel("reviewed area, in photographs")
    grid[1, 1].set_xlabel("corrected pixels, in thousands")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def write_report(results: dict[str, Any], plot_path: Path) -> list[tuple[str, bool]]:
    """Print a row for each point, write the plot, and return each target with its outcome."""
    initial = summarize_f1(results["initial"])
    tables = {
        name: tabulate_runs(runs) for name, runs in results.items() if name != "initial" and runs
    }
    print(f"initial: F1 {initial[0]:.4f}, worst quarter {initial[1]:.4f}")
    for name, table in tables.items():
        for mean, error in zip(table.mean(0), compute_standard_error(table), strict=True):
            print(
                f"{name}, {len(table)} seeds: area {mean[0]:.2f}, {mean[1]:.1f}k pixels, F1 "
                f"{mean[2]:.4f} ± {error[2]:.4f}, worst quarter {mean[3]:.4f} ± {error[3]:.4f}"
            )
    draw_curves(tables, initial).savefig(plot_path, dpi=100)
    checks = []
    if QUARTER in tables:
        regions, whole = (tables[name].mean(0)[0] for name in (QUARTER, f"random {WHOLE_COUNT}"))
        for index, metric in ((2, "F1"), (3, "worst quarter")):
            text = f"{metric}: {regions[index]:.4f} with a quarter of random's effort"
            checks.append((f"{text} ({whole[index]:.4f})", regions[index] >= whole[index]))
    if ROUNDS in tables:
        f1 = np.insert(tables[ROUNDS][..., 2], 0, initial[0], axis=1)
        loss = (np.maximum.accumulate(f1, axis=1) - f1).max()
        checks.append(
            (f"the largest loss from an earlier round is {loss:.4f}", loss <= MAX_F1_LOSS)
        )
        last_points = [points[-1] for points in results[ROUNDS].values()]
        wrong_count = sum(len(point["wrong"]) for point in last_points)
        found_count = sum(
            len({*point["wrong"]} & {*point["suspect"]} & {*point["left_out"]})
            for point in last_points
        )
        false_count = sum(len({*point["suspect"]} - {*point["wrong"]}) for point in last_points)
        text = f"{found_count} of {wrong_count} wrong labels are named and left out"
        checks.append((f"{text}, and {false_count} correct ones", found_count == wrong_count))
    return checks
