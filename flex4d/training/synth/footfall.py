"""A quadruped on its feet: the footfalls of its gaits, and the ways in which it stands."""

from dataclasses import dataclass

import numpy as np

from flex4d.training.synth.carriage import NECK, wander
from flex4d.training.synth.poser import COLLARS, FORE, HIND, LEGS, SIDES, SPINE, Poser, about


@dataclass(frozen=True)
class Pattern:
    """A gait. Lengths are shares of the leg's height, and pairs are the least and the most."""

    footfalls: tuple[float, float, float, float]  # phases: left fore, right fore, left hind, right hind
    duty: tuple[float, float]  # the share of a stride for which a paw is down
    step: tuple[float, float]  # how far the body travels over a planted paw
    lift: tuple[float, float]
    hertz: float
    leap: float = 0  # how far a girdle rises while both of its paws are up
    flexion: float = 0  # radians, at each joint of the spine


PATTERNS = {
    "walking": Pattern((0.2, 0.7, 0, 0.5), (0.58, 0.72), (0.55, 1.0), (0.06, 0.17), 1.1),
    "trotting": Pattern((0.5, 0, 0, 0.5), (0.38, 0.52), (0.55, 0.95), (0.14, 0.3), 1.9),
    "pacing": Pattern((0.07, 0.57, 0, 0.5), (0.48, 0.66), (0.55, 0.95), (0.07, 0.2), 1.3),
    "cantering": Pattern((0.27, 0.52, 0, 0.25), (0.34, 0.44), (0.7, 0.95), (0.16, 0.3), 1.7, 0.1, 0.05),
    "galloping": Pattern((0.45, 0.6, 0, 0.12), (0.2, 0.3), (0.8, 1.05), (0.25, 0.45), 2.2, 0.1, 0.13),
    "bounding": Pattern((0.5, 0.56, 0, 0.02), (0.22, 0.32), (0.7, 1.0), (0.25, 0.42), 2.1, 0.2, 0.16),
    "jumping": Pattern((0.68, 0.72, 0, 0.01), (0.18, 0.24), (0.6, 0.85), (0.3, 0.45), 1.0, 0.6, 0.1),
}
_TOE_OFF = 0.3  # the share of the stance for which the heel rises
_SCAPULA_SWING = 0.55  # of the foreleg's


@dataclass
class Footing:
    """Where the paws are, (T, girdle, side), as changes from standing square."""

    steps: np.ndarray  # (T, 2, 2, 3)
    fold: np.ndarray  # of the carpus or the hock
    pitch: np.ndarray
    yaw: np.ndarray
    load: np.ndarray  # 1 where the paw must reach its place, and 0 where it may fall short


def path(distance: np.ndarray, curvature: float) -> tuple[np.ndarray, np.ndarray]:
    """The position (..., 3) and heading after a distance along an arc that starts towards -Y."""
    heading = curvature * distance
    chord = distance * np.sinc(heading / (2 * np.pi))
    return chord[..., None] * np.stack([np.sin(heading / 2), -np.cos(heading / 2), 0 * heading], -1), heading


