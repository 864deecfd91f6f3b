"""The panel's widgets and their layout. The controllers give them behaviour."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import ctk
import qt

from .commands import (
    BACKGROUNDS,
    CLASS_NAMES_BY_TITLE,
    COMMANDS,
    OVERLAYS,
    TOOLS,
    VESSEL_TOOLS,
    create_button,
)
from .mask_state import MAX_THRESHOLD, MIN_THRESHOLD

# Legible on Slicer's light and dark themes.
ERROR_STYLE = "color: #e0403c; font-weight: bold"
WARNING_STYLE = "color: #c86e00; font-weight: bold"
SPACING_PX = 4
SCROLL_BAR_WIDTH_PX = 20
# Qt updates nested layouts over several passes of its event loop.
SCROLL_DELAY_MS = 50


class Section:
    """A collapsible section. Disable `content`, so that the section can still be expanded."""

    def __init__(self, title: str, content: Any) -> None:
        self.header = ctk.ctkCollapsibleButton()
        self.header.text = title
        self.content = content
        layout = qt.QVBoxLayout(self.header)
        layout.setContentsMargins(SPACING_PX, SPACING_PX, SPACING_PX, SPACING_PX)
        layout.addWidget(content)


class PanelWidgets:
    """Messages at the top of `root`, and below them the sections, which scroll on their own."""

    def __init__(self, brush_options: Any) -> None:
        self.root = qt.QWidget()
        self.root.focusPolicy = qt.Qt.ClickFocus
        self.buttons = {name: create_button(name) for name in COMMANDS}
        self._button_groups = [self._create_button_group(names) for names in (BACKGROUNDS, TOOLS)]
        layout = _create_column(self.root)
        layout.addWidget(self._create_messages())
        self.sections = {
            "server": Section("Server", self._create_server_content()),
            "study": Section("Study", self._create_study_content()),
            "correct": Section("Correct", self._create_correct_content(brush_options)),
            "view": Section("View", self._create_view_content()),
            "measurements": Section("Measurements", self._create_measurements_content()),
            "retraining": Section("Retraining", self._create_retraining_content()),
            "double_grading": Section("Double grading", self._create_double_grading_content()),
        }
        for name in ("retraining", "double_grading"):
            self.sections[name].header.collapsed = True
        self.scroll_area = self._create_scroll_area()
        layout.addWidget(self.scroll_area, 1)
        self._revealed_header = self.sections["server"].header
        self.scroll_timer = create_timer(
            self.root,
            SCROLL_DELAY_MS,
            lambda: self.scroll_area.ensureWidgetVisible(self._revealed_header, 0, 0),
        )

    def reveal_section(self, name: str) -> None:
        """Expand a section, and scroll to it once the layout is updated."""
        self._revealed_header = self.sections[name].header
        self._revealed_header.collapsed = False
        self.scroll_timer.start()

    def release_focus(self) -> None:
        """Move the keyboard focus from any control of the panel to its background.

        A focused text field takes single-key shortcuts as typing, and Qt passes the focus of a
        button that becomes disabled to the next control, which may be a text field.
        """
        focus_widget = qt.QApplication.focusWidget()
        if focus_widget is not None and self.root.isAncestorOf(focus_widget):
            self.root.setFocus()

    def _create_messages(self) -> Any:
        self.status_label = _create_message_label()
        self.quality_label = _create_message_label(WARNING_STYLE)
        self.suspect_label = _create_message_label(ERROR_STYLE)
        self.notice_label = _create_message_label()
        self.suspect_bar = self._create_rows(
            [self.suspect_label, "reopen_suspect", "dismiss_suspect"]
        )
        self.notice_bar = self._create_rows([self.notice_label, "dismiss_notice"])
        messages = self._create_rows([self.status_label, "retry"])
        # Three lines, so that the buttons below do not move with each message.
        self.status_label.minimumHeight = 3 * self.status_label.fontMetrics().lineSpacing()
        for widget in (self.suspect_bar, self.notice_bar, self.quality_label):
            messages.layout().addWidget(widget)
        return messages

    def _create_server_content(self) -> Any:
        self.address_edit = qt.QLineEdit()
        self.user_name_edit = qt.QLineEdit()
        self.token_edit = qt.QLineEdit()
        self.token_edit.setEchoMode(qt.QLineEdit.Password)
        self.token_edit.placeholderText = "if the study has accounts"
        self.certificate_edit = qt.QLineEdit()
        self.certificate_edit.placeholderText = "if your study lead gave you one"
        return self._create_rows(
            ["Address", self.address_edit],
            ["certificate", self.certificate_edit],
            ["Your name", self.user_name_edit],
            ["Token", self.token_edit, "connect"],
        )

    def _create_study_content(self) -> Any:
        self.model_box = _create_combo_box("M selects the next model.")
        self.style_box = _create_combo_box("How wide vessels are drawn. S selects the next style.")
        self.strategy_box = _create_combo_box("The order of the queue.")
        self.image_box = _create_combo_box("The study's images.")
        self.progress_label = qt.QLabel()
        return self._create_rows(
            ["Model", self.model_box, "Style", self.style_box, "anatomy"],
            [self.image_box, "pick_image", "add_image"],
            ["Order", self.strategy_box, self.progress_label, "next_image"],
        )

    def _create_correct_content(self, brush_options: Any) -> Any:
        # The value is the negated threshold, so that moving right adds vessels.
        self.sensitivity_slider = qt.QSlider(qt.Qt.Horizontal)
        self.sensitivity_slider.setRange(-MAX_THRESHOLD, -MIN_THRESHOLD)
        self.submission_bar = self._create_rows(["ungradable", "submit"])
        self.class_box = _create_combo_box("What the Class tool assigns. Q selects the next item.")
        self.class_box.addItems(list(CLASS_NAMES_BY_TITLE))
        self.anatomy_bar = self._create_rows(
            ["vessel_class", self.class_box, "disc", "fovea", "clear_landmark"]
        )
        self.second_grading_label = _create_message_label(WARNING_STYLE)
        self.review_label, self.adjudication_label = qt.QLabel(), qt.QLabel()
        self.review_bar = self._create_rows([self.review_label, "grade_whole", "confirm_region"])
        self.adjudication_legend = _create_message_label()
        self.adjudication_bar = self._create_rows(
            [self.adjudication_legend], [self.adjudication_label, "use_first", "use_second"]
        )
        content = self._create_rows(
            VESSEL_TOOLS,
            ["Sensitivity", "lower_sensitivity", self.sensitivity_slider, "raise_sensitivity"],
            ["next_region", "fit_image"],
            ["undo", "redo", self.submission_bar],
        )
        content.layout().insertWidget(1, self.anatomy_bar)
        for widget in (self.second_grading_label, self.review_bar, self.adjudication_bar):
            content.layout().insertWidget(0, widget)
        content.layout().addWidget(brush_options)
        return content

    def _create_view_content(self) -> Any:
        self.anatomy_label = _create_message_label()
        content = self._create_rows(BACKGROUNDS, OVERLAYS)
        content.layout().addWidget(self.anatomy_label)
        return content

    def _create_measurements_content(self) -> Any:
        self.measurements_label = _create_message_label()
        return self._create_rows([self.measurements_label])

    def _create_retraining_content(self) -> Any:
        self.version_box = _create_combo_box("The version that every grader gets.")
        self.retrained_model_box = _create_combo_box("The model that this section applies to.")
        self.retraining_progress = qt.QProgressBar()
        self.retraining_label = _create_message_label()
        self.improvement_label = _create_table_label()
        self.retraining_controls = self._create_rows(
            [self.retrained_model_box, "retrain", self.retraining_progress, "stop_retraining"],
            ["Version", self.version_box, "roll_back"],
        )
        return self._create_rows(
            [self.retraining_controls], [self.retraining_label], [self.improvement_label]
        )

    def _create_double_grading_content(self) -> Any:
        self.fraction_box = qt.QSpinBox()
        self.fraction_box.setRange(0, 100)
        self.fraction_box.suffix = "%"
        self.pair_box = _create_combo_box("The images whose two labels await adjudication.")
        self.double_grading_label = _create_message_label()
        self.agreement_label = _create_table_label()
        return self._create_rows(
            ["Grade twice", self.fraction_box, "set_fraction", "agreement"],
            [self.pair_box, "adjudicate"],
            [self.double_grading_label],
            [self.agreement_label],
        )

    def _create_scroll_area(self) -> Any:
        content = qt.QWidget()
        layout = _create_column(content)
        for section in self.sections.values():
            layout.addWidget(section.header)
        layout.addStretch(1)
        scroll_area = qt.QScrollArea()
        scroll_area.widgetResizable = True
        scroll_area.frameShape = qt.QFrame.NoFrame
        scroll_area.setWidget(content)
        scroll_area.minimumWidth = layout.minimumSize().width() + SCROLL_BAR_WIDTH_PX
        return scroll_area

    def _create_button_group(self, names: Sequence[str]) -> Any:
        group = qt.QButtonGroup(self.root)
        for name in names:
            group.addButton(self.buttons[name])
        self.buttons[names[0]].checked = True
        return group

    def _create_rows(self, *rows: Sequence[Any]) -> Any:
        """Each item of a row is a command's name, a caption, or a widget, which stretches."""
        container = qt.QWidget()
        column = _create_column(container)
        for items in rows:
            row = qt.QHBoxLayout()
            for item in items:
                if isinstance(item, str):
                    row.addWidget(self.buttons[item] if item in self.buttons else qt.QLabel(item))
                else:
                    row.addWidget(item, 1)
            column.addLayout(row)
        return container


