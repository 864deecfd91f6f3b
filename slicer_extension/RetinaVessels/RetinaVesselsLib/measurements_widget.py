"""Controller of the Measurements section."""

from __future__ import annotations

from typing import Any

from .logic import GradingLogic
from .schemas import pack_bits
from .widgets import PanelWidgets, create_timer

# Measuring starts after this long without an edit, so that it never delays a tool.
DEBOUNCE_MS = 1200


class MeasurementsWidget:
    """Keeps the measurements in step with the open image's mask."""

    def __init__(self, logic: GradingLogic, widgets: PanelWidgets) -> None:
        self._logic = logic
        self._label = widgets.measurements_label
        # Incremented by each change. Replies about an earlier mask are ignored.
        self._revision = 0
        self._packed_mask = b""
        self._timer = create_timer(widgets.root, DEBOUNCE_MS, self._request_measurements)

    def clear_measurements(self) -> None:
        """Remove the text, and cancel any update."""
        self._label.text, self._packed_mask = "", b""
        self._revision += 1
        self._timer.stop()

    def schedule_update(self) -> None:
        """Grey out the text until the current mask has been measured, if it has changed."""
        packed_mask = pack_bits(self._logic.get_session().annotation.vessels.mask)
        if packed_mask == self._packed_mask:
            return
        self._packed_mask = packed_mask
        self._label.enabled = False
        self._revision += 1
        self._timer.start()

    def _request_measurements(self) -> None:
        revision = self._revision

        def show_text(text: str) -> None:
            if revision == self._revision:
                self._label.enabled, self._label.text = True, text

        if session := self._logic.session:
            session.client.measure_mask(
                session.image,
                session.annotation.vessels.mask,
                lambda row: show_text(_format_measurements(row)),
                lambda error: show_text(error.message),
            )


def _format_measurements(row: dict[str, Any]) -> str:
    def format_column(name: str, template: str) -> str:
        return "–" if row[name] is None else template.format(row[name])

    width_um = f" ({row['width_median_um']:.0f} µm)" if row["width_median_um"] else ""
    return (
        f"Density {format_column('vessel_density', '{:.1%}')}, "
        f"width {format_column('width_median_px', '{:.1f} px')}{width_um}, "
        f"tortuosity {format_column('tortuosity_median', '{:.3f}')}\n"
        f"Fractal dimension {format_column('fractal_dimension', '{:.3f}')}, "
        f"branch points {row['branch_points']}, components {row['connected_pieces']}\n"
        f"Status: {row['status']}"
    )
