"""What stands clear of the body: tied hair, a hood, a hat and things carried. Each is a rounded box on one joint."""

from dataclasses import dataclass

import numpy as np

from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINT
from flex4d.meshes import tube_faces
from flex4d.training.synth.wardrobe import Cloth, Look

RINGS = 9
AROUND = 14
SLOTS = 5
FACES = tube_faces(RINGS, AROUND)


@dataclass(frozen=True)
class Extra:
    joint: str
    offset: tuple  # of its centre from the joint, in the T-pose, in metres
    radii: tuple
    part: str
    cloth: Cloth | None  # None is hair
    roundness: float = 1

    @property
    def vertices(self) -> np.ndarray:
        """Relative to the joint."""
        down, about = np.meshgrid(np.linspace(0, np.pi, RINGS), np.arange(AROUND) * 2 * np.pi / AROUND, indexing="ij")
        sphere = np.stack([np.sin(down) * np.cos(about), np.sin(down) * np.sin(about), np.cos(down)], -1)
        return (np.sign(sphere) * np.abs(sphere) ** self.roundness * self.radii + self.offset).reshape(-1, 3)


def random_extras(rng: np.random.Generator, look: Look) -> list[Extra]:
    body = load_body()
    uniform = rng.uniform
    extras = []
    eyes = body.eye[2] - body.joints[JOINT["head"], 2]
    if look.hair == "bun":
        extras.append(Extra("head", (0, 0.1, eyes + uniform(0, 0.09)), (uniform(0.035, 0.06),) * 3, "hair", None))
    if look.hair == "ponytail":
        length = uniform(0.09, 0.19)
        extras.append(Extra("head", (0, 0.125, eyes + 0.06 - length), (0.035, 0.035, length), "hair", None))
    if look.hat:
        extras.append(Extra("head", (0, 0, eyes + 0.07), (0.095, 0.115, uniform(0.06, 0.08)), "hair", look.hat, 0.8))
        peak = ((0, -0.09, eyes + 0.04), (0.08, 0.1, 0.01))
        brim = ((0, 0, eyes + 0.04), (0.17, 0.19, 0.01))
        offset, radii = peak if rng.random() < 0.6 else brim
        extras.append(Extra("head", offset, radii, "hair", look.hat))
    if look.top == "hoodie":
        extras.append(Extra("neck", (0, 0.08, -0.03), (0.11, 0.07, 0.08), "hair", look.top_cloth))
    side, x = ("left", 1) if rng.random() < 0.5 else ("right", -1)
    hand = f"{side}_wrist"
    size = uniform(0.06, 0.14)
    held = hand, (0.1 * x, 0, -size)
    loose = (
        f"{side}_{rng.choice(['knee', 'ankle', 'hip'])}",
        (uniform(-0.15, 0.15), -uniform(0.15, 0.3), uniform(-0.05, 0.15)),
    )
    props = {
        "ball": (*(held if rng.random() < 0.5 else loose), (size,) * 3, 1),
        "bag": (hand, (0.25 * x, 0, 0), (uniform(0.1, 0.17), uniform(0.12, 0.2), 0.06), 0.4),
        "stick": (hand, (0.09 * x, uniform(-0.3, 0.1), -0.03), (0.016, uniform(0.3, 0.6), 0.016), 0.4),
        "box": (*held, (uniform(0.04, 0.15), uniform(0.04, 0.15), size), 0.25),
        "backpack": ("chest", (0, 0.17, -0.04), (0.15, 0.09, uniform(0.16, 0.24)), 0.6),
    }
    if look.prop:
        joint, offset, radii, roundness = props[look.prop]
        extras.append(Extra(joint, offset, radii, "object", look.prop_cloth, roundness))
    return extras
