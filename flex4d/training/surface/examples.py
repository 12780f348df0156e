"""Labelled pictures of synthetic people, augmented with the defects of real footage and real mattes."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.perception.crop import CELLS, GRID, PATCH, Crop, crop_subject
from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import MotionClip
from flex4d.cameras import Camera, orbit_camera
from flex4d.media.pictures import alpha_box, crop, grown, resize
from flex4d.meshes import draw, rasterise
from flex4d.training.synth.motion import random_motion
from flex4d.training.synth.person import Person, Posed
from flex4d.training.synth.scene import Light

_POSES = 3  # of each person
_VIEWS = 2  # of each pose
_MOCAP_PROBABILITY = 0.45  # that a pose is taken from a motion clip, if there are any


def draw_examples(rng: np.random.Generator, motions: Sequence[MotionClip]) -> Iterator[dict[str, np.ndarray]]:
    """Endless examples: a crop's patches and places, and what the network should say of them."""
    while True:
        person = Person(rng, detail=3)
        for _ in range(_POSES):
            rotations = random_motion(rng, np.zeros(1), motions if rng.random() < _MOCAP_PROBABILITY else ())[0]
            if rng.random() < 0.02:  # lying, falling or upside down
                rotations[0] = Rotation.from_rotvec(rng.normal(0, 1.2, 3)).as_matrix() @ rotations[0]
            posed = person.posed(load_body().pose(person.rest_joints, rotations, np.zeros(3)))
            front = rng.normal(0, 35)
            colours = Light(rng, front if rng.random() < 0.6 else None).on(person, posed.vertices)
            for view in range(_VIEWS):
                camera = _camera(rng, posed, rng.uniform(0, 360) if view or rng.random() < 0.3 else front)
                picture = draw(posed.vertices, person.faces, colours, camera, lattice=person.lattice, side="front")
                seen = crop_subject(*_augment(rng, picture, camera)) if alpha_box(picture) else None
                if seen:
                    yield {"patches": seen.patches, "places": seen.places} | _labels(person, posed, seen)


def _camera(rng: np.random.Generator, posed: Posed, azimuth: float) -> Camera:
    """A camera whose picture holds the person with a margin, or cuts some of them off."""
    distance = float(np.exp(rng.uniform(np.log(1.8), np.log(7))))
    height = rng.uniform(170, 460)
    pitch = rng.normal(5, 8) if rng.random() < 0.8 else rng.uniform(-20, 45)
    camera = orbit_camera(azimuth, pitch, distance, (0, 0, 0), focal=height * distance / 1.7)
    pixels = camera.project(posed.vertices)[:, :2]
    low, high = pixels.min(0), pixels.max(0)
    cut = rng.uniform(0.02, [[0.3, 0.17], [0.3, 0.55]]) * (high - low)
    cut = np.where(rng.random((2, 2)) < [[0.03, 0.06], [0.03, 0.17]], cut, -60)
    (left, top) = (low + cut[0]).astype(int)
    (right, bottom) = (high - cut[1]).astype(int)
    return camera.cropped(left, top, right - left, bottom - top)


def _augment(rng: np.random.Generator, picture: np.ndarray, camera: Camera) -> tuple[np.ndarray, Camera]:
    uniform = rng.uniform
    whole = picture
    picture = crop(whole, grown(alpha_box(whole) or (0, 0, 1, 1), 10, camera.width, camera.height))
    height, width = picture.shape[:2]
    alpha = picture[..., 3] / np.float32(255)
    behind = resize((uniform(0, 255) + rng.normal(0, 30, (4, 3, 3))).astype(np.float32), width, height)
    colours = cv2.blendLinear(picture[..., :3].astype(np.float32), behind, alpha, 1 - alpha)
    if rng.random() < 0.15:
        blur_kernel = np.zeros((11, 11), np.float32)
        x, y = rng.integers(-5, 6, 2).tolist()
        cv2.line(blur_kernel, (5 - x, 5 - y), (5 + x, 5 + y), 1)
        colours, alpha = (cv2.filter2D(layer, -1, blur_kernel / blur_kernel.sum()) for layer in (colours, alpha))
    if rng.random() < 0.5:
        colours = cv2.GaussianBlur(colours, (0, 0), uniform(0.4, 1.3))
    if rng.random() < 0.6:  # a matte that is rounded, ragged, too fat or too thin
        coarse_noise = rng.normal(0, uniform(0, 0.15), (height // 10 + 1, width // 10 + 1)).astype(np.float32)
        ragged = resize(coarse_noise, width, height)
        blurred = cv2.GaussianBlur(alpha, (0, 0), uniform(0.7, 2.5))
        threshold = (uniform(0.35, 0.6) + ragged).clip(0.2, 0.8)
        alpha = (4 * (blurred - threshold) + 0.5).clip(0, 1)
    if rng.random() < 0.2:  # holes, and things in front
        for _ in range(rng.integers(1, 4)):
            centre = (int(uniform(0, width)), int(uniform(0, height)))
            axes = (uniform(0.01, (0.07, 0.14)) * height).astype(int).tolist()
            cv2.ellipse(alpha, centre, axes, uniform(0, 180), 0, 360, 0, -1)
    grey = np.full((3, 3), 1 / 3)
    saturation = uniform(0.45, 1.2)
    colours = cv2.transform(colours, (grey + saturation * (np.eye(3) - grey)) * rng.normal(1, 0.04, (3, 1)))
    colours += (rng.standard_normal((height, width), np.float32) * uniform(0, 5))[..., None]
    black_level = uniform(0, 30) * (rng.random() < 0.5)
    curve = black_level + (255 - black_level) * uniform(0.7, 1.25) * np.linspace(0, 1, 256) ** np.exp(
        rng.normal(-0.1, 0.22)
    )
    colours = cv2.LUT(colours.clip(0, 255).astype(np.uint8), curve.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.5:
        colours = cv2.imdecode(cv2.imencode(".jpg", colours, [cv2.IMWRITE_JPEG_QUALITY, int(uniform(35, 90))])[1], 1)
    picture[..., :3] = colours
    picture[..., 3] = 255 * alpha
    return whole, camera


def _labels(person: Person, posed: Posed, seen: Crop) -> dict[str, np.ndarray]:
    fragments = rasterise(posed.vertices, person.faces, seen.camera.resized(GRID * CELLS, GRID * CELLS), side="front")
    keypoints = seen.camera.project(posed.keypoints)
    pelvis = keypoints[0, 2]
    patches_per_metre = seen.camera.fx / pelvis / PATCH

    def cells(values: np.ndarray) -> np.ndarray:
        grid = values.reshape(GRID, CELLS, GRID, CELLS, *values.shape[2:])
        return grid[seen.places[:, 1], :, seen.places[:, 0]].reshape(len(seen.places), CELLS**2, *values.shape[2:])

    return {
        "parts": np.where(seen.shown, cells(person.parts_in(fragments)), -1).astype(np.int8),
        "rest": cells(fragments.interpolate(person.rest)).astype(np.float16),
        "depth": cells(np.where(fragments.mask, fragments.depth - pelvis, 0) * patches_per_metre).astype(np.float16),
        "keypoints": np.c_[keypoints[:, :2] / PATCH, (keypoints[:, 2] - pelvis) * patches_per_metre].astype(np.float32),
        "metres_per_patch": np.array(1 / patches_per_metre, np.float32),
    }
