"""What grows from an animal's head and is no part of the body model: horns, antlers, tusks and a tongue."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flex4d.meshes import tube_faces, unit
from flex4d.training.synth.breeds import Breed
from flex4d.training.synth.muzzle import lips
from flex4d.training.synth.paint import shade_of
from flex4d.training.synth.regions import Regions

RINGS = 10
AROUND = 6
SLOTS = 8
FACES = tube_faces(RINGS, AROUND)
_ALONG = np.linspace(0, 1, RINGS)
_ABOUT = np.arange(AROUND) * 2 * np.pi / AROUND
_HORN_COLOURS = ((206, 192, 160), (120, 100, 76), (62, 56, 50))


class Horn(NamedTuple):
    vertices: np.ndarray  # (RINGS * AROUND, 3) at rest
    colour: np.ndarray


def _curve(start: np.ndarray, first: tuple, last: tuple, length: float) -> np.ndarray:
    """(RINGS, 3) along a path that turns from one direction to another."""
    steps = unit(np.outer(1 - _ALONG, first) + np.outer(_ALONG, last))
    return start + (steps.cumsum(0) - steps[0]) * length / RINGS


def _tube(path: np.ndarray, radius: float, taper: float = 0.85) -> np.ndarray:
    """Closed at the far end."""
    tangents = unit(np.gradient(path, axis=0))
    across = unit(np.cross(tangents, np.cross(tangents[0] + tangents[RINGS // 2], (1, 0.01, 0.02))))
    if np.ptp(path[:, 0]) < 1e-3:
        across[:] = (1, 0, 0)
    radii = radius * (1 - taper * _ALONG**1.5) * (_ALONG < 1)
    circles = across[:, None] * np.cos(_ABOUT)[:, None] + np.cross(across, tangents)[:, None] * np.sin(_ABOUT)[:, None]
    return (path[:, None] + radii[:, None, None] * circles).reshape(-1, 3)


def _left_horns(rng: np.random.Generator, r: Regions, breed: Breed) -> Iterator[np.ndarray]:
    uniform = rng.uniform
    root = r.at["crown"] + (0.25 * r.head_width, 0, -0.02)
    if "horns" in breed:
        yield _tube(_curve(root, (1, 0, 0.1), (uniform(-0.4, 0.6), uniform(-0.8, 0), 1), uniform(0.1, 0.28)), 0.018)
    if "swept_horns" in breed:
        yield _tube(_curve(root, (0.1, 0.1, 1), (0.4, 1, uniform(-0.6, 0.6)), uniform(0.12, 0.35)), 0.018)
    if "curled_horns" in breed:
        angles, radius = uniform(4, 5.5) * _ALONG, uniform(0.05, 0.075)
        yield _tube(root + radius * np.c_[1.6 * _ALONG**0.7, np.sin(angles), np.cos(angles) - 0.8], 0.026)
    if "ossicones" in breed:
        yield _tube(_curve(root, (0.1, 0.3, 1), (0.1, 0.3, 1), 0.08), 0.009, 0)
    if "antlers" in breed:
        length = uniform(0.2, 0.5)
        beam = _curve(root, (uniform(0.5, 1), 0.6, 0.7), (0, uniform(-0.6, 0.3), 1), length)
        yield _tube(beam, 0.012, 0.6)
        for ring in (2, 4, 6):
            yield _tube(_curve(beam[ring], (uniform(-0.3, 0.5), -1, 0.3), (0, -0.2, 1), 0.4 * length), 0.008, 0.6)
    if "tusks" in breed and "trunk" in breed:
        cheek = r.at["left_eye"] * (0.7, 1, 1) - (0, 0, 0.6 * r.head_width)
        yield _tube(_curve(cheek, (0.3, -0.5, -1), (0, -1, 0.3), uniform(0.2, 0.4)), 0.02)
    elif "tusks" in breed:
        corner = lips(r) - 0.2 * r.head_length * r.forward + (0.2 * r.head_width, 0, 0)
        yield _tube(_curve(corner, (1, -0.3, 0.2), (0, 0, 1), 0.11), 0.013)


def random_horns(rng: np.random.Generator, r: Regions, breed: Breed) -> list[Horn]:
    uniform = rng.uniform
    colour = shade_of(rng, _HORN_COLOURS[0 if "tusks" in breed else rng.integers(len(_HORN_COLOURS))])
    horns = []
    for left in _left_horns(rng, r, breed):
        right = (left * (-1, 1, 1)).reshape(RINGS, AROUND, 3)[:, ::-1].reshape(-1, 3)
        horns += [Horn(left, colour), Horn(right, colour)]
    if "tongue" in breed:
        path = _curve(lips(r) - 0.03 * r.forward, tuple(r.forward), (0, -0.2, -1), uniform(0.05, 0.09))
        horns.append(Horn(_tube(path, 0.014, 0.3), shade_of(rng, (204, 104, 116))))
    return horns
