"""Controller of an adjudication: visit the differences, and take either grader's version."""

from __future__ import annotations

from functools import partial

from .interfaces import Action
from .logic import GradingLogic
from .scene import Scene
from .schemas import LabelPair, Rectangle
from .slice_view import SliceView
from .task_overlay import write_differences, write_frames
from .widgets import PanelWidgets

# A difference fills at most this fraction of the view.
DIFFERENCE_VIEW_FRACTION = 0.5
# Of the photograph's shorter side. It limits the zoom on a small difference.
MIN_VIEW_SIZE_FRACTION = 0.15
LEGEND = "Yellow: first only. Magenta: second only. Faint: left out of the final label."


class AdjudicationEditor:
    """Its controls are hidden unless the open image has a `pair`."""

    def __init__(
        self,
        logic: GradingLogic,
        widgets: PanelWidgets,
        scene: Scene,
        slice_view: SliceView,
    ) -> None:
        self._logic = logic
        self._widgets = widgets
        self._scene = scene
        self._slice_view = slice_view
        # Of the framed difference. With None, the commands apply to the whole image.
        self._difference_index: int | None = None

    @property
    def pair(self) -> LabelPair | None:
        """The labels being adjudicated, if any."""
        return self._logic.session.image.pair if self._logic.session else None

    def get_actions(self) -> dict[str, Action]:
        """Return {command name: action}."""
        return {
            "use_first": partial(self._use_label, is_first=True),
            "use_second": partial(self._use_label, is_first=False),
        }

    def clear_selection(self) -> None:
        """Select the whole image."""
        self._difference_index = None
        self.update_controls()

    def show_next_difference(self) -> None:
        """Frame the next difference, largest first. After the last, select the whole image."""
        assert self.pair
        index = 0 if self._difference_index is None else self._difference_index + 1
        self._difference_index = index if index < len(self.pair.differences) else None
        self.update_controls()
        if region := self._get_selected_region():
            min_size = MIN_VIEW_SIZE_FRACTION * min(self.pair.first_mask.shape)
            self._slice_view.zoom_to_rectangle(region, DIFFERENCE_VIEW_FRACTION, min_size)
        else:
            self._slice_view.fit_image()

    def update_controls(self) -> None:
        """Show what Use first and Use second apply to."""
        widgets, pair, index = self._widgets, self.pair, self._difference_index
        # A hidden button would still respond to its shortcut.
        widgets.adjudication_bar.visible = widgets.adjudication_bar.enabled = pair is not None
        if pair:
            widgets.adjudication_legend.text = LEGEND
            widgets.adjudication_label.text = (
                "In the whole image:"
                if index is None
                else f"In difference {index + 1} of {len(pair.differences)}:"
            )

    def update_overlay(self, is_visible: bool, is_outline: bool) -> None:
        """Draw the differences, and frame the selected one."""
        assert self.pair
        mask, region = (
            self._logic.get_session().annotation.vessels.mask,
            self._get_selected_region(),
        )
        write_differences(self._scene, mask, self.pair, is_visible, is_outline)
        write_frames(self._scene, [region] if region else [])

    def _get_selected_region(self) -> Rectangle | None:
        assert self.pair
        index = self._difference_index
        return None if index is None else self.pair.differences[index]

    def _use_label(self, is_first: bool) -> None:
        assert self.pair
        session, label = self._logic.get_session(), self.pair.get_mask(is_first)
        region = self._get_selected_region() or Rectangle(0, 0, *label.shape[::-1])
        session.apply_edit(lambda: session.annotation.vessels.copy_pixels(label, region.box))
