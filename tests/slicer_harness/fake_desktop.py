"""A substitute for the desktop application, built from Slicer's core libraries and Qt.

The scene, the slice view, its input events and the Segment Editor's logic are Slicer's own. The
brush's footprint is drawn here: the Paint and Erase effects exist only in the desktop application.
"""

import time

import cv2
import numpy as np
import qt
import slicer
from PySide6 import QtCore, QtWidgets
from PySide6.QtTest import QTest
from RetinaVesselsLib.anatomy_overlay import CLASSES_NODE_NAME
from RetinaVesselsLib.panel import Panel
from RetinaVesselsLib.scene import VESSEL_SEGMENT_ID
from vtk.util import numpy_support

BRUSH_RADIUS_PX = 4
PANEL_SIZE_PX = (500, 700)
# Slicer's logo and Help section, above every module.
PANEL_HEADER_HEIGHT_PX = 80
# The Paint effect's options.
BRUSH_OPTIONS_HEIGHT_PX = 90
TIMEOUT_SECONDS = 180


class FakeDesktop:
    """Implements the panel's `Host`, and simulates a grader's input.

    A point is (x, y) on the photograph; a position is (x, y) in the view. Dialogs take their
    results from `answers` and `chosen_path`, and their texts are appended to `questions`.
    """

    def __init__(self, view, directory):
        self.view, self.slice_logic, self.interactor_style = view, view.logic, view.interactor_style
        self.settings = QtCore.QSettings(
            str(directory / "settings.ini"), QtCore.QSettings.IniFormat
        )
        self.drafts_directory = directory / "drafts"
        self.answers, self.questions, self.chosen_path, self.effect_name = [], [], "", None
        self.editor_logic = slicer.vtkSlicerSegmentEditorLogic()
        self.editor_logic.SetMRMLScene(slicer.mrmlScene)
        self.brush_options = QtWidgets.QGroupBox("Brush options")
        self.brush_options.setFixedHeight(BRUSH_OPTIONS_HEIGHT_PX)
        self.window = QtWidgets.QWidget()
        self.panel = Panel(self)
        self.widgets, self.logic, editor = self.panel.widgets, self.panel.logic, self.panel.editor
        self.scene, self.slice_view = editor.scene, editor.slice_view
        editor.submit_delay_ms = 0
        self.panel.transport.idle_timeout_seconds = TIMEOUT_SECONDS
        layout = QtWidgets.QVBoxLayout(self.window)
        layout.addSpacing(PANEL_HEADER_HEIGHT_PX)
        layout.addWidget(self.widgets.root)
        self.window.setFixedSize(*PANEL_SIZE_PX)
        self.window.show()
        self.window.activateWindow()
        self.panel.set_active(True)

    def activate_brush(self, effect_name, segmentation, source_volume):
        self.effect_name = effect_name
        self.brush_options.show()
        self.editor_logic.SetSegmentEditorNode(
            slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentEditorNode")
        )
        self.editor_logic.SetSegmentationNode(segmentation)
        self.editor_logic.SetSourceVolumeNode(source_volume)
        self.editor_logic.SetCurrentSegmentID(VESSEL_SEGMENT_ID)

    def deactivate_brush(self):
        self.effect_name = None
        self.brush_options.hide()

    def ask_confirmation(self, question):
        self.questions.append(question)
        return self.answers.pop(0)

    def choose_file(self, title):
        return str(self.chosen_path)

    @property
    def status_text(self):
        return self.widgets.status_label.text

    @property
    def image_id(self):
        return self.logic.session and self.logic.session.image.image_id

    @property
    def view_height(self):
        """In pixels of the photograph."""
        return self.slice_logic.GetSliceNode().GetFieldOfView()[1]

    def export_mask(self):
        """Return the segment by Slicer's own export, which the extension does not use."""
        return self.export_segment(self.scene.segmentation_node, VESSEL_SEGMENT_ID)

    def export_class(self, name):
        """Return a segment of the anatomy overlay, such as "artery", by Slicer's own export."""
        return self.export_segment(self.scene.get_node(CLASSES_NODE_NAME), name)

    def export_segment(self, node, segment_id):
        """Return a segment of `node` as H×W bool."""
        volume = self.scene.red_free_volume
        return slicer.util.arrayFromSegmentBinaryLabelmap(node, segment_id, volume)[0] > 0

    def is_fully_visible(self, widget):
        """Return whether `widget` is neither hidden, clipped nor scrolled out of view."""
        for _ in range(5):  # Layout requests propagate one level per pass.
            slicer.app.processEvents()
        self.wait_until(lambda: not self.widgets.scroll_timer.isActive())
        rectangle = QtCore.QRect(QtCore.QPoint(), QtWidgets.QWidget.size(widget))
        return widget.visibleRegion().boundingRect() == rectangle

    def wait_until(self, condition, poll_interval_seconds=0.01):
        """Run the event loop until `condition()` is true."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        slicer.app.processEvents()
        while not condition():
            assert time.monotonic() < deadline, f"Timed out with status {self.status_text!r}."
            time.sleep(poll_interval_seconds)
            slicer.app.processEvents()

    def wait_until_idle(self):
        """Run the event loop until no request is in progress."""
        self.wait_until(lambda: self.panel.transport.is_idle)

    def connect_server(self, address, user_name="grader", token=""):
        """Fill in the Server section, click Connect, and wait for the outcome."""
        self.widgets.address_edit.text = address
        self.widgets.user_name_edit.text = user_name
        self.widgets.token_edit.text = token
        self.click_button("connect")
        self.wait_until_idle()

    def click_button(self, name):
        """Click a command's button, after expanding its section."""
        button = self.widgets.buttons[name]
        self._expand_section(button)
        QTest.mouseClick(button, QtCore.Qt.LeftButton)

    def press_key(self, key):
        """Send a key, such as "Ctrl+Z", to the focused widget."""
        slicer.app.processEvents()
        if not self.window.isActiveWindow():
            # Off screen, no window manager reactivates the window after a popup.
            self.window.activateWindow()
            slicer.app.processEvents()
        QTest.keySequence(self.window.focusWidget() or self.window, qt.QKeySequence(key))

    def select_item(self, box, title_prefix):
        """Select an item in a combo box's popup, and confirm it with Return."""
        index = box.findText(title_prefix, QtCore.Qt.MatchStartsWith)
        assert index >= 0 and box.enabled, f"No selectable item starts with {title_prefix!r}."
        self._expand_section(box)
        box.showPopup()
        box.view().setCurrentIndex(box.model().index(index, 0))
        QTest.keyClick(box.view(), QtCore.Qt.Key_Return)

    def type_text(self, field, text):
        """Replace the text of a line edit or a spin box."""
        self._expand_section(field)
        self.wait_until_idle()
        field.setFocus()
        field.selectAll()
        QTest.keyClicks(field, text)

    def click_submit(self):
        """Click Submit once it is enabled, and wait for the outcome."""
        self.wait_until(lambda: self.widgets.submission_bar.enabled)
        self.click_button("submit")
        self.wait_until_idle()

    def open_next_image(self):
        """Press N, and wait for the image."""
        self.press_key("N")
        self.wait_until_idle()

    def open_image(self, image_id):
        """Select an image in the list, and wait for it."""
        self.select_item(self.widgets.image_box, image_id)
        self.wait_until_idle()

    def click_point(self, point, has_control_key=False):
        """Click a point of the photograph."""
        position = self.slice_view.to_view_position(point)
        self.drag_mouse(position, position, has_control_key)

    def draw_stroke(self, key="3", start=(300, 250), end=(340, 262)):
        """Select a brush by `key`, and drag between two points."""
        self.press_key(key)
        self.drag_mouse(*map(self.slice_view.to_view_position, (start, end)))
        self.wait_until_idle()

    def drag_mouse(self, start, end, has_control_key=False):
        """Drag with the left button between two positions."""
        self.view.send_event("LeftButtonPress", start, has_control_key)
        self.view.send_event("MouseMove", end, has_control_key)
        self.view.send_event("LeftButtonRelease", end, has_control_key)
        if self.effect_name:
            points = [self.slice_view.to_image_point(position) for position in (start, end)]
            self._apply_brush(*np.rint(points).astype(int))

    def close(self):
        """Unload the module."""
        self.panel.close()
        self.window.close()

    def _expand_section(self, widget):
        for section in self.widgets.sections.values():
            if section.header.collapsed and section.header.isAncestorOf(widget):
                QTest.mouseClick(section.header.toggle_button, QtCore.Qt.LeftButton)

    def _apply_brush(self, start, end):
        logic = self.editor_logic
        logic.ResetModifierLabelmapToDefault()
        modifier = logic.GetModifierLabelmap()
        values = numpy_support.vtk_to_numpy(modifier.GetPointData().GetScalars())
        cv2.line(
            values.reshape(modifier.GetDimensions()[1::-1]), start, end, 1, 2 * BRUSH_RADIUS_PX
        )
        is_paint = self.effect_name == "Paint"
        mode = logic.ModificationModeAdd if is_paint else logic.ModificationModeRemove
        logic.ModifySegmentByLabelmap(
            self.scene.segmentation_node, VESSEL_SEGMENT_ID, modifier, mode, True, False
        )
