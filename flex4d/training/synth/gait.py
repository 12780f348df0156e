"""How a synthetic animal moves: one random action, worked out for its own proportions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flex4d.training.synth.carriage import (
    EARS,
    NECK,
    TAIL,
    carry_ears,
    carry_tail,
    look_about,
    lower_head,
    rest_tail,
    wander,
)
from flex4d.training.synth.footfall import PATTERNS, stand, travel
from flex4d.training.synth.habits import habits_of
from flex4d.training.synth.poser import JOINT, LEGS, Poser, about, matrices
from flex4d.training.synth.repose import lie, lie_on_side, sit
from flex4d.training.synth.wardrobe import pick

_NOISE = 0.035  # radians, on every joint
_LEG_NOISE = (1, 0.7, 1.5)  # as shares of that, about each axis


@dataclass(frozen=True)
class Gait:
    rotations: np.ndarray  # (T, J, 3, 3) each relative to its parent
    pelvis: np.ndarray  # (T, 3) over the floor z = 0, setting out from the origin towards -Y
    action: str
    travel: np.ndarray  # (T, 3) the part of the pelvis's motion that a treadmill would take away


def random_gait(
    rng: np.random.Generator,
    species: str,
    rest_joints: np.ndarray,
    rest_vertices: np.ndarray,
    times: Sequence[float] | np.ndarray,
    action: str | None = None,
) -> Gait:
    """An action at the times in seconds, from a random phase. By default it is a random one of the species' own."""
    times = np.asarray(times, float)
    habits = habits_of(species)
    action = action or pick(rng, habits.actions)
    noise = _NOISE * rng.uniform(0.3, 1.5) * wander(rng, times, len(JOINT), 3)
    noise[:, LEGS] *= _LEG_NOISE
    poser = Poser(rest_joints, rest_vertices, noise)
    position, heading = np.zeros((len(times), 3)), np.zeros(len(times))
    if action in PATTERNS:
        position, heading = travel(rng, poser, times, action)
        look_about(rng, poser, times, 0.7 if action == "walking" else 0.35)
    elif action in ("sitting", "begging"):
        sit(rng, poser, times, begs=action == "begging")
    elif action in ("lying", "lying curled up"):
        lie(rng, poser, times, kneels=habits.kneels, curled=action != "lying")
    elif action == "lying on its side":
        lie_on_side(rng, poser, times)
    else:
        stand(rng, poser, times, action)
        if action in ("grazing", "sniffing"):
            lower_head(rng, poser, times, rng.uniform(0.6, 1.1), rng.uniform(1, 1.45))
        else:
            look_about(rng, poser, times, 1)
    carry_ears(rng, poser, times, habits)
    if action.startswith(("sitting", "begging", "lying")) and (action != "sitting" or rng.random() < 0.7):
        rest_tail(rng, poser, times)
    else:
        carry_tail(rng, poser, times, pick(rng, habits.tails))
    _keep_above_floor(poser, may_fly=action in PATTERNS)

    rotations = matrices(poser.turns)
    turn = about(2, heading)
    rotations[:, 0] = turn @ rotations[:, 0]
    pelvis = position + (turn @ poser.pelvis[..., None])[..., 0]
    return Gait(rotations, pelvis - pelvis[0] * (1, 1, 0), action, position)


def _keep_above_floor(poser: Poser, *, may_fly: bool) -> None:
    bearing = np.setdiff1d(np.arange(len(JOINT)), [*NECK[1:], *EARS, *TAIL])
    gap = poser.lowest(bearing)
    poser.pelvis[:, 2] -= np.minimum(gap, 0) if may_fly else gap
    if poser.lowest([*NECK[1:], *EARS, *TAIL]).min() < 0:
        poser.swing_clear(NECK[0], [*NECK[1:], *EARS])
        for joint in TAIL:
            poser.swing_clear(joint, [joint])
        poser.pelvis[:, 2] -= np.minimum(poser.lowest([*NECK[1:], TAIL[-1]]), 0)
