"""Toys made of primitives, with painted faces, that turn before a camera under a fixed light."""

from collections.abc import Callable

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from flex4d.cameras import Camera
from flex4d.meshes import Lattice, draw, unit, vertex_normals

CENTRE = np.array([0, 0, 0.9])
LIGHT = unit(np.array([-0.3, -0.6, 0.75]))
WHITE, BLACK, ORANGE = (240, 240, 235), (20, 20, 25), (240, 140, 30)


def blob(centre, radii, squareness=2.0):
    """A superellipsoid."""
    sphere = trimesh.creation.icosphere(3)
    vertices = sphere.vertices / np.linalg.norm(sphere.vertices, squareness, axis=1, keepdims=True)
    return vertices * radii + centre, sphere.faces


class Toy:
    """Faces -Y. A part is a blob, its colour or a function that gives it, and maybe a hinge's place and swing."""

    def __init__(self, parts, spots, grain):
        self._hinges = [part[2:] for part in parts]
        self._meshes = [part[0] for part in parts]
        counts = [len(vertices) for vertices, _ in self._meshes]
        self._faces = np.concatenate([faces + sum(counts[:n]) for n, (_, faces) in enumerate(self._meshes)])
        self._lattice = Lattice(self._faces, sum(counts), 5)
        points = self._lattice.spread(np.concatenate([vertices for vertices, _ in self._meshes]))
        owners = self._lattice.spread(np.arange(len(parts)).repeat(counts)).round()
        self._colours = np.zeros_like(points)
        for index, (_, paint, *_) in enumerate(parts):
            self._colours[owners == index] = paint(points[owners == index]) if isinstance(paint, Callable) else paint
        for centre, radius, colour in spots:
            self._colours[np.linalg.norm(points - centre, axis=1) < radius] = colour
        rng = np.random.default_rng(0)
        waves = np.sin(points @ rng.normal(0, 28, (3, 40)) + rng.uniform(0, 7, 40))
        self._colours *= 1 + grain * waves.sum(1, keepdims=True) / 20**0.5

    def picture(self, camera: Camera, turn: float, seconds: float) -> np.ndarray:
        parts = []
        for (vertices, _), hinge in zip(self._meshes, self._hinges, strict=True):
            place, swing = hinge or np.zeros((2, 3))
            parts.append(Rotation.from_rotvec(np.multiply(swing, np.sin(7 * seconds))).apply(vertices - place) + place)
        pose = Rotation.from_euler("xz", (0.04 * turn * np.sin(2 * seconds) / 4, turn), degrees=True)
        vertices = pose.apply(np.concatenate(parts)) + CENTRE
        shade = self._lattice.spread(0.8 + 0.2 * vertex_normals(vertices, self._faces) @ LIGHT)
        return draw(vertices, self._faces, (self._colours * shade[:, None]).clip(0, 255), camera, lattice=self._lattice)


def eyes(x, y, z, radius):
    return [((side * x, y, z), size * radius, c) for size, c in ((1, WHITE), (0.55, BLACK)) for side in (-1, 1)]


def striped(a, b, period):
    return lambda points: np.where(points[:, 2:] % period < period / 2, a, b)


def robot(swing=0.0):
    grey, blue = (160, 165, 175), (50, 90, 190)
    parts = [(blob((0, 0, 0), (0.28, 0.15, 0.28), 6), blue), (blob((0, 0, 0.46), (0.19, 0.17, 0.17), 5), grey)]
    parts.append((blob((0, 0.2, 0.03), (0.17, 0.09, 0.18), 5), (200, 50, 40)))
    for side in (-1, 1):
        parts.append((blob((side * 0.36, 0, 0), (0.07, 0.07, 0.27), 3), grey, (0, 0, 0.22), (side * swing, 0, 0)))
        parts.append((blob((side * 0.14, 0, -0.5), (0.09, 0.1, 0.25), 4), grey, (0, 0, -0.28), (-side * swing, 0, 0)))
    spots = [*eyes(0.08, -0.17, 0.5, 0.055), ((0, -0.17, 0.37), 0.04, BLACK), ((0, -0.15, 0.05), 0.1, (250, 220, 40))]
    return Toy(parts, spots, 0.05)


