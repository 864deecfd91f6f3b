"""`retina-vessels segment`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from retina_vessels.cli.console import (
    create_progress_bar,
    print_error,
    print_message,
    print_notice,
)
from retina_vessels.cli.options import (
    Device,
    Flips,
    Force,
    FovMasksOption,
    ModelOption,
    ModelStudyOption,
    Scale,
    Scheduler,
    StyleOption,
    get_weights_resolver,
)
from retina_vessels.models.registry import DEFAULT_MODEL
from retina_vessels.utils.process_setup import import_monai_without_extras


def segment(
    paths: Annotated[list[Path], Argument(help="Photographs, and directories of them.")],
    out: Annotated[Path, Option(help="The directory for <stem>_vessels.png.")],
    model: ModelOption = DEFAULT_MODEL,
    style: StyleOption = None,
    studies: ModelStudyOption = None,
    overlay: Annotated[
        bool, Option("--overlay", help="Also draw the mask on the photograph.")
    ] = False,
    probability: Annotated[
        bool, Option("--probability", help="Also write a 16-bit probability map.")
    ] = False,
    anatomy: Annotated[
        bool, Option("--anatomy", help="Also write the artery/vein map and the optic disc.")
    ] = False,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Also replace edited outputs, and those of other photographs."),
    ] = False,
    fov_masks: FovMasksOption = None,
    flips: Flips = False,
    scale: Scale = 1,
    force: Force = False,
    scheduler: Scheduler = None,
    device: Device = "auto",
) -> None:
    """Write a vessel mask for each photograph."""
    import_monai_without_extras()
    from retina_vessels.inference.segmenter_spec import SegmenterSpec
    from retina_vessels.pipelines.segment import (
        SegmentImageTask,
        assign_fov_masks,
        plan_jobs,
        run_jobs,
    )

    jobs, errors = plan_jobs(paths)
    if fov_masks:
        jobs, pairing_errors = assign_fov_masks(jobs, fov_masks)
        errors += pairing_errors
    for error in errors:
        print_error(error)
    if not jobs:
        raise Exit(1)
    weights = get_weights_resolver(studies)
    spec = SegmenterSpec.from_model(
        model,
        style=style,
        flips=flips,
        scale=scale,
        device=device,
        weights=weights,
    )
    anatomy_spec = None
    if anatomy:
        from retina_vessels.anatomy import AnatomySegmenterSpec

        anatomy_spec = AnatomySegmenterSpec.from_model(flips=flips, device=device, weights=weights)
    out.mkdir(parents=True, exist_ok=True)
    task = SegmentImageTask(spec, overlay, probability, force, anatomy_spec)
    results = run_jobs(task, jobs, out, scheduler, overwrite=overwrite)
    failed_count = flagged_count = 0
    with create_progress_bar() as progress:
        for result in progress.track(results, total=len(jobs), description="Segmenting"):
            if result.error:
                failed_count += 1
                print_error(f"{result.job.source}: {result.error}")
            elif result.quality_flags:
                flagged_count += 1
                print_notice(f"warning: {result.job.source}: {'; '.join(result.quality_flags)}")
    print_message(
        f"{len(jobs) - failed_count} of {len(jobs)} photographs segmented into {out} "
        f"by {spec.name} version {spec.version}, style {spec.style}"
        + (f"; {flagged_count} with quality flags" if flagged_count else "")
    )
    if failed_count or errors:
        raise Exit(1)
