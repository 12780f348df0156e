"""New motion for an avatar. The performer's feet follow paths that are known, so the avatar's can be checked."""

from dataclasses import replace

import numpy as np
import pytest
from figures import psnr
from scipy.spatial.transform import Rotation
from splat_samples import random_gaussians, save_actor

import flex4d
from flex4d import Avatar, InputError
from flex4d.animation.animated import Edit, animated
from flex4d.animation.look import resting_look
from flex4d.animation.sources import open_motion
from flex4d.avatar.model import NO_EXTRAS, Residual
from flex4d.avatar.pose.kinematics import Shape
from flex4d.avatar.refinement.sampling import lay_gaussians
from flex4d.avatar.refinement.template import Template, Topology
from flex4d.bodies.human import load_body
from flex4d.bodies.quadruped import load_quadruped
from flex4d.cameras import orbit_camera
from flex4d.exporting.bvh import write_bvh
from flex4d.meshes import Lattice
from flex4d.splats.raster import draw

FPS, FRAMES, STRIDE = 20, 40, 0.7  # two strides of a second each, in metres
THIGH, SHIN, HIPS = 0.33, 0.52, 0.78  # far from the body model's proportions


def standing(body, folder):
    """A grey avatar with its arms, if it has any, at its sides."""
    shape = Shape.mean(body)
    template = Template(Topology.of(shape, None), shape, np.zeros(len(body.vertices)))
    lattice = Lattice(body.faces, len(body.vertices), 1)
    gaussians = lay_gaussians(template, lattice, np.full((len(lattice), 3), 128.0), 4000)
    skeleton = body.skeleton(body.joints)
    rotations = np.zeros((1, len(skeleton.names), 3))
    if body.is_dressed:
        rotations[0, [skeleton.names.index(f"{side}_shoulder") for side in ("left", "right")], 1] = 1.65, -1.65
    Residual(0 * gaussians.vertices, 0 * gaussians.colours, NO_EXTRAS).save(folder, 0)
    avatar = Avatar(folder, skeleton, gaussians, np.zeros(1), body.joints[:1].astype(float), rotations)
    avatar.save()
    return avatar


@pytest.fixture(scope="module")
def person(tmp_path_factory):
    return standing(load_body(), tmp_path_factory.mktemp("person") / "avatar")


@pytest.fixture(scope="module")
def animal(tmp_path_factory):
    return standing(load_quadruped(), tmp_path_factory.mktemp("animal") / "avatar")


def phase(frame, side):
    """A foot is planted while this is under 0.6."""
    return (frame / FPS + side / 2) % 1


def walk(unit=100, start=0):
    """A BVH with Y up. Each leg's angles come from where its foot must be, by the law of cosines."""

    def chain(name, offset, *below):
        numbers = " ".join(str(unit * value) for value in offset)
        return "\n".join([f"JOINT {name}", "{", f"OFFSET {numbers}", "CHANNELS 1 Xrotation", *below, "}"])

    arms, legs = [], []
    for side, x in (("l", 1), ("r", -1)):
        lower = chain(f"{side}ForeArm", (0.3 * x, 0, 0), chain(f"{side}Hand", (0.25 * x, 0, 0)))
        arms.append(chain(f"{side}Collar", (0.02 * x, 0.1, 0), chain(f"{side}Shldr", (0.15 * x, 0, 0), lower)))
        lower = chain(f"{side}Shin", (0, -THIGH, 0), chain(f"{side}Foot", (0, -SHIN, 0)))
        legs.append(chain(f"{side}Thigh", (0.14 * x, 0, 0), lower))
    spine = chain("chest", (0, 0.3, 0), chain("neck", (0, 0.2, 0), chain("head", (0, 0.1, 0))), *arms)
    rows = []
    for frame in range(FRAMES):
        row = [0, unit * HIPS, unit * (5 + STRIDE * frame / FPS), *[0] * 11]
        for side in range(2):
            swing = max(phase(frame, side) - 0.6, 0) / 0.4
            ahead = STRIDE * (0.3 - phase(frame, side) + (1 - np.cos(np.pi * swing)) / 2)
            drop = HIPS - 0.12 * np.sin(np.pi * swing)
            span = np.hypot(ahead, drop)
            knee = np.arccos((span**2 - THIGH**2 - SHIN**2) / (2 * THIGH * SHIN))
            hip = -np.arctan2(ahead, drop) - np.arcsin(SHIN * np.sin(knee) / span)
            row += np.degrees([hip, knee, -hip - knee]).tolist()
        rows.append(" ".join(map(str, row)))
    rows[:start] = [" ".join(["0"] * 20)] * start
    root = "ROOT hip\n{\nOFFSET 0 0 0\nCHANNELS 3 Xposition Yposition Zposition"
    timing = ["MOTION", f"Frames: {FRAMES}", f"Frame Time: {1 / FPS}"]
    return "\n".join(["HIERARCHY", root, spine, *legs, "}", *timing, *rows, ""])


