"""Synthetic clips with a known answer, on which the avatar's settings are chosen.

    python benchmarks/people.py OUT --motion BVH_FOLDER

Each clip gets OUT/NAME/rig (four cameras; 00 is the front), OUT/NAME/test (six others) and joints.npy. The people are
stretched and padded, so that the body model cannot match them exactly, and most have swaying clothes and noise.
`benchmarks/one_camera.py OUT/NAME` scores one.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from flex4d.bodies.anatomy import other_sides
from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import read_bvh
from flex4d.bodies.human.skeleton import ALL_PARENTS, JOINT, JOINTS, OWNERS, PART
from flex4d.cameras import orbit_camera
from flex4d.media.flow import warp
from flex4d.meshes import draw, smooth
from flex4d.training.synth.motion import random_hands, random_motion, random_pose, through
from flex4d.training.synth.person import Person
from flex4d.training.synth.scene import Light
from flex4d.training.synth.wardrobe import random_look
from flex4d.views import Origin, ViewsWriter

# name: seed, frames, rate, degrees turned, motion, and what is worn or carried
CLIPS = {
    "statue": (1, 32, 8, 360, "still", {"prop": "box", "top": "jacket", "bottom": "trousers"}),
    "twirl": (2, 40, 10, 360, "sway", {"prop": None, "top": "dress", "bottom": None, "hair": "ponytail"}),
    "salsa": (3, 30, 15, 0, "salsa_03.bvh", {"prop": None, "top": "sweater", "bottom": "trousers"}),
    "mime": (4, 30, 15, 100, "improvised", {"prop": None, "bottom": "trousers"}),
    "kicks": (5, 30, 15, -90, "martial_07.bvh", {"prop": None, "bottom": "shorts"}),
    "squat": (6, 45, 15, 0, "squat", {"prop": None, "bottom": "shorts"}),
    "chat": (8, 30, 15, 15, "sway", {"prop": None, "top": "jacket", "bottom": "trousers", "loose": True}),
    "cartoon": (9, 30, 15, 140, "salsa_10.bvh", {"prop": None, "top": "T-shirt", "bottom": "trousers"}),
    "cartoon_in_place": (11, 30, 15, 130, "indian_07.bvh", {"prop": None, "top": "T-shirt", "bottom": "shorts"}),
    "cartoon_mime": (10, 30, 15, -110, "improvised", {"prop": None, "top": "sweater", "bottom": "shorts"}),
    "walk": (7, 24, 15, 0, "02_01.bvh", {"prop": None, "bottom": "trousers"}),
    "portrait": (12, 1, 8, 0, "still", {"prop": None, "hair": "short", "hat": None}),
    "call": (13, 12, 8, 20, "sway", {"prop": None, "hair": "long", "hat": None}),
    "photo": (14, 1, 8, 0, "still", {"prop": None, "top": "jacket", "bottom": "trousers"}),
    "tumble": (15, 24, 15, 0, "85_02.bvh", {"prop": None, "top": "T-shirt", "bottom": "trousers"}),
    "child": (16, 16, 8, 40, "improvised", {"prop": None, "figure": "child"}),
    "big_head": (17, 16, 8, 40, "improvised", {"prop": None, "figure": "cartoon"}),
}
BUSTS = ("portrait", "call")  # filmed from close by, down to the chest


def restyled(person, rng, is_cartoon):
    """Stretch the bones and pad the surface unevenly. A cartoon gets more, and a large head, hands and feet."""
    body, joints = load_body(), person.rest_joints
    stretch = rng.normal(0, 0.15 if is_cartoon else 0.07, len(JOINTS))
    stretch = (stretch + stretch[other_sides(JOINTS)])[OWNERS] / np.sqrt(2)
    moves = np.zeros_like(joints)
    for joint, parent in enumerate(ALL_PARENTS[1:], 1):
        moves[joint] = moves[parent] + stretch[joint] * (joints[joint] - joints[parent])
    padding = smooth(rng.normal(size=len(body.vertices)), body.neighbour_mean, 40)
    padding *= 0.008 / padding.std() * (1 - body.share("wrist", "head", "ankle"))
    if is_cartoon:
        padding += (
            0.025 * body.share("head", "ankle") + 0.008 * body.share("wrist") - 0.01 * body.share("shoulder", "hip")
        )
    shift = smooth(body.weights @ moves, body.neighbour_mean, 30)
    person.dressed = person.dressed + shift + padding[:, None] * body.normals
    person.rest_joints = joints + moves


def cloth_motion(person, rng, frames, fps):
    """(frames, V, 3): about a centimetre of sway that no skeleton explains, everywhere but the head, hands and feet."""
    body = load_body()
    noise = gaussian_filter1d(rng.normal(size=(len(person.rest), frames, 3)), 0.3 * fps, axis=1)
    sway = smooth(noise.reshape(len(noise), -1), person.neighbour_mean, 20).reshape(noise.shape).swapaxes(0, 1)
    is_cloth = np.zeros(len(noise))
    is_cloth[: len(body.vertices)] = 1 - body.share("wrist", "head", "ankle")
    is_cloth[person.parts == PART["skirt"]] = person.look.has_skirt
    return 0.006 * sway / sway.std() * is_cloth[:, None]


def filmed(picture, rng):
    """With a camera's blur and noise, and a matte that is a pixel out here and there."""
    alpha = picture[..., 3:] / np.float32(255)
    colours = cv2.GaussianBlur(picture[..., :3] * alpha, (0, 0), 1) / (
        cv2.GaussianBlur(alpha, (0, 0), 1)[..., None] + 1e-4
    )
    colours += cv2.GaussianBlur(rng.normal(0, 6, alpha.shape[:2]), (0, 0), 1)[..., None]
    error = cv2.resize(rng.normal(0, 0.6, (24, 24, 2)).astype(np.float32), alpha.shape[1::-1])
    return np.dstack([colours, warp(picture[..., 3], error)]).clip(0, 255).round().astype(np.uint8)


