"""A run's history, as a table and as curves."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from retina_vessels.io.csv import write_csv
from retina_vessels.training.checkpoint import EpochMetrics

_PANELS = {
    "loss (validation: cross-entropy only)": ("training_loss", "validation_loss"),
    "accuracy": ("training_accuracy", "validation_accuracy"),
    "F1": ("validation_f1",),
}


def write_history(directory: Path, epochs: Sequence[EpochMetrics]) -> None:
    """Write history.csv and curves.png into `directory`."""
    rows = [epoch.model_dump() for epoch in epochs]
    write_csv(directory / "history.csv", rows)
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for index, (title, columns) in enumerate(_PANELS.items(), start=1):
        axes = figure.add_subplot(1, len(_PANELS), index, title=title, xlabel="step")
        for column in columns:
            split = column.split("_")[0]
            values = [row[column] for row in rows]
            colour = "C0" if split == "training" else "C1"
            axes.plot([row["step"] for row in rows], values, ".-", color=colour, label=split)
        axes.legend()
        axes.grid(alpha=0.3)
    figure.savefig(directory / "curves.png", dpi=110)
