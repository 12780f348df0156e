import contextlib
import json

import cv2
import numpy as np
import pytest
import trimesh
from clips import mutated
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from flex4d import Camera, InputError
from flex4d.cameras import convergence, load_rig, orbit_camera, rig_names
from flex4d.cameras.frusta import write_frusta
from flex4d.cameras.records import CameraRecord, camera_fields

seeds = st.integers(0, 10**6).map(np.random.default_rng)


def random_camera(rng):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.random(rng=rng).as_matrix(), rng.normal(0, 3, 3)
    return Camera(pose, *rng.uniform(200, 900, 4), *rng.integers(50, 2000, 2).tolist())


@given(seeds)
def test_projection_agrees_with_opencv_and_inverts(rng):
    camera, pixels, depths = random_camera(rng), rng.uniform(0, 500, (9, 2)), rng.uniform(0.1, 9, 9)
    points, view = camera.unproject(pixels, depths), np.linalg.inv(camera.camera_to_world)
    expected = cv2.projectPoints(points, Rotation.from_matrix(view[:3, :3]).as_rotvec(), view[:3, 3], camera.K, None)[0]
    assert np.allclose(expected.reshape(-1, 2), pixels, atol=1e-4)
    assert np.allclose(camera.project(points), np.c_[pixels, depths])
    smaller = camera.cropped(10, 20, 40, 30).resized(20, 10)
    assert np.allclose(smaller.project(points)[:, :2], (pixels - (10, 20)) / (2, 3))


@given(seeds)
def test_json_has_opengl_axes_and_round_trips(rng):
    camera = random_camera(rng)
    fields = json.loads(json.dumps(camera_fields(camera)))
    x, y, depth = camera.project((np.array(fields["transform_matrix"]) @ [0.1, 0.1, -1, 1])[:3])
    assert x > camera.cx and y < camera.cy and depth == pytest.approx(1)
    assert np.allclose(CameraRecord(**fields).camera().numbers, camera.numbers)


@given(seeds, st.sampled_from(rig_names()))
def test_every_ring_camera_is_upright_and_holds_the_subject(rng, name):
    centre, reach = rng.normal(0, 2, 3), rng.uniform(0.1, 4)
    cameras = list(load_rig(name).place(centre, reach, rng.uniform(0, 360)).values())
    sphere = centre + reach * Rotation.random(200, rng=rng).apply([1, 0, 0])
    assert np.allclose(convergence(cameras), centre)
    for camera in cameras:
        assert 240 < np.abs(camera.project(sphere)[:, :2] - 256).max() <= 256
        assert camera.camera_to_world[2, 0] == pytest.approx(0) and camera.camera_to_world[2, 1] < 0


def test_ring48_is_16_azimuths_at_3_heights_with_01_in_front():
    cameras = load_rig("ring48").place()
    positions = np.array([camera.position for camera in cameras.values()])
    assert list(cameras) == [f"{index:02d}" for index in range(48)]
    assert len(np.unique(positions[:, 2].round(6))) == 3
    assert np.allclose(np.degrees(np.arctan2(positions[:, 0], -positions[:, 1])) % 360, np.arange(48) // 3 * 22.5)


def test_a_rig_file_with_a_ring_and_an_explicit_camera(tmp_path):
    fixed = orbit_camera(30, 10, 5)
    rig = {
        "size": 200,
        "rings": [{"count": 2, "radius": 4, "fov": 90}],
        "cameras": [camera_fields(fixed) | {"camera_label": "Süd"}],
    }
    (tmp_path / "rig.json").write_text(json.dumps(rig, indent=1, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    cameras = load_rig(tmp_path / "rig.json").place((1, 0, 1))
    assert np.allclose(cameras["00"].position, (1, -4, 1)) and cameras["00"].fx == pytest.approx(100)
    assert np.allclose(cameras["Süd"].numbers, fixed.numbers)
    write_frusta(cameras, tmp_path / "rig.glb")
    assert np.allclose(trimesh.load(tmp_path / "rig.glb").geometry["00"].vertices[0], (1, 1, 4))  # +Y up


@pytest.mark.parametrize(
    ("rig", "message"),
    [
        ({"rings": [{"count": 0}]}, r"rings\.0\.count"),
        ({"rings": [{"count": 4, "pich": 5}]}, r"rings\.0.*pich.*pitch"),
        ({"rings": [{"count": 4, "radius": -1}]}, r"rings\.0\.radius"),
        ({"rings": [{"count": 400}] * 2}, "between 1 and 512"),
        ({}, "between 1 and 512"),
        ({"cameras": [camera_fields(orbit_camera(0, 0, 1)) | {"camera_label": "a"}] * 2}, "used 2 times"),
    ],
)
def test_a_bad_rig_names_the_field(tmp_path, rig, message):
    (tmp_path / "rig.json").write_text(json.dumps(rig))
    with pytest.raises(InputError, match=message):
        load_rig(tmp_path / "rig.json")


def test_fuzzed_rigs_give_cameras_or_a_clear_error(tmp_path):
    whole = {
        "size": 64,
        "rings": [{"count": 3, "pitch": 5, "radius": 2, "fov": 40}],
        "cameras": [camera_fields(orbit_camera(0, 0, 1))],
    }
    rng, read = np.random.default_rng(0), 0
    for _ in range(300):
        (tmp_path / "rig.json").write_text(json.dumps(mutated(whole, rng)))
        with contextlib.suppress(InputError):
            assert all(
                np.isfinite(camera.world_to_camera).all() for camera in load_rig(tmp_path / "rig.json").place().values()
            )
            read += 1
    assert 0 < read < 300