def performed(avatar, tmp_path, text, **edit):
    (tmp_path / "walk.bvh").write_text(text)
    return animated(
        replace(avatar, has_residuals=False), open_motion(tmp_path / "walk.bvh", avatar), Edit(**edit), tmp_path / "new"
    )


def joints_of(avatar):
    return avatar.skeleton.pose(*avatar.poses(avatar.times)).joints


@pytest.mark.parametrize("unit", [100, 1])
def test_planted_feet_stay_on_the_floor_whatever_the_proportions(person, tmp_path, unit):
    new = performed(person, tmp_path, walk(unit))
    joints = joints_of(new)
    surfaces = np.array([new.vertices(time) for time in new.times])
    for side, name in enumerate(("left_ankle", "right_ankle")):
        ankle = new.skeleton.names.index(name)
        is_planted = np.array([0.02 < phase(frame, side) < 0.58 for frame in range(FRAMES)])
        steps = np.diff(joints[:, ankle], axis=0)[is_planted[1:] & is_planted[:-1]]
        assert np.abs(steps).max() < 0.002  # the pelvis goes 35 mm in that time
        soles = surfaces[:, new.gaussians.weights[:, ankle] > 0.5, 2].min(1)
        assert np.abs(soles[is_planted]).max() < 0.01 and soles.max() > 0.08
    assert joints[0, 0, :2] == pytest.approx(person.pelvis[0, :2])
    assert joints[-1, 0, 1] == pytest.approx(-2 * STRIDE, rel=0.15)


def test_in_place_keeps_the_steps_and_loses_the_travel(person, tmp_path):
    walking, staying = (joints_of(performed(person, tmp_path, walk(), in_place=flag)) for flag in (False, True))
    assert np.ptp(staying[:, 0, :2], axis=0).max() < 0.03
    assert staying - staying[:, :1] == pytest.approx(walking - walking[:, :1], abs=1e-6)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_loop_joins_as_smoothly_as_it_runs(person, tmp_path, in_place):
    def steps(loop):
        joints = joints_of(performed(person, tmp_path, walk(), end=1.5, in_place=in_place, loop=loop))
        return np.linalg.norm(joints - np.roll(joints, 1, 0), axis=2).max(1)

    plain, looped = steps(False), steps(True)
    assert len(looped) == 30 and plain[0] > 2 * plain[1:].max()
    assert looped.max() < 1.3 * plain[1:].max()


def test_an_opening_reference_pose_does_not_flash(person, tmp_path):
    joints = joints_of(performed(person, tmp_path, walk(start=1)))
    assert len(joints) == FRAMES and np.abs(joints[1] - joints[0]).max() < 0.02


def test_a_fast_capture_is_thinned_and_a_rate_can_be_asked_for(person, tmp_path):
    fast = walk().replace("Time: 0.05", "Time: 0.0083333")
    assert np.diff(performed(person, tmp_path, fast).times) == pytest.approx(1 / 30)
    assert performed(person, tmp_path, walk(), start=0.5, end=1, fps=10).times == pytest.approx(np.arange(5) / 10)


