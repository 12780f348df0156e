"""Colours for what no frame showed, each from its own part of the body.

Every limb, the trunk, the head and the skirt is unwrapped into a cylindrical UV chart: rows run along it, and columns
round it from the back, through the front, to the back again.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from flex4d.avatar.perception.silhouette import sample
from flex4d.avatar.refinement.template import Topology
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINT, PART
from flex4d.meshes import Lattice, smooth

_ROW = 0.006  # metres
_COLUMNS = 144
_PROP_HEIGHT = (0, 0, 1)  # metres by which a prop is raised, as a chart has no rows below 0
_KNOWN = 0.3  # the confidence above which a colour counts as seen
_FLANK = np.radians((22, 62))  # cloth is copied from between these angles: past buttons and zips, and not too oblique


@dataclass(frozen=True)
class _Chart:
    points: np.ndarray  # indices into the lattice
    places: np.ndarray  # (n, 2) their columns and rows


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    order = values.argsort(0)
    cumulative = np.take_along_axis(np.broadcast_to(weights, values.shape), order, 0).cumsum(0)
    middle = (cumulative >= cumulative[-1] / 2).argmax(0)[None]
    return np.take_along_axis(values, np.take_along_axis(order, middle, 0), 0)[0]


def fill_unseen(
    topology: Topology, lattice: Lattice, seen: np.ndarray, known: np.ndarray, hair: np.ndarray
) -> np.ndarray:
    """Colours (N, 3) that are `seen` where `known` (N,) is 1. `hair` (N,) is how surely a seen point is hair."""
    body = load_body()
    cloth = [topology.skirt.rest] if topology.skirt else []
    points = lattice.spread(
        np.concatenate([body.t_pose, *cloth, *(prop.vertices + _PROP_HEIGHT for prop in topology.props)])
    )
    covered = lattice.spread(~topology.exposed) > 0.5
    known = known * ~covered
    charts = _unwrap(topology, lattice, points)
    guess = np.tile(_typical(seen, known, np.full(3, 128)), (len(seen), 1)).astype(np.float32)

    # People are nearly symmetric, so the other side's colours come first.
    mirrored, mirror_known = np.zeros_like(seen), np.zeros_like(known)
    for name, chart in charts.items():
        other = charts[name.replace("left", "right") if "left" in name else name.replace("right", "left")]
        values = sample(_picture(other, seen, known), chart.places * (-1, 1) + (_COLUMNS, 0))
        mirrored[chart.points], mirror_known[chart.points] = values[:, :3], values[:, 3]
    either = np.maximum(known, mirror_known)
    colours = _lerp(mirrored, seen, known / (known + mirror_known * (1 - known) + 1e-6))
    for name, chart in charts.items():
        if name == "head":
            continue
        picture = _picture(chart, colours, either * (1 - hair) ** 2)
        if picture[..., 3].max() > _KNOWN:
            guess[chart.points] = sample(_extrapolated(picture), chart.places)
    _paint_head(guess, points, charts, seen, known, hair)
    guess = _lerp(guess, mirrored, mirror_known**2)

    # The guess takes on the tone of what was seen beside it, so that no seam shows.
    sums = smooth(lattice.gather(np.c_[seen - guess, np.ones(len(seen))] * known[:, None]), topology.mean, 2)
    nearby = smooth(lattice.points_about, topology.mean, 2)
    correction = lattice.spread(sums[:, :3] / (sums[:, 3] + 0.25 * nearby)[:, None])
    filled = _lerp(guess + correction, seen, known)
    if topology.skirt:  # a leg that pokes through the skirt must not show
        skirt = charts["skirt"].points
        filled[covered] = filled[skirt[KDTree(points[skirt]).query(points[covered], eps=1)[1]]]
    return filled.clip(0, 255).astype(np.float32)


def _lerp(under: np.ndarray, over: np.ndarray, share: np.ndarray) -> np.ndarray:
    return under + (over - under) * share[:, None]


def _typical(colours: np.ndarray, weights: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    used = weights > 0.1
    return weighted_median(colours[used], weights[used, None]) if used.sum() > 10 else otherwise


def _unwrap(topology: Topology, lattice: Lattice, points: np.ndarray) -> dict[str, _Chart]:
    groups = {"trunk": ["torso"], "head": ["head"], "skirt": ["skirt"], "props": ["object"]}
    for side in ("left", "right"):
        groups[f"{side}_arm"] = [f"{side}_{part}" for part in ("upper_arm", "forearm", "hand")]
        groups[f"{side}_leg"] = [f"{side}_{part}" for part in ("thigh", "shin", "foot")]
    shares = np.stack([np.isin(topology.parts, [PART[part] for part in parts]) for parts in groups.values()], 1)
    owner = lattice.spread(shares).argmax(1)
    charts = {}
    for index, name in enumerate(groups):
        own = np.flatnonzero(owner == index)
        if len(own):
            charts[name] = _Chart(own, _cylindrical(points[own], is_arm="arm" in name))
    return charts


def _cylindrical(points: np.ndarray, *, is_arm: bool) -> np.ndarray:
    """The columns and rows (N, 2) of one part's points, about its centre line in the T-pose."""
    x, y, z = points.T
    if is_arm:
        # Round an arm is measured so that mirroring the body reverses it, as it does for the upright parts.
        along, across = np.abs(x), np.stack([z * np.sign(x), y], 1)
    else:
        along, across = z, np.c_[x, y]
    rows = (along / _ROW).clip(0).astype(int)
    sums = [ndimage.gaussian_filter1d(np.bincount(rows, w), 4) for w in (*across.T, np.ones(len(points)))]
    centres = np.stack(sums[:2], 1)[rows] / sums[2][rows, None]
    across = across - centres
    columns = (np.arctan2(across[:, 0], -across[:, 1]) / (2 * np.pi) + 0.5) * _COLUMNS
    return np.c_[columns, along.clip(0) / _ROW]


