"""The scripted module. Only this file depends on the desktop application."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import qt
import slicer
from RetinaVesselsLib import self_test
from RetinaVesselsLib.commands import CONTROL_KEY_NAME
from RetinaVesselsLib.panel import Panel
from RetinaVesselsLib.scene import VESSEL_SEGMENT_ID
from RetinaVesselsLib.slice_view import LayoutOverride
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

HELP_TEXT = f"""<p>Correct the vessels that a Retina Vessels server finds in fundus photographs.</p>
<p>Connect, then press <b>N</b> for an image. Correct each framed region and confirm it with
<b>Space</b>, or press <b>K</b> to grade the whole image. <b>D</b> goes to the next region.
<b>Trace</b> adds the vessel between two clicks, and {CONTROL_KEY_NAME}+click steers it.
<b>Remove</b> deletes the branch under a click. <b>{CONTROL_KEY_NAME}+Return</b> submits and opens
the next image. <b>Anatomy</b> adds arteries, veins, the disc and the fovea.
Unsent edits are saved as a draft.</p>
<p>This is research software, not a medical device.</p>"""
# Of the view's height. Slicer's default, 3, is wider than any vessel.
BRUSH_DIAMETER_PERCENT = 1.0
# Children of the Segment Editor that have no visibility property.
_HIDDEN_EDITOR_WIDGETS = ("EffectsGroupBox", "SegmentsTableResizableFrame", "EffectHelpBrowser")


class RetinaVessels(ScriptedLoadableModule):
    """The module's metadata."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "Retina Vessels"
        parent.categories = ["Segmentation"]
        parent.dependencies = ["Markups", "Segmentations", "SegmentEditor"]
        parent.contributors = ["The Retina Vessels project"]
        parent.helpText = HELP_TEXT
        parent.acknowledgementText = "Built on MONAI Label."


class DesktopHost:
    """Implements `Host` with the red slice view and a Segment Editor reduced to brush options."""

    def __init__(self) -> None:
        slice_widget = slicer.app.layoutManager().sliceWidget("Red")
        self.slice_logic = slice_widget.sliceLogic()
        self.interactor_style = slice_widget.sliceView().interactorObserver()
        self.window = slicer.util.mainWindow()
        self.settings = qt.QSettings()
        settings_directory = Path(slicer.app.slicerUserSettingsFilePath).parent
        self.drafts_directory = settings_directory / "RetinaVesselsDrafts"
        self.brush_options = _create_segment_editor()
        self._editor_node: Any = None

    def activate_brush(self, effect_name: str, segmentation: Any, source_volume: Any) -> None:
        """Activate the Segment Editor effect "Paint" or "Erase" on the vessel segment."""
        editor = self.brush_options
        editor.visible = True
        is_new = self._editor_node is None or not slicer.mrmlScene.IsNodePresent(self._editor_node)
        if is_new:
            self._editor_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentEditorNode")
            self._editor_node.SetSaveWithScene(False)
            editor.setMRMLSegmentEditorNode(self._editor_node)
        editor.setSegmentationNode(segmentation)
        editor.setSourceVolumeNode(source_volume)
        editor.setCurrentSegmentID(VESSEL_SEGMENT_ID)
        editor.setActiveEffectByName(effect_name)
        if is_new:
            effect = editor.activeEffect()
            effect.setCommonParameter("BrushRelativeDiameter", BRUSH_DIAMETER_PERCENT)

    def deactivate_brush(self) -> None:
        """Deactivate the Segment Editor effect, if any."""
        self.brush_options.visible = False
        self.brush_options.setActiveEffect(None)

    def ask_confirmation(self, question: str) -> bool:
        """Ask a modal yes/no question."""
        dialog = qt.QMessageBox(self.window)
        dialog.windowTitle = "Retina Vessels"
        dialog.textFormat, dialog.text = qt.Qt.PlainText, question
        dialog.setStandardButtons(qt.QMessageBox.Yes | qt.QMessageBox.No)
        answer = dialog.exec_()
        dialog.deleteLater()
        return bool(answer == qt.QMessageBox.Yes)

    def choose_file(self, title: str) -> str:
        """Return the path chosen in a file dialog, or "" if it was cancelled."""
        return str(qt.QFileDialog.getOpenFileName(self.window, title))


