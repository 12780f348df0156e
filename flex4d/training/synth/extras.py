"""What stands clear of the body: tied hair, hats, glasses, a hood and things carried. Each follows one joint."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINT
from flex4d.meshes import tube_faces
from flex4d.training.synth.hairdo import Hairdo
from flex4d.training.synth.outfit import Outfit
from flex4d.training.synth.paint import Colour

RINGS = 9
AROUND = 14
SLOTS = 12
FACES = tube_faces(RINGS, AROUND)
_DOWN, _ABOUT = np.meshgrid(np.linspace(0, np.pi, RINGS), np.arange(AROUND) * 2 * np.pi / AROUND, indexing="ij")
_DARK = (22, 22, 26)
Rng = np.random.Generator


@dataclass(frozen=True)
class Extra:
    joint: str
    vertices: np.ndarray  # (RINGS * AROUND, 3) on the template at rest; of an object, from its joint in the T-pose
    part: str
    layer: str
    colour: Colour
    gloss: float | None = None


def _placed(points: np.ndarray, centre: tuple, pitch: float) -> np.ndarray:
    return Rotation.from_euler("x", pitch, degrees=True).apply(points.reshape(-1, 3)) + centre


def _blob(centre: tuple, radii: tuple, roundness: float = 1, pitch: float = 0) -> np.ndarray:
    """An ellipsoid, or with less roundness a box. A pitch in degrees lowers its front."""
    sphere = np.stack([np.sin(_DOWN) * np.cos(_ABOUT), np.sin(_DOWN) * np.sin(_ABOUT), np.cos(_DOWN)], -1)
    return _placed(np.sign(sphere) * np.abs(sphere) ** roundness * radii, centre, pitch)


def _hoop(centre: tuple, radii: tuple, section: tuple, pitch: float = 0, roundness: float = 1) -> np.ndarray:
    """A level ring, with the half width and half height of its section."""
    circle = np.stack([np.cos(_ABOUT), np.sin(_ABOUT)], -1)
    flat = np.sign(circle) * np.abs(circle) ** roundness * (radii + section[0] * np.sin(2 * _DOWN)[..., None])
    return _placed(np.dstack([flat, section[1] * np.cos(2 * _DOWN)]), centre, pitch)


def _tied_hair(rng: Rng, outfit: Outfit, hairdo: Hairdo) -> Iterator[Extra]:
    uniform = rng.uniform
    if hairdo.style == "bun":
        rise = uniform(-0.4, 1.3)
        centre: tuple = (0, -0.04 + 0.115 * np.cos(rise), 1.6 + 0.115 * np.sin(rise))
        yield Extra("head", _blob(centre, (uniform(0.03, 0.055),) * 3), "hair", "hair", hairdo)
    if hairdo.style == "ponytail":
        length = uniform(0.07, 0.19)
        width = uniform(0.02, 0.04)
        for x in (0,) if rng.random() < 0.85 else (-0.085, 0.085):
            centre = (x, 0.08 + 0.1 * length - 0.7 * abs(x), uniform(1.62, 1.68) - length)
            yield Extra("head", _blob(centre, (width, width, length), 0.85, 8), "hair", "hair", hairdo)


def _headwear(rng: Rng, outfit: Outfit, hairdo: Hairdo) -> Iterator[Extra]:
    uniform = rng.uniform
    if not outfit.look.hat:
        return
    brim = uniform(0.13, 0.2)
    peak = (
        _blob((0, -0.13, 1.64), (0.075, 0.085, 0.007), 0.8, 8)
        if rng.random() < 0.85
        else _blob((0, 0.06, 1.63), (0.075, 0.08, 0.007))
    )
    shapes = {
        "cap": [_blob((0, -0.04, 1.655), (0.09, 0.113, 0.065), 0.85, -10), peak],
        "beanie": [
            _blob((0, -0.035, 1.66), (0.088, 0.11, uniform(0.065, 0.09)), 0.9, -15),
            _hoop((0, -0.04, 1.625), (0.082, 0.102), (0.01, 0.022), -15),
        ],
        "hat": [
            _blob((0, -0.04, 1.68), (0.088, 0.108, uniform(0.05, 0.08)), 0.6),
            _blob((0, -0.04, 1.64), (brim, brim + 0.02, 0.008), 1, -6),
        ],
        "visored helmet": [_blob((0, -0.045, 1.595), (0.118, 0.148, 0.145), 0.88)],
        "headset": [
            _hoop((0, -0.035, 1.61), (0.088, 0.108), (0.006, 0.012), 90),
            *(_blob((x, -0.035, 1.57), (0.02, 0.035, 0.044), 0.7) for x in (-0.09, 0.09)),
        ],
    }
    is_helmet = hairdo.headwear == "visored helmet"
    for shape in shapes.get(outfit.look.headwear, []):
        part = "head" if is_helmet else "hair"
        yield Extra("head", shape, part, "headwear", outfit.fabric(outfit.look.hat), 1 if is_helmet else None)
    if is_helmet:
        visor = _blob((0, -0.105, 1.59), (0.108, 0.098, uniform(0.05, 0.07)), 0.85)
        yield Extra("head", visor, "head", "feature", _DARK, 1)


def _glasses(rng: Rng, outfit: Outfit, hairdo: Hairdo) -> Iterator[Extra]:
    if not outfit.look.glasses or hairdo.headwear == "visored helmet":
        return
    colour = _DARK if rng.random() < 0.6 else outfit.any_fabric().colour
    wire = rng.uniform(0.001, 0.003)
    radii = (0.026, rng.uniform(0.014, 0.022))
    roundness = rng.uniform(0.55, 1)
    for x in (-1, 1):
        centre = (0.033 * x, -0.147, 1.586)
        if outfit.look.glasses == "sunglasses":
            yield Extra("head", _blob(centre, (0.03, radii[1] + 0.003, 0.003), 0.6, 90), "head", "feature", _DARK, 1)
        else:
            yield Extra("head", _hoop(centre, radii, (wire, wire), 90, roundness), "head", "feature", colour)
        arm = _blob((0.068 * x, -0.093, 1.595), (wire, 0.056, wire + 0.001), 0.4)
        arm[:, 0] += 0.17 * x * (arm[:, 1] + 0.093)
        yield Extra("head", arm, "head", "feature", colour)


def _neckwear(rng: Rng, outfit: Outfit, hairdo: Hairdo) -> Iterator[Extra]:
    uniform = rng.uniform
    look = outfit.look
    if look.accessory == "scarf":
        scarf = _hoop((0, -0.015, 1.435), (0.068, 0.072), (uniform(0.018, 0.03), uniform(0.025, 0.04)), 18)
        yield Extra("neck", scarf, "torso", "band", outfit.fabric(look.accessory_cloth))
    elif look.top == "hoodie":
        yield Extra("neck", _hoop((0, 0, 1.43), (0.078, 0.085), (0.018, 0.024), 24), "torso", "top", outfit.top)
    if look.top == "hoodie":
        hood = _blob((0, 0.085, 1.39), (0.105, uniform(0.035, 0.06), uniform(0.07, 0.1)), 1, 15)
        yield Extra("chest", hood, "torso", "top", outfit.top)


def _heels(rng: Rng, outfit: Outfit, hairdo: Hairdo) -> Iterator[Extra]:
    if outfit.look.shoes and outfit.look.footwear == "high heels":
        width = rng.uniform(0.006, 0.018)
        for side in ("left", "right"):
            x, y, _ = load_body().joints[JOINT[f"{side}_ankle"]]
            heel = _blob((x, y + 0.035, -0.012), (width, width, 0.045), 0.5)
            yield Extra(f"{side}_ankle", heel, f"{side}_foot", "shoes", outfit.fabric(outfit.look.shoes))


def _prop(rng: Rng, outfit: Outfit, hairdo: Hairdo) -> Iterator[Extra]:
    uniform = rng.uniform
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
    if outfit.look.prop:
        joint, offset, radii, roundness = props[outfit.look.prop]
        yield Extra(joint, _blob(offset, radii, roundness), "object", "object", outfit.fabric(outfit.look.prop_cloth))


_KINDS: tuple[Callable[[Rng, Outfit, Hairdo], Iterator[Extra]], ...] = (
    _prop,
    _headwear,
    _tied_hair,
    _glasses,
    _neckwear,
    _heels,
)


def random_extras(rng: Rng, outfit: Outfit, hairdo: Hairdo) -> list[Extra]:
    """What the look names comes first, in case there is no room for the rest."""
    return [extra for kind in _KINDS for extra in kind(rng, outfit, hairdo)][:SLOTS]
