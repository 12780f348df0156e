"""What the tests of splat files share."""

import numpy as np
import torch
from plyfile import PlyData
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from splat_samples import random_splats

from flex4d.splats.splats import Splats


def axes(splats):
    """[N, 3, 3], with the Gaussians' own axes as columns."""
    return Rotation.from_quat(splats.quats[:, [1, 2, 3, 0]].numpy()).as_matrix()


def as_a_viewer_reads(path):
    """A PLY's splats in the file's own axes, by the layout's description alone."""
    vertex = PlyData.read(path)["vertex"]

    def columns(*names):
        return torch.tensor(np.stack([vertex[name] for name in names], 1))

    rest = sum(prop.name.startswith("f_rest") for prop in vertex.properties) // 3
    sh = torch.stack([columns(f"f_dc_{c}", *(f"f_rest_{c * rest + k}" for k in range(rest))) for c in range(3)], 2)
    quats, scales = columns(*(f"rot_{i}" for i in range(4))), columns(*(f"scale_{i}" for i in range(3))).exp()
    return Splats(columns(*"xyz"), quats, scales, columns("opacity")[:, 0].sigmoid(), sh)


def assert_same(found, wanted, format):
    """Equal but for order, and for what the format rounds."""
    slack = 1e-3 if format == "ply" else 1
    distances, rows = KDTree(found.means).query(wanted.means)
    assert len(found.means) == len(wanted.means) and distances.max() < 3e-3 * slack
    found = found.select(rows)
    cosines = np.abs((axes(found) * axes(wanted)).sum(1))  # an axis may point either way
    assert cosines.min() > 1 - 1e-3 * slack
    assert (found.scales / wanted.scales).log().abs().max() < 0.04 * slack
    assert (found.opacities - wanted.opacities).abs().max() < 0.005 * slack
    sh = wanted.sh[:, :1].clamp(-1.7725, 1.7725) if format == "splat" else wanted.sh
    assert found.sh.shape == sh.shape and (found.sh - sh).abs().max() < 0.05 * slack


def plain_splats(count, degree, seed=0):
    splats = random_splats(count, degree, seed)
    return splats._replace(sh=torch.cat([splats.sh[:, :1].clamp(-3, 3), splats.sh[:, 1:].clamp(-0.4, 0.4)], 1))
