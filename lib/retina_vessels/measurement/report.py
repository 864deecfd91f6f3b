"""A cohort's report and review tool: one HTML page that needs no server and no network."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from retina_vessels.measurement.dictionary import get_column_definition

# The key of a row's `describe_layers`, with their URL stem as `url`. A failed row has none.
LAYERS_KEY = "layers"
_TEMPLATE_DIRECTORY = Path(__file__).with_name("page")
# They share one scope, and are joined in this order.
_SCRIPT_NAMES = ("rows.js", "decisions.js", "layers.js", "histograms.js", "viewer.js", "report.js")


def render_report(
    columns: Sequence[str],
    rows: Iterable[Mapping[str, Any]],
    *,
    decisions: Mapping[str, Sequence[str]] | None = None,
    notices: Sequence[str] = (),
) -> Iterator[bytes]:
    """Yield the page in UTF-8 chunks. All data is embedded as JSON, and displayed as text only.

    Args:
        columns: those of measurements.csv.
        rows: its rows, before any rejection is applied to them, with `LAYERS_KEY`.
        decisions: the (image, verdict, reason) of each row of review.csv, by review id.
        notices: findings about the cohort as a whole.
    """
    names = [*columns, LAYERS_KEY]
    script = "\n".join((_TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in _SCRIPT_NAMES)
    loader = jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY)
    environment = jinja2.Environment(loader=loader, autoescape=True)
    # `tojson` sorts keys by default, but the order of layers and of decisions matters.
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    entries = map(get_column_definition, names)
    chunks = environment.get_template("report.html").generate(
        header={
            "columns": names,
            "definitions": [entry.definition if entry else "" for entry in entries],
            "decisions": decisions or {},
            "notices": notices,
        },
        rows=([row.get(name) for name in names] for row in rows),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return (chunk.encode() for chunk in chunks)
