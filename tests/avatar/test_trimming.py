"""What is left out of a body at rest, when everything beyond a level plane was never filmed."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree

from flex4d.avatar.pose.kinematics import Shape
from flex4d.avatar.refinement.sampling import lay_gaussians
from flex4d.avatar.refinement.template import Template, Topology
from flex4d.avatar.trimming import Trim
from flex4d.bodies.human import Bones, load_body
from flex4d.cameras import orbit_camera
from flex4d.meshes import Lattice
from flex4d.splats.raster import draw


@cache
def template():
    shape = Shape.mean(load_body())
    topology = Topology.of(shape, None)
    return Template(topology, shape, np.zeros(len(topology.parts)))


def filmed_between(low, high=2):
    return Trim.of(template(), lambda points, _: np.maximum(low - points[:, 2], points[:, 2] - high))


@pytest.mark.parametrize(
    ("low", "high", "names"),
    [
        (0.15, 2, []),
        (-1, 1.62, []),
        (0.5, 2, ["the lower legs"]),
        (0.85, 2, ["the legs"]),
        (1.4, 2, ["much of the trunk", "the arms", "the legs"]),
        (-1, 1.5, ["the head"]),
    ],
)
def test_a_little_is_completed_and_more_is_left_out(low, high, names):
    trim = filmed_between(low, high)
    assert trim.names() == names
    heights = template().vertices[trim.kept, 2]
    if names:
        assert heights.min() > low - 0.1 and heights.max() < high + 0.1
    else:
        assert trim.kept.all()


def test_the_edge_is_soft_keeps_its_colour_and_is_not_hollow():
    cut, trim, topology = 1.12, filmed_between(1.12), template().topology
    lattice = Lattice(topology.faces, len(topology.parts), 2)
    heights = lattice.spread(template().vertices)[:, 2:]
    colours = np.select([heights > cut + 0.12, heights > cut - 0.02], [(0, 255, 0), (255, 0, 0)], (0, 0, 255)).astype(
        float
    )
    gaussians = trim.applied(lay_gaussians(template(), lattice, colours, 6000, trim.kept))
    joints = template().joints
    still = np.tile(np.eye(3), (len(joints), 1, 1))
    splats = gaussians.posed(Bones(still, still, 0 * joints, joints))

    centimetres = draw(splats, orbit_camera(0, 0, 10, (0, 0, cut), width=40, focal=1000))[:, 15:25].mean(1)
    alpha = centimetres[:, 3] / 255
    assert alpha[:20].min() > 0.95 and alpha[30:].max() < 0.02
    assert 3 <= ((alpha > 0.05) & (alpha < 0.95)).sum() <= 8
    assert centimetres[alpha > 0.2][-1, 0] > 200
    # From below, the inside of the green chest must not show.
    under = draw(splats, orbit_camera(0, -90, 10, (0, -0.02, cut), width=12, focal=1000))
    assert under[..., 3].min() > 240 and under[..., 1].max() < 40


@pytest.mark.parametrize("cut", [0.91, 0.99])
def test_nothing_floats_beside_a_hand_that_the_frame_cuts(cut):
    trim, topology, vertices = filmed_between(cut), template().topology, template().vertices
    lattice = Lattice(topology.faces, len(topology.parts), 2)
    colours = np.zeros_like(lattice.spread(vertices))
    gaussians = trim.applied(lay_gaussians(template(), lattice, colours, 6000, trim.kept))
    points = gaussians.origins + gaussians.means
    far = points[KDTree(lattice.spread(vertices)).query(points)[0] > 0.02]
    # The winding number, by Van Oosterom and Strackee's solid angle, is 0 outside a closed surface.
    for point in far[:: max(len(far) // 300, 1)]:
        a, b, c = np.moveaxis(vertices[topology.faces] - point, 1, 0)
        a, b, c = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (a, b, c))
        angles = np.arctan2(np.vecdot(a, np.cross(b, c)), 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
        assert angles.sum() / (2 * np.pi) > 0.5
