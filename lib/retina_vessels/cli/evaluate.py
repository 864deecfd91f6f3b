"""`retina-vessels evaluate`, `ablate` and `inspect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from retina_vessels.cli.console import create_progress_bar, print_message, print_table
from retina_vessels.cli.options import (
    Device,
    Flips,
    ModelOption,
    ModelStudyOption,
    Scale,
    Steps,
    StyleOption,
    get_weights_resolver,
)
from retina_vessels.cli.train import DataOption, MoreDataArgument, show_training_progress
from retina_vessels.models.registry import DEFAULT_MODEL, get_weights_path


def evaluate(
    data: DataOption,
    more_data: MoreDataArgument = None,
    model: ModelOption = DEFAULT_MODEL,
    studies: ModelStudyOption = None,
    out: Annotated[Path | None, Option(help="Write tables, plots and error maps here.")] = None,
    artery_vein: Annotated[
        Path | None,
        Option(
            help="Artery/vein annotations, to compare CRAE, CRVE and AVR with.",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    style: StyleOption = None,
    flips: Flips = False,
    scale: Scale = 1,
    device: Device = "auto",
) -> None:
    """Evaluate a model on the test photographs of data sets, or on a study's or export's labels."""
    from retina_vessels.anatomy import AnatomySegmenterSpec
    from retina_vessels.evaluation.evaluator import evaluate_sample, exclude_training_images
    from retina_vessels.evaluation.report import build_pooled_rows, write_report
    from retina_vessels.inference import Segmenter
    from retina_vessels.io.output_paths import mark_as_output
    from retina_vessels.pipelines.artery_vein_annotations import find_artery_vein_annotations
    from retina_vessels.pipelines.datasets import find_evaluation_samples
    from retina_vessels.pipelines.measure_agreement import MeasureComparison

    weights = get_weights_resolver(studies)
    segmenter = Segmenter.load(
        model, style=style, flips=flips, scale=scale, device=device, weights=weights
    )
    directories = data + (more_data or [])
    samples = exclude_training_images(segmenter, find_evaluation_samples(directories))
    photographs = [sample.image for sample in samples]
    annotations = find_artery_vein_annotations(photographs, directories, artery_vein)
    comparison = MeasureComparison(
        annotations,
        AnatomySegmenterSpec.from_model(device=device, weights=weights) if annotations else None,
    )
    if out:
        mark_as_output(out)
    with create_progress_bar() as bar:
        evaluations = [
            evaluation
            for sample in bar.track(samples, description="Evaluating")
            for evaluation in evaluate_sample(
                segmenter, sample, out and out / "errors", comparison.add_masks
            )
        ]
    rows = build_pooled_rows(evaluations, segmenter.style)
    thresholds = ", ".join(f"{threshold:.3f}" for threshold in segmenter.thresholds)
    print_message(
        f"{segmenter.name} on {len(samples)} photographs, at threshold {thresholds}, "
        f"in the {segmenter.style} style"
    )
    print_table(
        ["data set", "class", "metric", "pooled", "95% interval"],
        [
            (
                row["dataset"],
                row["class"],
                row["metric"],
                f"{row['value']:.4f}",
                "" if row["low"] is None else f"{row['low']:.4f} to {row['high']:.4f}",
            )
            for row in rows
        ],
    )
    _print_agreement(comparison.build_rows())
    if out:
        write_report(out, evaluations, rows, segmenter.style)
        comparison.write_report(out)


def _print_agreement(rows: list[dict[str, Any]]) -> None:
    cells = [
        (
            *(row[key] for key in ("dataset", "class", "measure")),
            f"{row['icc']:.2f}",
            f"{row['bias']:+.3g}",
        )
        for row in rows
        if row["icc"] is not None
    ]
    if cells:
        print_table(["data set", "class", "measure", "ICC", "model - annotation"], cells)


def ablate(
    data: DataOption,
    more_data: MoreDataArgument = None,
    out: Annotated[
        Path, Option(help="The output directory for the runs and ablations.csv.")
    ] = Path("runs/ablations"),
    steps: Steps = None,
    seeds: Annotated[int, Option(min=1, help="The number of runs of each variant.")] = 2,
    device: Device = "auto",
) -> None:
    """Run both papers' ablation studies at an equal budget. Run it again to resume."""
    from retina_vessels.data.datasets import find_samples
    from retina_vessels.io.csv import write_csv
    from retina_vessels.training.ablation import list_ablation_runs, run_ablations

    directories = data + (more_data or [])
    training, test = find_samples(directories, "train"), find_samples(directories, "test")
    rows = []
    with show_training_progress() as on_step:
        runs = list_ablation_runs(seeds, steps)
        for row in run_ablations(runs, training, test, out, device=device, on_step=on_step):
            rows.append(row)
            write_csv(out / "ablations.csv", rows)
    print_table(
        ["variant", "seed", "data set", "F1", "ROC AUC", "clDice"],
        [
            (
                row["variant"],
                row["seed"],
                row["dataset"],
                *(f"{row[key]:.4f}" for key in ("f1", "roc_auc", "cl_dice")),
            )
            for row in rows
        ],
    )


def inspect(
    model: Annotated[str, Argument(help="A model's name or .safetensors file.")] = DEFAULT_MODEL,
    photograph: Annotated[
        Path | None, Option(help="Draw attention heat maps for this photograph.")
    ] = None,
    out: Annotated[Path, Option(help="The output directory for the heat maps.")] = Path(
        "runs/attention"
    ),
) -> None:
    """List the parameters and FLOPs of each part of a network, and draw its attention."""
    from retina_vessels.io import get_stem, read_photograph
    from retina_vessels.io.output_paths import mark_as_output
    from retina_vessels.models.serialization import Model
    from retina_vessels.networks.profiling import compute_part_costs
    from retina_vessels.visualization.attention_maps import write_heat_maps

    loaded_model = Model.load(get_weights_path(model))
    config, network = loaded_model.metadata.config, loaded_model.network
    diameter = config.preprocessing.diameter
    size = network.window or diameter + -diameter % network.size_multiple
    costs = compute_part_costs(network, len(config.preprocessing.channels), size)
    rows = [(part, cost.parameter_count, cost.flop_count) for part, cost in costs.items()]
    rows.append(("total", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    print_table(
        ["part", "parameters", f"GFLOP at {size}×{size}"],
        [(part, f"{parameters:,}", f"{flops / 1e9:.2f}") for part, parameters, flops in rows],
    )
    if photograph:
        pixels = read_photograph(photograph).pixels
        mark_as_output(out)
        path = out / f"{get_stem(photograph)}_{config.name}_attention.png"
        write_heat_maps(loaded_model, pixels, path)
        print_message(f"Heat maps: {path}")
