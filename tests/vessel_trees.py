"""Drawn arteries and veins whose classes are known. Points are (x, y)."""

import cv2
import numpy as np

SHAPE = (400, 560)
FOV_DIAMETER_PX = 768
DISC_CENTRE = (20, 200)

# Each tree has a trunk and two branches. The artery's lower branch crosses the vein's upper one.
CROSSING_TREES = (
    [[(30, 170), (150, 120)], [(150, 120), (420, 40)], [(150, 120), (400, 300)]],
    [[(30, 230), (150, 280)], [(150, 280), (420, 370)], [(150, 280), (400, 100)]],
)
CROSSING_POINT = (261, 200)
OBLIQUE_CROSSING = ([[(40, 140), (520, 260)]], [[(40, 260), (520, 140)]])
# The two vessels touch from x = 220 to 320, without changing sides.
FUSED_PAIR = (
    [[(40, 120), (220, 197), (320, 197), (500, 120)]],
    [[(40, 280), (220, 203), (320, 203), (500, 280)]],
)


def draw_vessels(paths, scale=1, thickness=5):
    canvas = np.zeros(np.multiply(SHAPE, scale), np.uint8)
    polylines = [scale * np.array(path, np.int32) for path in paths]
    return cv2.polylines(canvas, polylines, False, 1, thickness * scale).view(bool)


def draw_classes(trees, scale=1):
    """Return 2×H×W artery and vein masks."""
    return np.stack([draw_vessels(paths, scale) for paths in trees])


def get_class_name(masks, point):
    x, y = point
    return ("unclassified", "artery", "vein", "both")[masks[0, y, x] + 2 * masks[1, y, x]]


def compute_agreement(masks, expected):
    """Return the fraction of vessel pixels that have exactly the expected classes."""
    return (masks == expected).all(0)[expected.any(0)].mean()
