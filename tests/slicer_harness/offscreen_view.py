"""Slicer's core libraries without the desktop application: an MRML scene and a slice view."""

import os
from types import SimpleNamespace

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")

import slicer
import vtk
from PySide6 import QtWidgets
from vtk.util import numpy_support

VIEW_SIZE_PX = (800, 640)


def start_slicer():
    """Create `slicer.app`, `slicer.mrmlScene` and `slicer.modules` once. Return `slicer`."""
    if hasattr(slicer, "mrmlScene"):
        return slicer
    slicer.app = QtWidgets.QApplication([])
    slicer.mrmlScene = slicer.vtkMRMLScene()
    slicer.logics = [slicer.vtkMRMLApplicationLogic()]
    application_logic = slicer.logics[0]
    application_logic.SetMRMLScene(slicer.mrmlScene)
    slicer.modules = SimpleNamespace()
    for name, logic_class in {
        "Colors": slicer.vtkMRMLColorLogic,
        "Volumes": slicer.vtkSlicerVolumesLogic,
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
        "Markups": slicer.vtkSlicerMarkupsLogic,
    }.items():
        logic = logic_class()
        logic.SetMRMLApplicationLogic(application_logic)
        logic.SetMRMLScene(slicer.mrmlScene)
        application_logic.SetModuleLogic(name, logic)
        slicer.logics.append(logic)
        setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
    return slicer


class OffscreenView:
    """The red slice view, with Slicer's own mouse and key bindings."""

    def __init__(self):
        application_logic = start_slicer().logics[0]
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(application_logic)
        self.logic.SetMRMLScene(slicer.mrmlScene)
        node = self.logic.AddSliceNode("Red")
        self.logic.ResizeSliceNode(*VIEW_SIZE_PX)
        self._slice_logics = vtk.vtkCollection()
        self._slice_logics.AddItem(self.logic)
        application_logic.SetSliceLogics(self._slice_logics)
        self.mapper, actor, renderer = vtk.vtkImageMapper(), vtk.vtkActor2D(), vtk.vtkRenderer()
        self.mapper.SetColorWindow(255)
        self.mapper.SetColorLevel(127.5)
        actor.SetMapper(self.mapper)
        renderer.AddViewProp(actor)
        renderer.GetActiveCamera().ParallelProjectionOn()
        self.window, self.interactor = vtk.vtkRenderWindow(), vtk.vtkGenericRenderWindowInteractor()
        self.window.SetOffScreenRendering(True)
        self.window.SetMultiSamples(0)
        self.window.SetSize(*VIEW_SIZE_PX)
        self.window.AddRenderer(renderer)
        self.interactor.SetRenderWindow(self.window)
        self.interactor.SetInteractorStyle(vtk.vtkInteractorStyleUser())
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(application_logic)
        for name in (
            "vtkMRMLCrosshairDisplayableManager",
            "vtkMRMLSegmentationsDisplayableManager2D",
            "vtkMRMLModelSliceDisplayableManager",
            "vtkMRMLMarkupsDisplayableManager",
        ):
            factory.RegisterDisplayableManager(name)
        self.managers = factory.InstantiateDisplayableManagers(renderer)
        self.managers.SetMRMLDisplayableNode(node)
        self.interactor_style = slicer.vtkMRMLSliceViewInteractorStyle()
        self.interactor_style.SetDisplayableManagers(self.managers)
        self.interactor_style.SetSliceLogic(self.logic)
        self.interactor_style.SetInteractor(self.interactor)

    def send_event(self, name, position=(400, 320), has_control_key=False, key=None):
        """Deliver the VTK event `name`, such as "LeftButtonPress", as Slicer's view widget does."""
        self.interactor.SetEventInformation(*position, has_control_key, 0, key or "\0", 1, key)
        self.interactor.InvokeEvent(f"{name}Event")

    def render_frame(self):
        """Draw the view."""
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        self.window.Render()

    def capture_frame(self):
        """Return the view as H×W×3 uint8."""
        self.render_frame()
        capture = vtk.vtkWindowToImageFilter()
        capture.SetInput(self.window)
        capture.ReadFrontBufferOff()
        capture.Update()
        values = numpy_support.vtk_to_numpy(capture.GetOutput().GetPointData().GetScalars())
        return values.reshape(*VIEW_SIZE_PX[::-1], 3)[::-1].copy()