def travel(rng: np.random.Generator, poser: Poser, times: np.ndarray, action: str) -> tuple[np.ndarray, np.ndarray]:
    """Stride on the spot, and return the positions and headings that keep the planted paws still."""
    pattern = PATTERNS[action]
    vigour = rng.uniform(1.1, 1.6) if rng.random() < 0.25 else 1  # as an animator would exaggerate it
    height = poser.heights.mean()
    wheelbase = poser.paws[HIND, 0, 1] - poser.paws[FORE, 0, 1]
    duty = rng.uniform(*pattern.duty)
    stride = min(rng.uniform(*pattern.step) * vigour**0.4 * height, 1.05 * wheelbase) / duty
    footfalls = np.reshape(pattern.footfalls, (2, 2)) + np.array([[rng.normal(0, 0.025)], [0]])
    if action == "galloping" and rng.random() < 0.5:  # rotary, not transverse
        footfalls[FORE] = footfalls[FORE, ::-1]
    footfalls = footfalls[:, :: rng.choice(SIDES)]
    start = rng.random()
    strides = pattern.hertz * rng.uniform(0.8, 1.2) * times
    phase = ((start + strides)[:, None, None] - footfalls) % 1
    swing = ((phase - duty) / (1 - duty)).clip(0)
    curvature = rng.normal(0, 0.3) * (rng.random() < 0.4) / max(wheelbase, 0.6 * stride)

    # Each paw stays where it would stand square at the middle of its stance.
    ahead = stride * (duty / 2 - phase + _ease(swing))
    shift, yaw = path(ahead, curvature)
    squares = poser.paws * (rng.uniform(0.45, 1.1), 1, 1)
    squares[..., 1] += height * rng.normal((-0.03, -0.09), 0.04)[:, None]
    steps = shift + (about(2, yaw) @ squares[..., None])[..., 0] - poser.paws
    arc = np.sin(np.pi * swing)
    lift = vigour * rng.uniform(*pattern.lift) * np.array([[1], [rng.uniform(0.6, 0.95)]])
    lift = np.minimum(lift, 0.45)
    steps[..., 2] = poser.heights[:, None] * lift * arc ** (0.7 if pattern.leap else 1.2)
    early = np.sin(np.pi * _ease(swing) ** 0.7) ** 1.5
    heel = _ease((phase / duty - 1) / _TOE_OFF + 1) * (1 - _ease(swing / 0.85))
    fold = early * np.minimum([[0.55], [0.0]] + lift * [[3.8], [0.8]], 2) * rng.uniform(0.75, 1.15)
    pitch = heel * rng.uniform(0.4, 0.9) + early * [[0.4], [0.5]] + fold * [[0.7], [0]]

    # A girdle's phase runs from its first footfall, and it is in the air once its second paw has left.
    support = duty + np.ptp(footfalls, axis=1)
    girdle_phase = ((start + strides)[:, None] - footfalls.min(1)) % 1
    rise = np.zeros_like(girdle_phase)
    if pattern.leap:
        flight = ((girdle_phase - support) / (1 - support)).clip(0)
        rise = pattern.leap * rng.uniform(0.6, 1.3) * height * np.sin(np.pi * flight) ** 1.5
        steps[..., 2] += rise[..., None]
    bounce = np.cos(4 * np.pi * (phase[..., 0] - duty / 2)) * (0.008 if duty > 0.55 else -0.02) * vigour
    heights = poser.heights * (rng.uniform(0.92, 0.99) + bounce * (not pattern.leap)) + rise

    cycle = 2 * np.pi * phase[:, HIND, 0]
    sway = (not pattern.leap) * vigour * rng.uniform(0.01, 0.06)
    gathered = np.cos(2 * np.pi * girdle_phase[:, HIND] + 0.4) + 0.3
    poser.turns[:, SPINE, 0] += pattern.flexion * rng.uniform(0.4, 1.4) * gathered[:, None]
    poser.turns[:, SPINE, 2] += (curvature * wheelbase / 4 + sway * np.cos(cycle))[:, None]
    poser.turns[:, NECK[0], 0] += 0.04 * vigour * np.cos(4 * np.pi * phase[:, FORE, 0] - 2) * (not pattern.leap)
    poser.turns[:, NECK[0], 2] += curvature * wheelbase / 2 - sway * np.cos(cycle)
    footing = Footing(steps, fold, pitch, yaw, 1 - _ease(arc / 0.6))
    stand_on(poser, footing, heights, roll=sway * np.sin(cycle))
    return path(stride * strides, curvature)


def stance(rng: np.random.Generator, poser: Poser, times: np.ndarray, *, lifts: bool = False) -> Footing:
    """Planted paws, square or staggered. If it `lifts` one, it holds that up."""
    shape = (len(times), 2, 2)
    stagger = rng.normal(0, 0.16 * rng.random() ** 0.5, (2, 1)) * SIDES + rng.normal(0, 0.06, (2, 1))
    steps = np.zeros((*shape, 3))
    steps[..., 0] = rng.normal(0.01, 0.035, (2, 1)) * SIDES * poser.heights[:, None]
    steps[..., 1] = stagger * poser.heights[:, None]
    raised = np.zeros(shape)
    if lifts:
        girdle = FORE if rng.random() < 0.7 else HIND
        raised[:, girdle, rng.integers(2)] = _ease(rng.uniform(0.4, 1) + 0.2 * wander(rng, times))
        steps[..., 1:] += raised[..., None] * poser.heights[girdle] * rng.uniform((-0.35, 0.15), (0.05, 0.35))
    fold = raised * [[rng.uniform(0.9, 1.9)], [0.2]]
    yaw = np.broadcast_to(rng.normal(0.04, 0.07, (2, 2)) * SIDES, shape)
    return Footing(steps, fold, raised * [[1.6], [0.9]], yaw, 1 - raised)


