"""The shape of clothes: how they hang from a body at rest, stand off it at their hems, and fold."""

from functools import cache

import numpy as np
from scipy.ndimage import map_coordinates

from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINT
from flex4d.meshes import smooth, unit, vertex_normals
from flex4d.training.synth.outfit import WRIST, Outfit, neck_base
from flex4d.training.synth.paint import noise, ramp

_HEIGHTS = np.linspace(1.38, 0.76, 21)  # metres on the template, of the rings in which a top hangs
_ANGLES = np.arange(32) * 2 * np.pi / 32
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
_SECANTS = 1 / np.maximum(_CIRCLE @ _CIRCLE.T, 1e-3)
_RING_VERTICES = 80
_HEM_DEPTH = 0.03  # metres: vertices this near a hem are drawn onto it, so that it is a clean step
_OVERHANG = 0.012  # metres
_HEEL_PITCH = 0.5  # radians


@cache
def _trunk() -> tuple[np.ndarray, np.ndarray]:
    """How much each vertex belongs to the trunk (V,), and the vertices of each ring."""
    body = load_body()
    x, _, z = body.t_pose.T
    share = ramp(body.share("shoulder"), 0.5, 0.1) * (np.abs(x) < 0.25) * ramp(z, _HEIGHTS[0], _HEIGHTS[2])
    gaps = np.abs(z - _HEIGHTS[:, None]) + ((body.share("shoulder") > 0.3) | (np.abs(x) > 0.25))
    return share, np.argsort(gaps, axis=1)[:, :_RING_VERTICES]


def hang(vertices: np.ndarray, taper: float) -> np.ndarray:
    """How far (V, 3) cloth stands off the trunk, if it comes in by at most `taper` metres for each metre it falls."""
    share, rings = _trunk()
    flat = vertices[:, :2] - vertices[rings, :2].mean((0, 1))
    support = (flat[rings] @ _CIRCLE.T).max(1)
    slack = taper * (vertices[rings[0], 2].mean() - vertices[rings, 2].mean(1))[:, None]
    support = np.maximum.accumulate(support + slack) - slack
    radii = (support[:, None] * _SECANTS).min(2)  # of each ring's convex hull
    rows = (_HEIGHTS[0] - load_body().t_pose[:, 2]) / (_HEIGHTS[0] - _HEIGHTS[1])
    columns = np.arctan2(flat[:, 1], flat[:, 0]) % (2 * np.pi) / _ANGLES[1]
    wanted = map_coordinates(np.c_[radii, radii[:, :1]], [rows, columns], order=1, mode="nearest")
    gap = (wanted - np.linalg.norm(flat, axis=1)).clip(0) * share
    return np.c_[unit(flat) * gap[:, None], 0 * gap]


