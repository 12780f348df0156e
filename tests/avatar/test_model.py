"""The stored avatar and its BVH, on a body whose motion is a known function of time."""

import json
from itertools import islice

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save
from scipy.spatial.transform import Rotation
from splat_samples import random_gaussians, random_splats, save_actor

from flex4d import Avatar, InputError, export
from flex4d.avatar.model import AVATAR_FILE, Residual, residual_file
from flex4d.avatar.pose.kinematics import Shape
from flex4d.avatar.refinement.sampling import lay_gaussians
from flex4d.avatar.refinement.template import Template, Topology
from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import read_bvh
from flex4d.bodies.human.skeleton import ALL_JOINTS, JOINTS
from flex4d.bodies.mixamo import MIXAMO_NAMES
from flex4d.meshes import Lattice

TIMES = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5])


def pose_at(time, seed):
    """It spins through a half turn, where a rotation vector wraps round."""
    rng = np.random.default_rng(seed)
    rotations = rng.normal(0, 0.3, (len(JOINTS), 3)) * np.sin(4 * time + rng.uniform(0, 6, (len(JOINTS), 1)))
    rotations[0] = 0, 0, 2 + 5 * time
    return Rotation.from_rotvec(rotations), np.array([time**2, -time, 0.9])


def write_avatar(folder, seed=0):
    body = load_body()
    shape = Shape.mean(body)
    template = Template(Topology.of(shape, None), shape, np.zeros(len(body.vertices)))
    lattice = Lattice(body.faces, len(body.vertices), 1)
    gaussians = lay_gaussians(template, lattice, np.full((len(lattice), 3), 128.0), 500)
    rotations, pelvis = zip(*(pose_at(time, seed) for time in TIMES), strict=True)
    for frame in range(len(TIMES)):
        colours = np.full_like(gaussians.colours, 0.04 * frame)
        Residual(np.zeros_like(body.vertices), colours, random_splats(frame, 0)).save(folder, frame)
    vectors = Rotation.from_matrix(body.with_fingers(np.array([r.as_matrix() for r in rotations]))).as_rotvec()
    Avatar(folder, body.skeleton(body.joints), gaussians, TIMES, np.array(pelvis), vectors).save()
    return Avatar.open(folder)


def true_vertices(time, seed):
    body, (rotations, pelvis) = load_body(), pose_at(time, seed)
    return body.pose(body.joints, rotations.as_matrix(), pelvis).skin(body.vertices, body.weights)


@pytest.mark.parametrize("seed", range(3))
def test_moments_between_frames_come_from_the_skeleton(tmp_path, seed):
    avatar = write_avatar(tmp_path, seed)
    count, spread = len(avatar.gaussians.means), avatar.gaussians.interpolation
    for time in (0, 0.04, 0.2, 0.25, 0.47):
        true = true_vertices(time, seed)
        assert np.abs(avatar.vertices(time) - true).max() < 0.002
        gaps = np.linalg.norm(avatar.at(time).means[:count].numpy() - spread @ true, axis=1)
        assert gaps == pytest.approx(np.linalg.norm(avatar.gaussians.means, axis=1), abs=0.003)
    velocities = spread @ (true_vertices(0.251, seed) - true_vertices(0.249, seed)) / 0.002
    assert np.abs(avatar.velocities(0.25) - velocities).max() < 0.05
    assert 0.2821 * avatar.at(0.25).sh[:count].mean() == pytest.approx(0.1, abs=0.01)
    assert torch.equal(avatar.at(0.32).means[count:], random_splats(3, 0).means)


def test_discs_turn_with_the_surface(tmp_path):
    avatar = write_avatar(tmp_path)
    corners = true_vertices(0.3, 0)[avatar.gaussians.faces[avatar.gaussians.anchors]]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    axes = Rotation.from_quat(avatar.at(0.3).quats[: len(normals)], scalar_first=True).as_matrix()[..., 2]
    assert np.median((axes * normals).sum(1) / np.linalg.norm(normals, axis=1)) > 0.97


