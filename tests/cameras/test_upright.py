from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from flex4d.cameras import orbit_camera
from flex4d.cameras.upright import upright_turn

Y_UP = Rotation.from_euler("x", -90, degrees=True)


def rolled(camera, degrees):
    roll = np.eye(4)
    roll[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    return replace(camera, camera_to_world=camera.camera_to_world @ roll)


def turned(cameras, rotation):
    world = np.eye(4)
    world[:3, :3] = rotation.as_matrix()
    return [camera.moved(world) for camera in cameras]


def tilt_left(cameras, rotation):
    """Degrees by which the true up misses +Z, once a world turned by `rotation` has been stood upright."""
    up = upright_turn(turned(cameras, rotation)) @ rotation.apply([0, 0, 1])
    return np.degrees(np.arccos(min(up[2], 1)))


STUDIO = [
    rolled(orbit_camera(*view, 3), roll) for *view, roll in [(50, 22, 14), (102, 18, -3), (223, 24, -3), (297, 22, -26)]
]


@pytest.mark.parametrize("count", range(2, 9))
def test_a_few_level_cameras_show_any_tilt(count):
    rng = np.random.default_rng(count)
    for _ in range(30):
        start, pitch = rng.uniform(0, 360), rng.uniform(-10, 40)
        cameras = [orbit_camera(start + step * 360 / max(count, 4), pitch, 3) for step in range(count)]
        assert tilt_left(cameras, Rotation.random(rng=rng)) < 5
        assert tilt_left(cameras, Rotation.from_euler("zx", [start, 15], degrees=True)) < 0.01


@pytest.mark.parametrize("rotation", [Y_UP, Y_UP.inv(), Y_UP * Y_UP])
def test_an_axis_is_found_exactly(rotation):
    rigs = [[orbit_camera(azimuth, pitch, 3)] for azimuth in range(0, 360, 45) for pitch in (-10, 0, 15)]
    for cameras in [*rigs, STUDIO, [orbit_camera(0, 5, 3), orbit_camera(180, 25, 3)]]:
        assert tilt_left(cameras, rotation) < 1e-4


def test_rolled_cameras_show_a_tilt_roughly():
    for azimuth in range(0, 360, 30):
        assert tilt_left(STUDIO, Rotation.from_euler("zx", [azimuth, 135], degrees=True)) < 15


def test_a_world_with_z_up_stays_exactly_as_it_is():
    rng = np.random.default_rng(0)
    rigs = [list(some) for count in range(1, 5) for some in combinations(STUDIO, count)]
    for count in [1, 2, 3, 4, 6, 12] * 30:
        rigs.append([orbit_camera(rng.uniform(0, 360), rng.uniform(-15, 65), 3) for _ in range(count)])
    for rolls in ([90] * 4, [90, 0, 0, 0], [0, 45, 0, 0], [20] * 4, [180, 0, 0, 0]):
        rigs += [[rolled(orbit_camera(gap * i, 10, 3), roll) for i, roll in enumerate(rolls)] for gap in (30, 90)]
    for cameras in rigs:
        assert np.array_equal(upright_turn(cameras), np.eye(3))
