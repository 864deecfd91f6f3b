"""Paths with known geometry, as arrays of complex points, and their masks."""

import numpy as np
from scipy.spatial import KDTree

SIDE_PX = 640


def draw_paths(paths, width, angle=0, side=SIDE_PX):
    """Set every pixel within `width` / 2 of the paths. The origin is the centre of the mask."""
    points = np.concatenate(paths) * np.exp(1j * np.radians(angle)) + side / 2 * (1 + 1j) + 0.3
    pixels = np.indices((side, side)).reshape(2, -1).T
    index = KDTree(np.column_stack([points.imag, points.real]))
    return (index.query(pixels, distance_upper_bound=width / 2)[0] < np.inf).reshape(side, side)


def make_line(start, end):
    return np.linspace(start, end, 4 * round(abs(end - start)))


def make_arc(radius, degrees):
    half_angle = np.radians(degrees) / 2
    return radius * (np.exp(1j * np.linspace(-half_angle, half_angle, 3000)) - 0.3)


def make_sine(amplitude, wavelength, length=480):
    x = np.linspace(-length / 2, length / 2, 4000)
    return x + 1j * amplitude * np.sin(2 * np.pi * x / wavelength)


def make_tree(levels, start=-260 + 0j, heading=1 + 0j, length=170, branching_angle=70):
    """Rehalf_angle the paths of a binary tree with `levels` generations of bifurcations."""
    end = start + length * heading
    paths = [make_line(start, end)]
    for side in (-1, 1) if levels else ():
        branch_heading = heading * np.exp(0.5j * side * np.radians(branching_angle))
        paths += make_tree(levels - 1, end, branch_heading, 0.72 * length, branching_angle)
    return paths


def make_koch_curve(levels, start=-290 - 80j, end=290 - 80j):
    if not levels:
        return [make_line(start, end)]
    third = (end - start) / 3
    corners = [start, start + third, start + third * (1 + np.exp(1j * np.pi / 3)), end - third, end]
    return [path for n in range(4) for path in make_koch_curve(levels - 1, *corners[n : n + 2])]


def make_sierpinski_triangle(levels, corners=(-250 - 144j, 250 - 144j, 289j)):
    if not levels:
        return [make_line(corners[n - 1], corners[n]) for n in range(3)]
    halves = ([(corner + other) / 2 for other in corners] for corner in corners)
    return [path for half in halves for path in make_sierpinski_triangle(levels - 1, half)]


def compute_length(path):
    return np.abs(np.diff(path)).sum()


def compute_tortuosity(path):
    return compute_length(path) / abs(path[-1] - path[0])
