"""The panel's commands: each one's button text and keyboard shortcuts."""

from __future__ import annotations

import sys
from typing import Any, Callable, NamedTuple

import qt


class Command(NamedTuple):
    """`keys` are in Qt's portable notation, where Ctrl is Cmd on macOS. The first is displayed."""

    text: str
    keys: tuple[str, ...]
    # Off by default: a held key must not submit one image after another.
    auto_repeat: bool = False


# Slicer's views already use R, G, B, F, T and V.
COMMANDS = {
    "retry": Command("Retry", ("F5",)),
    "reopen_suspect": Command("Reopen", ("P",)),
    "dismiss_suspect": Command("Dismiss", ()),
    "dismiss_notice": Command("Dismiss", ()),
    "connect": Command("Connect", ("Ctrl+K",)),
    "certificate": Command("Certificate…", ("Ctrl+Shift+K",)),
    "next_image": Command("Next image", ("N",)),
    "pick_image": Command("Pick…", ("O",)),
    "add_image": Command("Add…", ("A",)),
    "color": Command("Colour", ("C",)),
    "red_free": Command("Red-free", ("X",)),
    "enhanced": Command("Enhanced", ("Z",)),
    "hide_mask": Command("Hide mask", ("H",)),
    "outline": Command("Outline", ("L",)),
    "uncertainty": Command("Uncertainty", ("U",)),
    "trace": Command("Trace", ("1",)),
    "remove": Command("Remove", ("2",)),
    "paint": Command("Paint", ("3",)),
    "erase": Command("Erase", ("4",)),
    "anatomy": Command("Anatomy", ("Y",)),
    "vessel_class": Command("Class", ("5",)),
    "disc": Command("Disc", ("6",)),
    "fovea": Command("Fovea", ("7",)),
    "clear_landmark": Command("Not visible", ("0",)),
    "lower_sensitivity": Command("Less", (",",), auto_repeat=True),
    "raise_sensitivity": Command("More", (".",), auto_repeat=True),
    "next_region": Command("Next uncertain region", ("D",)),
    "fit_image": Command("Whole image", ("W",)),
    "confirm_region": Command("Confirm", ("Space",)),
    "grade_whole": Command("Grade all", ("K",)),
    "use_first": Command("Use first", ("8",)),
    "use_second": Command("Use second", ("9",)),
    "undo": Command("Undo", ("Ctrl+Z",), auto_repeat=True),
    "redo": Command("Redo", ("Ctrl+Y", "Ctrl+Shift+Z"), auto_repeat=True),
    # Enter is the keypad's key.
    "submit": Command("Submit and next", ("Ctrl+Return", "Ctrl+Enter")),
    "ungradable": Command("Ungradable", ("Ctrl+U",)),
    "retrain": Command("Retrain", ("Ctrl+Shift+R",)),
    "stop_retraining": Command("Stop", ("Ctrl+Shift+X",)),
    "roll_back": Command("Roll back", ("Ctrl+Shift+B",)),
    "set_fraction": Command("Apply", ()),
    "adjudicate": Command("Adjudicate", ("J",)),
    "agreement": Command("Agreement", ("I",)),
}
BACKGROUNDS = ("color", "red_free", "enhanced")
OVERLAYS = ("hide_mask", "outline", "uncertainty")
VESSEL_TOOLS = ("trace", "remove", "paint", "erase")
ANATOMY_TOOLS = ("vessel_class", "disc", "fovea")
TOOLS = (*VESSEL_TOOLS, *ANATOMY_TOOLS)
# What the class tool assigns. None makes an artery a vein, and any other vessel an artery.
CLASS_NAMES_BY_TITLE = {
    "swap": None,
    "artery": "artery",
    "vein": "vein",
    "unclassified": "unclassified",
}
CONTROL_KEY_NAME = "Cmd" if sys.platform == "darwin" else "Ctrl"


def _format_key(key: str) -> str:
    """Return `key` in the platform's own notation."""
    return str(qt.QKeySequence(key).toString(qt.QKeySequence.NativeText))


def create_button(name: str) -> Any:
    """Return the QPushButton of a command. A shortcut without modifiers appears in its text."""
    text, keys, _ = COMMANDS[name]
    button = qt.QPushButton(f"{text} ({keys[0]})" if keys and "+" not in keys[0] else text)
    if keys:
        button.toolTip = f"Shortcut: {_format_key(keys[0])}"
    button.checkable = name in (*BACKGROUNDS, *OVERLAYS, *TOOLS, "anatomy", "grade_whole")
    return button


def create_shortcut(
    window: Any, key: str, slot: Callable[..., None], auto_repeat: bool = False
) -> Any:
    """Return a disabled QShortcut of `window` that calls `slot`."""
    shortcut = qt.QShortcut(qt.QKeySequence(key), window)
    shortcut.enabled = False
    shortcut.autoRepeat = auto_repeat
    shortcut.activated.connect(slot)
    return shortcut
