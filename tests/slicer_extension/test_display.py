"""What the slice view shows, and Slicer's own bindings in it."""

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import HEIGHT, WIDTH, compute_f1, find_longest_branch, make_fundus, save_image


@pytest.fixture
def server(single_image_server):
    return single_image_server


def test_photograph_is_upright_fitted_and_segmented(desktop, view, clean_mask):
    assert compute_f1(desktop.export_mask(), clean_mask) > 0.995
    with_mask = view.capture_frame()
    desktop.press_key("H")
    without_mask = view.capture_frame()
    displayed = Image.fromarray(without_mask[:, 16:-16]).resize((WIDTH, HEIGHT), Image.BOX)
    assert np.abs(np.asarray(displayed) - make_fundus().astype(int)).mean() < 1.5
    tinted = Image.fromarray((with_mask != without_mask).any(2)[:, 16:-16]).resize((WIDTH, HEIGHT))
    assert compute_f1(np.asarray(tinted), clean_mask) > 0.85


def test_each_view_key_changes_frame(desktop, view):
    frames = [view.capture_frame()]
    for key in "LHXZUC":
        desktop.press_key(key)
        desktop.wait_until_idle()
        frames.append(view.capture_frame())
    assert len({frame.tobytes() for frame in frames}) == len(frames)
    for grey_frame in frames[3:5]:
        assert (grey_frame == grey_frame[..., :1]).all()


def test_dark_photograph_has_quality_flag_and_bright_red_free_view(desktop, server, view, tmp_path):
    assert not desktop.widgets.quality_label.visible
    # Dark and out of focus, around a bright disc.
    pixels = cv2.GaussianBlur(make_fundus(), (0, 0), 4) // 6
    cv2.circle(pixels, (100, 250), 40, (250, 220, 150), -1)
    desktop.chosen_path = save_image(tmp_path / "dark.png", pixels)
    for key in "HXA":
        desktop.press_key(key)
    desktop.wait_until_idle()
    assert server.request("DELETE", "/datastore/image", id="dark").ok
    assert desktop.image_id == "dark"
    assert 110 < np.median(view.capture_frame()[150:500, 250:600]) < 170
    flags = desktop.logic.session.image.quality_flags
    assert flags and all(flag in desktop.widgets.quality_label.text for flag in flags)
    assert desktop.is_fully_visible(desktop.widgets.quality_label)


def test_frame_follows_edit_and_undo(desktop, view):
    before = view.capture_frame()
    desktop.draw_stroke()
    assert not np.array_equal(view.capture_frame(), before)
    desktop.press_key("Ctrl+Z")
    assert np.array_equal(view.capture_frame(), before)


def test_uncertain_regions_are_zoomed_and_not_repeated(desktop):
    centers = []
    while desktop.press_key("D") or "centre of the view" in desktop.status_text:
        centers.append(desktop.slice_view.to_image_point((400, 320)))
        assert desktop.view_height < HEIGHT / 3
    distances = np.abs(np.array(centers)[:, None] - centers).max(2)
    assert len(centers) > 5
    assert distances[np.triu_indices(len(centers), 1)].min() > 25
    assert desktop.view_height == pytest.approx(HEIGHT)


@pytest.mark.parametrize("is_active", [True, False])
def test_view_bindings_are_overridden_only_while_module_is_active(desktop, view, is_active):
    import slicer

    desktop.panel.set_active(is_active)
    display = desktop.scene.segmentation_node.GetDisplayNode()
    slicer.mrmlScene.AddNode(slicer.vtkMRMLLayoutNode())
    layout_node = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    view.send_event("KeyPress", key="g")
    assert display.GetOpacity() == (1 if is_active else 0)
    view.send_event("MouseWheelForward")
    assert desktop.view_height == pytest.approx(HEIGHT * (0.8 if is_active else 1))
    view.send_event("LeftButtonDoubleClick")
    assert layout_node.GetNumberOfMaximizedViewNodes() == (0 if is_active else 1)
    layout_node.RemoveAllMaximizedViewNodes()


def test_showing_mask_restores_its_opacity(desktop, view):
    expected = view.capture_frame()
    desktop.scene.segmentation_node.GetDisplayNode().SetOpacity(0)
    assert not np.array_equal(view.capture_frame(), expected)
    desktop.press_key("H")
    desktop.press_key("H")
    assert np.array_equal(view.capture_frame(), expected)


def test_inactive_panel_ignores_keys_and_clicks(desktop):
    desktop.press_key("2")
    desktop.panel.set_active(False)
    desktop.click_point(find_longest_branch(desktop.export_mask())[1])
    desktop.press_key("Ctrl+Return")
    assert desktop.panel.transport.is_idle


def test_layout_override_restores_user_layout_unless_changed(view):
    import slicer
    from RetinaVesselsLib.slice_view import LayoutOverride

    layout_logic = slicer.vtkMRMLLayoutLogic()
    layout_logic.SetMRMLScene(slicer.vtkMRMLScene())
    node = layout_logic.GetLayoutNode()
    node.SetViewArrangement(node.SlicerLayoutFourUpView)
    override = LayoutOverride(node)
    override.apply_layout()
    override.apply_layout()
    assert node.GetViewArrangement() == node.SlicerLayoutOneUpRedSliceView
    override.restore_layout()
    assert node.GetViewArrangement() == node.SlicerLayoutFourUpView
    override.apply_layout()
    node.SetViewArrangement(node.SlicerLayoutOneUp3DView)
    override.restore_layout()
    assert node.GetViewArrangement() == node.SlicerLayoutOneUp3DView
