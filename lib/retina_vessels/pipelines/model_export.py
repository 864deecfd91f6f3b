"""Export a vessel model as an ONNX file or a MONAI Bundle."""

import io
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import jinja2
import onnx
import torch

from retina_vessels import __version__
from retina_vessels.errors import ConflictError, ModelError
from retina_vessels.inference.onnx_export import export_graph
from retina_vessels.inference.result import MIN_COMPONENT_AREA
from retina_vessels.models.serialization import Model
from retina_vessels.networks import get_network_arguments
from retina_vessels.utils.files import write_files_atomically

ExportFormat = Literal["onnx", "bundle"]

BUNDLE_SCHEMA_URL = (
    "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/"
    "meta_schema_20240725.json"
)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("retina_vessels.pipelines", "model_export_templates"),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
)


def export_model(
    weights_path: Path,
    export_format: ExportFormat,
    output_directory: Path,
    style: str | None = None,
) -> list[Path]:
    """Write one style of a model into `output_directory`, and return the written files.

    Raises:
        ModelError: the model does not segment whole photographs, or lacks `style`.
        ConflictError: one of the files exists. Nothing is written.
    """
    model = Model.load(weights_path).select_style(style)
    config = model.metadata.config
    if config.task != "segmentation" or len(config.labels.classes) > 1 or model.network.window:
        raise ModelError(f"expected a one-class model for whole photographs, got {config.name}")
    description = _describe_model(model)
    build_files = _build_onnx_files if export_format == "onnx" else _build_bundle_files
    files = {
        output_directory / name: data for name, data in build_files(model, description).items()
    }
    if existing := [path for path in files if path.exists()]:
        raise ConflictError(f"{existing[0]} exists: choose another output directory")
    write_files_atomically(files)
    return list(files)


def _describe_model(model: Model) -> dict[str, Any]:
    metadata = model.metadata
    preprocessing = metadata.config.preprocessing
    return {
        "name": metadata.config.name,
        "version": metadata.version,
        "style": metadata.resolve_style(None),
        "software_version": __version__,
        "preprocessing": preprocessing.model_dump(),
        "size_multiple": model.network.size_multiple,
        "threshold": metadata.thresholds[0],
        "min_component_area": MIN_COMPONENT_AREA * preprocessing.diameter**2,
    }


def _build_onnx_files(model: Model, description: dict[str, Any]) -> dict[str, bytes]:
    graph = onnx.load_from_string(export_graph(model))
    graph.doc_string = _TEMPLATES.get_template("onnx.md").render(description)
    onnx.helper.set_model_props(graph, {k: json.dumps(v) for k, v in description.items()})
    name = description["name"]
    return {f"{name}.onnx": graph.SerializeToString(), f"{name}.md": graph.doc_string.encode()}


def _build_bundle_files(model: Model, description: dict[str, Any]) -> dict[str, bytes]:
    network = {
        "_target_": f"retina_vessels.networks.{type(model.network).__name__}",
        **get_network_arguments(model.metadata.config),
    }
    context = description | {
        "network": network,
        "schema_url": BUNDLE_SCHEMA_URL,
        "versions": {name: version(name) for name in ("monai", "torch", "numpy", "pytorch-ignite")},
    }
    weights = io.BytesIO()
    torch.save(model.network.state_dict(), weights)
    templates = {
        "configs/inference.json": "inference.json.jinja",
        "configs/metadata.json": "metadata.json.jinja",
        "docs/README.md": "bundle.md",
    }
    files = {
        path: _TEMPLATES.get_template(name).render(context) for path, name in templates.items()
    }
    files["LICENSE"] = "Apache License 2.0: https://www.apache.org/licenses/LICENSE-2.0\n"
    return {path: text.encode() for path, text in files.items()} | {
        "models/model.pt": weights.getvalue()
    }