def on_tiptoe(vertices: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """A body at rest with its feet as high heels hold them."""
    ahead = (joints[JOINT["left_ankle"], 1] - vertices[:, 1]).clip(-0.06, 0.12) * load_body().share("ankle")
    return (vertices + ahead[:, None] * (0, 1 - np.cos(_HEEL_PITCH), -np.sin(_HEEL_PITCH))).astype(np.float32)


def dress(rng: np.random.Generator, outfit: Outfit, vertices: np.ndarray, hair: np.ndarray) -> np.ndarray:
    """The rest vertices of a body, moved out to the surface of its clothes and of `hair` (V,) metres thick."""
    body = load_body()
    look = outfit.look
    points = body.t_pose
    mean = body.neighbour_mean
    x, z = np.abs(points[:, 0]), points[:, 2]
    regions = outfit.regions(points)
    thickness = _thickness(rng, outfit, points)
    offset = np.max([(regions[name] > 0) * thickness[name] for name in thickness], 0)
    normals = unit(smooth(vertex_normals(vertices, body.faces), mean, 4))
    hollows = ((smooth(vertices, mean, 10) - vertices) * normals).sum(1).clip(0)  # cloth bridges them
    on_arm = (x > 0.22) & (z > 1.2)
    ridges = np.where(on_arm, noise(rng, points, (0.04, 0.1, 0.1)), noise(rng, points, (0.05, 0.06, 0.16)))
    folds = rng.uniform(0.1, 0.5) * (0.8 - np.abs(ridges)) * offset.clip(0, 0.025) * (z < 1.4) * (z > outfit.shoe_top)
    offset = offset + folds + 1.5 * hollows * (offset > 0.005) + hair
    dressed = vertices + normals * offset[:, None]

    if look.loose or thickness["top"].mean() > 0.008:
        taper = rng.uniform(-0.03, 0.08) if look.loose else rng.uniform(0.08, 0.3)
        gathered = outfit.tucked or look.has_skirt or "ribbing" in outfit.trims
        free = ramp(z, outfit.waist, outfit.waist + 0.1) if gathered else 1
        dressed += smooth(hang(vertices, taper), mean, 2) * (free * (regions["top"] > 0))[:, None]

    down = np.array([0, 0, -1.0])
    arm = unit(body.joints[JOINT["left_wrist"]] - body.joints[JOINT["left_shoulder"]])
    outward = np.where(points[:, :1] > 0, arm, arm * (-1, 1, 1))
    hems = [(regions["top"], z - outfit.top_hem, down), (regions["bottom"], z - outfit.leg_hem, down)]
    hems += [(regions["top"], np.where(on_arm, look.sleeve_end - x, 1), outward)]
    for region, depth, direction in hems:
        at_hem = (region > 0) & (depth < _HEM_DEPTH) & (offset > 0.006)
        dressed += (at_hem * (depth + _OVERHANG))[:, None] * direction
    if look.shoes and look.footwear in ("trainers", "shoes", "boots"):
        sole = vertices[:, 2].min()
        dressed[:, 2] = np.where(z < 0.016, sole - 0.004, dressed[:, 2].clip(sole))
    return dressed.astype(np.float32)


def _thickness(rng: np.random.Generator, outfit: Outfit, points: np.ndarray) -> dict[str, np.ndarray]:
    """How far each garment would stand off the skin at each point."""
    look = outfit.look
    uniform = rng.uniform
    x, y, z = np.abs(points[:, 0]), points[:, 1], points[:, 2]
    clinging = look.top in ("swimsuit", "bikini top", "crop top")
    slack = uniform(0.01, 0.03) if look.loose else 0.001 if clinging else uniform(0.002, 0.012)
    cuff = uniform(0.025, 0.06) if look.loose and rng.random() < 0.2 else slack * uniform(0.5, 1.2)
    sleeve = np.interp(x, (0.2, 0.3, max(look.sleeve_end, 0.31)), (0.5 * slack, slack, cuff))
    trunk = slack * np.interp(z, (0.9, 1.25, 1.4), (1, 0.8, 0.4))
    collar = 0.007 * bool(outfit.collar) * (z > neck_base(y) - 0.015) * (x < 0.085)
    baggy = uniform(0.004, 0.018) + (uniform(0, 0.02) if rng.random() < 0.25 else 0)
    flare = uniform(0.03, 0.06) if rng.random() < 0.15 else baggy * uniform(0.7, 2)
    legs = np.interp(z, (0.1, 0.5, 0.9), (flare, (baggy + flare) / 2, 0.4 * baggy))
    bulk = {"trainers": uniform(0.007, 0.014), "boots": uniform(0.006, 0.014), "shoes": uniform(0.004, 0.008)}
    top = np.where((x > 0.2) & (z > 1.2), sleeve, trunk) + collar + 0.003
    return {
        "shoes": bulk.get(look.footwear, 0.001) * np.interp(y, (-0.19, -0.06, 0.03), (0.9, 1.4, 0.8)),
        "bottom": legs if look.bottom in ("trousers", "shorts") else 0.001 + 0 * z,
        "under_top": 0.006 * (x < WRIST),
        "top": top if outfit.tucked or clinging else np.maximum(top, (legs + 0.004) * (z < 1)),
    }
