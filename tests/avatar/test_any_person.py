"""The network and the body fit together, on people who are not standing adults."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from proxy_scenes import camera_at, views_of
from scipy.spatial.transform import Rotation

from flex4d.avatar.recognition import fit_subject
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINTS
from flex4d.meshes import draw
from flex4d.runtime.progress import silent
from flex4d.training.synth.motion import random_pose
from flex4d.training.synth.person import Person
from flex4d.training.synth.scene import Light
from flex4d.training.synth.wardrobe import random_look


@pytest.mark.parametrize(("figure", "roll"), [("adult", 180), ("adult", -90), ("child", 0), ("cartoon", 0)])
def test_the_skeleton_lands_on_the_person(tmp_path, figure, roll):
    rng = np.random.default_rng(4)
    person = Person(rng, 3, replace(random_look(rng), figure=figure, prop=None))
    rotations = Rotation.from_rotvec(random_pose(rng, "wide")).as_matrix()
    rotations[0] = Rotation.from_euler("zy", (20, roll), degrees=True).as_matrix() @ rotations[0]
    pelvis = np.array([0, 0, 1.0])
    posed = person.posed(load_body().pose(person.rest_joints, rotations, pelvis))
    camera = camera_at(0, 512)
    colours = Light(rng, 0).on(person, posed.vertices)
    views = views_of(
        {"0": [draw(posed.vertices, person.faces, colours, camera, lattice=person.lattice)]}, {"0": camera}
    )

    body = fit_subject(views, pelvis[None], tmp_path, "standard", torch.device("cpu"), silent)
    errors = body.motion.bones(body.shape.rest()[1]).joints[0, : len(JOINTS)] - posed.keypoints[: len(JOINTS)]
    assert np.linalg.norm(errors[:, [0, 2]], axis=1).mean() < 0.04
    assert np.abs(errors[:, 1] - errors[:, 1].mean()).mean() < 0.07
