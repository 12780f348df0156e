"""Cloth as a solid texture: its colours, pattern, weave and creases."""

import numpy as np

from flex4d.training.synth.paint import noise, ramp
from flex4d.training.synth.wardrobe import COLOURS, Cloth

_PALETTE = np.array(list(COLOURS.values()), np.float32)
_NAME_MARGIN = 0.75  # a shade is at most this far from its own name's colour, over its distance from the next name's
_PERIODS = (0.022, 0.16)  # metres, of a pattern
_ARMPIT = 0.22  # metres from the middle


def named_shade(rng: np.random.Generator, name: str) -> np.ndarray:
    """Any of the colours that answer to a name."""
    colour = np.array(COLOURS[name], np.float32)
    change = rng.normal(0, 12) + rng.normal(0, 2 + 0.15 * np.ptp(colour), 3)
    while True:
        shade = (colour + change).clip(3, 255).astype(np.float32)
        if np.linalg.norm(shade - colour) < _NAME_MARGIN * np.sort(np.linalg.norm(_PALETTE - shade, axis=1))[1] and (
            np.linalg.norm(_PALETTE - shade, axis=1).argmin() == list(COLOURS).index(name)
        ):
            return shade
        change *= 0.7


class Fabric:
    """One bolt of a cloth. Called with points (N, 3), it gives their colours, the same every time."""

    def __init__(self, rng: np.random.Generator, cloth: Cloth, flat: bool = False) -> None:
        """A `flat` fabric is a cartoon's, with hardly any weave or creases."""
        self.colour = named_shade(rng, cloth.colour)
        self.gloss = rng.uniform(0.4, 1) if cloth.leather else rng.uniform(0, 0.5) ** 3 * 2
        self._second = named_shade(rng, cloth.second)
        self._pattern = cloth.pattern
        self._wear = 0.2 if flat else 1
        self._seed = rng.integers(2**32)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(self._seed)
        x, y, z = points.T
        on_arm = (np.abs(x) > _ARMPIT) & (z > 1.2)
        along = np.where(on_arm, np.abs(x), z)
        about = np.where(on_arm, z + 0.6 * y, x + 0.6 * np.abs(y) * np.sign(x))
        colours = np.tile(self.colour, (len(points), 1))
        for cover, colour in self._inks(rng, points, along, about):
            colours += cover.clip(0, 1)[:, None] * (colour - colours)
        grain = np.stack([about, y, along], 1)
        folds = (0.16, 0.16, 0.05) if rng.random() < 0.5 else (0.05, 0.07, 0.22)
        phase = 2.2 * noise(rng, grain, folds, 5)
        creases = (np.sin(phase) + 0.5 * np.sin(2 * phase)) * ramp(noise(rng, grain, 0.15, 3), -0.8, 1.2)
        weave = noise(rng, grain, (0.008, 0.008, rng.choice([0.008, 0.1])), 4)
        fading = noise(rng, grain, (0.1, 0.1, 0.3), 3)
        amounts = (self._wear * rng.uniform((0.02, 0.005, 0), (0.14, 0.04, 0.04))).tolist()
        relief = amounts[0] * creases + amounts[1] * weave + amounts[2] * fading
        return colours + (0.7 * colours + 25) * relief[:, None]

    def _inks(
        self, rng: np.random.Generator, points: np.ndarray, along: np.ndarray, about: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """How much of each further colour covers each point."""
        period = float(np.exp(rng.uniform(*np.log(_PERIODS))))
        rows, columns = (np.sin(values * (2 * np.pi / period)) for values in (along, about))
        first, second = self.colour, self._second
        third = (first + second) * rng.uniform(0.25, 0.6)
        threshold = rng.uniform(0, 0.75)
        match self._pattern:
            case "striped":
                return [(3 * ((rows if rng.random() < 0.65 else columns) - threshold) + 0.5, second)]
            case "checked":
                checks = (ramp(rows, 0, 0.3) + ramp(columns, 0, 0.3)) / 2
                return [(checks, second), (ramp(-np.minimum(rows, columns), 0.8, 1) * threshold, third)]
            case "dotted":
                return [(5 * (rows * columns - 0.45), second)]
            case "patterned" if rng.random() < 0.35:
                return [(3 * (np.sin(along * (2 * np.pi / period) + 2 * columns) - threshold), second)]
            case "patterned":
                return [(3 * (noise(rng, points, 0.6 * period, 10) - threshold), second)]
            case "floral":
                blooms, leaves = (noise(rng, points, 0.012 + 0.3 * period, 10) for _ in range(2))
                return [(4 * (leaves - 1), third), (4 * (blooms - 0.7), second), (3 * (blooms - 1.7), third)]
            case "camouflage":
                return [(6 * (noise(rng, points, 0.06) - 0.5), colour) for colour in (second, third)]
        return []
