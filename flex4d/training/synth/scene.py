"""Light and backdrops. Neither depends on the camera, so all views of a subject agree."""

from functools import cache

import numpy as np

from flex4d.cameras import Camera, orbit_camera
from flex4d.meshes import Lattice, draw, rasterise, smooth, tube_faces, unit, vertex_normals
from flex4d.training.synth.paint import noise
from flex4d.training.synth.subject import Subject

_SHADOW_SIZE = 192
_ROOM_AROUND = 64
_SHADOW_NORMAL_BIAS = 0.015  # metres
_SHADOW_DEPTH_BIAS = 0.02  # metres
_FLAT_PROBABILITY = 0.2  # of light as even as a photo scan's
_SHININESS = 20
_GAMMA = 0.65  # from irradiance to a factor on display colours


class Light:
    """A sky that the body partly hides, and a key and a fill lamp that cast shadows and glint on what is glossy."""

    def __init__(self, rng: np.random.Generator, front: float | None = None) -> None:
        """`front` is an azimuth near which the key lamp stands, as it does behind a photographer."""
        azimuth = rng.uniform(0, 360) if front is None else front + rng.normal(0, 45)
        self._lamps = [(azimuth, rng.uniform(5, 60)), (azimuth + rng.uniform(90, 270), rng.uniform(20, 80))]
        self._ambient = rng.uniform(0.8, 1) if rng.random() < _FLAT_PROBABILITY else rng.uniform(0.2, 0.7)
        self._powers = np.array([1, rng.uniform(0.2, 0.7)]) * (1.08 - self._ambient)
        self._tints = 1 + rng.normal(0, 0.03, (3, 1)) * np.array([1, 0, -1])
        self._softness = rng.random()
        self._occlusion = rng.uniform(0.3, 1)
        self._sheen = rng.uniform(40, 150) * (1.2 - self._ambient)

    def on(self, subject: Subject, vertices: np.ndarray) -> np.ndarray:
        """The lit colours of the subject's lattice."""
        mean = subject.neighbour_mean
        normals = vertex_normals(vertices, subject.faces)
        centre = (vertices.min(0) + vertices.max(0)) / 2
        hollows = np.einsum("vc,vc->v", unit(mean @ vertices - vertices), normals)
        sky = (0.9 + 0.2 * (1.1 - self._ambient) * normals[:, 2]) * (
            1 - self._occlusion * smooth(hollows, mean, 2).clip(0, 0.7)
        )
        light = np.outer(self._ambient * sky, self._tints[0])
        glint = np.zeros(len(vertices))
        wrap = 0.4 * self._softness
        for (azimuth, pitch), power, tint in zip(self._lamps, self._powers, self._tints[1:], strict=True):
            lamp = orbit_camera(azimuth, pitch, 8, centre, width=_SHADOW_SIZE, focal=3.2 * _SHADOW_SIZE)
            x, y, depth = lamp.project(vertices + _SHADOW_NORMAL_BIAS * normals).T
            rows, columns = (v.astype(int).clip(0, _SHADOW_SIZE - 1) for v in (y, x))
            shadow_map = rasterise(vertices, subject.faces, lamp, side="front").depth
            lit = depth < shadow_map[rows, columns] + _SHADOW_DEPTH_BIAS
            visibility = smooth(lit * 1.0, mean, 2 + int(6 * self._softness))
            lambert = ((normals @ -lamp.forward + wrap) / (1 + wrap)).clip(0)
            light += np.outer(power * visibility * lambert, tint)
            # Every view sees the highlight that a level camera under the lamp would.
            halfway = -unit(lamp.forward * (1, 1, 0.5))
            glint += power / self._powers[0] * visibility * (normals @ halfway).clip(0) ** _SHININESS
        highlights = subject.gloss * subject.lattice.spread(self._sheen * glint)
        return subject.albedo * subject.lattice.spread(light**_GAMMA) + highlights[:, None]


@cache
def _room() -> tuple[np.ndarray, np.ndarray, Lattice]:
    """A round room of radius 1, from the middle of its ceiling to the middle of its floor."""
    floor = np.linspace(1, 0, 48)
    radii = np.r_[0, np.ones(16), floor]
    heights = np.r_[1, np.linspace(1, 0, 16) ** 2, 0 * floor]
    angles = np.arange(_ROOM_AROUND) * 2 * np.pi / _ROOM_AROUND
    vertices = np.stack(
        [np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles)), np.outer(heights, angles**0)], -1
    )
    faces = tube_faces(len(radii), _ROOM_AROUND)
    return vertices.reshape(-1, 3), faces, Lattice(faces, radii.size * _ROOM_AROUND, 5)


class Backdrop:
    """A room with a tiled floor and a panelled wall, `radius` metres wide."""

    def __init__(self, rng: np.random.Generator, radius: float = 6) -> None:
        vertices, self._faces, self._lattice = _room()
        self._vertices = vertices * radius
        points = self._lattice.spread(self._vertices)
        x, y, z = points.T
        floor, wall, panel = rng.uniform(70, 215, (3, 1)) + rng.normal(0, 16, (3, 3))
        frequency = rng.uniform(2, 6)
        tiles = np.tanh(4 * np.sin(x * frequency) * np.sin(y * frequency)) * rng.uniform(0, 0.1)
        panels = np.tanh(5 * np.sin(np.arctan2(y, x) * rng.integers(4, 20)) - 2) / 2 + 0.5
        walls = wall + (panels * (z < rng.uniform(1, 3)) * rng.uniform(0, 0.7))[:, None] * (panel - wall)
        shadow = 1 - 0.3 * np.exp(-(x**2 + y**2) / 0.25)
        colours = np.where(z[:, None] > 1e-4, walls, floor * ((1 + tiles) * shadow)[:, None])
        self._colours = (colours * (1 + 0.04 * noise(rng, points, 1.5))[:, None]).astype(np.float32)

    def seen_by(self, camera: Camera) -> np.ndarray:
        """uint8 (H, W, 3). A camera below the floor sees through it."""
        return draw(self._vertices, self._faces, self._colours, camera, lattice=self._lattice, side="back")[..., :3]
