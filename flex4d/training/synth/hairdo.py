"""One person's hair and what they wear on it. Lengths are in metres on the template."""

import numpy as np

from flex4d.bodies.human.hair import Cut
from flex4d.training.synth.outfit import Outfit
from flex4d.training.synth.paint import Canvas, band, either, ellipse, noise, ramp, shade_of, within
from flex4d.training.synth.wardrobe import HAIR_COLOURS

_SKULL_Y = -0.04
_SHELLS = {  # the least and most of where it ends, and of its volume
    "curly": ((1.4, 1.56), (0.02, 0.04)),
    "afro": ((1.52, 1.55), (0.04, 0.075)),
    "bob": ((1.47, 1.53), (0.008, 0.025)),
    "shoulder-length": ((1.38, 1.46), (0.006, 0.025)),
    "long": ((1.08, 1.34), (0.006, 0.025)),
    "headscarf": ((1.3, 1.42), (0.006, 0.015)),
    "helmet": ((1.5, 1.57), (0.022, 0.035)),
}


class Hairdo:
    """Called with points (N, 3), it gives the colours of their strands."""

    def __init__(self, rng: np.random.Generator, outfit: Outfit) -> None:
        uniform = rng.uniform
        look = outfit.look
        self.headwear = look.headwear if look.hat else None
        self._hat = outfit.fabric(look.hat) if look.hat else None
        self._covered = self.headwear in ("headscarf", "helmet", "visored helmet")
        self.style = "no" if self._covered else look.hair
        self.colour = shade_of(rng, HAIR_COLOURS[look.hair_colour], 3)
        self.gloss = uniform(0, 0.1 if self.style in ("curly", "afro", "cropped") else 0.5)
        self.cut = None
        if lengths := _SHELLS.get(self.headwear or "") or _SHELLS.get(self.style):
            end, volume = (uniform(*limits) for limits in lengths)
            volume = min(volume, 0.01) if self.headwear in ("cap", "hat", "beanie") else volume
            locks_end = end + uniform(0, 0.08) if rng.random() < 0.7 else 1.45
            self.cut = Cut(end, locks_end, volume, uniform(-0.15, 0.2), uniform(116, 138))
        has_fringe = self.style not in ("cropped", "balding") and rng.random() < 0.3
        self._forehead = uniform(1.605, 1.635) if has_fringe else uniform(1.645, 1.672)
        self._temples = 0 if has_fringe else uniform(-0.03, 0.02)
        self._sweep = rng.normal(0, 0.2) * has_fringe
        self._sideburns = uniform(1.55, 1.59)
        self._nape = uniform(1.5, 1.54)
        self._parting = rng.choice([0, -0.03, 0.03, 1])
        self._bald_radius = uniform(0.05, 0.075) * (self.style == "balding")
        self._volume = (
            uniform(0.008, 0.03)
            if self.style == "short" and not look.hat
            else 0.002
            if self.style == "cropped"
            else 0.005
        )
        self._flat = look.stylised
        self._seed = rng.integers(2**32)

    def scalp(self, points: np.ndarray) -> np.ndarray:
        """How far inside the hairline each point of the body lies."""
        x, y, z = points.T
        side = np.abs(x)
        forehead = self._forehead + self._temples * ramp(side, 0.01, 0.05) + self._sweep * x
        behind = self._nape if self.cut is None else min(self._nape, max(self.cut.end, 1.46))
        sides = np.interp(
            y,
            (-0.1, -0.078, -0.07, -0.058, -0.05, -0.025, 0),
            (1.64, 1.6, self._sideburns, self._sideburns, 1.603, 1.6, behind),
        )
        line = sides + (forehead - sides) * ramp(y, -0.085, -0.105)
        ragged = noise(np.random.default_rng(self._seed), points, (0.008, 0.012, 0.1), 4)
        inside = z - line + (0.005 if self._forehead < 1.64 else 0.0012) * ragged * (y < -0.09)
        if self._bald_radius:
            inside = within(inside, either(side - self._bald_radius, 1.63 - z - (y < 0)))
        return inside - (self.style == "no")

    def thickness(self, points: np.ndarray) -> np.ndarray:
        """How far the hair stands off the scalp."""
        tufts = 1 + 0.25 * noise(np.random.default_rng(self._seed), points, 0.035)
        return (
            self._volume * tufts * ramp(self.scalp(points), 0, 0.015) * np.interp(points[:, 2], (1.56, 1.67), (0.3, 1))
        )

    def __call__(self, points: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(self._seed)
        x, y, z = points.T
        if self.style in ("curly", "afro", "cropped"):
            grain = points
        else:
            waves = rng.choice([0, 0.005]) * np.sin(z * rng.uniform(50, 110))
            around = 0.08 * np.arctan2(x, _SKULL_Y - y + 0.04 * ramp(z, 1.6, 1.7))
            grain = np.stack([around + waves, 0.1 * y, 0.08 * z], 1)
        streaks = rng.uniform(0.06, 0.16) * noise(rng, grain, 0.004, 12) + rng.uniform(0.04, 0.16) * noise(
            rng, grain, 0.014, 5
        )
        tips = rng.uniform(0.1, 0.7) * (rng.random() < 0.25) * ramp(z, 1.65, 1.4)
        parting = ramp(np.abs(x - self._parting), 0.005, 0.001) * (z > 1.64) * (y < 0) * (grain is not points)
        return self.colour + (self.colour + 14) * ((0.4 if self._flat else 1) * streaks + tips - 0.4 * parting)[:, None]

    def paint_scalp(self, rng: np.random.Generator, head: Canvas) -> None:
        shorn = self.style in ("cropped", "balding") or (self.style == "short" and rng.random() < 0.3)
        opacity = 1 - shorn * rng.uniform(0.1, 0.45) * ramp(head.z, 1.72, 1.56)
        head.paint(self.scalp(head.points), self, "hair", opacity=opacity, blur=rng.uniform(0, 0.008))
        if self._hat and self._covered:
            face = within(ellipse(head.x, head.z - 1.565, 0.064, 0.09), -0.07 - head.y)
            lowest = 1.56 if self.headwear == "helmet" else 1.4
            head.paint(within(-face, head.z - lowest), self._hat, "headwear")

    def paint_shell(self, shell: Canvas) -> None:
        if self._hat and self._covered:
            shell.paint(1, self._hat, "headwear", gloss=0.9 * (self.headwear == "helmet"))
            shell.tint(band(shell.side, 0.03, 0.008), 0.5 if self.headwear == "helmet" else 1)
        else:
            shell.paint(1, self, "hair")
