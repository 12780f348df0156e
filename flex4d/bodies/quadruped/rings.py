"""From an animal's proportions to its joints, and to the rings of points that its skin is stretched over.

Everything is drawn from the side, where a point is a complex number: forward from the hip, and up from the floor. Each
value is an array (N,) over individuals. Only the left legs and the left ear are drawn.
"""

from dataclasses import dataclass

import numpy as np

from flex4d.bodies.quadruped.species import Proportions

AROUND_BODY, AROUND_LEG, AROUND_EAR, AROUND_TAIL = 16, 10, 6, 6
EAR_ROOT = np.s_[21:23, 1:4]
FORE_ROOT = np.s_[10:14, 5:8]
HIND_ROOT = np.s_[1:5, 5:8]
"""The patches of the body's rings that the other tubes grow from."""

_WITHERS = 100
_TAIL_SLOPE = np.radians(25)
_LEAST_LEG = 22  # from the floor to the trunk


@dataclass(frozen=True)
class Part:
    rings: np.ndarray  # (N, rings, around, 3)
    joints: dict[str, np.ndarray]  # (N, 3)


def draw_parts(p: Proportions) -> dict[str, Part]:
    """The body from the rump to the nose, the tail, and the left ear and legs, in the units of the proportions."""
    p = p | {
        "trunk_chest_depth": np.minimum(p["trunk_chest_depth"], _WITHERS - _LEAST_LEG),
        "trunk_waist_depth": np.minimum(p["trunk_waist_depth"], _WITHERS - _LEAST_LEG),
        "trunk_rump_depth": np.minimum(p["trunk_rump_depth"], p["trunk_croup"] - _LEAST_LEG),
    }
    p |= {name: np.maximum(p[name], 1.15 * p["fore_cannon"]) for name in ("fore_paw_length", "fore_paw_width")}
    p["ear_length"] = np.maximum(p["ear_length"], 0.7 * p["head_width"])
    body = _body(p)
    return {"body": body, "tail": _tail(p, body), "ear": _ear(p, body), "fore": _foreleg(p), "hind": _hind_leg(p)}


def _muscle(ring: float, length: float, rings: int) -> np.ndarray:
    """(rings, around) 1 on the side of the body at this ring, fading over `length` rings and towards the middle."""
    side = np.abs(np.sin(_angles(AROUND_BODY))) ** 2
    return np.exp(-(((np.arange(rings) - ring) / length) ** 2))[:, None] * side


def _angles(around: int) -> np.ndarray:
    return np.arange(around) * 2 * np.pi / around


def _place(point: np.ndarray, left: np.ndarray | float = 0.0) -> np.ndarray:
    return np.stack(np.broadcast_arrays(left, -point.real, point.imag), -1)


def _mix(a: np.ndarray | float, b: np.ndarray | float, share: np.ndarray | float) -> np.ndarray:
    return np.add(a, (b - a) * share)


def _turn(degrees: np.ndarray | float) -> np.ndarray:
    return np.exp(1j * np.radians(degrees))


def _ring(
    centre: np.ndarray,
    radius: np.ndarray,
    width: np.ndarray,
    around: int,
    *,
    left: np.ndarray | float = 0.0,
    egg: float = 0.0,
    lift: np.ndarray | float = 0.0,
) -> np.ndarray:
    """(N, around, 3) an ellipse that starts at `centre + radius`, where `egg` widens it. `lift` raises its left."""
    angles = _angles(around)[:, None]
    grown = 1 / np.cos(np.pi / around)  # subdivision shrinks it back
    along, across = grown * np.cos(angles), grown * np.sin(angles)
    points = _place(centre + radius * along + 1j * lift * across, left + width * across * (1 + egg * along))
    return points.swapaxes(0, 1)


type _Section = tuple[np.ndarray, np.ndarray, np.ndarray, float]
"""A ring of the body: its top, its bottom, half its width, and how much wider it is above than below."""


