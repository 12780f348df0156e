"""Painting on points of the template in its T-pose. Colours run from 0 to 255.

A shape is given by each point's distance inside it, in metres: negative outside. That lets its edge be antialiased.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np

LAYERS = (
    "none",  # a piece of the mesh that this person lacks
    "skin",
    "feature",  # of the face: eyes, brows, lips, beard, glasses
    "hair",
    "headwear",
    "top",
    "under_top",
    "trim",  # belongs to one side only: a tie, a lapel, a print, a pocket, an apron
    "band",  # goes round: side stripes, cuffs, a belt, a scarf, gloves, socks
    "bottom",
    "shoes",
    "object",
)
LAYER = {name: index for index, name in enumerate(LAYERS)}
Colour = np.ndarray | tuple | Callable[[np.ndarray], np.ndarray]  # one colour, or the colours of points (N, 3)


def noise(rng: np.random.Generator, points: np.ndarray, size: float | tuple, waves: int = 8) -> np.ndarray:
    """Smooth noise of unit variance, with features about `size` metres wide along each axis."""
    frequencies = (rng.normal(0, 2, (waves, 3)) / size).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, (waves, 1)).astype(np.float32)
    return np.sin(frequencies @ points.T + phases).sum(0) * np.float32(np.sqrt(2 / waves))


def shade_of(rng: np.random.Generator, colour: tuple[int, int, int], spread: float = 7) -> np.ndarray:
    """A colour near the given one."""
    tint = rng.normal(0, spread, 3) * (0.3 + 0.7 * np.ptp(colour) / 150)
    return (np.multiply(colour, rng.uniform(0.88, 1.08)) + tint).clip(4, 254).astype(np.float32)


def within(*shapes: np.ndarray) -> np.ndarray:
    """The intersection."""
    return reduce(np.minimum, shapes)


def either(*shapes: np.ndarray) -> np.ndarray:
    """The union."""
    return reduce(np.maximum, shapes)


def band(values: np.ndarray, middle: float | np.ndarray, half_width: float | np.ndarray) -> np.ndarray:
    return half_width - np.abs(values - middle)


def ellipse(u: np.ndarray, v: np.ndarray, half_width: float, half_height: float) -> np.ndarray:
    """About the origin of u and v."""
    return (1 - np.sqrt((u / half_width) ** 2 + (v / half_height) ** 2)) * min(half_width, half_height)


def ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """0 at `start` and before it, 1 at `end` and beyond."""
    return ((values - start) / (end - start)).clip(0, 1)


class Canvas:
    """Points (N, 3) that lie `spacing` (N,) metres apart, and what has been painted on them."""

    def __init__(self, points: np.ndarray, spacing: np.ndarray) -> None:
        self.points = points
        self.spacing = spacing
        self.x, self.y, self.z = np.ascontiguousarray(points.T)
        self.side = np.abs(self.x)
        self.colours = np.zeros_like(points)
        self.layers = np.zeros(len(points), np.int8)
        self.gloss = np.zeros(len(points), np.float32)

    @contextmanager
    def only(self, chosen: np.ndarray) -> Iterator[Canvas]:
        """A canvas of the points in a mask. What is painted on it comes back to this one."""
        index = np.flatnonzero(chosen)
        part = Canvas(self.points.take(index, 0), self.spacing[index])
        part.colours = self.colours.take(index, 0)
        part.layers = self.layers[index]
        part.gloss = self.gloss[index]
        yield part
        self.colours[index] = part.colours
        self.layers[index] = part.layers
        self.gloss[index] = part.gloss

    def paint(
        self,
        shape: np.ndarray | float,
        colour: Colour,
        layer: str | None = None,
        *,
        gloss: float | None = None,
        opacity: float | np.ndarray = 1,
        blur: float = 0,
    ) -> None:
        """Cover a shape, whose edge fades over `blur` metres. A colour may bring a `gloss` of its own."""
        index, cover = self._cover(shape, opacity, blur)
        colours = colour(self.points.take(index, 0)) if callable(colour) else np.asarray(colour, np.float32)
        under = self.colours.take(index, 0)
        self.colours[index] = under + cover[:, None] * (colours - under)
        covered = index[cover > 0.5]
        if layer:
            self.layers[covered] = LAYER[layer]
        if (gloss := getattr(colour, "gloss", None) if gloss is None else gloss) is not None:
            self.gloss[covered] = gloss

    def tint(self, shape: np.ndarray, factor: float | tuple, layer: str | None = None, *, blur: float = 0) -> None:
        """Multiply the colours in a shape: a seam, a shadow or a blush."""
        index, cover = self._cover(shape, 1, blur)
        self.colours[index] *= 1 + cover[:, None] * (np.asarray(factor, np.float32) - 1)
        if layer:
            self.layers[index[cover > 0.5]] = LAYER[layer]

    def _cover(
        self, shape: np.ndarray | float, opacity: float | np.ndarray, blur: float
    ) -> tuple[np.ndarray, np.ndarray]:
        cover = (0.5 + shape / (self.spacing + blur)).clip(0, 1) * opacity
        index = np.flatnonzero(cover > 0)
        return index, cover[index].astype(np.float32)
