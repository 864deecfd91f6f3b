"""`retina-vessels retrain`, `versions` and `rollback`. They can run while a server does."""

import getpass
from typing import Annotated

from typer import Exit, Option

from retina_vessels.cli.console import create_progress_bar, print_error, print_message, print_table
from retina_vessels.cli.options import DEFAULT_STUDY_LOCATION, Device, Steps, Studies, open_study
from retina_vessels.models.registry import DEFAULT_MODEL, RETRAINABLE_MODELS

ModelNameOption = Annotated[str, Option(help=f"{', '.join(RETRAINABLE_MODELS)}.")]


def retrain(
    studies: Studies = DEFAULT_STUDY_LOCATION,
    model: ModelNameOption = DEFAULT_MODEL,
    steps: Steps = None,
    stop: Annotated[bool, Option("--stop", help="Stop the study's running job instead.")] = False,
    device: Device = "auto",
) -> None:
    """Fine-tune a study's model on its labels. The new version serves only if it is better."""
    from retina_vessels.learning import Retrainer

    retrainer = Retrainer(open_study(studies), device)
    if stop:
        print_message(job.message if (job := retrainer.stop()) else "No retraining is running")
        return
    retrainer.start(model, user_name=getpass.getuser(), steps=steps)
    try:
        with create_progress_bar() as bar:
            task = bar.add_task("Starting", total=1)
            job = retrainer.wait(
                lambda job: bar.update(task, completed=job.progress, description=job.message)
            )
    except KeyboardInterrupt:
        job = retrainer.stop() or retrainer.get_latest_job()
    if job.status != "DONE":
        print_error(job.message)
        raise Exit(1)
    print_message(job.message)


def versions(
    studies: Studies = DEFAULT_STUDY_LOCATION,
    model: Annotated[str | None, Option(help="Only this model.")] = None,
    pick: Annotated[
        int | None, Option(help="Serve this version; 0 is the pretrained model.")
    ] = None,
) -> None:
    """List a study's model versions, or pick the one that serves."""
    from retina_vessels.learning.improvement import summarize_improvement

    study = open_study(studies)
    store = study.models
    if pick is not None:
        model = model or DEFAULT_MODEL
        store.select_version(model, pick)
    names = [model] if model else study.list_model_names()
    rows = [row for name in names for row in store.describe_versions(name)]
    print_table(
        ["model", "version", "labels", "steps", "who", "date", "outcome"],
        [
            (
                row["model"],
                f"{row['version']}{' (serves)' * row['serving']}",
                len(row.get("training", ())) + len(row.get("validation", ())) or "",
                f"{row['steps']} of {row['planned_steps']}" if row.get("steps") else "",
                row.get("who", ""),
                row.get("when", "")[:10],
                {True: "promoted: ", False: "refused: ", None: ""}[row.get("promoted")]
                + row["reason"],
            )
            for row in rows
        ],
    )
    for name in names:
        if (improvement := summarize_improvement(store, name)).versions:
            print_message(f"{name}: {improvement.message}")


def rollback(
    studies: Studies = DEFAULT_STUDY_LOCATION, model: ModelNameOption = DEFAULT_MODEL
) -> None:
    """Serve the version that served before the current one."""
    version = open_study(studies).models.roll_back(model)
    print_message(f"Version {version} of {model} serves again")