@pytest.mark.parametrize("kind", ["person", "animal"])
def test_an_exported_bvh_gives_its_motion_back(kind, request, tmp_path):
    avatar = request.getfixturevalue(kind)
    rng, times = np.random.default_rng(0), np.arange(6) / 10
    angles = rng.normal(0, 0.15, (len(avatar.skeleton.names), 3)) * np.cos(3 * times)[:, None, None]
    moving = replace(avatar, times=times, rotations=angles, pelvis=avatar.pelvis + np.outer(times, (1, 2, 0)))
    write_bvh(tmp_path / "own.bvh", replace(moving, has_residuals=False), times, 10)
    source = open_motion(tmp_path / "own.bvh", avatar)
    assert source.joints[:, :20] == pytest.approx(100 * joints_of(moving)[:, :20], abs=0.01)
    assert avatar.skeleton.pose(source.rotations, moving.pelvis).joints == pytest.approx(joints_of(moving), abs=0.002)


def test_the_shadow_between_arm_and_trunk_is_left_behind(person):
    rest = person.gaussians
    x, y, z = person.at(0).means.numpy().T
    is_trunk = (rest.interpolation @ load_body().share("ribs", "chest")) > 0.8
    height = person.bones(0).joints[person.skeleton.names.index("left_shoulder"), 2] - 0.13
    is_level = is_trunk & (np.abs(z - height) < 0.04)
    is_flank, is_front = is_level & (x > 0) & (np.abs(y + 0.01) < 0.025), is_level & (np.abs(x) < 0.04)
    painted = replace(rest, colours=np.where((is_flank | is_front)[:, None], 0, rest.colours))
    colours = resting_look(replace(person, gaussians=painted)).colours
    assert colours[is_flank].mean() > 0.25 and colours[is_front].mean() < 0.05


def test_animate_writes_an_ordinary_actor_that_drives_another(person, tmp_path):
    (tmp_path / "walk.bvh").write_text(walk())
    actor = save_actor(person.folder.parent, random_gaussians(), frames=1)
    first = flex4d.animate(actor, tmp_path / "first", motion=tmp_path / "walk.bvh", end=0.9, quality="draft")
    avatar = Avatar.open(tmp_path / "first/avatar")
    assert len(list((tmp_path / "first/ply").iterdir())) == 18 and (tmp_path / "first/preview.mp4").is_file()
    for time in (0, 0.4, 0.425, 0.45, 0.85):  # two windows meet in the middle
        camera = orbit_camera(60, 0, 3, avatar.bones(time).joints[0], width=96)
        assert psnr(draw(first.at(time), camera), draw(avatar.at(time), camera)) > 35
    flex4d.animate(actor, tmp_path / "second", motion=first, end=0.2, formats=(), quality="draft")
    second = Avatar.open(tmp_path / "second/avatar")
    assert joints_of(second) == pytest.approx(joints_of(avatar)[:4], abs=0.01)
    assert not (tmp_path / "second/ply").exists()
    with pytest.raises(InputError, match="lies inside --out"):
        flex4d.animate(actor, tmp_path / "first", motion=first, overwrite=True)


def test_refusals_name_their_cause(person, animal, tmp_path):
    (tmp_path / "walk.bvh").write_text(walk())
    with pytest.raises(InputError, match="has no avatar"):
        flex4d.animate(save_actor(tmp_path, random_gaussians()), tmp_path / "out", motion=tmp_path / "walk.bvh")
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="four-legged animal"):
        open_motion(tmp_path / "walk.bvh", animal)
    with pytest.raises(InputError, match="an animal's motion"):
        open_motion(save_actor(animal.folder.parent, random_gaussians()), person)
    with pytest.raises(InputError, match="no motion"):
        open_motion(tmp_path / "run.bvh", person)
    with pytest.raises(InputError, match=r"runs from 0 to 2\.00 s"):
        performed(person, tmp_path, walk(), start=3)


def test_a_loop_that_has_turned_half_round_does_not_snap_back(person, tmp_path):
    (tmp_path / "walk.bvh").write_text(walk())
    source = open_motion(tmp_path / "walk.bvh", person)
    source.rotations[:, 0] = Rotation.from_euler("z", np.linspace(0, 3.6, FRAMES)[:, None]).as_matrix()
    roots = Rotation.from_rotvec(animated(person, source, Edit(loop=True), tmp_path).rotations[:, 0])
    assert (roots.inv() * roots[np.roll(np.arange(FRAMES), 1)]).magnitude().max() < 0.4