def _trunk(p: Proportions) -> list[_Section]:
    length, croup, thigh = p["trunk_length"], p["trunk_croup"], p["hind_thigh"]
    chest, waist, rump = (p[f"trunk_{at}_depth"] for at in ("chest", "waist", "rump"))
    chest_width, waist_width, rump_width = (p[f"trunk_{at}_width"] for at in ("chest", "waist", "rump"))
    sections = [
        (top * thigh + 1j * (croup - drop * rump), bottom * thigh + 1j * (croup - depth * rump), wide * rump_width, 0.0)
        for top, drop, bottom, depth, wide in [
            (-0.92, 0.17, -1.04, 0.66, 0.55),
            (-0.62, 0.07, -0.8, 0.88, 0.84),
            (-0.18, 0.015, -0.25, 0.98, 0.97),
            (0.3, 0, 0.35, 1, 0.98),
            (0.78, 0, 0.9, 1, 0.93),
        ]
    ]
    # From the loin to the ribs: how far along, and the shares of the rump's, the waist's and the chest's size.
    for along, shares in enumerate(
        [(0.5, 0.5, 0), (0.1, 0.8, 0.1), (0, 0.66, 0.34), (0, 0.36, 0.64), (0, 0.12, 0.88)], 1
    ):
        t = along / 6
        forward = _mix(0.85 * thigh, length - 0.24 * chest, t)
        level = _mix(croup, _WITHERS - 0.03 * chest, t)
        back = level + p["trunk_arch"] * np.sin(np.pi * t) + p["trunk_hump"] * np.sin(np.pi * t**1.2) ** 1.2
        belly = level - np.dot(shares, [rump, waist, 0.98 * chest])
        width = np.dot(shares, [0.96 * rump_width, waist_width, 1.04 * chest_width])
        sections.append((forward + 1j * back, forward + 1j * belly, width, -0.04))
    for top, crest, bottom, wide in [
        (-0.25 - 0.015j, 0.6, -0.24 - 1j, 1.0),
        (-0.13 + 0j, 1, -0.07 - 1j, 0.95),
        (-0.02 + 0j, 1, 0.1 - 0.985j, 0.93),
        (0.08 + 0.005j, 0.85, 0.27 - 0.94j, 0.9),
        (0.17 + 0.015j, 0.6, 0.44 - 0.8j, 0.83),
    ]:
        withers = length + 1j * _WITHERS
        crown = withers + top * chest + 1j * crest * p["trunk_withers"]
        sections.append((crown, withers + bottom * chest, wide * chest_width, -0.1))
    return sections


def _head(p: Proportions) -> list[_Section]:
    """Level, about the middle of the skull."""
    length, depth, width = p["head_length"], p["head_depth"], p["head_width"]
    sections = [
        (top * length + 1j * high * depth, bottom * length - 1j * low * depth, wide * width, egg)
        for top, high, bottom, low, wide, egg in [
            (-0.56, 0.42, -0.2, 0.98, 0.9, 0.0),
            (-0.38, 0.84, -0.08, 1.02, 0.98, 0.05),
            (-0.14, 1.02, 0.05, 1.02, 1.02, 0.08),
            (0.12, 1, 0.2, 0.98, 0.97, 0.08),
            (0.36, 0.76, 0.36, 0.93, 0.8, 0.05),
        ]
    ]
    muzzle, thick = p["head_muzzle_length"], p["head_muzzle_depth"]
    centre = 0.48 * length + 1j * (thick - 0.82 * depth)
    for step, along, size in [(0.05, 0, 1.14), (0.28, 0.3, 1.02), (0.3, 0.65, 1), (0.25, 0.9, 0.97), (0.12, 1, 0.62)]:
        heading = _turn(-p["head_curl"] * along**0.5)
        centre = centre + step * muzzle * heading
        scale = size * _mix(1, p["head_taper"], along)
        radius = 1j * heading * thick * scale
        sections.append((centre + radius, centre - radius, p["head_muzzle_width"] * scale, 0.0))
    return sections


def _body(p: Proportions) -> Part:
    trunk, head = _trunk(p), _head(p)
    chest = p["trunk_chest_depth"]
    withers = p["trunk_length"] + 1j * _WITHERS
    top = withers + (0.26 + 0.06j * np.sin(np.radians(p["neck_pitch"]))) * chest + 0.4j * p["trunk_withers"]
    bottom = withers + (0.55 - 0.58j) * chest
    base = (top + bottom) / 2
    rise = _turn(p["neck_pitch"])
    reach = np.maximum(p["neck_length"], 0.25 * chest + 0.25 * p["head_depth"])
    poll = base + reach * rise
    nod, pivot = _turn(-p["head_pitch"]), (head[0][0] + head[0][1]) / 2
    head = [(poll + (a - pivot) * nod, poll + (b - pivot) * nod, width, egg) for a, b, width, egg in head]
    base_width = _mix(0.85 * p["trunk_chest_width"], p["neck_width"], 0.4)
    neck = []
    for t, own in [(0, 0), (0.2, 0.45), (0.4, 0.7), (0.6, 0.75), (0.8, 0.6)]:
        # A long neck has its own thickness. A short one only joins the chest to the head.
        free = own * (reach / chest).clip(max=1.25)
        radius = _mix(_mix(top - base, head[0][0] - poll, t), 1j * rise * p["neck_depth"] * (1.25 - t / 2), free)
        width = _mix(_mix(base_width, head[0][2], t), p["neck_width"], own)
        centre = _mix(base, poll, t) + 1j * rise * p["neck_arch"] * np.sin(np.pi * t)
        neck.append((centre + radius, centre - radius, width, -0.05))
    sections = trunk + neck + head
    rings = np.stack([_ring((a + b) / 2, (a - b) / 2, w, AROUND_BODY, egg=egg) for a, b, w, egg in sections], 1)
    rings[..., 0] *= 1 + 0.1 * _muscle(2.5, 1.6, len(sections)) + 0.1 * _muscle(12.3, 1.6, len(sections))
    spine = {"pelvis": 3, "waist": 5, "ribs": 8, "chest": 11}
    joints = {name: _mix(trunk[ring][0], trunk[ring][1], 0.3) for name, ring in spine.items()}
    neck_joint = withers + (0.27 - 0.32j) * chest
    joints |= {"neck": neck_joint, "nape": (neck[2][0] + neck[2][1]) / 2, "head": _mix(head[0][0], head[0][1], 0.42)}
    return Part(rings, {name: _place(joint) for name, joint in joints.items()})


