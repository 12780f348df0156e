"""Synthetic animal clips with a known answer, on which the settings of the animals' fit are chosen.

    python benchmarks/animals.py OUT

Each clip gets OUT/NAME/rig (four cameras; 00 is the front), OUT/NAME/test (six others) and joints.npy. The animals are
stretched and padded, so that the body model cannot match them exactly. `benchmarks/one_camera.py OUT/NAME` scores one.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.quadruped import load_quadruped
from flex4d.cameras import orbit_camera
from flex4d.meshes import draw, smooth
from flex4d.training.synth.animal import Animal
from flex4d.training.synth.gait import random_gait
from flex4d.training.synth.scene import Light
from flex4d.views import Origin, ViewsWriter

FRAMES, FPS = 20, 15
# name: species, action, degrees turned at the start and over the clip, the camera's pitch, metres at its longest, and
# whether it travels rather than stays on a treadmill
CLIPS = {
    "dog_walk": ("dog", "walking", 75, 0, 5, 1.7, False),
    "dog_turn": ("dog", "trotting", -40, -80, 8, 1.0, False),
    "cat_walk": ("cat", "walking", 110, 0, 25, 0.7, True),
    "cat_sit": ("cat", "sitting", -30, 0, 15, 0.45, False),
    "wolf_walk": ("wolf", "walking", -55, 0, 5, 1.7, False),
    "horse_walk": ("horse", "walking", 90, 30, 3, 2.6, True),
    "camel_pace": ("camel", "pacing", -100, 0, 0, 3.0, False),
    "cow_graze": ("cow", "grazing", 140, 0, 10, 2.4, False),
    "bear_walk": ("bear", "walking", 35, 0, 5, 1.7, False),
    "deer_run": ("deer", "galloping", -80, 0, 5, 1.7, False),
    "dog_lie": ("dog", "lying", 50, 0, 30, 1.1, False),
    "sheep_walk": ("sheep", "walking", -120, 40, 10, 1.3, False),
    "stocky_cat": ("cat", "sitting", 20, 0, 35, 0.45, False),
    "stocky_kitten": ("cat", "sitting", -35, 0, 30, 0.3, False),
    "stocky_dog": ("dog", "walking", 30, 0, 25, 0.8, False),
}
STOCKY = (1.35, 0.7, 1)  # times as wide, long and tall: unlike any animal that the network has seen


def distortion(rng):
    """The moves (V, 3) of the skin and (J, 3) of the joints, from stretching the bones and padding the skin."""
    body = load_quadruped()
    names = [name.split("_")[-1] for name in body.anatomy.joints]
    stretch = dict(zip(names, rng.normal(0, 0.08, len(names)), strict=True))
    bones = body.joints - body.joints[body.anatomy.parents.clip(0)]
    moves = body.ancestors @ (bones * [[stretch[name], stretch[name], 0] for name in names])
    padding = smooth(rng.normal(size=len(body.vertices)), body.neighbour_mean, 40)
    padding += padding[body.mirror_vertices]
    padding *= 0.012 / padding.std() * body.share("pelvis", "waist", "ribs", "chest", "neck", "nape", "hip")
    return smooth(body.weights @ moves, body.neighbour_mean, 10) + padding[:, None] * body.normals, moves


def film(folder, seed, species, action, yaw, turn, pitch, length, travels):
    rng, times, body = np.random.default_rng([78, seed]), np.arange(FRAMES) / FPS, load_quadruped()
    animal, light = Animal(rng, 5, species), Light(rng, 0)
    skin_moves, joint_moves = distortion(rng)
    if folder.name.startswith("stocky"):
        skin_moves += animal.bare * np.subtract(STOCKY, 1)
        joint_moves += animal.rest_joints * np.subtract(STOCKY, 1)
    joints = animal.rest_joints + joint_moves
    gait = random_gait(rng, species, joints, animal.bare + skin_moves, times, action)
    bones = body.skeleton(joints).pose(gait.rotations, gait.pelvis - gait.travel * (not travels))
    frames = np.array([animal.posed(bones[frame]).vertices for frame in range(FRAMES)])
    frames[:, : len(skin_moves)] += np.einsum("tvab,vb->tva", bones.blend(body.weights)[..., :3], skin_moves)
    scale = length / np.ptp(frames[0], axis=0).max()
    middle = (frames.min((0, 1)) + frames.max((0, 1))) / 2 * (1, 1, 0)
    turns = Rotation.from_euler("z", yaw + turn * np.arange(FRAMES)[:, None] / FRAMES, degrees=True).as_matrix()
    frames = scale * (frames - middle) @ turns.mT
    aim = {"target": (0, 0, 0.6 * frames[..., 2].max())}
    distance = 3.4 * max(np.linalg.norm(frames[..., :2], axis=-1).max(), 0.6 * frames[..., 2].max())
    rig = {f"{90 * i // 10:02d}": orbit_camera(90 * i, pitch, distance, **aim, width=512) for i in range(4)}
    test = {f"t{i}": orbit_camera(25 + 60 * i, 16 * (i % 2), distance, **aim, width=256) for i in range(6)}
    for name, cameras in (("rig", rig), ("test", test)):
        writer = ViewsWriter(
            folder / name, {k: [camera] * FRAMES for k, camera in cameras.items()}, times.tolist(), FPS
        )
        for frame, vertices in enumerate(frames):
            colours = light.on(animal, vertices / scale)
            for label, camera in cameras.items():
                writer.write(label, frame, draw(vertices, animal.faces, colours, camera, lattice=animal.lattice))
        writer.finish(Origin(subject=species))
    np.save(folder / "joints.npy", scale * (bones.joints - middle) @ turns.mT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(CLIPS))
    arguments = parser.parse_args()
    for name in arguments.only or CLIPS:
        film(arguments.out / name, list(CLIPS).index(name), *CLIPS[name])
