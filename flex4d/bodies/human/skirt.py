"""A tube of cloth about both legs: a skirt, or the tails of a coat."""

import numpy as np

from flex4d.bodies.human.model import Body
from flex4d.bodies.human.skeleton import JOINT
from flex4d.bodies.skinning import Bones
from flex4d.meshes import tube_faces, unit

RINGS = 24
AROUND = 48
_ANGLES = np.arange(AROUND) * 2 * np.pi / AROUND
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
_SECANTS = 1 / np.maximum(_CIRCLE @ _CIRCLE.T, 1e-3)
_ABOVE_WAIST = 0.07  # metres from the waist joint up to the first ring
_BAND_VERTICES = 64  # of each leg, for each ring
_FAR = 9  # metres: more than any distance on the body


class Skirt:
    """Rings from the waist down to `hem`, a height on the template. A last ring closes the tube from below."""

    faces = tube_faces(RINGS + 1, AROUND)
    outer_faces = tube_faces(RINGS, AROUND)

    def __init__(self, body: Body, hem: float) -> None:
        self.heights = np.linspace(body.joints[JOINT["waist"], 2] + _ABOVE_WAIST, hem, RINGS)
        x, _, z = body.vertices.T
        lower = body.share("pelvis", "waist", "ribs", "hip", "knee") > 0.5
        # For each ring and leg, the vertices that the cloth goes round.
        on_leg = lower & np.stack([x >= 0, x < 0])
        gaps = np.abs(z - self.heights[:, None, None]) + _FAR * ~on_leg
        self._bands = np.argsort(gaps, axis=2, kind="stable")[..., :_BAND_VERTICES]
        self._height_offsets = self.heights - z[self._bands].mean((1, 2))
        rim = np.c_[_CIRCLE * (0.2, 0.14), np.zeros(AROUND)]
        rings = rim + self.heights[:, None, None] * (0, 0, 1)
        self.rest = np.concatenate([rings, rings[-1:] * (0, 0, 1)]).reshape(-1, 3).astype(np.float32)
        """Where each vertex lies on a plain tube about the template: the skirt's texture coordinates."""

    def drape(self, vertices: np.ndarray, bones: Bones, flare: float, ease: float = 0.012) -> np.ndarray:
        """The skirt's vertices over a posed body. It widens by at least `flare` metres for each metre that it falls."""
        bands = vertices[self._bands]
        legs = bands.mean(2)
        centres = _smoothed(legs.mean(1))
        apart = unit(legs[:, 0] - legs[:, 1])
        pelvis = bones.world[JOINT["pelvis"]]
        up = unit(_smoothed(-np.gradient(centres, axis=0), 6) + 1e-3 * pelvis[:, 2])
        up = unit(up - apart * (up * apart).sum(1, keepdims=True))
        left = unit(pelvis[:, 0] - up * (up @ pelvis[:, 0])[:, None])
        outward = _CIRCLE @ np.stack([left, np.cross(up, left)], 1)
        offsets = bands.reshape(RINGS, -1, 3) - centres[:, None]
        support = (outward @ offsets.transpose(0, 2, 1)).max(2)
        radii = (support[:, None].clip(0.01) * _SECANTS).min(2)  # the convex hull about both legs
        falls = np.linalg.norm(np.diff(centres, axis=0), axis=1)
        for ring in range(1, RINGS):
            radii[ring] = np.maximum(radii[ring], radii[ring - 1] + flare * falls[ring - 1])
        radii = _smoothed(radii) + np.linspace(0, 6, RINGS).clip(0, 1)[:, None] * ease
        centres = centres + up * _smoothed(self._height_offsets)[:, None]
        rings = centres[:, None] + radii[..., None] * outward
        inside = np.broadcast_to(centres[-RINGS // 4], (1, AROUND, 3))
        return np.concatenate([rings, inside]).reshape(-1, 3).astype(np.float32)


def _smoothed(rings: np.ndarray, steps: int = 2) -> np.ndarray:
    for _ in range(steps):
        rings = np.concatenate([rings[:1], (rings[:-2] + rings[1:-1] + rings[2:]) / 3, rings[-1:]])
    return rings