def _picture(chart: _Chart, colours: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(rows, columns, 4): colours, and how well each is known."""
    columns, rows = chart.places.astype(int).T
    cells = rows * _COLUMNS + columns % _COLUMNS
    weights = known[chart.points]
    layers = (*(colours[chart.points].T * weights), weights, np.ones(len(cells)))
    sums = np.stack([np.bincount(cells, layer, (rows.max() + 1) * _COLUMNS) for layer in layers], -1)
    sums = sums.reshape(-1, _COLUMNS, 5)
    # Where the points are sparser than the cells, a faint wide blur fills the gaps.
    sums = sums + 0.3 * ndimage.gaussian_filter(sums, (1, 2.5, 0), mode=("nearest", "wrap", "nearest"))
    return np.dstack([sums[..., :3] / (sums[..., 3:4] + 1e-6), sums[..., 3] / (sums[..., 4] + 1e-6)]).astype(np.float32)


def _extrapolated(picture: np.ndarray) -> np.ndarray:
    """A whole chart from its known part: each row's usual colour, with the pattern of its flanks but no oddities."""
    colours, known = picture[..., :3], picture[..., 3]
    angles = ((np.arange(_COLUMNS) + 0.5) / _COLUMNS - 0.5) * 2 * np.pi
    middle = np.angle(known.sum(0) @ np.exp(1j * angles))
    turn = (angles - middle + np.pi) % (2 * np.pi) - np.pi
    weights = known**2 * np.interp(np.abs(angles), (0.2, 0.7), (0.05, 1))  # a front's middle is often another cloth

    def by_row(values: np.ndarray, radius: int) -> np.ndarray:
        """The median over each row and its neighbours. A row that was not seen takes the nearest one's."""
        near = (np.arange(-radius, radius + 1)[:, None] + np.arange(len(known))).clip(0, len(known) - 1)
        pooled, pooled_weights = (
            a[near].swapaxes(1, 2).reshape(-1, len(known), a.shape[-1]) for a in (values, weights[..., None])
        )
        unseen = pooled_weights.sum((0, 2)) < 0.1 * pooled_weights.sum((0, 2)).max()
        rows = ndimage.distance_transform_edt(unseen, return_distances=False, return_indices=True)[0]
        return ndimage.gaussian_filter1d(weighted_median(pooled, pooled_weights)[rows], 1, axis=0)[:, None]

    usual = by_row(colours, 2)
    colours = colours - usual  # or a hem, which runs along a row, would ring
    # Only fine detail is copied, and faint detail only faintly: shadows and folds would look like stains.
    nearby = ndimage.gaussian_filter(
        np.dstack([colours * known[..., None], known]), (6, 6, 0), mode=("nearest", "wrap", "wrap")
    )
    detail = (colours - nearby[..., :3] / (nearby[..., 3:] + 1e-6)) * known[..., None]
    strength = np.linalg.norm(detail, axis=-1, keepdims=True)
    usual_strength = by_row(strength, 8) + 1
    detail *= np.interp(usual_strength, (10, 28), (0.35, 1)) / (1 + (strength / (3.5 * usual_strength)) ** 4)
    low, high = _FLANK
    folded = low + np.abs((np.abs(turn) - high + (high - low)) % (2 * (high - low)) - (high - low))
    source = middle + np.sign(turn) * (high + low - folded)
    columns = ((source / (2 * np.pi) + 0.5) * _COLUMNS).astype(int) % _COLUMNS
    return cv2.GaussianBlur(np.float32(usual + detail[:, columns]), (3, 3), 0.4)


def _paint_head(
    guess: np.ndarray,
    points: np.ndarray,
    charts: dict[str, _Chart],
    seen: np.ndarray,
    known: np.ndarray,
    hair: np.ndarray,
) -> None:
    """Hair over the scalp, and as far down the back as any was seen to hang; skin elsewhere. Never a face."""
    body = load_body()
    x, y, z = points.T
    head, trunk = (np.isin(np.arange(len(points)), charts[name].points) for name in ("head", "trunk"))
    above_hairline = z - body.hairline(y, 0.06)
    everything = _typical(seen, known * head, guess[head].mean(0))
    hands = _typical(seen, known * (np.abs(x) > 0.7), everything)
    skin = _typical(seen, known * head * (above_hairline < -0.02) * (z > body.eye[2] - 0.13) * (1 - hair), hands)
    crown = _typical(seen, known * head * (above_hairline > 0.01), everything)
    colour = _typical(seen, known * hair * (hair > 0.6) * head, crown)
    cover = (above_hairline / 0.02 + 0.5).clip(0, 1) * head
    # Only what also has the hair's colour counts, since the network may take a hood or a collar for hair.
    alike = np.linalg.norm(seen - colour, axis=1) < 0.6 * np.linalg.norm(seen - skin, axis=1)
    hanging = (known > _KNOWN) & (hair > 0.5) & alike & (z < body.eye[2] - 0.08) & (head | trunk)
    if hanging.sum() > 0.03 * (known[head] > _KNOWN).sum() + 10:
        end = np.quantile(z[hanging], 0.03)
        behind = ((y - body.joints[JOINT["neck"], 1]) / 0.02 + 1.5).clip(0, 1)
        falls = ((z - end - 4 * x**2) / 0.02).clip(0, 1) * ((0.11 - np.abs(x)) / 0.02).clip(0, 1)
        cover = np.maximum(cover, falls * behind * (head | trunk))
    guess[head] = skin
    turn = np.arctan2(x, y + 0.03)
    strands = 1 + 0.05 * (np.sin(31 * turn + 9 * z) + np.sin(53 * turn - 14 * z) + np.sin(17 * turn))
    guess[:] = _lerp(guess, colour * strands[:, None], cover)
