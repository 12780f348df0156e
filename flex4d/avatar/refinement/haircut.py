"""Finding hair that hangs: the cut whose shell, drawn on the fitted body, best matches the network's part maps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.pose.kinematics import Shape
from flex4d.bodies.human import Bones, load_body
from flex4d.bodies.human.hair import Cut, Hair
from flex4d.bodies.human.skeleton import JOINT, PART
from flex4d.meshes import rasterise

_MOST_PICTURES = 8
_WINDOW = 0.8  # metres on the template: the side of the square about the neck that is compared
_PIXELS = 100  # along that side
_EARS = 1.57  # metres on the template: above this height, hair of any length looks the same
_FRINGE = 0.06  # metres from the eyes up to short hair
# Where the hair ends behind and in front, and the square metres of a picture that this must explain to be chosen. A
# front view cannot tell the lengths that pass the shoulders apart, so the commonest of them costs least.
_LENGTHS = {
    (1.52, 1.52): 0.002,
    (1.49, 1.49): 0.002,
    (1.46, 1.46): 0.002,
    (1.41, 1.435): 0.0023,
    (1.33, 1.435): 0.002,
    (1.25, 1.435): 0.0025,
    (1.15, 1.435): 0.003,
    (1.33, 1.37): 0.002,
    (1.27, 1.3): 0.002,
    (1.18, 1.22): 0.002,
}
_CHOICES = {"reach": (104, 113, 131, 140), "volume": (0.008, 0.028, 0.045), "flare": (-0.12, 0.12, 0.24)}


class _Picture:
    """The hair that one observation shows below the ears."""

    def __init__(self, rest: np.ndarray, bones: Bones, observation: Observation, scale: float) -> None:
        body = load_body()
        silhouette = observation.silhouette
        self._bones = bones
        self._skin = bones.skin(rest, body.weights)
        x, y, depth = silhouette.camera.project(bones.joints[JOINT["neck"]])
        side = max(round(_WINDOW * scale * silhouette.camera.fx / max(depth, 0.1)), 1)
        self._camera = silhouette.camera.cropped(round(x - side / 2), round(y - side / 2), side, side).resized(
            _PIXELS, _PIXELS
        )
        pixels = np.indices((_PIXELS, _PIXELS))[::-1].reshape(2, -1).T + 0.5
        points = self._camera.unproject(pixels, np.full(len(pixels), max(depth, 0.1)))
        seen = silhouette.camera.project(points)
        ears = self._skin[(np.abs(body.vertices[:, 2] - _EARS) < 0.005) & (body.share("head") > 0.9)].mean(0)
        self._counts = silhouette.knows(seen) & ((points - ears) @ bones.world[JOINT["head"], :, 2] < 0)
        self._is_hair = (observation.parts_at(points) == PART["hair"]) & (silhouette.at(seen)[0] < 0)
        fragments = rasterise(self._skin, body.faces, self._camera, side="front")
        self._depth = fragments.depth.ravel()
        scalp = body.vertices[:, 2] - body.hairline(body.vertices[:, 1], _FRINGE)
        self._is_scalp = fragments.interpolate(scalp).ravel() > 0

    def error(self, shell: tuple[np.ndarray, np.ndarray] | None) -> float:
        """Square metres that are wrong, with a shell's vertices at rest and their skinning weights, or with none."""
        drawn = self._is_scalp
        if shell:
            drawn = drawn | (rasterise(self._bones.skin(*shell), Hair.faces, self._camera).depth.ravel() < self._depth)
        return np.count_nonzero(self._counts & (drawn != self._is_hair)) * (_WINDOW / _PIXELS) ** 2


def find_cut(shape: Shape, frames: Sequence[tuple[Bones, Iterable[Observation]]]) -> Cut | None:
    """None if the hair does not hang below the ears."""
    body = load_body()
    rest = shape.rest()[0]
    seen = [(bones, observation) for bones, observations in frames for observation in observations]
    if not seen:
        return None
    chosen = np.unique(np.linspace(0, len(seen) - 1, _MOST_PICTURES).astype(int))
    pictures = [_Picture(rest, *seen[index], shape.scale) for index in chosen]

    @cache
    def cost(cut: Cut) -> float:
        hair = Hair(body, cut)
        shell = hair.drape(rest), hair.weights
        return float(np.mean([picture.error(shell) for picture in pictures])) + _LENGTHS[cut.end, cut.locks_end]

    def best_length(cut: Cut) -> Cut:
        return min((replace(cut, end=end, locks_end=locks_end) for end, locks_end in _LENGTHS), key=cost)

    cut = best_length(Cut(0))
    for name, values in _CHOICES.items():
        cut = min([cut, *(replace(cut, **{name: value}) for value in values)], key=cost)
    cut = best_length(cut)
    return cut if cost(cut) < np.mean([picture.error(None) for picture in pictures]) else None
