"""`retina-vessels train`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from retina_vessels.cli.console import create_progress_bar, print_message
from retina_vessels.cli.options import Device, Steps
from retina_vessels.models.registry import get_config_path

if TYPE_CHECKING:
    from retina_vessels.training.trainer import Trainer

DataOption = Annotated[
    list[Path], Option(help="A data set, study or export directory. More may follow it.")
]
# An option takes one value, so the directories after `--data A` are parsed as arguments.
MoreDataArgument = Annotated[list[Path] | None, Argument(hidden=True, metavar="")]


def train(
    config: Annotated[
        str, Argument(help="A YAML file, or a packaged config's name: lea_unet_fast.")
    ],
    data: DataOption,
    more_data: MoreDataArgument = None,
    out: Annotated[
        Path | None, Option(help="The run's output directory.", show_default="runs/<name>")
    ] = None,
    steps: Steps = None,
    minutes: Annotated[float | None, Option(help="The training time limit in minutes.")] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    start_from: Annotated[str | None, Option(help="The model to initialise from.")] = None,
    device: Device = "auto",
) -> None:
    """Train a model. Run the same command again to resume."""
    from retina_vessels.config import load_config
    from retina_vessels.pipelines.datasets import find_training_samples
    from retina_vessels.training import distributed
    from retina_vessels.training.trainer import Trainer

    overrides: dict[str, Any] = {} if seed is None else {"seed": seed}
    if steps is not None or minutes is not None:
        overrides |= {"steps": steps, "minutes": minutes}
    model_config = load_config(get_config_path(config)).with_changes({"training": overrides})
    training, validation = find_training_samples(data + (more_data or []), model_config)
    output_directory = out or Path("runs") / model_config.name
    with distributed.init_process_group(device) as rank_device:
        trainer = Trainer(
            model_config,
            training,
            validation,
            output_directory,
            start_from=start_from,
            device=rank_device,
        )
        if distributed.get_rank() != 0:
            trainer.run()
            return
        print_message(f"Training on {len(training)} photographs, validating on {len(validation)}")
        with show_training_progress() as on_step:
            weights_path = trainer.run(on_step)
    best = trainer.progress.best_epoch
    print_message(f"Validation F1 {best.validation_f1:.4f} in epoch {best.epoch}: {weights_path}")


@contextmanager
def show_training_progress() -> Iterator[Callable[["Trainer"], None]]:
    """Show a progress bar, and yield the `on_step` callback that updates it."""
    with create_progress_bar() as bar:
        task = bar.add_task("Training", total=1)

        def update_bar(trainer: "Trainer") -> None:
            title = f"{trainer.progress.metadata.config.name}, step {trainer.progress.step}"
            bar.update(task, completed=trainer.completed_fraction, description=title)

        yield update_bar
