"""Clothes on the body's own surface: where each lies, and its colour."""

import numpy as np

from flex4d.training.synth.fabric import Fabric
from flex4d.training.synth.paint import Canvas, band, either, ramp, within
from flex4d.training.synth.wardrobe import TOPS, Cloth, Look, random_cloth

MIDDLE = -0.015  # metres: the y that parts the template's front from its back
WRIST = 0.675  # metres from the middle
_LEG_HEMS = {"shorts": (0.48, 0.74), "trousers": (0.05, 0.13), "leggings": (0.1, 0.35)}
_SHOE_TOPS = {"boots": (0.14, 0.45), "socks": (0.1, 0.25), "trainers": (0.075, 0.12)}


def neck_base(y: np.ndarray) -> np.ndarray:
    """The height at which the neck meets the trunk."""
    return 1.435 + 0.35 * y


class Outfit:
    """One cut of a look. Its methods take points of the T-posed template. Lengths are in metres."""

    def __init__(self, rng: np.random.Generator, look: Look) -> None:
        uniform = rng.uniform
        kind = TOPS[look.top]
        self.look = look
        self.trims = {name for name, probability in kind.trim.items() if rng.random() < probability}
        self.waist = uniform(0.9, 0.96) if look.bottom == "briefs" and kind.hem[0] > 1 else uniform(0.96, 1.06)
        self.top_hem = uniform(*kind.hem)
        if look.bottom == "skirt":
            self.top_hem = max(self.top_hem, 0.95)
        self.tucked = self.waist - 0.06 < self.top_hem < self.waist and not kind.layered
        self.leg_hem = uniform(*_LEG_HEMS.get(look.bottom or "", (0.77, 0.79)))
        self.shoe_top = uniform(*_SHOE_TOPS.get(look.footwear, (0.06, 0.085))) if look.shoes else -1
        self.neckline = uniform(*kind.neckline)
        self.neck_shape = rng.choice([1, 2])  # a V or a scoop
        self.neck_width = uniform(0.06, 0.075) + 0.25 * self.neckline
        self.back_line = uniform(0, 1.2) * self.neckline if look.sleeves == "sleeveless" else 0
        polo_neck = look.top == "sweater" and rng.random() < 0.25
        self.collar = uniform(0.015, 0.035) if "collar" in self.trims or polo_neck else 0
        self.strapless = look.top in ("dress", "crop top") and look.sleeves == "sleeveless" and rng.random() < 0.25
        self.under_sleeve_end = uniform(0.3, 0.9) if look.top == "waistcoat" else 0
        self._rng = rng
        self._fabrics: dict[Cloth, Fabric] = {}
        self.top = self.fabric(look.top_cloth)
        self.accent = self.any_fabric()
        """The second colour of stripes and panels."""

    def fabric(self, cloth: Cloth) -> Fabric:
        """All that is made of one cloth is cut from one bolt."""
        if cloth not in self._fabrics:
            self._fabrics[cloth] = Fabric(self._rng, cloth, self.look.stylised)
        return self._fabrics[cloth]

    def any_fabric(self, patterned: float = 0) -> Fabric:
        return self.fabric(random_cloth(self._rng, patterned))

    def neck_edge(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        """How far below the top's neckline each point lies."""
        dip = self.back_line + (self.neckline - self.back_line) * ramp(y, MIDDLE + 0.02, MIDDLE - 0.02)
        scoop = 0 if self.collar else dip * (1 - (x / self.neck_width) ** int(self.neck_shape)).clip(0)
        edge = neck_base(y) + self.collar - scoop + 1.5 * (x - self.neck_width).clip(0)
        return np.minimum(edge, 1.3 if self.strapless else 1.49) - z

    def regions(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """How far inside each garment each point lies, from the innermost garment out."""
        look = self.look
        x, y, z = np.abs(points[:, 0]), points[:, 1], points[:, 2]
        trunk = within(z - self.top_hem, self.neck_edge(x, y, z))
        leg_hem = self.leg_hem + (0.9 * (x - 0.03).clip(0) if look.bottom == "briefs" else 0)
        instep = 0.045 * ramp(y, 0.02, -0.05) * (look.footwear == "high heels")
        return {
            "shoes": self.shoe_top - instep - z,
            "bottom": within(
                self.waist - z, z - (max(self.shoe_top, self.leg_hem) if self.shoe_top > 0.25 else leg_hem)
            ),
            "under_top": within(trunk, min(self.under_sleeve_end, WRIST) - x) - (not self.under_sleeve_end),
            "top": within(trunk, either(look.sleeve_end - x, within(1.26 - z, 0.25 - x))),
        }

    def paint(self, canvas: Canvas) -> None:
        """The garments on the body, without their trim."""
        look = self.look
        bottom = look.bottom_cloth if look.bottom else look.top_cloth
        cloths = {"shoes": look.shoes, "bottom": bottom, "under_top": look.under_cloth, "top": look.top_cloth}
        regions = self.regions(canvas.points)
        if look.footwear == "sandals":
            straps = either(band(canvas.y, -0.12, 0.014), band(canvas.y + canvas.z, 0.03, 0.014), 0.014 - canvas.z)
            regions["shoes"] = within(regions["shoes"], straps)
        for name, shape in regions.items():
            if cloth := cloths[name]:
                if not (name == "top" and look.bottom_cloth == look.top_cloth and self.tucked):
                    canvas.tint(band(shape, 0, 0.008), 0.8, blur=0.008)  # the shadow under its edge
                canvas.paint(shape, self.fabric(cloth), name)

    def paint_skirt(self, canvas: Canvas) -> None:
        if self.look.bottom == "skirt":
            canvas.paint(1, self.fabric(self.look.bottom_cloth), "bottom")
        else:
            canvas.paint(1, self.top, "top")
