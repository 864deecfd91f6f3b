"""The ablation studies of both papers. Each variant is trained on the same budget, once a seed."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from retina_vessels.config import ModelConfig, load_config
from retina_vessels.data.sample import Sample
from retina_vessels.data.splits import split_validation
from retina_vessels.evaluation.evaluator import (
    compute_pooled_metrics,
    evaluate_sample,
    exclude_training_images,
    group_evaluations,
)
from retina_vessels.inference import Segmenter
from retina_vessels.models.registry import CONFIG_DIRECTORY
from retina_vessels.training.trainer import Trainer
from retina_vessels.utils.device import EXACT_CPU

VARIANTS_BY_STUDY = {
    "LEA U-Net": ("unet", "le_unet", "lea_unet"),
    "(DA-U)²Net": ("u2net", "u2net_gates", "u2net_cbam", "dau2net"),
}


def list_ablation_runs(seed_count: int, steps: int | None) -> list[tuple[str, ModelConfig]]:
    """Return (study name, config) for each variant and seed. `steps` overrides the configs."""
    budget = {"steps": steps} if steps else {}
    return [
        (study, config.with_changes({"training": {"seed": seed, **budget}}))
        for study, names in VARIANTS_BY_STUDY.items()
        for config in (
            load_config(CONFIG_DIRECTORY / "ablations" / f"{name}.yaml") for name in names
        )
        for seed in range(seed_count)
    ]


def run_ablations(
    runs: Sequence[tuple[str, ModelConfig]],
    training: Sequence[Sample],
    test: Sequence[Sample],
    output_directory: Path,
    *,
    device: str = "auto",
    on_step: Callable[[Trainer], None] = lambda _: None,
) -> Iterator[dict[str, Any]]:
    """Yield a row of test metrics for each run and data set. Finished runs are not retrained."""
    for study, config in runs:
        recipe = config.training
        splits = split_validation(training, recipe.validation_fraction)
        run_directory = output_directory / f"{config.name}_{recipe.seed}"
        trainer = Trainer(config, *splits, run_directory, device=device)
        # The variants differ by little more than the rounding error of int8.
        exact_device = EXACT_CPU if trainer.device.type == "cpu" else device
        segmenter = Segmenter.load(trainer.run(on_step), device=exact_device)
        evaluations = [
            evaluation
            for sample in exclude_training_images(segmenter, test)
            for evaluation in evaluate_sample(segmenter, sample)
        ]
        losses = [epoch.validation_loss for epoch in trainer.progress.epochs]
        for key, group in group_evaluations(evaluations).items():
            yield {
                "study": study,
                "variant": config.name,
                "seed": recipe.seed,
                "steps": trainer.progress.step,
                "parameters": sum(p.numel() for p in trainer.network.select_head(0).parameters()),
                "dataset": key.dataset,
                **compute_pooled_metrics(group),
                **compute_convergence_metrics(losses),
            }


def compute_convergence_metrics(validation_losses: Sequence[float]) -> dict[str, float]:
    """Return `early_loss`, the mean over the first third of the epochs, and `setbacks`, the sum
    of the increases between consecutive epochs."""
    return {
        "early_loss": fmean(validation_losses[: math.ceil(len(validation_losses) / 3)]),
        "setbacks": sum(max(0, after - before) for before, after in pairwise(validation_losses)),
    }