def bird(swing=0.0):
    brown = (150, 105, 60)
    parts = [(blob((0, 0.05, -0.1), (0.25, 0.42, 0.27)), brown), (blob((0, -0.27, 0.28), (0.19,) * 3), (40, 130, 80))]
    parts += [(blob((0, -0.49, 0.24), (0.06, 0.11, 0.03)), ORANGE), (blob((0, 0.5, 0), (0.12, 0.18, 0.04)), WHITE)]
    for side in (-1, 1):
        wing = blob((side * 0.43, 0.05, 0), (0.28, 0.17, 0.035))
        parts.append((wing, (100, 70, 45), (side * 0.2, 0, 0), (0, side * swing, 0)))
    return Toy(parts, eyes(0.09, -0.42, 0.35, 0.05), 0.08)


def box():
    spots = [*eyes(0.17, -0.1, 0.2, 0.1), ((0, -0.1, -0.2), 0.12, BLACK), ((0.1, 0.1, 0), 0.19, (40, 160, 70))]
    return Toy([(blob((0, 0, 0), (0.42, 0.1, 0.55), 10), (215, 70, 50))], spots, 0.06)


def bear(nod=0.0):
    fur = (175, 125, 75)
    neck = (0, 0, 0.2), (0, 0, nod)
    parts = [(blob((0, 0, -0.15), (0.3, 0.24, 0.36)), striped((200, 40, 40), WHITE, 0.18))]
    parts += [(blob((0, 0, 0.38), (0.25, 0.22, 0.22)), fur, *neck), (blob((0, -0.2, 0.32), (0.09,) * 3), WHITE, *neck)]
    for side in (-1, 1):
        parts.append((blob((side * 0.2, 0, 0.58), (0.09, 0.04, 0.09)), fur, *neck))
        parts.append((blob((side * 0.34, -0.12, 0), (0.09, 0.2, 0.09)), fur))
        parts.append((blob((side * 0.2, -0.25, -0.45), (0.11, 0.25, 0.11)), fur))
    return Toy(parts, [*eyes(0.1, -0.19, 0.45, 0.045), ((0, -0.29, 0.34), 0.04, BLACK)], 0.07)


def car():
    parts = [(blob((0, 0, -0.1), (0.27, 0.62, 0.15), 5), (235, 195, 40))]
    parts.append((blob((0, 0.1, 0.14), (0.23, 0.3, 0.15), 4), (110, 170, 220)))
    parts += [(blob((x, y, -0.24), (0.05, 0.13, 0.13)), (45, 45, 50)) for x in (-0.28, 0.28) for y in (-0.36, 0.36)]
    spots = [*eyes(0.14, -0.61, -0.07, 0.07), *(((x, 0, -0.1), 0.08, (200, 30, 30)) for x in (-0.27, 0.27))]
    return Toy(parts, spots, 0.03)


def penguin(swing=0.0):
    def coat(points):
        return np.where((points[:, 1:2] < -0.16) & (points[:, 2:] < 0.2), WHITE, (50, 55, 80))

    parts = [(blob((0, 0, 0), (0.33, 0.29, 0.58), 2.3), coat), (blob((0, -0.29, 0.27), (0.06, 0.1, 0.035)), ORANGE)]
    for side in (-1, 1):
        flipper = blob((side * 0.37, 0, -0.08), (0.04, 0.12, 0.27))
        parts.append((flipper, (50, 55, 80), (side * 0.33, 0, 0.18), (0, side * swing, 0)))
        parts.append((blob((side * 0.14, -0.18, -0.56), (0.1, 0.17, 0.04)), ORANGE))
    return Toy(parts, eyes(0.1, -0.22, 0.38, 0.055), 0.06)


def ball():
    def segments(points):
        colours = np.array([(220, 50, 50), WHITE, (50, 90, 200), WHITE, (240, 210, 50), WHITE])
        return colours[(np.arctan2(points[:, 0], points[:, 1]) * 3 / np.pi % 6).astype(int) % 6]

    return Toy([(blob((0, 0, 0), (0.5,) * 3), segments)], eyes(0.13, -0.47, 0.1, 0.08), 0.02)


TUNING = {
    "robot": robot,
    "box": box,
    "bird": bird,
    "flapping bird": lambda: bird(0.7),
    "walking robot": lambda: robot(0.5),
}
HELD_OUT = {
    "bear": bear,
    "car": car,
    "ball": ball,
    "bear, shaking its head": lambda: bear(0.6),
    "penguin, flapping": lambda: penguin(0.6),
}