def stand_on(
    poser: Poser,
    footing: Footing,
    heights: np.ndarray,
    roll: np.ndarray | float = 0,
    girdles: tuple[int, ...] = (FORE, HIND),
) -> None:
    """Hold the shoulders and hips at heights (T, girdle), or lower if the legs need it, and put the paws in place."""
    targets = np.stack([poser.paw_targets(g, footing.steps[:, g], footing.pitch[:, g]) for g in (FORE, HIND)], 1)
    swing = np.arctan2(footing.steps[:, FORE, :, 1], poser.heights[FORE])
    poser.turns[:, COLLARS, 0] += _SCAPULA_SWING * swing
    poser.place_trunk(heights, roll)
    drop = (poser.shortfall(targets) * footing.load).max(2) * np.isin((FORE, HIND), girdles)
    poser.place_trunk(heights - drop, roll)
    for girdle in girdles:
        poser.reach(
            girdle, targets[:, girdle], footing.fold[:, girdle], footing.pitch[:, girdle], footing.yaw[:, girdle]
        )


def stand(rng: np.random.Generator, poser: Poser, times: np.ndarray, action: str) -> None:
    """Stay in one place on all four legs, or on the hind ones, and shift the weight."""
    footing = stance(rng, poser, times, lifts=action == "standing" and rng.random() < 0.2)
    shares = rng.uniform(0.95, 1.01, 2)
    girdles: tuple[int, ...] = (FORE, HIND)
    poser.turns[:, SPINE, 2] += rng.normal(0, 0.08)
    if action in ("grazing", "sniffing"):
        shares[FORE] = rng.uniform(0.85, 0.97)
        poser.turns[:, SPINE, 0] += rng.uniform(0, 0.08)
    elif action == "crouching":
        shares = rng.uniform(0.58, 0.8) + rng.uniform(-0.06, 0.06, 2)
    elif action == "stretching":
        shares[FORE] = rng.uniform(0.42, 0.6)
        footing.steps[:, FORE, :, 1] = -poser.heights[FORE] * rng.uniform(0.4, 0.6)
        poser.turns[:, SPINE, 0] -= rng.uniform(0.03, 0.15)
    elif action == "rearing":
        girdles = (HIND,)
        shares = np.array([1, rng.uniform(0.8, 0.95)])
        footing.steps[:, HIND, :, 1] -= 0.22 * poser.heights[HIND]
    heights = poser.heights * (shares + 0.006 * wander(rng, times, 2))
    if action == "rearing":
        heights[:, FORE] = heights[:, HIND] + poser.length * np.sin(rng.uniform(0.5, 1.1) + 0.08 * wander(rng, times))
    sway = 0.025 * poser.heights.mean() * wander(rng, times, 3) * (1, 1, 0)
    footing.steps -= sway[:, None, None]
    stand_on(poser, footing, heights, 0.03 * wander(rng, times), girdles)
    poser.pelvis += sway
    if action == "rearing":
        dangle_forelegs(rng, poser, times)


def dangle_forelegs(rng: np.random.Generator, poser: Poser, times: np.ndarray) -> None:
    angles = rng.uniform((-0.7, -1.9, -0.3), (0.2, -1.1, 0.4))[:, None] + 0.25 * wander(rng, times, 1, 2, hertz=0.8)
    poser.turns[:, COLLARS, 0] = 0
    poser.aim(FORE, angles)
    poser.turns[:, LEGS[FORE, 3], 0] = rng.uniform(0.3, 1)


def _ease(fraction: np.ndarray) -> np.ndarray:
    fraction = fraction.clip(0, 1)
    return fraction * fraction * (3 - 2 * fraction)
