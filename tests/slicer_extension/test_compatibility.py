"""The extension runs on Slicer's own Python, with no installed packages."""

import ast
import sys
from pathlib import Path

import pytest
import RetinaVesselsLib

SOURCE_PATHS = sorted(Path(RetinaVesselsLib.__file__).parents[1].rglob("*.py"))
BUNDLED_PACKAGES = {"numpy", "scipy", "PIL", "urllib3", *sys.stdlib_module_names} - {"threading"}
APPLICATION_PACKAGES = {"qt", "ctk", "vtk", "slicer", "RetinaVesselsLib"}
APPLICATION_MODULES = {
    *("scene", "overlay_nodes", "slice_view", "mouse_input"),
    *("transport", "commands", "widgets", "self_test", "RetinaVessels"),
}


@pytest.mark.parametrize("path", SOURCE_PATHS, ids=lambda path: path.stem)
def test_module_uses_python_39_syntax_and_bundled_packages(path):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 9))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    allowed = BUNDLED_PACKAGES | (
        APPLICATION_PACKAGES if path.stem in APPLICATION_MODULES else set()
    )
    assert {name.split(".")[0] for name in names} <= allowed
