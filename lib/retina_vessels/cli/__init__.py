"""The `retina-vessels` command. Commands import the library as they run, so `--help` is quick."""

import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from retina_vessels import __version__
from retina_vessels.cli import (
    doctor,
    double_grading,
    evaluate,
    export_model,
    measure,
    models,
    segment,
    serve,
    study,
    train,
    users,
)
from retina_vessels.cli.console import ConsoleHandler, print_error, print_message
from retina_vessels.errors import RetinaVesselsError
from retina_vessels.utils.process_setup import retain_freed_memory, silence_decoder_warnings

app = typer.Typer(
    help="Segment, correct and measure the vessels in fundus photographs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Commands": [serve.serve, segment.segment, measure.measure],
    "A study's labels": [
        study.status,
        study.export,
        study.history,
        study.restore,
        study.sync,
        double_grading.double_grade,
    ],
    "A study's models": [models.retrain, models.versions, models.rollback],
    "This installation": [doctor.doctor, doctor.folder],
    "Research": [
        train.train,
        evaluate.evaluate,
        evaluate.ablate,
        evaluate.inspect,
        export_model.export_model,
    ],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(users.app, name="users", rich_help_panel="Commands")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_message(f"retina-vessels {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Declare the options that precede a command. Their callbacks do the work."""


def main() -> None:
    """Run the command line, and print user errors without a traceback."""
    silence_decoder_warnings()
    retain_freed_memory()
    # On Windows, redirected output uses a legacy code page that cannot encode most characters.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logger = logging.getLogger("retina_vessels")
    logger.setLevel(logging.INFO)
    logger.addHandler(ConsoleHandler())
    logger.propagate = False
    try:
        app(prog_name="retina-vessels")
    except (RetinaVesselsError, OSError) as error:
        print_error(str(error))
        sys.exit(1)
