"""How a quadruped carries its head, tail and ears."""

import numpy as np

from flex4d.bodies.anatomy import MIRROR
from flex4d.bodies.quadruped.skeleton import ANATOMY
from flex4d.training.synth.habits import Habits
from flex4d.training.synth.poser import JOINT, SIDES, SPINE, Poser, side_view
from flex4d.training.synth.wardrobe import pick

NECK = [JOINT[name] for name in ("neck", "nape", "head")]
TAIL = [JOINT[f"tail{index}"] for index in (1, 2, 3, 4)]
EARS = [JOINT["left_ear"], JOINT["right_ear"]]

# Degrees, least and most: the first segment's rise above level, and the bend at each of the other three joints.
_TAILS = {
    "hanging": ((-70, -35), (-25, -5), (-10, 5), (-8, 15)),
    "low": ((-60, -25), (-15, 10), (0, 35), (5, 50)),
    "out": ((-25, 15), (-15, 10), (-12, 12), (-12, 15)),
    "raised": ((15, 60), (-25, 25), (-25, 25), (-25, 30)),
    "upright": ((55, 85), (0, 25), (-12, 12), (-40, 45)),
    "curled": ((50, 85), (30, 65), (35, 70), (30, 70)),
}
# Degrees, least and most, of the left ear: forwards, outwards and its swivel.
_EARS = {
    "up": ((-12, 22), (-10, 18), (-20, 25)),
    "back": ((-55, -20), (0, 35), (0, 45)),
    "out": ((-20, 15), (25, 65), (-15, 30)),
    "flopped": ((-10, 35), (80, 125), (-15, 15)),
}
_UPRIGHT_EAR = 0.4  # radians outwards
_EAR_ODDS = {"up": 7.0, "back": 1.5, "out": 1.5}


def wander(rng: np.random.Generator, times: np.ndarray, *shape: int, hertz: float = 0.3) -> np.ndarray:
    """Smooth noise (T, *shape) of unit variance."""
    rates = 2 * np.pi * hertz * rng.uniform(0.3, 1.7, (*shape, 3))
    return np.sqrt(2 / 3) * np.sin(np.multiply.outer(times, rates) + rng.uniform(0, 2 * np.pi, rates.shape)).sum(-1)


def look_about(rng: np.random.Generator, poser: Poser, times: np.ndarray, freedom: float, droop: float = 0.08) -> None:
    """Carry the head anywhere from low to high, and turn it. `freedom` is 1 at leisure, and less at speed.

    `droop` is the neck's mean angle below its rest.
    """
    lean = _pitch(poser, SPINE[-1])
    lowered, nod, turn, tilt = (0.85 * rng.normal(size=4) + 0.5 * wander(rng, times, 4)).T
    lowered = droop + 0.33 * lowered
    turn = freedom * (0.35 * turn + (rng.random() < 0.3) * rng.choice(SIDES) * rng.uniform(0.6, 1.6))
    neck = lowered - 0.5 * lean
    poser.turns[:, NECK, 0] += np.c_[0.8 * neck, 0.2 * neck, 0.22 * nod - 0.65 * lowered - 0.45 * lean]
    poser.turns[:, NECK[-1], 1] += 0.12 * freedom * tilt
    # About the vertical, as each joint sees it, so that the eyes stay level.
    pitches = lean[:, None] + poser.turns[:, NECK, 0].cumsum(1) - poser.turns[:, NECK, 0] / 2
    shares = turn[:, None] * rng.dirichlet((8, 9, 10))
    poser.turns[:, NECK, 1] += shares * np.sin(pitches)
    poser.turns[:, NECK, 2] += shares * np.cos(pitches)


def lower_head(rng: np.random.Generator, poser: Poser, times: np.ndarray, slope: float, face: float) -> None:
    """Slope the neck and the face below level by these angles, however the animal holds them at rest."""
    base, head = poser.rest[NECK[0]], poser.rest[NECK[-1]]
    at_rest = np.angle(1j * side_view(np.array([head - base, poser.landmarks["nose"] - head])))
    neck = slope - at_rest[0] - _pitch(poser, SPINE[-1])
    nod = np.full_like(neck, face - slope - at_rest[1] + at_rest[0])
    poser.turns[:, NECK, 0] += np.c_[0.9 * neck, 0.2 * neck, nod - 0.1 * neck]
    poser.turns[:, NECK, 2] += 0.1 * wander(rng, times, 1)


def carry_tail(rng: np.random.Generator, poser: Poser, times: np.ndarray, style: str) -> None:
    wanted = np.radians(rng.uniform(*np.transpose(_TAILS[style])))
    slopes = np.angle(-1j * side_view(np.diff(poser.rest[TAIL], axis=0)))
    at_rest = np.diff(slopes, prepend=0, append=slopes[-1])
    poser.turns[:, TAIL, 0] += wanted - at_rest + 0.08 * wander(rng, times, 4, hertz=0.5)
    poser.turns[:, TAIL[0], 0] -= _pitch(poser, 0)
    wags = rng.random() < 0.25
    hertz, sweep = (rng.uniform(1.5, 3), rng.uniform(0.15, 0.4)) if wags else (rng.uniform(0.3, 1), rng.uniform(0, 0.2))
    wave = np.sin(2 * np.pi * (hertz * times[:, None] + rng.random()) - 0.6 * np.arange(4))
    poser.turns[:, TAIL, 2] += sweep * wave + rng.normal(0, 0.1)


def rest_tail(rng: np.random.Generator, poser: Poser, times: np.ndarray) -> None:
    """Let the tail fall to the floor, curved to one side."""
    poser.turns[:, TAIL[0], 0] -= _pitch(poser, 0)
    poser.turns[:, TAIL, 2] += rng.uniform(-0.7, 0.7) + 0.08 * wander(rng, times, 4)
    for joint, drop in zip(TAIL, (0.4, 0.6, 0.6, 0.6), strict=True):
        poser.swing_clear(joint, [joint], drop=drop)


def carry_ears(rng: np.random.Generator, poser: Poser, times: np.ndarray, habits: Habits) -> None:
    style = "flopped" if rng.random() < habits.floppy_ears else pick(rng, _EAR_ODDS)
    ears = np.radians(rng.uniform(*np.transpose(_EARS[style]))) + 0.1 * wander(rng, times, 2, 3, hertz=0.6)
    out, _, up = poser.landmarks["left_ear_tip"] - poser.rest[EARS[0]]
    if style in ("out", "flopped"):  # less for ears that already stand out at rest
        ears[..., 1] -= max(np.arctan2(out, up) - _UPRIGHT_EAR, 0)
    poser.turns[:, EARS] += ears * [np.ones(3), MIRROR]


def _pitch(poser: Poser, joint: int) -> np.ndarray:
    """(T,) how far a joint of the trunk is tipped forwards."""
    return poser.turns[:, ANATOMY.ancestors[joint] > 0, 0].sum(1)
