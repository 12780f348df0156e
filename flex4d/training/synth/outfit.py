"""Clothes and hair on the body's own surface: where each lies, how far it stands off the skin, and its colour."""

import numpy as np

from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINT
from flex4d.meshes import smooth, unit, vertex_normals
from flex4d.training.synth.paint import fabric, face, noise, shade_of, strands
from flex4d.training.synth.wardrobe import COLOURS, HAIR_COLOURS, SKIN_TONES, Look

_HAIR_ENDS = {"shoulder-length": (1.4, 1.49), "long": (1.12, 1.34)}


class Outfit:
    """One cut of a look. Its methods take points of the T-posed template. Lengths are in metres."""

    def __init__(self, rng: np.random.Generator, look: Look) -> None:
        self.look = look
        uniform = rng.uniform
        self.neck = load_body().joints[JOINT["neck"]]
        self.waist = uniform(0.95, 1.06)
        if look.top == "crop top":
            self.top_hem = uniform(1.08, 1.2)
        else:
            self.top_hem = uniform(0.8, 0.9) if look.loose else uniform(0.86, 1.02)
        if look.has_skirt and look.top != "crop top":
            self.top_hem = 0.95 if look.bottom == "skirt" else 0.8
        leg_hems = {"shorts": uniform(0.48, 0.74), "trousers": uniform(0.05, 0.14), "leggings": uniform(0.1, 0.35)}
        self.leg_hem = leg_hems.get(look.bottom or "", 0.8)
        self.shoe_top = 0 if look.shoes is None else uniform(0.18, 0.45) if look.boots else uniform(0.06, 0.11)
        self.neckline = uniform(0.05, 0.15) if look.top in ("dress", "crop top") else uniform(0.02, 0.07)
        self.back_line = uniform(0, 0.18) if look.sleeves == "sleeveless" else -0.01
        self.hair_end = uniform(*_HAIR_ENDS[look.hair]) if look.hair in _HAIR_ENDS else None
        self.locks = rng.random() < 0.6
        self.fringe = uniform(0.025, 0.07)
        self.hair_colour = shade_of(rng, HAIR_COLOURS[look.hair_colour], 3)

    def regions(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Which points each layer covers, from the innermost out."""
        x, y, z = np.abs(points[:, 0]), points[:, 1], points[:, 2]
        scoop = np.where(y < self.neck[1], self.neckline, self.back_line) * (1 - (x / 0.09) ** 2).clip(0)
        below_neck = z < self.neck[2] + 0.005 - scoop + 2 * (x - 0.09).clip(0)
        reach = np.where(z > 1.25, self.look.sleeve_end, 1)
        return {
            "bottom": (z < self.waist) & (z > self.leg_hem),
            "shoes": z < self.shoe_top,
            "top": (z > self.top_hem) & below_neck & (x < reach) & (z < self.neck[2] + 0.03),
            "hair": self._hair(x, y, z),
        }

    def _hair(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        eye = load_body().eye
        behind = y - eye[1]
        hair = z > load_body().hairline(y, self.fringe)
        if self.hair_end is not None:
            falls = (z > self.hair_end + 4 * x**2) & (x < 0.12)
            beside_face = (behind > 0.045) & (x > 0.045) & (z > eye[2] - 0.11)
            locks = self.locks & (x > 0.05) & ((z < eye[2] - 0.12) | (behind > 0.05))
            hair |= falls & ((y > self.neck[1]) | beside_face | locks)
        return hair & (self.look.hair != "no")

    def dress(self, rng: np.random.Generator, vertices: np.ndarray) -> np.ndarray:
        """The rest vertices of a body, moved out to the surface of its clothes and hair."""
        body = load_body()
        look = self.look
        uniform = rng.uniform
        points = body.t_pose
        mean = body.neighbour_mean
        x = np.abs(points[:, 0])
        z = points[:, 2]
        regions = self.regions(points)
        slack = uniform(0.018, 0.04) if look.loose else uniform(0.002, 0.014)
        baggy = (
            0.001
            if look.bottom == "leggings"
            else uniform(0.004, 0.02) + (uniform(0, 0.025) if rng.random() < 0.3 else 0)
        )
        volume = uniform(0.02, 0.05) if look.hair == "curly" else uniform(0.004, 0.02)
        nape = 0 if self.hair_end is None else 0.04 * np.exp(-(((z - self.neck[2] - 0.04) / 0.05) ** 2))
        thickness = {
            "bottom": baggy * np.interp(z, (0.1, 0.5, 0.9), (uniform(1, 2), 1.1, 0.4)),
            "shoes": uniform(0.003, 0.012),
            "top": slack * np.where(x > 0.22, uniform(0.5, 1.1), np.interp(z, (0.9, 1.1, 1.4), (1, 1.3, 0.35))) + 0.004,
            "hair": volume + nape,
        }
        offset = np.max([regions[name] * thickness[name] for name in regions], 0)
        normals = unit(smooth(vertex_normals(vertices, body.faces), mean, 4))
        hollows = ((smooth(vertices, mean, 10) - vertices) * normals).sum(1).clip(0)  # cloth bridges them
        offset = offset * (1 + 0.25 * noise(rng, points, (0.07, 0.07, 0.12))) + 1.5 * hollows * (offset > 0.005)
        return vertices + normals * smooth(offset, mean, 1)[:, None].astype(np.float32)

    def paint(self, rng: np.random.Generator, points: np.ndarray, skirt: np.ndarray) -> np.ndarray:
        """The colours of the body's points. Those marked in `skirt` lie on the skirt instead."""
        look = self.look
        regions = self.regions(points)
        regions["top"] = np.where(skirt, look.bottom != "skirt", regions["top"])
        regions["bottom"] |= skirt
        colours = shade_of(rng, SKIN_TONES[look.skin], 3) * (1 + 0.025 * noise(rng, points, 0.08, 4))[:, None]
        head = points[:, 2] > self.neck[2]
        colours[head] = face(rng, points[head], colours[head], look)
        bottom = look.bottom_cloth if look.bottom else look.top_cloth
        for name, cloth in (("bottom", bottom), ("shoes", look.shoes), ("top", look.top_cloth)):
            if cloth:
                colours[regions[name]] = fabric(rng, points[regions[name]], cloth)
        self._trim(rng, points, colours, regions)
        colours[regions["hair"]] = strands(rng, points[regions["hair"]], look, self.hair_colour)
        return colours

    def _trim(self, rng: np.random.Generator, points: np.ndarray, colours: np.ndarray, regions: dict) -> None:
        """Openings, buttons, prints, belts, pockets and soles: what tells a front from a back."""
        look = self.look
        uniform = rng.uniform
        x, y, z = points.T
        top = regions["top"]
        front = y < self.neck[1] - 0.02

        def accent() -> np.ndarray:
            return shade_of(rng, list(COLOURS.values())[rng.integers(len(COLOURS))])

        if look.top in ("jacket", "coat") and rng.random() < 0.55:
            gap = uniform(0.015, 0.07) + uniform(0, 0.15) * (z - 1.15).clip(0)
            colours[top & front & (np.abs(x) < gap + 0.012)] *= 0.7
            opening = top & front & (np.abs(x) < gap)
            colours[opening] = fabric(rng, points[opening], look.under_cloth)
        elif look.top in ("shirt", "jacket", "coat"):
            colours[top & front & (np.abs(x - 0.012) < 0.005)] *= 0.7
            colours[top & front & (np.hypot(x / uniform(1, 3), z % 0.08 - 0.04) < 0.008)] = accent()
        elif look.top != "dress":
            for side, probability in ((front, 0.4), (~front, 0.12)):
                if rng.random() < probability:
                    patch = (
                        top
                        & side
                        & (np.abs(x) < uniform(0.04, 0.11))
                        & (np.abs(z - uniform(1.2, 1.3)) < uniform(0.02, 0.09))
                    )
                    patch[patch] = noise(rng, points[patch], uniform(0.015, 0.06)) > -0.2
                    colours[patch] = accent()
        if rng.random() < 0.25:
            colours[(np.abs(z - self.waist + 0.02) < 0.018) & (np.abs(x) < 0.3)] = 0.5 * accent()
        if look.bottom in ("trousers", "shorts"):
            pockets = np.maximum(np.abs(np.abs(x) - 0.085), np.abs(z - 0.86))
            seams = np.where(front, (np.abs(x) < 0.006) & (z > 0.8), np.abs(pockets - 0.05) < 0.006)
            colours[regions["bottom"] & ~top & seams] *= uniform(0.6, 1)
        if look.shoes:
            colours[z < 0.02] = 230 if rng.random() < 0.4 else 35
            if not look.boots and rng.random() < 0.3:
                colours[(z >= self.shoe_top) & (z < min(uniform(0.14, 0.4), self.leg_hem))] = accent()
