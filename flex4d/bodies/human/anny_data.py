"""What the bake reads from Anny: sample people, the fingers' weights, and the face's blend shapes."""

import gzip
import json
from pathlib import Path
from typing import Any
from unittest.mock import patch

import anny
import numpy as np
import torch
from anny.paths import get_anny_root_dir
from scipy.spatial import KDTree

from flex4d.bodies.human.model import EXPRESSIONS, STATURE, TRAITS
from flex4d.bodies.human.skeleton import FINGER_JOINTS
from flex4d.bodies.mixamo import MIXAMO_NAMES

_DATA = Path(get_anny_root_dir(), "data")
_BASE_VERTICES = 19_158  # of MakeHuman's base mesh, which its files index
_BASE_TO_WORLD = 0.1 * np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])  # from decimetres with +Y up
_FACE_GROUPS = ("head", "forehead", "eyebrows", "eyes", "nose", "cheek", "mouth", "chin", "ears", "neck")
# Modifiers that are lopsided, or that would move the head off its joint.
_NOT_FACE = (
    "head-trans",
    "head-angle",
    "neck-trans",
    "neck-height",
    "neck-scale-vert",
    "nose-trans-in",
    "mouth-trans-in",
)
_CHILD_AGE = 1 / 3  # Anny's number for about ten years


def load_anny() -> anny.Anny:
    """Anny's own first load parses every blend shape line by line, which takes minutes, and caches 850 MB.

    So for this one call it gets a quick reader, which also skips the shapes that the sample people do not use.
    """

    def read(filename: str, vertices_count: int, world_transformation: Any, dtype: torch.dtype) -> torch.Tensor:
        path = Path(filename)
        if any(age in path.name for age in ("-child", "-young", "-old")):
            return torch.from_numpy(_blend_shape(path)).to(dtype)
        return torch.zeros((1, 3), dtype=dtype).expand(vertices_count, 3)

    with (
        patch("anny.models.full_model.load_blend_shape", read),
        patch("anny.models.facial_actions.load_plain_target", read),
        patch("anny.models.model_data.get_anny_cache_path", lambda: None),
    ):
        return anny.Anny(rig="cmu_mb", phenotypes="all", skinning_method="lbs", phenotype_blendshapes="original")


def _blend_shape(path: Path) -> np.ndarray:
    """Offsets of the base mesh's vertices, in metres."""
    text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    rows = np.fromstring(text, sep=" ").reshape(-1, 4)
    offsets = np.zeros((_BASE_VERTICES, 3))
    offsets[rows[:, 0].astype(int)] = rows[:, 1:] @ _BASE_TO_WORLD.T
    return offsets


def sample_people(model: anny.Anny, count: int, *, are_children: bool = False) -> tuple[np.ndarray, ...]:
    """Traits, vertices and bone heads of random people, each scaled to `STATURE` and standing at the origin."""
    rng = np.random.default_rng(0)
    values = {name: rng.beta(2, 2, count) for name in model.phenotype_labels}
    values |= {name: rng.beta(0.4, 0.4, count) for name in ("gender", "african", "asian", "caucasian")}
    values |= {"age": rng.uniform(0.55, 1, count), "weight": rng.uniform(0, 1, count)}
    values["height"] = rng.uniform(0.2, 0.6, count)
    if are_children:
        values["age"][:] = _CHILD_AGE
    coefficients = model.get_phenotype_blendshape_coefficients(**{k: torch.tensor(v) for k, v in values.items()})
    rest = model.get_rest_model(coefficients)
    vertices = rest["rest_vertices"].numpy()
    heads = rest["rest_bone_heads"].numpy()
    values["stature"] = np.ptp(vertices[..., 2], axis=1)
    origin = np.c_[heads[:, 0, :2], vertices[..., 2].min(1)][:, None]
    scale = STATURE / values["stature"][:, None, None]
    return np.stack([values[name] for name in TRAITS], 1), (vertices - origin) * scale, (heads - origin) * scale


def finger_shares(model: anny.Anny) -> np.ndarray:
    """(V, 30) how much of each vertex follows each of `FINGER_JOINTS`, from Anny's Mixamo rig."""
    bones = json.loads((_DATA / "mpfb2/rigs/standard/weights.mixamo.json").read_bytes())["weights"]
    weights = {name.partition(":")[2]: np.zeros(_BASE_VERTICES) for name in bones}
    for column, pairs in zip(weights.values(), bones.values(), strict=True):
        for vertex, weight in pairs:
            column[vertex] = weight
    shares = np.stack([weights[MIXAMO_NAMES[name]] for name in FINGER_JOINTS], 1)
    used = model.base_mesh_vertex_indices.numpy()
    left = (shares[used] / (np.sum([*weights.values()], 0)[used, None] + 1e-9))[:, : len(FINGER_JOINTS) // 2]
    vertices = model.template_vertices.numpy()
    return np.c_[left, left[KDTree(vertices).query(vertices * (-1, 1, 1))[1]]]  # the rig's own two hands differ


def face_modifiers(model: anny.Anny) -> np.ndarray:
    """(M, V, 3) half the range of each symmetric modifier of the head."""
    folder = _DATA / "mpfb2/targets"
    groups = json.loads((folder / "target.json").read_bytes())
    modifiers = [
        sum(
            (0.5 if end.startswith("positive") else -0.5) * _blend_shape(folder / group / f"{name}.target.gz")
            for end, name in category["opposites"].items()
            if name
        )
        for group in _FACE_GROUPS
        for category in groups[group]["categories"]
        if "opposites" in category and not any(name in category["name"] for name in _NOT_FACE)
    ]
    return np.array(modifiers)[:, model.base_mesh_vertex_indices]


def expressions(model: anny.Anny) -> np.ndarray:
    """(E, V, 3) each of `EXPRESSIONS` at its fullest, on both sides of the face."""
    folder = _DATA / "faceunits01/targets/faceunits"
    shapes = [
        np.sum([_blend_shape(path) for path in sorted(folder.glob(f"{name}*.target"))], 0) for name in EXPRESSIONS
    ]
    return np.array(shapes)[:, model.base_mesh_vertex_indices]
