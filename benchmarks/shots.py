"""Synthetic people filmed by a camera whose path is known, on which the camera solve's settings are chosen.

    python benchmarks/shots.py OUT --motion BVH_FOLDER

It films each shot into OUT/NAME once, mattes it with its true masks, and prints the errors of the camera and of the
subject's path after one heading, scale and shift, so that a tilted world counts.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
from people import planted_path, restyled, rotations_of
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

import flex4d
from flex4d.bodies.human import load_body
from flex4d.cameras import orbit_camera
from flex4d.cameras.camera import azimuth_of
from flex4d.media.pictures import write_picture
from flex4d.meshes import draw
from flex4d.training.synth.person import Person
from flex4d.training.synth.scene import Light
from flex4d.training.synth.wardrobe import random_look

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from rooms import Room

FRAMES, FPS, WIDTH, HEIGHT = 36, 15, 640, 480
MOVES = ("tripod", "pan", "orbit", "beside", "behind")
SHOTS = [f"{move}-{style}" for style in ("built", "wild") for move in MOVES] + ["beside-plain", "behind-plain"]


def camera_path(move, path, rng):
    along = np.linspace(0, 1, FRAMES)
    heading = np.arctan2(*(path[-1] - path[0])[1::-1])
    bearing = heading + {"behind": np.pi, "orbit": np.radians(150) * along}.get(move, rng.uniform(1.2, 1.9))
    bearing += 0 * along
    aims = gaussian_filter1d(path, 5, axis=0, mode="nearest")
    if move == "tripod":
        aims[:] = path.mean(0)
    stands = np.tile(path.mean(0), (FRAMES, 1)) if move == "pan" else aims
    eyes = stands + rng.uniform(3, 3.8) * np.c_[np.cos(bearing), np.sin(bearing), 0 * along]
    eyes[:, 2] = rng.uniform(1.1, 1.8)
    shakes = gaussian_filter1d(rng.normal(0, 0.03 * (move != "tripod"), (FRAMES, 6)), 2, axis=0)
    focals = WIDTH * rng.uniform(0.68, 0.9) * (1 + 0.25 * along * (move == "pan"))
    for eye, aim, focal, shake in zip(eyes + shakes[:, :3], aims, focals, shakes[:, 3:], strict=True):
        distance = np.linalg.norm(eye - aim)
        pitch = np.degrees(np.arcsin((eye - aim)[2] / distance))
        camera = orbit_camera(azimuth_of(eye, aim), pitch, distance, aim, width=WIDTH, height=HEIGHT, focal=focal)
        camera.camera_to_world[:3, :3] @= Rotation.from_rotvec(shake).as_matrix()
        yield camera


def film(folder, seed, motions):
    move, style = folder.name.split("-")
    rng = np.random.default_rng([78, seed])
    person = Person(rng, 5, replace(random_look(rng), figure="adult", prop=None))
    restyled(person, rng, False)
    rotations = rotations_of("still" if move == "orbit" else "02_01.bvh", rng, np.arange(FRAMES) / FPS, motions)
    path = planted_path(person.rest_joints, rotations)
    path[:, :2] -= path[:, :2].mean(0)
    bones = load_body().pose(person.rest_joints, rotations, path)
    light, room = Light(rng), Room(rng, style, 4 * (style == "built"))
    cameras = list(camera_path(move, path, rng))
    for frame, camera in enumerate(cameras):
        vertices = person.posed(bones[frame]).vertices
        subject = draw(vertices, person.faces, light.on(person, vertices), camera, lattice=person.lattice)
        alpha = subject[..., 3:] / 255
        picture = alpha * subject + (1 - alpha) * room.seen_by(camera) + rng.normal(0, 2, alpha.shape)
        picture[..., 3] = 255
        write_picture(folder / "pictures" / f"{frame:03d}.png", picture.clip(0, 255).astype(np.uint8))
        write_picture(folder / "masks" / f"{frame:03d}.png", subject)
    np.savez(
        folder / "truth.npz", path=path, poses=[c.camera_to_world for c in cameras], focals=[c.fx for c in cameras]
    )


def score(views, truth):
    (cameras,) = views.cameras.values()
    poses = np.array([camera.camera_to_world for camera in cameras])
    times, *middles = np.transpose(views.origin.path)
    found = np.r_[poses[:, :3, 3], np.transpose(middles)]
    true = np.r_[truth["poses"][:, :3, 3], truth["path"][np.round(times * FPS).astype(int)]]
    found, true = found - found.mean(0), true - true.mean(0)
    heading = Rotation.from_euler("z", np.angle((true[:, :2] @ [1, 1j] * (found[:, :2] @ [1, -1j])).sum()))
    found = heading.apply(found)
    errors = 100 * np.linalg.norm(found * (found * true).sum() / np.square(found).sum() - true, axis=1)
    turns = heading * Rotation.from_matrix(poses[:, :3, :3]) * Rotation.from_matrix(truth["poses"][:, :3, :3]).inv()
    focal = 100 * np.abs([camera.fx for camera in cameras] / truth["focals"] - 1).mean()
    return (
        f"camera {np.degrees(turns.magnitude().mean()):4.1f}° {errors[:FRAMES].mean():3.0f} cm, "
        f"subject {errors[FRAMES:].mean():3.0f} cm, focal length {focal:4.1f}%"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--motion", type=Path, required=True, help="the CMU Graphics Lab's BVH files")
    parser.add_argument("--only", nargs="+", choices=SHOTS)
    arguments = parser.parse_args()
    for name in arguments.only or SHOTS:
        folder = arguments.out / name
        if not (folder / "truth.npz").exists():
            film(folder, SHOTS.index(name), arguments.motion)
        began = perf_counter()
        matting = flex4d.MatteSettings(mask=folder / "masks", subject="person")
        footage = flex4d.open_views(folder / "pictures", fps=FPS)
        views = flex4d.matte(footage, folder / "input", matting=matting, overwrite=True)
        print(
            f"{name:13}", score(views, np.load(folder / "truth.npz")), f"in {perf_counter() - began:.0f} s", flush=True
        )