def _tail(p: Proportions, body: Part) -> Part:
    _, y, z = body.rings[:, 0, 0].T
    heading = -np.exp(1j * _TAIL_SLOPE)
    root = -y + 1j * (z - 0.07 * p["trunk_rump_depth"])
    start = root + 0.8 * p["tail_root"] * heading  # so that the first ring is clear of the rump
    rings = []
    for t in [0.03, 0.14, 0.25, 0.37, 0.48, 0.6, 0.71, 0.82, 0.92, 1]:
        radius = _mix(p["tail_root"], p["tail_middle"], np.sin(np.pi * min(t, 0.5)) ** 1.5)
        radius = _mix(radius, p["tail_tip"], min(max(t - 0.5, 0) / 0.42, 1) ** 2) * (0.45 if t == 1 else 1)
        rings.append(_ring(start + t * p["tail_length"] * heading, -1j * heading * radius, radius, AROUND_TAIL))
    joints = {f"tail{i + 1}": _place(_mix(root, start + p["tail_length"] * heading, i / 4)) for i in range(4)}
    return Part(np.stack(rings, 1), joints)


def _ear(p: Proportions, body: Part) -> Part:
    """A cupped leaf that opens forwards and a little outwards."""
    root = body.rings[:, *EAR_ROOT].mean((1, 2))
    splay = np.radians(p["ear_splay"].clip(8, 88))
    up = np.stack([np.sin(splay), np.zeros_like(splay), np.cos(splay)], -1)
    out = np.stack([np.cos(splay), np.zeros_like(splay), -np.sin(splay)], -1)
    yaw, ahead = np.radians(40), np.array([0, -1, 0])
    across, front = out * np.cos(yaw) - ahead * np.sin(yaw), ahead * np.cos(yaw) + out * np.sin(yaw)
    length, width, blunt = p["ear_length"][:, None], p["ear_width"][:, None], p["ear_roundness"].clip(0, 1)[:, None]
    thickness = 0.7 + 0.2 * width.clip(max=10)
    outline = [(-1, -0.2), (-0.85, 0.9), (0, 0.1), (0.85, 0.9), (1, -0.2), (0, -1.5)]
    rings = [
        [
            root + t * length * up + _mix(pointed, rounded, blunt) * width * a * across + deep * thickness * b * front
            for a, b in outline
        ]
        for t, pointed, rounded, deep in [
            (0.27, 1.08, 0.85, 1.2),
            (0.53, 0.92, 1.15, 1),
            (0.8, 0.52, 1, 0.75),
            (1.05, 0.14, 0.5, 0.4),
        ]
    ]
    return Part(np.moveaxis(np.array(rings), 2, 0), {"ear": root})


def _stance(p: Proportions, trunk_width: np.ndarray, leg_width: np.ndarray) -> np.ndarray:
    """How far a leg is from the middle: under the trunk's side, but clear of the other leg."""
    return np.maximum(0.64 * trunk_width, 1.15 * np.maximum(leg_width, p["fore_paw_width"]) + 1.2)