class RetinaVesselsWidget(ScriptedLoadableModuleWidget):
    """The module's life cycle."""

    panel: Panel | None = None

    def setup(self) -> None:
        """Create the panel, unless Slicer runs without a main window."""
        super().setup()
        layout_manager = slicer.app.layoutManager()
        if layout_manager is None:
            return
        self._layout_override = LayoutOverride(layout_manager.layoutLogic().GetLayoutNode())
        # The red view exists only once a layout has shown it.
        self._layout_override.apply_layout()
        self.panel = Panel(DesktopHost())
        self.layout.addWidget(self.panel.widgets.root, 1)
        scene = slicer.mrmlScene
        self._observer_tag = scene.AddObserver(scene.EndCloseEvent, self._handle_scene_closed)
        # Reloading the current module calls setup, but not enter.
        if self.parent.isEntered:
            self.enter()
        else:
            self.exit()

    def enter(self) -> None:
        """Take over the layout, the keys and the mouse."""
        if self.panel:
            self._layout_override.apply_layout()
            self.panel.set_active(True)

    def exit(self) -> None:
        """Restore the user's layout, keys and mouse. Slicer also calls this before it quits."""
        if self.panel:
            self.panel.set_active(False)
            self._layout_override.restore_layout()

    def cleanup(self) -> None:
        """Release everything before the module is reloaded or unloaded."""
        if self.panel:
            self.exit()
            slicer.mrmlScene.RemoveObserver(self._observer_tag)
            self.panel.close()
            self.panel.host.brush_options.setMRMLScene(None)
            self.panel = None

    def _handle_scene_closed(self, *_: Any) -> None:
        # Deferred until every other module has handled the event.
        qt.QTimer.singleShot(0, self._restore_scene)

    def _restore_scene(self) -> None:
        if self.panel:
            self.panel.editor.synchronize_scene()


class RetinaVesselsTest(ScriptedLoadableModuleTest):
    """The self-test behind Reload and Test."""

    def runTest(self) -> None:
        """Check the network and the editing tools in this application."""
        slicer.util.selectModule("RetinaVessels")
        panel = slicer.util.getModuleWidget("RetinaVessels").panel
        self.assertIsNone(panel.logic.session, "Run the self-test before opening an image.")
        slice_widget = slicer.app.layoutManager().sliceWidget("Red")
        self_test.check_network(panel)
        self_test.check_editing(
            panel, lambda start, end: slicer.util.clickAndDrag(slice_widget, "Left", start, end)
        )
        self.delayDisplay("Retina Vessels works in this Slicer.")


def _create_segment_editor() -> Any:
    editor = slicer.qMRMLSegmentEditorWidget()
    editor.setEffectNameOrder(["Paint", "Erase"])
    editor.unorderedEffectsVisible = False
    editor.segmentationNodeSelectorVisible = editor.sourceVolumeNodeSelectorVisible = False
    editor.switchToSegmentationsButtonVisible = editor.autoShowSourceVolumeNode = False
    # Older releases lack some of these. The scene is rebuilt if a second segment appears.
    for name in ("addRemoveSegmentButtons", "show3DButton", "maskingSection"):
        if hasattr(editor, f"{name}Visible"):
            setattr(editor, f"{name}Visible", False)
    for name in _HIDDEN_EDITOR_WIDGETS:
        for widget in slicer.util.findChildren(editor, name):
            widget.hide()
    # The panel has one undo history for all tools.
    editor.undoEnabled = False
    editor.maximumNumberOfUndoStates = 1
    editor.setMRMLScene(slicer.mrmlScene)
    return editor
