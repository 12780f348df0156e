"""A person's surface unwrapped into one picture, by each point's place on the T-posed template.

Every limb, the trunk, the head, the skirt and the hair shell is a cylindrical chart. Rows run along it, and columns
round it from the back, through the front, to the back again. The charts are stacked.
"""

from itertools import accumulate

import numpy as np
from scipy import ndimage, sparse

from flex4d.bodies.human.model import HAIR, SKIRT

COLUMNS = 32
# Each chart's rows, and the metres along it at which they start and end.
_SPANS = {
    "hair": (40, 1.05, 1.8),
    "head": (40, 1.42, 1.78),
    "trunk": (56, 0.78, 1.49),
    "skirt": (56, 0.08, 1.08),
    "left_arm": (40, 0.18, 0.87),
    "right_arm": (40, 0.18, 0.87),
    "left_leg": (64, -0.15, 0.82),
    "right_leg": (64, -0.15, 0.82),
}
_ENDS = list(accumulate(rows for rows, _, _ in _SPANS.values()))
ROWS = _ENDS[-1]
CHARTS = {name: range(end - span[0], end) for (name, span), end in zip(_SPANS.items(), _ENDS, strict=True)}
"""The rows of each chart."""
MIRROR_ROWS = np.concatenate(
    [CHARTS[name.replace("left", "right") if "left" in name else name.replace("right", "left")] for name in CHARTS]
)
"""With the columns reversed, these rows make the atlas of a person's mirror image."""

# Metres on the template. The weights were trained on these, so they do not follow the body model.
_NECK, _ARMPIT, _CROTCH = 1.44, 1.22, 0.8  # heights
_SHOULDER = 0.19  # from the middle
_ARM_AXIS = (-0.011, 1.352)  # y and z
_LEG_AXIS = (0.111, 0.008)  # x and y
_INSTEP = (-0.05, 0.11)  # the y and z about which the leg's chart bends into the foot
_HEEL_RADIUS = 0.08
_HEAD_DOME = (-0.035, 1.61, 0.105)  # the y and z of its centre, and its radius
_TRUNK_DOME = (-0.01, 1.28, 0.14)
_TRUNK_ASPECT = 1.4  # its width over its depth
_FILL = 0.05  # the weight of the points in the texels about one, which fill it if it has none of its own