def _foot(p: Proportions, hock: np.ndarray, fetlock: np.ndarray, left: np.ndarray) -> list[np.ndarray]:
    """The rings below the wrist or the hock, down to the sole."""
    cannon, length, width = p["fore_cannon"], p["fore_paw_length"], p["fore_paw_width"]
    toe = fetlock.real + 0.75 * (length - cannon) + 0.1 * fetlock.imag
    sections = [
        (_mix(hock, fetlock, 0.27), 1.06 * cannon, 0.95 * cannon),
        (_mix(hock, fetlock, 0.6), cannon, 0.9 * cannon),
        (_mix(hock, fetlock, 0.9), 1.06 * cannon, 0.98 * cannon),
        (_mix(fetlock.real, toe, 0.7) + 0.7j * fetlock.imag, _mix(cannon, length, 0.68), _mix(cannon, width, 0.72)),
        (toe + 0.28j * fetlock.imag, 1.03 * length, 1.03 * width),
        (toe + 0j, 0.92 * length, 0.92 * width),
    ]
    return [_ring(centre, -radius, wide, AROUND_LEG, left=left) for centre, radius, wide in sections]


def _foreleg(p: Proportions) -> Part:
    chest, width, arm, cannon = p["trunk_chest_depth"], p["trunk_chest_width"], p["fore_forearm"], p["fore_cannon"]
    forward, height = p["trunk_length"], _WITHERS - chest
    left = _stance(p, width, 0.8 * arm)
    wrist = forward + 1j * height * p["fore_wrist"]
    fetlock = forward + 0.5 + 1j * np.minimum(p["fore_fetlock"], 0.6 * wrist.imag)
    top = forward - 0.02 * chest + 1j * height
    rings = [
        _ring(
            top + 0.045j * chest,
            -_mix(arm, 0.25 * chest, 0.5) - 0.02j * chest,
            _mix(0.8 * arm, 0.33 * width, 0.5),
            AROUND_LEG,
            left=_mix(left, 0.68 * width, 0.5),
            lift=0.075 * chest,
        )
    ]
    for t, thick, lift in [(0.14, 1, 0.03), (0.36, 0.75, 0), (0.58, 0.4, 0), (0.8, 0.1, 0), (1, 0.14, 0)]:
        radius, wide = _mix(1.1 * cannon, arm, thick), _mix(cannon * (1.1 if t == 1 else 1), 0.76 * arm, thick)
        rings.append(_ring(_mix(top, wrist, t), -radius, wide, AROUND_LEG, left=left, lift=lift * chest))
    joints = {
        "collar": _place(forward + 1j * _WITHERS - 0.17j * chest, 0.45 * width),
        "shoulder": _place(forward + 1j * _WITHERS + (0.24 - 0.58j) * chest, 0.6 * width),
        "elbow": _place(top - 0.03 * chest + 0.03j * chest, left),
        "wrist": _place(wrist, left),
        "forepaw": _place(fetlock, left),
    }
    return Part(np.stack(rings + _foot(p, wrist, fetlock, left), 1), joints)


def _hind_leg(p: Proportions) -> Part:
    rump, width, thigh, shin = p["trunk_rump_depth"], p["trunk_rump_width"], p["hind_thigh"], p["hind_shin"]
    cannon, crouch, height = p["fore_cannon"], p["hind_crouch"], p["trunk_croup"] - rump
    left = _stance(p, width, 0.6 * shin)
    knee = 0.05 * thigh + 0.3 * crouch + 1j * height * p["hind_knee"].clip(max=0.93)
    hock = -0.2 * thigh - 0.8 * crouch + 1j * np.minimum(height * p["hind_hock"], 0.75 * knee.imag)
    fetlock = -0.2 * thigh - 0.6 * crouch + 1j * np.minimum(p["fore_fetlock"], 0.6 * hock.imag)
    flared = left + 0.07 * width
    stifle = knee - 0.3 * shin
    top = 0.04 * thigh + 1j * (_mix(height, knee.imag, 0.35) + 0.07 * rump)
    rings = [_ring(top, -0.88 * thigh, 0.37 * width, AROUND_LEG, left=_mix(left, 0.69 * width, 0.6), lift=0.1 * rump)]
    for t, thick, tilt, lift in [
        (0, 1.35, 4, 0.04),
        (0.27, 0.95, 12, 0),
        (0.53, 0.5, 16, 0),
        (0.78, 0.14, 14, 0),
        (1, 0.2, 6, 0),
    ]:
        radius, wide = _mix(1.2 * cannon, shin, thick), _mix(cannon, np.maximum(0.55 * shin, cannon), thick)
        slant = _turn(-tilt * crouch / 13)
        rings.append(
            _ring(
                _mix(stifle, hock, t), -radius * slant, wide, AROUND_LEG, left=_mix(flared, left, t), lift=lift * rump
            )
        )
    joints = {
        "hip": _place(1j * (p["trunk_croup"] - 0.38 * rump), 0.58 * width),
        "knee": _place(knee + 0.25 * shin, flared),
        "ankle": _place(hock, left),
        "hindpaw": _place(fetlock, left),
    }
    return Part(np.stack(rings + _foot(p, hock, fetlock, left), 1), joints)
