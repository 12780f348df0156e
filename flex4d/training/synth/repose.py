"""A quadruped at rest on the floor: sitting and lying."""

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.training.synth.carriage import NECK, look_about, lower_head, wander
from flex4d.training.synth.footfall import dangle_forelegs, stance
from flex4d.training.synth.poser import COLLARS, FORE, HIND, LEGS, SIDES, SPINE, Poser, about

_FLAT = 1.53  # radians from hanging, of a bone that lies on the floor
_LIMB_RADIUS = 0.035  # in the template's units
_GIRDLE_SKINS = ([*SPINE[1:], *COLLARS], [0, SPINE[0]])


def sit(rng: np.random.Generator, poser: Poser, times: np.ndarray, *, begs: bool) -> None:
    poser.turns[:, SPINE, 0] += rng.uniform(0.03, 0.2) * np.array([1.4, 1, 0.3])
    poser.turns[:, SPINE, 2] += rng.normal(0, 0.05)
    poser.turns[:, COLLARS, 0] += 0.25
    footing = stance(rng, poser, times)
    heights = np.tile(0.3 * poser.heights, (len(times), 1))
    rise = poser.length * (rng.uniform(0.9, 0.97) if begs else rng.uniform(0.72, 0.88))
    for _ in range(2):
        heights[:, FORE] = np.minimum(heights[:, HIND] + rise, np.inf if begs else 1.05 * poser.heights[FORE])
        poser.place_trunk(heights)
        heights[:, HIND] -= poser.lowest(_GIRDLE_SKINS[HIND])
    poser.place_trunk(heights)
    if begs:
        dangle_forelegs(rng, poser, times)
    else:
        shoulders = poser.bones().joints[0, LEGS[FORE, 0], 1].mean()
        steps = 0.4 * footing.steps[:, FORE]
        steps[..., 1] += shoulders - poser.paws[FORE, 0, 1] + rng.uniform(-0.05, 0.12) * poser.heights[FORE]
        flat = footing.pitch[:, FORE]
        targets = poser.paw_targets(FORE, steps, flat)
        heights[:, FORE] -= poser.shortfall(targets[:, None])[:, FORE].max(1)
        poser.place_trunk(heights)
        poser.reach(FORE, targets, flat, flat, footing.yaw[:, FORE])
    _fold_hind_legs(rng, poser, shin=rng.uniform(0.85, 1.1))
    look_about(rng, poser, times, 1)


def lie(rng: np.random.Generator, poser: Poser, times: np.ndarray, *, kneels: bool, curled: bool) -> None:
    """On the breastbone, perhaps with the hips rolled to one side."""
    side = rng.choice(SIDES)
    poser.turns[:, SPINE, 2] += side * (rng.uniform(0.3, 0.43) if curled else rng.uniform(0, 0.18))
    heights = np.tile(0.4 * poser.heights, (len(times), 1))
    for _ in range(2):
        poser.place_trunk(heights)
        heights -= np.stack([poser.lowest(skin) for skin in _GIRDLE_SKINS], 1)
    poser.place_trunk(heights)
    poser.pelvis[:, 2] -= poser.lowest([0, *SPINE, *COLLARS])
    _fold_hind_legs(rng, poser, shin=rng.uniform(1.2, 1.4))
    _fold_forelegs(rng, poser, tucked=rng.random(2) < 0.85 if kneels else np.full(2, rng.random() < 0.15))
    if curled or rng.random() < 0.15:
        lower_head(rng, poser, times, rng.uniform(0.2, 0.6), rng.uniform(0.2, 0.5))
        poser.turns[:, NECK, 2] += side * rng.uniform(0.4, 0.7) * curled
    else:
        look_about(rng, poser, times, 1, droop=-0.25)


def lie_on_side(rng: np.random.Generator, poser: Poser, times: np.ndarray) -> None:
    poser.turns[:, SPINE, 0] += rng.uniform(-0.05, 0.25)
    bends = rng.uniform(0, 1, (2, 2)) + 0.03 * wander(rng, times, 2, 2)
    poser.turns[:, LEGS, 0] += bends[:, :, None] * np.array([[0.3, -0.8, 1, 0.4], [-0.6, 0.6, -0.5, 0.5]])[..., None]
    poser.turns[:, LEGS[:, 0], 0] += rng.normal(-0.15, 0.25, (2, 2))
    lower_head(rng, poser, times, rng.uniform(-0.6, 0.2), rng.uniform(0, 0.8))
    roll = about(1, np.array(rng.choice(SIDES) * rng.uniform(1.35, 1.57)))
    level = about(0, -0.6 * poser.turns[:, SPINE, 0].sum(1))
    poser.turns[:, 0] = Rotation.from_matrix(roll @ level).as_rotvec()
    poser.pelvis[:, 2] -= poser.lowest([0, *SPINE, *COLLARS, *LEGS[:, 0].ravel()])
    for leg in LEGS.swapaxes(1, 2).reshape(4, 4):
        poser.swing_clear(leg[0], leg[2:], drop=0.35)
    poser.swing_clear(NECK[0], NECK[1:], drop=0.5 * (rng.random() < 0.7))


def _fold_hind_legs(rng: np.random.Generator, poser: Poser, shin: float) -> None:
    """The knees go forwards beside the belly, and the feet lie flat."""
    hips = poser.bones().joints[:, LEGS[HIND, 0], 2]
    thigh_length, shin_length, _ = np.abs(poser.links[HIND])
    thigh = np.arccos(((hips - _LIMB_RADIUS - shin_length * np.cos(shin)) / thigh_length).clip(-0.5, 0.9))
    shins = np.arccos(((hips - _LIMB_RADIUS - thigh_length * np.cos(thigh)) / shin_length).clip(0, 1))
    poser.aim(HIND, np.stack([-thigh, shins, np.full_like(thigh, -_FLAT)], 1))
    poser.turns[:, LEGS[HIND, 0], 1:] += rng.uniform(0.05, 0.3) * np.outer(SIDES, (-0.7, 0.7))
    poser.turns[:, LEGS[HIND, 3], 0] = 0.8 * (_FLAT + np.angle(poser.links[HIND, 2]))
    for leg in LEGS[HIND].T:
        poser.swing_clear(leg[2], leg[3:], drop=0.3)


def _fold_forelegs(rng: np.random.Generator, poser: Poser, tucked: np.ndarray) -> None:
    """The forearms go forwards, and each hand goes on forwards or is `tucked` back under its forearm."""
    shoulders = poser.bones().joints[:, LEGS[FORE, 0], 2]
    arm_length, forearm_length, _ = np.abs(poser.links[FORE])
    drop = shoulders - _LIMB_RADIUS
    arm = np.arccos(((drop - 0.35 * forearm_length * tucked) / arm_length).clip(0.45, 0.97))
    forearm = np.arccos(((drop - arm_length * np.cos(arm)) / forearm_length).clip(-0.2, 1))
    poser.aim(FORE, np.stack([arm, -forearm, np.zeros_like(arm) + np.where(tucked, _FLAT, -_FLAT)], 1))
    poser.turns[:, LEGS[FORE, 0], 2] += rng.normal(0, 0.1, 2)
    poser.turns[:, LEGS[FORE, 3], 0] = np.where(tucked, 0.6, 0.8 * (_FLAT + np.angle(poser.links[FORE, 2])))
    for leg in LEGS[FORE].T:
        poser.swing_clear(leg[1], leg[2:])
