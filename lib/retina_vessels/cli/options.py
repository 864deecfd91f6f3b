"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from retina_vessels.errors import StudyError
from retina_vessels.models.registry import DEFAULT_STUDIES, MODEL_NAMES, get_weights_path

if TYPE_CHECKING:
    from retina_vessels.studies import Study

ModelOption = Annotated[
    str,
    Option(
        help=f"{', '.join(MODEL_NAMES)} or a .safetensors file. Join several with + to average."
    ),
]
StyleOption = Annotated[
    str | None,
    Option(help="The drawing style: fine, medium or bold.", show_default="the model's default"),
]
Flips = Annotated[bool, Option("--flips", help="Average four mirror images; four times as slow.")]
Scale = Annotated[float, Option(help="Multiply the working scale, from 0.5 to 2.")]
Device = Annotated[str, Option(help="auto, cpu, cpu:float32, cuda or cuda:N.")]
Steps = Annotated[
    int | None, Option(min=1, help="The number of training steps; overrides the config.")
]
Force = Annotated[
    bool, Option("--force", help="Also segment images that the fundus check rejects.")
]
FovMasksOption = Annotated[
    Path | None,
    Option(help="Use these field-of-view masks instead of the localizer's.", metavar="DIR"),
]
Scheduler = Annotated[
    str | None, Option(help="Run on this Dask cluster, not on local cores.", metavar="ADDRESS")
]
# A str, because Path would collapse the two slashes of a URL.
Studies = Annotated[str, Option(help="The study directory, or a DICOMweb address.", metavar="DIR")]
ModelStudyOption = Annotated[
    str | None, Option(help="Use this study's retrained model.", metavar="DIR")
]
DEFAULT_STUDY_LOCATION = str(DEFAULT_STUDIES)


def open_study(studies: str) -> "Study":
    """Open the existing study at a directory or DICOMweb address. It never creates one."""
    from retina_vessels.io.output_paths import LABELS_DIRECTORY, STUDY_DIRECTORY
    from retina_vessels.studies import Study
    from retina_vessels.studies.location import parse_archive_url, resolve_study_root

    root = resolve_study_root(studies)
    if parse_archive_url(studies) and not root.is_dir():
        raise StudyError("nothing has been fetched from that archive: run `serve` or `sync` first")
    # A mistyped path must not turn an unrelated directory into a study.
    if not any((root / name).is_dir() for name in (STUDY_DIRECTORY, LABELS_DIRECTORY)):
        raise StudyError(f"{root} is not a study: it has never been served, and has no labels/")
    return Study(root)


def get_weights_resolver(studies: str | None) -> Callable[[str | Path], Path]:
    """Return the function from a model name to its weights: the study's current, or pretrained.

    A study that has not yet selected its drawing style does so first, from its labels.
    """
    if not studies:
        return get_weights_path
    from retina_vessels.learning.style_selection import select_style_from_study

    study = open_study(studies)
    select_style_from_study(study)
    return study.models.weights
