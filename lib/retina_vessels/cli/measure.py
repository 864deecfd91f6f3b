"""`retina-vessels measure`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from retina_vessels.cli.console import create_progress_bar, print_error, print_message, print_notice
from retina_vessels.cli.options import (
    Device,
    Flips,
    Force,
    FovMasksOption,
    ModelOption,
    Scale,
    Scheduler,
    StyleOption,
    open_study,
)
from retina_vessels.models.registry import DEFAULT_MODEL, get_weights_path
from retina_vessels.utils.process_setup import import_monai_without_extras


def measure(
    out: Annotated[Path, Option(help="The directory for the tables and the report.")],
    paths: Annotated[
        list[Path] | None,
        Argument(help="Photographs, and directories of them.", show_default=False),
    ] = None,
    masks: Annotated[
        Path | None, Option(help="Measure the masks in this directory, not predictions.")
    ] = None,
    fov_masks: FovMasksOption = None,
    studies: Annotated[
        str | None,
        Option(
            help="Use this study's labels and model. With no paths, measure all of it.",
            metavar="DIR",
        ),
    ] = None,
    manifest: Annotated[
        Path | None, Option(help="A .csv or .xlsx file that replaces the photographs' manifests.")
    ] = None,
    pixel_size: Annotated[
        str | None, Option(help="Where no manifest or DICOM file gives one.", metavar="MICROMETRES")
    ] = None,
    review: Annotated[
        list[Path] | None,
        Option(
            help="Decisions saved from report.html. They are added to review.csv in --out.",
            metavar="FILE",
        ),
    ] = None,
    queue_rejected: Annotated[
        bool, Option("--queue-rejected", help="Put rejected images first in the study's queue.")
    ] = False,
    model: ModelOption = DEFAULT_MODEL,
    style: StyleOption = None,
    flips: Flips = False,
    scale: Scale = 1,
    force: Force = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a table even if most of its rows would be lost.")
    ] = False,
    scheduler: Scheduler = None,
    device: Device = "auto",
) -> None:
    """Write tables of measures, and report.html to review them in. Run it again to resume."""
    if not paths and not studies:
        raise BadParameter("give photographs or directories, or --studies")
    if queue_rejected and not studies:
        raise BadParameter("it needs --studies", param_hint="--queue-rejected")
    import_monai_without_extras()
    from retina_vessels.anatomy import AnatomySegmenterSpec
    from retina_vessels.inference.segmenter_spec import SegmenterSpec
    from retina_vessels.measurement.methods import format_photograph_count
    from retina_vessels.pipelines.cohort import REPORT_NAME, CohortRun, lock_output_directory
    from retina_vessels.pipelines.cohort_inputs import load_pseudonym_key, plan_cohort, queue_inputs
    from retina_vessels.pipelines.cohort_task import MeasureImageTask
    from retina_vessels.studies.manifest_columns import parse_pixel_size_um

    try:
        pixel_size_um = None if pixel_size is None else parse_pixel_size_um(pixel_size.strip())
    except ValueError as error:
        raise BadParameter(str(error), param_hint="--pixel-size") from error
    study = open_study(studies) if studies else None
    plan = plan_cohort(
        paths or [],
        mask_directory=masks,
        fov_mask_directory=fov_masks,
        study=study,
        manifest=manifest,
    )
    for description in plan.manifest_descriptions:
        print_message(description)
    for message in plan.path_errors:
        print_error(message)
    if not plan.inputs:
        raise Exit(1)
    weights = study.models.weights if study else get_weights_path
    task = MeasureImageTask(
        SegmenterSpec.from_model(
            model, style=style, flips=flips, scale=scale, device=device, weights=weights
        ),
        SegmenterSpec.from_model(DEFAULT_MODEL, device=device),
        AnatomySegmenterSpec.from_model(device=device, weights=weights),
        load_pseudonym_key(study),
        force,
    )
    input_count = len(plan.inputs)
    with lock_output_directory(out):
        run = CohortRun(
            plan, task, out, pixel_size_um, overwrite=overwrite, review_files=review or []
        )
        pending_count = len(run.pending_inputs)
        if cached_count := input_count - pending_count - len(run.failures):
            print_message(f"{cached_count} of {input_count} photographs are measured already")
        with create_progress_bar() as progress:
            names = run.measure_pending(scheduler)
            list(progress.track(names, pending_count, description="Measuring"))
        result = run.write_outputs()
    for name, reason in run.failures.items():
        print_error(f"{name}: {reason}")
    for notice in result.notices:
        print_notice(notice)
    if study and queue_rejected:
        queued_names = queue_inputs(study, result.rejected_inputs)
        for name in (item.name for item in result.rejected_inputs if item.name not in queued_names):
            print_notice(f"{name}: not queued: it is ungradable, unusable or not in the study")
        print_message(f"Rejected images put first in the queue: {len(queued_names)}")
    counts = result.counts
    outcomes = ["ok", "doubtful", "failed", *filter(counts.get, ("accepted", "rejected"))]
    summary = ", ".join(f"{counts[name]} {name}" for name in outcomes)
    print_message(f"{format_photograph_count(input_count)}: {summary}. See {out / REPORT_NAME}")
    if run.failures or plan.path_errors:
        raise Exit(1)
