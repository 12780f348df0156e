"""Merging neighbouring Gaussians that look alike, so that plain cloth takes few and a pattern keeps its own."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from flex4d.splats.splats import Splats

_NEIGHBOURS = 6
_ROUNDS = 16
_NORMAL_WEIGHT = 0.1  # the difference in colour that a radian between normals counts as
_PLACE_WEIGHT = 6  # likewise, for a distance of the subject's size
_SIDE_DISTANCE = 0.005  # of the subject's size, for each unit of difference in normals: two sides are not neighbours
_MAX_COST = 5e-8  # squared colour × area, for each Gaussian to a frame that is saved
_WIDENING = 0.35  # at 0.5, a merged Gaussian would have its members' whole area


class Merger(NamedTuple):
    """Takes Gaussians to fewer, in any pose of the surface that they lie on."""

    mean: sparse.csr_array
    """(M, N): averages over each merged Gaussian's members."""
    leaders: np.ndarray
    """(M,): the member that each turns and grows with."""
    turns: np.ndarray
    """(M, 4, 4): from the leader's quaternion to its own."""
    growth: np.ndarray
    """(M, 3): its scales over the leader's."""

    def __call__(self, splats: Splats) -> Splats:
        means, quats, scales, opacities, sh = (field.numpy() for field in splats)
        fields = (
            self.mean @ means,
            np.einsum("mij,mj->mi", self.turns, quats[self.leaders]),
            self.growth * scales[self.leaders],
            self.mean @ opacities,
            (self.mean @ sh[:, 0])[:, None],
        )
        return Splats(*map(torch.from_numpy, fields))


def find_merger(
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    colours: np.ndarray,
    salience: np.ndarray,
    prices: np.ndarray,
    most: float,
) -> Merger:
    """Merge pairs while that costs less than it saves, and then until the prices sum to `most`.

    Lengths are in units of the subject's size. `colours` (N, C) may hold those of several moments. `prices` (N,) is
    how many Gaussians of the model each one takes for a frame, and `salience` (N,) how much an error in it matters.
    """
    rotations = Rotation.from_quat(quats, scalar_first=True)
    axes = rotations.as_matrix()
    areas = scales[:, 0] * scales[:, 1]
    # Ward's criterion on these features is the squared error that a merge adds, summed over the surface.
    features = np.c_[colours / np.sqrt(colours.shape[1]), _NORMAL_WEIGHT * axes[..., 2], _PLACE_WEIGHT * means]
    groups = _ward_groups(np.c_[means, _SIDE_DISTANCE * axes[..., 2]], features, areas * salience, prices, most)
    mean = _averaging(groups, areas)
    by_size = np.lexsort((areas, groups))
    leaders = by_size[np.bincount(groups).cumsum() - 1]

    offsets = means - (mean @ means)[groups]
    shapes = axes * scales[:, None]
    moments = shapes @ shapes.mT + offsets[:, :, None] * offsets[:, None]
    variances, directions = np.linalg.eigh((mean @ moments.reshape(-1, 9)).reshape(-1, 3, 3))
    widths, directions = np.sqrt(variances[:, ::-1].clip(1e-14)), directions[..., ::-1]
    directions[..., 2] *= np.linalg.det(directions)[:, None]
    # One opaque Gaussian with its members' moments would cover less than they did together.
    widths[:, :2] *= (np.bincount(groups, areas) / widths[:, :2].prod(1))[:, None].clip(1) ** _WIDENING
    w, x, y, z = (rotations[leaders].inv() * Rotation.from_matrix(directions)).as_quat(scalar_first=True).T
    right_product = np.array([[w, -x, -y, -z], [x, w, z, -y], [y, -z, w, x], [z, y, -x, w]], np.float32)
    return Merger(mean, leaders, right_product.transpose(2, 0, 1).copy(), (widths / scales[leaders]).astype(np.float32))


def _averaging(groups: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    shares = weights / np.bincount(groups, weights)[groups]
    return sparse.csr_array((shares.astype(np.float32), (groups, np.arange(len(groups)))))


def _ward_groups(
    places: np.ndarray, features: np.ndarray, areas: np.ndarray, prices: np.ndarray, most: float
) -> np.ndarray:
    """Each row's group (N,). In each round, neighbours that are each other's cheapest partner may merge."""
    groups = np.arange(len(areas))
    places, features = places.astype(np.float32), features.astype(np.float32)
    for _ in range(_ROUNDS):
        if len(areas) <= _NEIGHBOURS:
            break
        rows = np.arange(len(areas))
        near = KDTree(places).query(places, range(2, _NEIGHBOURS + 2), eps=0.3)[1]
        differences = features[near] - features[:, None]
        costs = np.einsum("nkc,nkc->nk", differences, differences) / (1 / areas[near] + 1 / areas[:, None])
        costs /= (prices[near] + prices[:, None]) / 2
        partners, costs = near[rows, costs.argmin(1)], costs.min(1)
        firsts = np.flatnonzero((partners[partners] == rows) & (rows < partners))
        firsts = firsts[costs[firsts].argsort()]
        is_cheap = costs[firsts] < _MAX_COST
        is_needed = (prices.sum() - prices[firsts].cumsum() > most) & (costs[firsts] <= np.median(costs))
        firsts = firsts[is_cheap | is_needed]
        if not len(firsts):
            break
        rows[partners[firsts]] = firsts
        merged = np.unique(rows, return_inverse=True)[1]
        mean = _averaging(merged, areas)
        places, features, prices = mean @ places, mean @ features, mean @ prices
        areas, groups = np.bincount(merged, areas), merged[groups]
    return groups
