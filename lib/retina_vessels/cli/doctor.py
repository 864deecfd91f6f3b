"""`doctor` and `folder`: what is installed, and where."""

import platform
import shutil
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from retina_vessels.cli.console import print_error, print_message
from retina_vessels.cli.options import Device, open_study
from retina_vessels.errors import RetinaVesselsError
from retina_vessels.models.registry import (
    APP_DIRECTORY,
    EXTENSION_DIRECTORY,
    MODEL_NAMES,
    SAMPLE_PATH,
)
from retina_vessels.utils.process_setup import import_monai_without_extras

PACKAGES = ("retina-vessels", "torch", "onnxruntime", "monai", "monailabel")


class Component(StrEnum):
    """A directory that ships with the package."""

    app = "app"
    extension = "extension"


def folder(
    part: Annotated[Component, Argument(help="For `monailabel start_server`, or for 3D Slicer.")],
    copy_to: Annotated[
        Path | None, Option(help="Copy it into this directory, and print the copy's path.")
    ] = None,
) -> None:
    """Print the path of the MONAI Label app or of the Slicer extension."""
    path = APP_DIRECTORY if part is Component.app else EXTENSION_DIRECTORY
    if copy_to:
        source, path = path, (copy_to / path.name).resolve()
        if path.exists():
            raise BadParameter(f"{path} exists: remove it first, or choose another --copy-to")
        # MONAI Label writes its logs beside main.py. They are not copied.
        for file in [source / "main.py"] if part is Component.app else list(source.rglob("*")):
            if file.is_file() and "__pycache__" not in file.relative_to(source).parts:
                copy = path / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                # Permissions are not copied: the installation may be read-only.
                shutil.copyfile(file, copy)
    print_message(str(path))


def doctor(
    studies: Annotated[
        str | None, Option(help="Also open this study, and its models.", metavar="DIR")
    ] = None,
    device: Device = "auto",
) -> None:
    """Report the versions and the device, and run each model on the sample photograph."""
    print_message(f"Python {platform.python_version()} on {platform.platform()}")
    print_message(", ".join(f"{name} {version(name)}" for name in PACKAGES))
    import_monai_without_extras()
    from retina_vessels.anatomy import AnatomySegmenter
    from retina_vessels.inference import Segmenter
    from retina_vessels.models.registry import get_weights_path
    from retina_vessels.utils.device import choose_device, describe_device

    print_message(f"Device: {describe_device(choose_device(device))}")
    weights, errors = get_weights_path, []
    if studies:
        try:
            study = open_study(studies)
            counts, weights = study.count_images(), study.models.weights
            print_message(f"Study: {counts['total']} photographs, {counts['completed']} labelled")
        except (RetinaVesselsError, OSError) as error:
            errors.append(str(error))
    for name in MODEL_NAMES:
        try:
            segmenter = Segmenter.load(name, device=device, weights=weights)
            result = segmenter(SAMPLE_PATH)
        except RetinaVesselsError as error:
            errors.append(f"{name}: {error}")
        else:
            print_message(
                f"{name} version {segmenter.version}, in {segmenter.predictors[0].backend.name}: "
                f"{result.mask[result.field_of_view].mean():.1%} of the sample is vessel"
            )
    try:
        anatomy = AnatomySegmenter.load(device=device, weights=weights)(SAMPLE_PATH)
    except RetinaVesselsError as error:
        errors.append(f"artery_vein: {error}")
    else:
        artery_fraction = anatomy.artery.sum() / max(anatomy.vessels.sum(), 1)
        print_message(
            f"artery_vein version {anatomy.version}: "
            f"{artery_fraction:.1%} of the sample's vessel area is artery"
        )
    for error_message in errors:
        print_error(error_message)
    if errors:
        raise Exit(1)