class Atlas:
    """Carries values between points (N, 3) of the given `pieces` (N,) and texels, which `zoom` cuts smaller."""

    def __init__(self, places: np.ndarray, pieces: np.ndarray, zoom: tuple[int, int] = (1, 1)) -> None:
        self.shape = ROWS * zoom[0], COLUMNS * zoom[1]
        coordinates, charts = _unwrap(places, pieces)
        coordinates = coordinates * np.array(zoom, np.float32) - 0.5
        corner = np.floor(coordinates)
        down, across = (coordinates - corner).T
        corner = corner.astype(np.int32)
        starts, stops = zoom[0] * np.array([(rows.start, rows.stop) for rows in CHARTS.values()], np.int32)[charts].T
        rows = (corner[:, :1] + np.array([0, 0, 1, 1], np.int32)).clip(starts[:, None], stops[:, None] - 1)
        columns = (corner[:, 1:] + np.array([0, 1, 0, 1], np.int32)) % self.shape[1]
        weights = np.stack([(1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across], 1)
        entries = weights.ravel(), (rows * self.shape[1] + columns).ravel(), np.arange(0, weights.size + 1, 4)
        self._bilinear = sparse.csr_array(entries, (len(places), np.prod(self.shape)))

    def mean(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each texel's weighted mean (*shape, C) of the points' values (N, C), and its sum of weights."""
        weighted = np.c_[values * weights[:, None], weights].astype(np.float32)
        sums = (self._bilinear.T @ weighted).reshape(*self.shape, -1)
        sums += _FILL * (np.roll(sums, 1, 1) + np.roll(sums, -1, 1))
        return sums[..., :-1] / (sums[..., -1:] + 1e-9), sums[..., -1]

    def observed(self, colours: np.ndarray, known: np.ndarray, hair: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What the network reads, as uint8 (*shape, 6): colour, `known`, `hair`, and whether a texel is used.

        Colours (N, 3) run to 255, and the others (N,) to 1. Points of no weight are left out.
        """
        seen = self.mean(np.c_[colours, 255 * hair], weights * known)[0]
        share, total = self.mean(255 * known[:, None], weights)
        return np.dstack([seen[..., :3], share, seen[..., 3], 255 * (total > 0)]).round().clip(0, 255).astype(np.uint8)

    def sample(self, picture: np.ndarray) -> np.ndarray:
        """A picture (*shape, C) at the points: (N, C)."""
        return self._bilinear @ picture.reshape(self._bilinear.shape[1], -1).astype(np.float32)


def mirrored(picture: np.ndarray) -> np.ndarray:
    """An atlas of any zoom, with the person's left and right exchanged."""
    return picture.reshape(ROWS, -1, *picture.shape[1:])[MIRROR_ROWS].reshape(picture.shape)[:, ::-1]


def local_mean(picture: np.ndarray, weights: np.ndarray, sigma: tuple[float, float], prior: float) -> np.ndarray:
    """A weighted blur within each chart, which fades to zero where the weights about a texel are less than `prior`."""
    sums = np.dstack([picture * weights[..., None], weights])
    for rows in CHARTS.values():
        chart = sums[rows.start : rows.stop]
        chart[:] = ndimage.gaussian_filter(chart, (*sigma, 0), mode=("nearest", "wrap", "nearest"))
    return sums[..., :-1] / (sums[..., -1:] + prior)


def _unwrap(places: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' rows and columns (N, 2), and the number of each one's chart."""
    x, _, z = places.T
    is_arm = (np.abs(x) > _SHOULDER) & (z > _ARMPIT)
    is_left = x > 0
    claims = {  # the first that holds decides
        "hair": pieces == HAIR,
        "skirt": pieces == SKIRT,
        "head": (z > _NECK) & (np.abs(x) < _SHOULDER),
        "left_arm": is_arm & is_left,
        "right_arm": is_arm,
        "left_leg": (z < _CROTCH) & is_left,
        "right_leg": z < _CROTCH,
        "trunk": np.ones(len(z), bool),
    }
    charts = np.select(list(claims.values()), [list(CHARTS).index(name) for name in claims])
    coordinates = np.zeros((len(places), 2), np.float32)
    for index, name in enumerate(CHARTS):
        own = np.flatnonzero(charts == index)
        along, leftwards, backwards = _cylinder(name, *places[own].T)
        count, start, end = _SPANS[name]
        coordinates[own, 0] = CHARTS[name].start + (along - start) / (end - start) * count
        coordinates[own, 1] = (np.arctan2(leftwards, -backwards) / (2 * np.pi) + 0.5) * COLUMNS
    return coordinates, charts


def _cylinder(chart: str, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Metres along a chart's axis, and from it to the left and to the back."""
    if chart == "skirt":
        return z, x, y
    if "arm" in chart:  # measured so that a mirror reverses the columns, as it does those of the upright parts
        return np.abs(x), (z - _ARM_AXIS[1]) * np.sign(x), y - _ARM_AXIS[0]
    if "leg" in chart:
        behind = y - _INSTEP[0]
        below = (_INSTEP[1] - z).clip(0)
        bend = _HEEL_RADIUS * np.arctan2(below, behind.clip(1e-6)) - behind.clip(max=0)
        along = np.where(below > 0, _INSTEP[1] - bend, z)
        y = np.where(below > 0, _INSTEP[0] + np.hypot(below, behind.clip(0)), y)
        # The foot's axis lies low, between its instep and its sole.
        axis = _LEG_AXIS[1] + 0.3 * bend.clip(max=0.12) * (below > 0)
        return along, x - _LEG_AXIS[0] * np.sign(x), y - axis
    centre, base, radius = _TRUNK_DOME if chart == "trunk" else _HEAD_DOME
    x = x / _TRUNK_ASPECT if chart == "trunk" else x
    over_dome = base + radius * np.arctan2(z - base, np.hypot(x, y - centre))
    return np.where(z > base, over_dome, z), x, y - centre
