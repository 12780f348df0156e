"""Unseen sides of figures whose colours are known, painted here by height and not by the synthetic wardrobe."""

import numpy as np
import pytest

from flex4d.avatar.completion.atlas import Atlas, mirrored
from flex4d.avatar.completion.fill import complete
from flex4d.bodies.human import load_body
from flex4d.meshes import Lattice, vertex_normals

SKIN, HAIR = (215, 165, 140), (35, 28, 25)


@pytest.fixture(scope="module")
def figure():
    """Points on the T-posed template, and how well a camera in front sees each."""
    body = load_body()
    lattice = Lattice(body.faces, len(body.vertices), 3)
    facing = -lattice.spread(vertex_normals(body.t_pose, body.faces))[:, 1]
    return lattice.spread(body.t_pose), ((facing - 0.2) / 0.25).clip(0, 1)


def dressed(points, jacket, trousers):
    """An open jacket over a shirt and tie, with dark hair and brown shoes."""
    x, y, z = np.abs(points[:, 0]), points[:, 1], points[:, 2]
    is_hair = z > load_body().hairline(y, 0.05)
    opening = (y < -0.03) & (z > 1.1) & (z < 1.42) & (x < 0.03 + 0.15 * (z - 1.1))
    layers = {
        HAIR: is_hair,
        SKIN: (z > 1.44) | (x > 0.68),
        (170, 20, 30): opening & (x < 0.018),
        (130, 170, 220): opening,
        jacket: z > 0.86,
        trousers: z > 0.09,
        (95, 55, 30): z > -1,
    }
    return np.select([mask[:, None] for mask in layers.values()], [np.float32(c) for c in layers]), is_hair


@pytest.mark.parametrize(("jacket", "trousers"), [((240, 240, 236), (20, 20, 24)), ((30, 40, 80), (190, 175, 140))])
def test_each_garment_goes_round_without_what_belongs_to_its_front(figure, jacket, trousers):
    points, known = figure
    colours, is_hair = dressed(points, jacket, trousers)
    filled = complete(points, np.zeros(len(points), int), colours * (known > 0)[:, None], known, is_hair * (known > 0))
    x, y, z = np.abs(points[:, 0]), points[:, 1], points[:, 2]
    behind = (known == 0) & (y > 0.01)
    regions = {
        "back": (z > 0.95) & (z < 1.38) & (x < 0.6),
        "legs": (z > 0.2) & (z < 0.78),
        "head": z > 1.6,
        "heels": (z > 0.02) & (z < 0.06),
    }
    errors = np.linalg.norm(filled - colours, axis=1)
    assert {name: np.quantile(errors[behind & own], 0.9) < 30 for name, own in regions.items()} == dict.fromkeys(
        regions, True
    )
    assert np.quantile(errors[known == 1], 0.97) < 5


def test_the_atlas_of_a_mirror_image_is_the_mirrored_atlas(figure):
    points, _ = figure
    colours = np.sin(points * (9, 14, 6) + 1)
    pieces, weights = np.zeros(len(points), int), np.ones(len(points))
    plain, used = Atlas(points, pieces).mean(colours, weights)
    flipped = Atlas(points * np.float32([-1, 1, 1]), pieces).mean(colours, weights)[0]
    assert np.quantile(np.abs(mirrored(flipped) - plain)[used > 1], 0.98) < 0.02
