"""`retina-vessels export-model`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from retina_vessels.cli.console import print_message
from retina_vessels.cli.options import ModelStudyOption, StyleOption, get_weights_resolver


def export_model(
    model: Annotated[str, Argument(help="A vessel model's name or .safetensors file.")],
    export_format: Annotated[Literal["onnx", "bundle"], Option("--format")],
    out: Annotated[Path, Option(help="The output directory.")],
    style: StyleOption = None,
    studies: ModelStudyOption = None,
) -> None:
    """Write a model as an ONNX file or a MONAI Bundle."""
    from retina_vessels.pipelines import model_export

    weights_path = get_weights_resolver(studies)(model)
    for path in model_export.export_model(weights_path, export_format, out, style):
        print_message(str(path))
