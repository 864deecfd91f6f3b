"""`status`, `sync`, `export`, `history` and `restore`. All can run beside a server."""

import getpass
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from retina_vessels.cli.console import create_progress_bar, print_error, print_message, print_table
from retina_vessels.cli.double_grading import print_double_grading
from retina_vessels.cli.options import DEFAULT_STUDY_LOCATION, Studies, open_study
from retina_vessels.errors import StudyError

ImageArgument = Annotated[str, Argument(help="The image's id, or its path in the study.")]


def status(studies: Studies = DEFAULT_STUDY_LOCATION) -> None:
    """Count the labels, by grader too, and name every file that needs attention."""
    from retina_vessels.studies import ANATOMY
    from retina_vessels.studies.progress import GraderProgress, compute_grader_progress

    study = open_study(studies)
    counts = study.count_images()
    print_message(f"{counts['total']} photographs, {counts['completed']} labelled")
    if partly_reviewed_count := counts["partly_reviewed"]:
        print_message(f"{partly_reviewed_count} more are reviewed only in some regions")
    if study.anatomy.is_enabled():
        print_message(f"{counts['label_tags'].get(ANATOMY, 0)} with an anatomy label")
    if unsent := study.list_unsent():
        print_message(
            f"{len(unsent)} of the labels have not reached the archive yet; `sync` tries now"
        )
    progress = {user.name: GraderProgress() for user in study.accounts.list_users() or ()}
    if progress := progress | compute_grader_progress(row.record for row in study.rows()):
        print_table(
            ["grader", "labels", "partial", "ungradable", "latest"],
            [
                (
                    name,
                    grader.labels,
                    grader.partial_labels,
                    grader.ungradable,
                    f"{grader.latest.astimezone():%Y-%m-%d %H:%M}" if grader.latest else "",
                )
                for name, grader in sorted(progress.items())
            ],
        )
    print_double_grading(study)
    for message in (
        *study.manifest.descriptions,
        *study.list_image_problems(),
        *study.list_unused_labels(),
        *study.list_file_problems(),
    ):
        print_message(message)


def sync(studies: Studies = DEFAULT_STUDY_LOCATION) -> None:
    """Send labels to the study's archive, and fetch what is new there. A server does so itself."""
    from retina_vessels.dicomweb import ArchiveSync
    from retina_vessels.studies import Study
    from retina_vessels.studies.location import parse_archive_url

    study = Study(studies) if parse_archive_url(studies) else open_study(studies)
    archive = ArchiveSync(study)
    with create_progress_bar() as bar:
        sent_count = len(list(bar.track(archive.send_pending(), description="Sending")))
        fetched_count = len(list(bar.track(archive.fetch_new(), description="Fetching")))
    print_message(
        f"{sent_count} labels sent, {fetched_count} photographs fetched into {study.directory.root}"
    )
    if archive.errors:
        raise Exit(1)


def export(
    out: Annotated[Path, Option(help="Where to write the masks and labels.csv.")],
    studies: Studies = DEFAULT_STUDY_LOCATION,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace files that were edited, or not exported.")
    ] = False,
) -> None:
    """Write the graders' labels as PNG masks, with a CSV index."""
    from retina_vessels.pipelines.export import export_study

    study = open_study(studies)
    with create_progress_bar() as bar:
        result = export_study(
            study,
            out,
            overwrite=overwrite,
            track=lambda records: bar.track(records, description="Exporting"),
        )
    for message in (
        *study.list_unused_labels(),
        *study.list_file_problems(),
        *(
            f"{row['image']}: suspect: {row['suspect']}"
            for row in result.rows
            if row.get("suspect")
        ),
        *(f"{name}: removed, because it is no current label" for name in result.removed),
        *(
            f"{name}: it is no current label, but was edited, so it stays"
            for name in result.retained
        ),
    ):
        print_message(message)
    errors = [row["error"] for row in result.rows if "error" in row]
    for error in errors:
        print_error(error)
    print_message(f"{sum('mask' in row for row in result.rows)} labels exported to {out}")
    if partly_reviewed_count := study.count_images()["partly_reviewed"]:
        print_message(f"{partly_reviewed_count} partly reviewed photographs were not exported")
    if errors:
        raise Exit(1)


def history(image: ImageArgument, studies: Studies = DEFAULT_STUDY_LOCATION) -> None:
    """List every version of an image's label."""
    record = open_study(studies).get_record(image, include_removed=True)
    print_table(
        ["version", "tag", "state", "who", "when"],
        [
            (
                version.number,
                version.tag,
                record.get_version_state(version),
                version.user_name,
                f"{version.created_at.astimezone():%Y-%m-%d %H:%M:%S}",
            )
            for version in record.versions
        ],
    )


def restore(
    image: ImageArgument,
    version: Annotated[int | None, Option(help="The label version, from `history`.")] = None,
    studies: Studies = DEFAULT_STUDY_LOCATION,
) -> None:
    """Restore a deleted image or, with --version, an earlier label."""
    study = open_study(studies)
    if version is not None:
        restored = study.labels.restore(image, version, user_name=getpass.getuser())
        print_message(
            f"Version {version} of {image} is current again, as version {restored.number}"
        )
    elif study.get_record(image, include_removed=True).removed:
        study.set_removed(image, removed=False)
        print_message(f"{image} is in the study again")
    else:
        raise StudyError(f"{image} is not deleted: to restore a label, give its --version")