def test_an_avatar_of_format_1_opens_as_opaque(tmp_path):
    expected = write_avatar(tmp_path)
    expected.gaussians.opacities[:] = 0.99  # as they were before float16 rounded them
    splats = expected.at(0.2)
    arrays = load((tmp_path / AVATAR_FILE).read_bytes()) | expected.gaussians.arrays()
    arrays = {name: array for name, array in arrays.items() if name not in ("opacities", "skin_joints", "skin_weights")}
    header = {"format_version": 1, "joints": list(expected.skeleton.names), "start": 0}
    (tmp_path / AVATAR_FILE).write_bytes(save(arrays, {"flex4d": json.dumps(header)}))
    assert all(map(torch.equal, Avatar.open(tmp_path).at(0.2), splats, strict=True))
    residual = {name: array for name, array in load(residual_file(tmp_path, 2).read_bytes()).items() if "extra" in name}
    residual["displacements"] = np.full_like(arrays["vertices"], 0.125, np.float16)
    residual["colours"] = np.full_like(arrays["colours"], 51, np.int8)
    residual_file(tmp_path, 2).write_bytes(save(residual))
    avatar = Avatar.open(tmp_path)
    assert np.array_equal(avatar.gaussians.weights, load_body().weights)
    assert avatar.gaussians.opacities == pytest.approx(0.99) and not avatar.left_out
    assert (avatar.residual(2).displacements == 0.125).all() and avatar.residual(2).colours == pytest.approx(0.4)


def test_damaged_files_are_named(tmp_path):
    write_avatar(tmp_path)
    for path in (residual_file(tmp_path, 2), tmp_path / AVATAR_FILE):
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(InputError, match=path.name):
            Avatar.open(tmp_path).at(0.2)


def bvh_joints(text):
    """Each joint's path, by the format's own rules."""
    hierarchy, motion = text.split("MOTION")
    channels = iter(np.loadtxt(motion.strip().splitlines()[2:], ndmin=2).T)
    words, stack, paths = iter(hierarchy.split()), [(Rotation.identity(), np.zeros(3))], {}
    for word in words:
        if word in ("ROOT", "JOINT", "End"):
            name = next(words)
            turn, place = stack[-1]
            _, _, *offset = islice(words, 5)  # "{", "OFFSET" and three numbers
            place = place + turn.apply(np.array(offset, float))
            stack.append((turn, place))
        elif word == "CHANNELS":
            for channel in [next(words) for _ in range(int(next(words)))]:
                values = np.outer(next(channels), np.eye(3)["XYZ".index(channel[0])])
                if channel.endswith("position"):
                    place = place + values
                else:
                    turn = turn * Rotation.from_rotvec(values, degrees=True)
            stack[-1], paths[name] = (turn, place), place
        elif word == "}":
            stack.pop()
    return paths


@pytest.mark.parametrize("seed", range(3))
def test_the_bvh_has_the_joints_paths_in_centimetres_with_y_up(tmp_path, seed):
    body, actor = load_body(), save_actor(tmp_path / "actor", random_gaussians(), frames=6)
    with pytest.raises(InputError, match="no avatar"):
        export(actor, tmp_path / "out", format="bvh")
    write_avatar(tmp_path / "actor/avatar", seed)
    assert export(actor, tmp_path / "out", format="bvh", fps=20, start=0.1, end=0.5).frames == 8
    paths = bvh_joints((tmp_path / "out/motion.bvh").read_text())
    for frame, time in enumerate(np.arange(0.1, 0.49, 0.05)):
        rotations, pelvis = pose_at(time, seed)
        x, y, z = body.pose(body.joints, rotations.as_matrix(), pelvis).joints.T
        written = np.array([paths[MIXAMO_NAMES[name]][frame] for name in ALL_JOINTS])
        assert written == pytest.approx(100 * np.c_[x, z, -y], abs=0.2)
    assert paths["LeftForeArm"].shape == (8, 3) and read_bvh(tmp_path / "out/motion.bvh").fps == pytest.approx(20)


def test_each_person_gets_a_bvh_and_the_first_is_named_as_a_lone_one_is(tmp_path):
    subjects = [{"subject": kind} for kind in ("dog", "person", "person")]
    actor = save_actor(tmp_path / "actor", random_gaussians(), frames=6, subjects=subjects)
    for number in (2, 3):
        write_avatar(tmp_path / f"actor/subjects/{number}/avatar", seed=number)
    export(actor, tmp_path / "out", format="bvh")
    body = load_body()
    for name, seed in (("motion.bvh", 2), ("motion_3.bvh", 3)):
        rotations, pelvis = pose_at(0.2, seed)
        x, y, z = body.pose(body.joints, rotations.as_matrix(), pelvis).joints[JOINTS.index("left_wrist")]
        hand = bvh_joints((tmp_path / "out" / name).read_text())["LeftHand"][2]
        assert hand == pytest.approx((100 * x, 100 * z, -100 * y), abs=0.2)
