"""Skin, and the features of the face and hands, painted where the template's geometry has them."""

from functools import cache

import numpy as np

from flex4d.bodies.human import load_body
from flex4d.bodies.human.face import FEATURES
from flex4d.bodies.human.skeleton import ALL_JOINTS, FINGERS, JOINTS
from flex4d.training.synth.paint import Canvas, band, either, ellipse, noise, ramp, shade_of, within
from flex4d.training.synth.wardrobe import SKIN_TONES, Look

Rng = np.random.Generator
_IRISES = ((52, 34, 24), (34, 24, 20), (84, 56, 32), (44, 30, 24), (84, 116, 146), (88, 108, 76))
_LIPSTICKS = ((176, 36, 48), (196, 96, 110), (130, 44, 60), (200, 120, 110))
_INNER_EYE, _OUTER_EYE = FEATURES["left_inner_eye"], FEATURES["left_outer_eye"]
_EYE_X, _EYE_Z = (_INNER_EYE[0] + _OUTER_EYE[0]) / 2, _OUTER_EYE[2] + 0.001
_MOUTH_X, _, _MOUTH_Z = FEATURES["left_mouth_corner"]


def paint_skin(rng: Rng, canvas: Canvas, look: Look, hair: np.ndarray) -> None:
    """The whole bare body. `hair` is the colour of its hair."""
    tone = shade_of(rng, SKIN_TONES[look.skin], 4)
    blotches = (0.004 if look.stylised else rng.uniform(0.008, 0.025)) * noise(rng, canvas.points, 0.05, 5)
    canvas.colours[:] = tone + blotches[:, None] * (tone * np.array([0.6, 1.3, 1.3], np.float32))
    canvas.paint(within(0.007 - np.hypot(canvas.x, canvas.z - 1.02), -canvas.y), 0.6 * tone)
    canvas.gloss[:] = rng.uniform(0.03, 0.3)
    with canvas.only((canvas.z > 1.44) & (canvas.y < -0.03)) as face:
        _complexion(rng, face, look)
        if look.beard:
            _beard(rng, face, look.beard, hair)
        with face.only((face.y < -0.105) & (face.z > 1.565) & (face.z < 1.63)) as eyes:
            _eyes(rng, eyes, look, hair)
        with face.only((face.y < -0.1) & (face.side < 0.04) & (np.abs(face.z - _MOUTH_Z) < 0.02)) as mouth:
            _mouth(rng, mouth, look, tone)
    with canvas.only(canvas.side > 0.66) as hands:
        _hands(rng, hands, look, tone)


def _complexion(rng: Rng, c: Canvas, look: Look) -> None:
    uniform = rng.uniform
    if not look.stylised:
        c.colours *= (1 + uniform(0.004, 0.025) * noise(rng, c.points, 0.005, 10))[:, None]
    blush = uniform(0.85, 0.99)
    c.tint(
        either(ellipse(c.side - 0.045, c.z - 1.553, 0.02, 0.016), c.side - 0.074, -0.15 - c.y),
        (1, blush, blush),
        blur=0.02,
    )
    c.tint(ellipse(c.side - _EYE_X + 0.003, c.z - _EYE_Z, 0.019, 0.013), uniform(0.72, 0.97), blur=0.012)
    c.tint(ellipse(c.side - 0.009, c.z - 1.5425, 0.0055, 0.0028), (0.45, 0.35, 0.35), blur=0.002)
    if not look.stylised and look.figure == "adult":
        depth = 1 - 0.22 * rng.random() ** 2
        fold = band(c.side, 0.021 + 0.07 * np.sqrt((1.549 - c.z).clip(0)), 0.001)
        c.tint(within(fold, band(c.z, 1.53, 0.018)), depth, blur=0.004)
        c.tint(
            within(0.002 * (np.sin(520 * c.z + 9 * np.cos(12 * c.x)) - 0.7), band(c.z, 1.635, 0.016), 0.045 - c.side),
            depth,
            blur=0.002,
        )


def _beard(rng: Rng, c: Canvas, kind: str, hair: np.ndarray) -> None:
    moustache = ellipse(c.x, c.z - 1.533 + 12 * c.x**2, 0.029, rng.uniform(0.005, 0.008))
    goatee = ellipse(c.x, c.z - 1.485, 0.026, 0.024)
    cheeks = np.interp(c.side, (0.025, 0.05, 0.068), (1.525, rng.uniform(1.525, 1.545), 1.575)) - c.z
    jaw = within(cheeks, c.z - 1.455 - 0.9 * (c.y + 0.1).clip(0), -0.055 - c.y)
    shape = {"a moustache": moustache, "a goatee": either(moustache, goatee)}.get(kind, either(moustache, jaw))
    density = rng.uniform(0.15, 0.45) if kind == "stubble" else rng.uniform(0.7, 1)
    opacity = (density * (1 + 0.18 * noise(rng, c.points, (0.003, 0.003, 0.007), 14))).clip(0, 1)
    c.paint(shape, 0.8 * hair, "feature", opacity=opacity, blur=0.007, gloss=0)


