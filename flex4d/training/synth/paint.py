"""Solid textures: colours as functions of points (N, 3) on the template in its T-pose. Colours run from 0 to 255."""

import numpy as np

from flex4d.bodies.human import load_body
from flex4d.training.synth.wardrobe import COLOURS, HAIR_COLOURS, Cloth, Look


def noise(rng: np.random.Generator, points: np.ndarray, size: float | tuple, waves: int = 8) -> np.ndarray:
    """Smooth noise of unit variance, with features about `size` metres wide along each axis."""
    frequencies = (rng.normal(0, 2, (waves, 3)) / size).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, (waves, 1)).astype(np.float32)
    return np.sin(frequencies @ points.T + phases).sum(0) * np.float32(np.sqrt(2 / waves))


def shade_of(rng: np.random.Generator, colour: tuple[int, int, int], spread: float = 7) -> np.ndarray:
    """A colour near the given one, which still answers to its name."""
    tint = rng.normal(0, spread, 3) * (0.3 + 0.7 * np.ptp(colour) / 150)
    return (np.multiply(colour, rng.uniform(0.88, 1.08)) + tint).clip(8, 250).astype(np.float32)


def fabric(rng: np.random.Generator, points: np.ndarray, cloth: Cloth) -> np.ndarray:
    """The cloth's pattern, with a weave and creases."""
    x, y, z = points[:, 0], points[:, 1], points[:, 2]
    period = float(np.exp(rng.uniform(np.log(0.03), np.log(0.16))) / (2 * np.pi))
    along = np.where(np.abs(x) > 0.24, np.abs(x), z) / period
    about = np.where(np.abs(x) > 0.24, z, x + 0.6 * np.abs(y) * np.sign(x)) / period
    blend: np.ndarray = np.zeros(len(points), np.float32)
    if cloth.pattern == "striped":
        blend = 3 * (np.sin(along if rng.random() < 0.7 else about) - rng.uniform(-0.2, 0.6)) + 0.5
    elif cloth.pattern == "checked":
        blend = ((3 * np.sin(along)).clip(0, 1) + (3 * np.sin(about)).clip(0, 1)) / 2
    elif cloth.pattern == "dotted":
        blend = 5 * (np.sin(along) * np.sin(about) - 0.45)
    elif cloth.pattern == "patterned":
        blend = 3 * (noise(rng, points, 4 * period, 12) - rng.uniform(0, 0.9))
    first, second = (shade_of(rng, COLOURS[name]) for name in (cloth.colour, cloth.second))
    colours = first + blend.clip(0, 1)[:, None].astype(np.float32) * (second - first)
    creases = np.abs(noise(rng, points, tuple(rng.permutation([0.05, 0.1, 0.25])), 6)).clip(0, 0.5) - 0.4
    relief = rng.uniform(0.05, 0.4) * creases + rng.uniform(0.01, 0.04) * noise(rng, points, 0.015, 4)
    return colours + (colours + 25) * relief[:, None]


def strands(rng: np.random.Generator, points: np.ndarray, look: Look, colour: np.ndarray) -> np.ndarray:
    size = (0.015, 0.015, 0.015 if look.hair == "curly" else 0.15)
    return colour + (colour + 20) * 0.13 * noise(rng, points, size)[:, None]


def face(rng: np.random.Generator, points: np.ndarray, skin: np.ndarray, look: Look) -> np.ndarray:
    """Skin colours (N, 3) of points on the head, with its features painted on."""
    eye = load_body().eye
    colours = skin.copy()
    x, z = np.abs(points[:, 0]), points[:, 2] - eye[2]
    front = points[:, 1] < eye[1] + 0.05
    hair = np.array(HAIR_COLOURS[look.hair_colour])
    tone = skin.mean(0)

    def spot(at: tuple, radii: tuple, colour: np.ndarray | tuple, strength: float = 1, edge: float = 3) -> None:
        cover = strength * (edge * (1.15 - np.hypot((x - at[0]) / radii[0], (z - at[1]) / radii[1]))).clip(0, 1)
        colours[:] += (cover * front)[:, None] * (colour - colours)

    spot((0.045, -0.035), (0.03, 0.025), tone * (1, 0.78, 0.78), rng.uniform(0.1, 0.5), 1)
    spot((eye[0], 0.002), (0.025, 0.017), tone * (0.6, 0.52, 0.52), rng.uniform(0.4, 0.9), 1.5)
    if look.beard:
        spot((0, -0.105), (0.08, 0.058), hair, rng.uniform(0.5, 1))
    spot((eye[0], 0.001), (0.016, 0.0072), (40, 28, 26))
    spot((eye[0], -0.001), (0.013, 0.0048), (215, 205, 200), rng.uniform(0.5, 1))
    spot((eye[0], 0), (0.0062, 0.0062), (38, 30, 28))
    spot((eye[0] + 0.004, rng.uniform(0.017, 0.022)), (0.023, rng.uniform(0.003, 0.006)), 0.7 * hair, 0.9)
    spot((0.009, -0.044), (0.008, 0.004), 0.45 * tone, 0.7)
    spot((0, -0.069), (rng.uniform(0.022, 0.03), 0.01), tone * (0.85, 0.52, 0.55), rng.uniform(0.5, 1))
    spot((0, -0.069), (0.023, 0.0028), (225, 215, 205) if rng.random() < 0.25 else 0.35 * tone)
    if look.glasses:
        rim = np.hypot((x - eye[0]) / 0.027, z / 0.019)
        colours[front & (rim < 1.12) & (rim > (0 if rng.random() < 0.4 else 0.8))] = 25
    return colours
