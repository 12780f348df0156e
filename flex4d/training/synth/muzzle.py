"""An animal's eyes, nose and mouth, painted about its landmarks."""

import numpy as np

from flex4d.bodies.quadruped import load_quadruped
from flex4d.meshes import unit
from flex4d.training.synth.breeds import Breed
from flex4d.training.synth.paint import Canvas, band, ellipse, ramp, shade_of, within
from flex4d.training.synth.regions import Regions

Rng = np.random.Generator
_BLACK = (16, 14, 14)
_PINK = (206, 138, 132)
_EYE_SIZES = {"feline": 0.11, "canine": 0.08, "ursine": 0.052, "grazer": 0.072, "pig": 0.05}  # of the head's size
_LARGEST_EYE = 0.019  # metres of radius
_CAT_IRISES = ((176, 170, 70), (204, 160, 52), (128, 156, 88), (190, 130, 48), (120, 160, 196))
_DOG_IRISES = ((62, 36, 20), (44, 28, 20), (92, 54, 24), (150, 100, 40))
_GRAZER_IRISES = ((36, 24, 18), (54, 34, 22))


def paint_face(rng: Rng, c: Canvas, r: Regions, breed: Breed) -> None:
    """On a canvas of the head."""
    points = np.stack([c.side, c.y, c.z], 1)
    if "trunk" not in breed:
        _mouth(rng, c, points, r, breed)
        _nose(rng, c, points, r, breed)
    _eyes(rng, c, points, r, breed)


def _eyes(rng: Rng, c: Canvas, points: np.ndarray, r: Regions, breed: Breed) -> None:
    uniform, face = rng.uniform, breed.kind.face
    size = np.sqrt(r.head_width * r.head_length) * uniform(0.85, 1.2) * _EYE_SIZES[face]
    size = min(size, _LARGEST_EYE)
    size *= uniform(0.8, 1.4) if breed.stylised else 1
    normal = r.normals[load_quadruped().landmarks["left_eye"]]
    outward = unit(np.cross((0, 0, 1), normal))
    offsets = points - r.at["left_eye"]
    u, v = offsets @ outward, offsets @ np.cross(normal, outward)
    near = 2 * size - np.abs(offsets @ normal)
    opening = within(ellipse(u, v - uniform(0, 0.25) * u, 1.15 * size, uniform(0.7, 0.95) * size), near)
    radius = np.hypot(u + 0.1 * size, v)
    if breed.stylised:
        if rng.random() < 0.35:
            c.paint(opening + 0.25 * size, (240, 238, 232))
        c.paint(within(opening, 0.9 * size - radius), _BLACK)
    else:
        if rng.random() < 0.4:
            c.tint(opening + size, 1.25, blur=size)
        c.tint(opening + 0.4 * size, uniform(0.5, 0.85), blur=1.2 * size)
        tear = within(ellipse(u + 1.2 * size, v + 0.5 * size + 0.7 * (u + size), 0.7 * size, 0.3 * size), near)
        c.tint(tear, uniform(0.45, 0.9), blur=0.3 * size)
        c.paint(opening + 0.16 * size, _BLACK)
        irises = {"feline": _CAT_IRISES, "canine": _DOG_IRISES}.get(face, _GRAZER_IRISES)
        c.paint(opening - 0.1 * size, shade_of(rng, irises[rng.integers(len(irises))]), gloss=0.3)
        pupil = uniform(0.22, 0.55) if face == "feline" else 0.5
        c.paint(within(opening, ellipse(u + 0.1 * size, v, pupil * size, 0.62 * size)), _BLACK)
    if rng.random() < 0.75:
        glint = 0.17 * size - np.hypot(u - 0.25 * size * np.sign(c.x), v - 0.3 * size)
        c.paint(within(glint, near), (245, 245, 250), opacity=uniform(0.5, 1))


def _nose(rng: Rng, c: Canvas, points: np.ndarray, r: Regions, breed: Breed) -> None:
    uniform, face = rng.uniform, breed.kind.face
    offsets = points - r.at["nose"]
    behind, above = -offsets @ r.forward, offsets @ r.up
    size = np.linalg.norm(r.at["nose"] - r.at["chin"]) * uniform(0.85, 1.15)
    is_pink = rng.random() < {"feline": 0.55, "pig": 0.85}.get(face, 0.05)
    leather = shade_of(rng, _PINK) * uniform(0.7, 1) if is_pink else shade_of(rng, (30, 27, 28))
    if face == "grazer":
        c.paint(
            0.7 * size - np.linalg.norm(offsets, axis=1),
            1.4 * leather,
            opacity=uniform(0.1, 0.9),
            blur=0.02 * (not breed.stylised),
        )
        nostril = np.sqrt((c.side - 0.4 * size) ** 2 + (above - 0.08 * size) ** 2 + 0.3 * (behind - 0.15 * size) ** 2)
        c.paint(0.17 * size - nostril, _BLACK, opacity=0.9, blur=0.002)
        return
    width = size * {"feline": 0.27, "canine": 0.45, "ursine": 0.48, "pig": 0.6}[face]
    taper = 1 if face == "pig" else 0.45 + 0.55 * ramp(above, -0.7 * width, 0.2 * width)
    shape = width - np.sqrt((c.side / taper) ** 2 + (1.25 * above) ** 2 + behind**2)
    c.paint(shape, leather, gloss=0.5)
    if face == "pig" or not breed.stylised:
        c.tint(within(shape, ellipse(c.side - 0.45 * width, above, 0.24 * width, 0.2 * width)), 0.3)


def _mouth(rng: Rng, c: Canvas, points: np.ndarray, r: Regions, breed: Breed) -> None:
    uniform, face = rng.uniform, breed.kind.face
    offsets = points - lips(r)
    behind, above = -offsets @ r.forward, offsets @ r.up
    reach = (r.at["nose"] - r.at["left_eye"]) @ r.forward * (0.35 if face == "grazer" else uniform(0.7, 0.95))
    if face == "feline" and not breed.stylised and breed.colour_name != "black":
        pads = 0.3 * r.head_length - np.linalg.norm(offsets, axis=1)
        c.paint(pads, (228, 222, 210), opacity=uniform(0.1, 0.85), blur=0.02)
    above += 0.1 * reach * np.sin(2.4 * behind.clip(0) / reach)
    gape = uniform(0.004, 0.01) * ramp(behind, reach, 0.4 * reach) if "tongue" in breed else 0
    line = within(band(above, 0, 0.0016 + gape), reach - behind)
    c.paint(line, (34, 20, 20), opacity=uniform(0.55, 0.95), blur=0.002)
    if face in ("feline", "canine", "ursine"):
        cleft = within(0.001 - c.side, above, (r.at["nose"] - points) @ r.up, 0.5 * reach - behind)
        c.paint(cleft, (34, 20, 20), opacity=0.7)


def lips(r: Regions) -> np.ndarray:
    """Where they meet in front."""
    return 0.35 * r.at["nose"] + 0.65 * r.at["chin"]