def create_timer(parent: Any, interval_ms: int, on_timeout: Callable[[], None]) -> Any:
    """Return a stopped single-shot QTimer."""
    timer = qt.QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(interval_ms)
    timer.timeout.connect(on_timeout)
    return timer


def fill_combo_box(box: Any, titles: list[str], values: Sequence[Any], current: Any) -> None:
    """Replace the items of `box`, and select the title at the index of `current` in `values`."""
    box.clear()
    box.addItems(titles)
    box.currentIndex = values.index(current) if current in values else -1


def set_item_tool_tips(box: Any, tool_tips: Sequence[str]) -> None:
    """Give each item of a combo box its tool tip."""
    for index, tool_tip in enumerate(tool_tips):
        box.setItemData(index, tool_tip, qt.Qt.ToolTipRole)


def _create_column(parent: Any) -> Any:
    layout = qt.QVBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(SPACING_PX)
    return layout


def _create_combo_box(tool_tip: str) -> Any:
    box = qt.QComboBox()
    box.toolTip = tool_tip
    # A long item must not widen the panel.
    box.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon
    return box


def _create_message_label(style: str = "") -> Any:
    label = qt.QLabel()
    # Image ids and the server's messages must never be interpreted as HTML.
    label.textFormat = qt.Qt.PlainText
    label.wordWrap = True
    label.styleSheet = style
    return label


def _create_table_label() -> Any:
    label = _create_message_label()
    # Only for the output of `report_tables`, which escapes its values.
    label.textFormat = qt.Qt.RichText
    return label
