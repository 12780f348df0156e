"""Gravity, scale and footsteps, from exact measurements of a walker."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from flex4d.calibration.backdrop import CameraPath
from flex4d.calibration.measurement import Measurement
from flex4d.calibration.world import build_world
from flex4d.cameras import orbit_camera
from flex4d.views import Origin, Track, Views

TIMES = np.arange(36) / 12
SPEED = 1.2
LENS = orbit_camera(0, 0, 4, (0, 0, 1.5), width=32)
LEVEL = LENS.camera_to_world[:3, :3]
EYES = LENS.position + np.outer(TIMES, (SPEED, 0, 0))


def soles():
    """[frames, 2, 3]: each foot stands for half a second, then swings 1.2 m along +X."""
    cycles = TIMES[:, None] + (0, 0.5)
    swing = (2 * (cycles % 1) - 1).clip(0)
    x = SPEED * (cycles // 1 + swing - (0, 0.5)) + 0.3
    return np.stack([x, 0 * x + (0.1, -0.1), 0.12 * np.sin(np.pi * swing)], -1)


def walker(eyes, offset=(0, 0, 0), size=1.0):
    middles = np.outer(TIMES, (SPEED, 0, 0)) + np.add(offset, (0, 0, 0.9 * size)) - eyes
    return Measurement(
        frames=np.arange(len(TIMES)),
        middles=middles,
        start=middles[0],
        soles=soles() + offset - eyes[:, None],
        floor=-1.5,
        is_floor_seen=True,
        joints=middles[:, None],
        is_striding=True,
    )


def world_of(path, *measurements):
    picture = np.full((32, 32, 4), 255, np.uint8)
    track = Track([LENS] * len(TIMES), lambda frame: picture, True)
    subjects = [
        Views({str(number): track}, TIMES.tolist(), 12, False, Origin(subject="person"))
        for number in range(len(measurements))
    ]
    return build_world(subjects, path, None, lambda views, *_: measurements[int(views.labels[0])])


def positions_in(world):
    return np.array([camera.position for camera in world.cameras])


UNSEEN = CameraPath(np.ones(len(TIMES)), np.tile(np.eye(3), (len(TIMES), 1, 1)), np.full((len(TIMES), 3), np.nan), 0)


def test_footsteps_move_a_camera_that_follows_before_a_plain_backdrop():
    world = world_of(UNSEEN, walker(EYES))
    assert world.is_by_footsteps and positions_in(world) == pytest.approx(EYES, abs=0.25)


def test_a_walk_past_a_tripod_moves_no_camera():
    world = world_of(UNSEEN, walker(EYES[[0] * len(TIMES)]))
    assert not world.is_by_footsteps and positions_in(world) == pytest.approx(EYES[[0] * len(TIMES)], abs=1e-6)


@pytest.mark.parametrize("has_floor", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_solution_in_any_axes_and_units_gives_the_true_path(seed, has_floor):
    rng = np.random.default_rng(seed)
    points = rng.uniform((-3, -1, 0.5), (7, 6, 3), (300, 3))
    points[: 100 * has_floor, 2] = 0
    similarity = Rotation.random(rng=rng).as_matrix()
    units = rng.uniform(0.1, 10)
    positions = units * EYES @ similarity.T
    positions[20:30] = np.nan  # a blur, which footsteps bridge
    path = replace(UNSEEN, rotations=UNSEEN.rotations @ similarity @ LEVEL, positions=positions, moves=True)
    world = world_of(replace(path, points=units * points @ similarity.T), walker(EYES))
    assert positions_in(world) == pytest.approx(EYES, abs=0.12) and not len(world.unsolved)


def test_a_child_is_placed_by_the_floor_and_not_by_an_adults_height():
    child = walker(EYES, (0, 2, 0), 0.7)
    world = world_of(UNSEEN, walker(EYES), child.transformed(np.eye(3) / 0.7))
    assert world.subjects[1].middles == pytest.approx(child.middles, abs=0.06)