def rotations_of(kind, rng, times, motions):
    if kind.endswith(".bvh"):
        return random_motion(rng, times, [read_bvh(motions / kind)])
    if kind == "improvised":
        return random_motion(rng, times)
    poses = np.array([random_pose(rng, "stand"), random_pose(rng, "squat" if kind == "squat" else "stand")])
    if kind == "squat":  # the feet stay where they are
        legs = [JOINT[f"{side}_{name}"] for side in ("left", "right") for name in ("hip", "knee", "ankle")]
        poses[:, 0] = (0, 0, 0), (0.5, 0, 0)
        poses[0, legs] = 0
        poses[1, legs] = np.tile([(-1.6, 0, 0), (1.6, 0, 0), (-0.5, 0, 0)], (2, 1))
    beats = {"still": 0, "sway": 0.3, "squat": 1}[kind] * (1 - np.cos(2 * np.pi * times / (times[-1] or 1))) / 2
    return through(poses, beats)


def planted_path(joints, rotations):
    """The pelvis's path along which the lower foot never slides."""
    posed = load_body().pose(joints, rotations, np.zeros(3)).joints
    ankles = posed[:, [JOINT["left_ankle"], JOINT["right_ankle"]]]
    load = np.exp(-(ankles[..., 2] - ankles[..., 2].min(1, keepdims=True)) / 0.02)
    steps = -(np.diff(ankles, axis=0) * (load / load.sum(1, keepdims=True))[1:, :, None]).sum(1)
    path = np.concatenate([np.zeros((1, 3)), steps.cumsum(0)])
    path[:, 2] = joints[JOINT["left_ankle"], 2] - posed[..., 2].min(1)
    return path


def film(folder, seed, frames, fps, turn, kind, worn, motions):
    rng, times = np.random.default_rng([77, seed]), np.arange(frames) / fps
    person = Person(rng, 6, replace(random_look(rng), **{"figure": "adult"} | worn))
    is_cartoon = folder.name.startswith("cartoon")
    is_clean = is_cartoon or kind == "still"  # no cloth moves, and the camera is perfect
    restyled(person, rng, is_cartoon)
    light = Light(rng, 0)
    rotations = rotations_of(kind, rng, times, motions)
    yaw = turn * np.arange(frames) / frames + (35 if kind in ("squat", "02_01.bvh") else 0)
    rotations[:, 0] = Rotation.from_rotvec(np.outer(yaw, (0, 0, 1)), degrees=True).as_matrix() @ rotations[:, 0]
    path = planted_path(person.rest_joints, rotations)
    if kind in ("still", "sway"):  # on a turntable
        path[:, :2] = 0
    if folder.name.endswith("in_place"):  # as game characters are animated, so the feet slide and float
        path[:] = 0, 0, path[:, 2].mean()
    path[:, :2] -= path[:, :2].mean(0)
    bones = load_body().pose(person.rest_joints, rotations, path, random_hands(rng))
    distance = 3 + 1.5 * np.linalg.norm(path[:, :2], axis=1).max()
    aim = {}
    if folder.name in BUSTS:
        distance, aim = 0.6, {"target": bones.joints[0, JOINT["head"]] - (0, 0, 0.04)}
    rig = {f"{90 * i // 10:02d}": orbit_camera(90 * i, 5, distance, **aim, width=704) for i in range(4)}
    test = {f"t{i}": orbit_camera(25 + 60 * i, 16 * (i % 2), distance, **aim) for i in range(6)}
    writers = [
        ViewsWriter(folder / name, {label: [camera] * frames for label, camera in cameras.items()}, times.tolist(), fps)
        for name, cameras in (("rig", rig), ("test", test))
    ]
    sway = cloth_motion(person, rng, frames, fps) * (not is_clean)
    for frame in range(frames):
        vertices = person.posed(bones[frame]).vertices + sway[frame]
        if frame == 0 or kind != "still":  # a statue takes its shading round with it
            colours = light.on(person, vertices)
        for writer in writers:
            for label, cameras in writer.cameras.items():
                picture = draw(vertices, person.faces, colours, cameras[0], lattice=person.lattice)
                writer.write(label, frame, filmed(picture, rng) if writer is writers[0] and not is_clean else picture)
    for writer in writers:
        writer.finish(Origin(subject="person"))
    np.save(folder / "joints.npy", bones.joints[:, : len(JOINTS)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--motion", type=Path, required=True, help="the CMU Graphics Lab's BVH files")
    parser.add_argument("--only", nargs="+", choices=list(CLIPS))
    arguments = parser.parse_args()
    for name in arguments.only or CLIPS:
        film(arguments.out / name, *CLIPS[name], arguments.motion)
