"""The network, the body fit and the avatar, on synthetic animals."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from proxy_scenes import FPS, iou, views_of
from scipy.spatial.transform import Rotation

from flex4d.avatar.builder import build_avatar
from flex4d.avatar.completion.fill import fill_unseen
from flex4d.avatar.measuring import measure_body
from flex4d.avatar.perception.framing import ANIMAL
from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.pose.kinematics import Shape
from flex4d.avatar.pose.strides import exchanges
from flex4d.avatar.recognition import fit_subject
from flex4d.avatar.refinement.template import Topology
from flex4d.bodies.quadruped import load_quadruped
from flex4d.cameras import orbit_camera
from flex4d.exporting.bvh import write_bvh
from flex4d.meshes import Lattice, draw
from flex4d.runtime.progress import silent
from flex4d.splats.raster import draw as draw_splats
from flex4d.training.synth.animal import Animal
from flex4d.training.synth.gait import random_gait
from flex4d.training.synth.scene import Light
from flex4d.views import Origin

CPU = torch.device("cpu")


class Stroll:
    """An animal that walks on the spot, `size` times as large as the template."""

    def __init__(self, species, size, frames, yaw=65):
        rng = np.random.default_rng(2)
        self.animal, self.light, self.size = Animal(rng, 3, species), Light(rng, 0), size
        joints = self.animal.rest_joints
        gait = random_gait(rng, species, joints, self.animal.bare, np.arange(frames) / FPS, "walking")
        turn = Rotation.from_euler("z", yaw, degrees=True).as_matrix()
        gait.rotations[:, 0] = turn @ gait.rotations[:, 0]
        self.bones = load_quadruped().skeleton(joints).pose(gait.rotations, (gait.pelvis - gait.travel) @ turn.T)
        self.joints = size * self.bones.joints
        self.centres = self.joints[:, load_quadruped().anatomy.joint["ribs"]]

    def camera(self, azimuth):
        return orbit_camera(azimuth, 12, 3.5 * self.size, self.centres[0], width=320)

    def picture(self, azimuth, frame):
        animal = self.animal
        vertices = animal.posed(self.bones[frame]).vertices
        colours = self.light.on(animal, vertices)
        return draw(self.size * vertices, animal.faces, colours, self.camera(azimuth), lattice=animal.lattice)

    def views(self):
        return views_of({"0": [self.picture(0, frame) for frame in range(len(self.joints))]}, {"0": self.camera(0)})


@pytest.mark.parametrize(("species", "size"), [("cat", 0.3), ("horse", 2)])
def test_an_animal_of_no_stated_kind_gets_four_legs_in_their_places(tmp_path, species, size):
    stroll = Stroll(species, size, 3)
    fit = fit_subject(stroll.views(), stroll.centres, tmp_path, "draft", CPU, silent)
    errors = (fit.motion.bones(fit.shape.rest()[1]).joints / fit.magnification - stroll.joints) / size
    paws = [index for name, index in fit.shape.body.anatomy.joint.items() if name.endswith("paw")]
    assert np.linalg.norm(errors[:, paws][..., [0, 2]], axis=-1).mean() < 0.06
    assert np.linalg.norm(errors, axis=-1).mean() < 0.12


def test_a_small_animals_avatar_is_right_from_other_sides(tmp_path):
    stroll = Stroll("dog", 0.4, 2)
    views = replace(stroll.views(), origin=Origin(subject="dog"))
    avatar = build_avatar(views, stroll.centres, tmp_path / "avatar", tmp_path, "draft", CPU, CPU, silent)
    overlaps = [iou(draw_splats(avatar.at(0), stroll.camera(a)), stroll.picture(a, 0)) for a in (0, 130, 180)]
    assert overlaps[0] > 0.93 and min(overlaps) > 0.65
    write_bvh(tmp_path / "motion.bvh", avatar, avatar.times, FPS)
    assert {"Tail4", "LeftEar", "RightToeBase"} < set((tmp_path / "motion.bvh").read_text().split())


@pytest.mark.parametrize(("kind", "height", "top"), [("cat", None, 0.35), ("cat", 0.5, 0.5)])
def test_an_animals_size_follows_its_kind_or_the_stated_height(tmp_path, kind, height, top):
    stroll = Stroll("cat", 1, 1)
    camera = stroll.camera(0)
    moved = np.eye(4)
    moved[:3, 3] = -camera.position
    views = replace(views_of({"0": [stroll.picture(0, 0)]}, {"0": camera.moved(moved)}), origin=Origin(subject=kind))
    measured = measure_body(views, [0], height, False, scratch=tmp_path, device=CPU, progress=silent)
    scale = top / np.ptp(stroll.animal.bare[:, 2])
    assert measured.floor == pytest.approx(-scale * camera.position[2], rel=0.15)


def test_the_unseen_flank_is_the_seen_one_and_no_face_is_repeated():
    topology = Topology.of(Shape.mean(load_quadruped()), None)
    body, lattice = topology.body, Lattice(topology.faces, len(topology.places), 2)
    places = lattice.spread(body.vertices)
    stripes = np.outer(128 + 100 * np.sin(30 * places[:, 1]), np.ones(3))
    is_left = (places[:, 0] > 0.02) * 1.0
    filled = fill_unseen(topology, lattice, stripes * is_left[:, None], is_left, 0 * is_left)
    assert np.abs(filled - stripes)[places[:, 0] < -0.03].max() < 2

    is_eye = np.linalg.norm(places - body.vertices[body.landmarks["left_eye"]], axis=1) < 0.015
    is_front = places[:, 1] < body.vertices[body.landmarks["crown"], 1]
    filled = fill_unseen(
        topology, lattice, np.outer(200 * (is_front & ~is_eye), np.ones(3)), is_front * 1.0, 0 * is_left
    )
    assert is_eye.any() and filled[is_eye].max() < 1 and filled[~is_front].min() > 190


@pytest.mark.parametrize("seed", range(5))
def test_legs_that_were_taken_for_each_other_are_put_back(seed):
    rng, times = np.random.default_rng(seed), np.arange(60) / 15
    gaps = 0.4 * np.sin(2 * np.pi * 1.2 * times + rng.uniform(0, 6))[:, None] + rng.normal(0, 0.01, (60, 1))
    sigmas = np.full(60, 0.02)
    assert not exchanges(times, gaps, sigmas).any()
    is_wrong = np.zeros(60, bool)
    is_wrong[np.flatnonzero(np.abs(gaps[2:-2, 0]) > 0.3)[::5] + 2] = True
    assert (exchanges(times, np.where(is_wrong[:, None], -gaps, gaps), sigmas) == is_wrong).all()


def test_exchanged_legs_change_places_in_the_picture_and_keep_their_depths():
    body = load_quadruped()
    part, count = body.anatomy.part, len(body.vertices)
    keypoints = np.random.default_rng(0).normal(size=(len(body.keypoint_names), 3))
    parts = np.array([[part["left_foot"], part["left_hand"], part["torso"]]], np.int8)
    matches = np.arange(count), np.zeros((count, 3)), np.ones(count)
    seen = Observation(ANIMAL, None, keypoints, keypoints[:, :2], *matches, parts, None, None).exchanged("knee")
    left, right, fore = body.keypoint_indices("left_hind_sole", "right_hind_sole", "left_forepaw")
    assert (seen.keypoints[left] == (*keypoints[right, :2], keypoints[left, 2])).all()
    assert (seen.keypoints[fore] == keypoints[fore]).all()
    assert seen.parts.tolist() == [[part["right_foot"], part["left_hand"], part["torso"]]]
    assert body.landmarks["left_hind_sole"] not in seen.vertices and body.landmarks["nose"] in seen.vertices