def _eyes(rng: Rng, c: Canvas, look: Look, hair: np.ndarray) -> None:
    uniform = rng.uniform
    size = uniform(1, 1.6) if look.stylised else 1
    width, height = 0.0125 * size, uniform(0.004, 0.0052) * size**2
    u, v = c.side - _EYE_X, c.z - _EYE_Z
    opening = within(height * (1 - (u / width) ** 2) - np.abs(v), 0.003 + width - np.abs(u))
    if look.make_up:
        c.tint(
            ellipse(u - 0.002, v - 0.005, 0.016, 0.007), tuple(uniform(0.6, 0.9) * uniform(0.88, 1.1, 3)), blur=0.005
        )
    c.tint(within(band(opening, -0.0045, 0.0005), v, width - np.abs(u)), uniform(0.65, 0.95))
    lashes = uniform(0.0015, 0.0028) if look.make_up or look.stylised else uniform(0.0008, 0.0016)
    c.paint(opening + lashes * ramp(v, -0.003, 0.001), (30, 22, 20), "feature", opacity=uniform(0.75, 1))
    if not (look.stylised and rng.random() < 0.25):  # or else the eyes are dark dots
        c.paint(opening - 0.0005, np.array([226, 216, 210]) * uniform(0.7, 1.08), gloss=0.3)
        gaze = rng.normal(0, (0.002, 0.0008))
        radius = np.hypot(c.x - np.sign(c.x) * _EYE_X - gaze[0], v - 0.0005 - gaze[1])
        c.paint(within(opening, 0.0058 * size - radius), _IRISES[rng.integers(len(_IRISES))])
        c.paint(within(opening, 0.0025 * size - radius), (12, 10, 10))
        c.tint(within(opening, v - 0.5 * height), 0.65, blur=0.002)
    along = (c.side - 0.011) / uniform(0.04, 0.048)
    middle = (
        uniform(1.601, 1.607)
        + 0.006 * (size - 1)
        + uniform(0.002, 0.007) * np.sin(2.9 * along)
        + rng.normal(0, 0.002) * along
    )
    brow = within(band(c.z, middle, uniform(0.002, 0.005) * (1.15 - 0.8 * along**2)), band(along, 0.5, 0.5) * 0.04)
    c.paint(brow, uniform(0.45, 0.85) * hair, "feature", opacity=uniform(0.55, 1), blur=0.002, gloss=0)


def _mouth(rng: Rng, c: Canvas, look: Look, tone: np.ndarray) -> None:
    uniform = rng.uniform
    v = c.z - _MOUTH_Z
    taper = 1 - (c.x / (_MOUTH_X + 0.002)) ** 2
    upper = uniform(0.006, 0.0095) * taper - 0.0015 * ramp(c.side, 0.005, 0)
    lips = within(upper - v, v + uniform(0.008, 0.0115) * taper)
    colour = tone * (uniform(0.8, 0.92), *[uniform(0.6, 0.78)] * 2) + (0, 0, 6)
    if look.make_up and rng.random() < 0.7:
        colour = shade_of(rng, _LIPSTICKS[rng.integers(len(_LIPSTICKS))])
    c.paint(lips, colour, "feature", blur=0.002, gloss=uniform(0.1, 0.5))
    c.paint(within(0.0007 - np.abs(v), _MOUTH_X + 0.001 - c.side), 0.3 * colour, blur=0.001)
    if rng.random() < 0.4:
        teeth = within(band(v, 0, uniform(0.001, 0.003) * taper), 0.018 - c.side)
        c.paint(teeth, np.array([228, 218, 202]) * uniform(0.75, 1.05))
    behind_lips = within(c.y + 0.1405 - 14 * c.x**2, 0.004 - np.abs(v), _MOUTH_X - c.side)
    c.paint(behind_lips, (48, 18, 20), "feature")


@cache
def _fingers() -> tuple[np.ndarray, np.ndarray]:
    """In the T-pose, the left fingers' joints (15, 3) and their tips (5, 3)."""
    body = load_body()
    joints = body.skeleton(body.joints).pose(np.tile(np.eye(3), (len(ALL_JOINTS), 1, 1)), body.joints[0]).joints
    rows = len(JOINTS) + np.arange(3 * len(FINGERS))
    tips = []
    for last in rows[2::3]:
        own = body.t_pose[body.weights[:, last] > 0.5]
        tips.append(own[np.linalg.norm(own - joints[last], axis=1).argmax()])
    return joints[rows].astype(np.float32), np.array(tips)


def _hands(rng: Rng, c: Canvas, look: Look, tone: np.ndarray) -> None:
    joints, tips = _fingers()
    points = np.stack([c.side, c.y, c.z], 1)
    nearest = ((joints**2).sum(1) - 2 * points @ joints.T).argmin(1)
    offsets = points - joints[nearest]
    directions = tips[nearest // 3] - joints[nearest // 3 * 3]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    along = (offsets * directions).sum(1)
    above = offsets[:, 2] - along.clip(0) * directions[:, 2]
    c.paint(-above - 0.003, 0.6 * tone + (88, 64, 56), opacity=0.8 * ramp(c.side, 0.67, 0.7), blur=0.008)
    creases = within(0.001 - np.abs(along), 0.018 * (nearest % 3 > 0) - np.linalg.norm(offsets, axis=1))
    c.tint(creases, rng.uniform(0.7, 0.92), blur=0.003)
    nail = 0.55 * tone + (104, 84, 82)
    if look.make_up and rng.random() < 0.4:
        nail = shade_of(rng, _LIPSTICKS[rng.integers(len(_LIPSTICKS))], 25)
    from_nail = points - tips[nearest // 3] + 0.006 * directions - (0, 0, 0.005)
    c.paint(0.007 - np.linalg.norm(from_nail, axis=1), nail, gloss=0.5)
