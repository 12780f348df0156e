"""Distil Anny into the table that `Body` loads: an even, closed mesh, a linear shape space and 20 joints.

The surface network names places on this template, so a change to its proportions means training that again.
"""

import gzip
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import anny
import numpy as np
import torch
import trimesh
from anny.face_segmentation import get_face_segmentation_mask
from safetensors.numpy import save_file

from flex4d.bodies.human.model import STATURE, TRAITS
from flex4d.bodies.human.remesh import EditableMesh, boundary_loops
from flex4d.bodies.human.skeleton import JOINT, JOINTS, PARENTS

PEOPLE = 512
COMPONENTS = 12
_BONES = {"Hips": "pelvis", "LowerBack": "waist", "Spine": "ribs", "Spine1": "chest", "Neck": "neck", "Head": "head"}
_BONES |= {
    f"{side}{bone}": f"{side.lower()}_{joint}"
    for side in ("Left", "Right")
    for bone, joint in zip(
        ("Shoulder", "Arm", "ForeArm", "Hand", "UpLeg", "Leg", "Foot"),
        ("collar", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"),
        strict=True,
    )
}
# Proportions that Anny hardly varies: joints, then one standard deviation of stretch along the bone and across it.
_STRETCHES = [
    (("head",), 0.07, 0.07),
    (("neck",), 0.15, 0),
    (("waist", "ribs", "chest"), 0.05, 0),
    (("waist", "ribs"), 0, 0.08),
    (("pelvis",), 0, 0.07),
    (("collar",), 0.1, 0),
    (("shoulder",), 0.06, 0),
    (("elbow",), 0.06, 0),
    (("shoulder", "elbow"), 0, 0.12),
    (("wrist",), 0.08, 0.08),
    (("hip",), 0.05, 0),
    (("knee",), 0.05, 0),
    (("hip",), 0, 0.08),
    (("knee",), 0, 0.12),
    (("ankle",), 0.08, 0.08),
]
# Remeshing, in metres on the template.
_MIN_HEAD_EDGE = 0.009
_MIN_EDGE = 0.014
_MAX_EDGE = 0.036
_CHIN_HEIGHT = 0.87 * STATURE
_FOOT_HEIGHT = 0.07
_TOE_LENGTH = 0.075


def bake() -> dict[str, np.ndarray]:
    model = _load_anny()
    traits, vertices, heads = _sample_people(model)
    bones = sorted(_BONES, key=lambda bone: JOINT[_BONES[bone]])
    joints = heads[:, [model.bone_labels.index(bone) for bone in bones]]
    points = np.concatenate([joints, _close_fingers(model, vertices, heads)], 1)

    mean = points.mean(0)
    # Weigh by area, or the dense face and fingers would decide the components.
    face_areas = trimesh.Trimesh(mean[len(JOINTS) :], model.faces).area_faces
    area = np.bincount(model.faces.numpy().ravel(), face_areas.repeat(3))
    weighted = (points - mean)[:, len(JOINTS) :] * np.sqrt(area)[:, None]
    flat = weighted.reshape(PEOPLE, -1)
    shapes = np.linalg.eigh(flat @ flat.T)[1][:, : -COMPONENTS - 1 : -1] * np.sqrt(PEOPLE)
    basis = np.einsum("nk,nvc->kvc", shapes, points - mean) / PEOPLE

    weights = _joint_weights(model)
    stretches = [_stretch(mean, weights, *stretch) for stretch in _STRETCHES]
    columns = np.concatenate([mean[None], basis, stretches]).transpose(1, 0, 2)
    rows, faces = _remesh(model, np.c_[columns[len(JOINTS) :].reshape(len(weights), -1), weights])
    skin = rows[:, : -len(JOINTS)].reshape(len(rows), -1, 3)
    eye = model.faces[get_face_segmentation_mask(model, ["eye_front.L"])].unique()
    return {
        "vertices": skin[:, 0].astype(np.float32),
        "vertex_basis": skin[:, 1:].astype(np.float16),
        "joints": columns[: len(JOINTS), 0].astype(np.float32),
        "joint_basis": columns[: len(JOINTS), 1:].astype(np.float32),
        "weights": rows[:, -len(JOINTS) :].clip(0).astype(np.float16),
        "faces": faces.astype(np.uint16),
        "eye": mean[len(JOINTS) :][eye].mean(0).astype(np.float32),
        "people_shapes": shapes.astype(np.float16),
        "people_traits": traits.astype(np.float16),
    }


def _load_anny() -> anny.Anny:
    """Anny's own first load parses every blend shape line by line, which takes minutes, and caches 850 MB.

    So for this one call it gets a quick reader, which also skips the shapes that adults' builds do not use.
    """

    def read(filename: str, vertices_count: int, world_transformation: Any, dtype: torch.dtype) -> torch.Tensor:
        path = Path(filename)
        offsets = torch.zeros((vertices_count, 3), dtype=dtype)
        if not any(age in path.name for age in ("-child", "-young", "-old")):
            return offsets[:1].clone().expand_as(offsets)
        rows = torch.from_numpy(np.fromstring(gzip.decompress(path.read_bytes()), sep=" ").reshape(-1, 4))
        offsets[rows[:, 0].long()] = rows[:, 1:].to(dtype)
        return world_transformation.apply(offsets)

    with (
        patch("anny.models.full_model.load_blend_shape", read),
        patch("anny.models.model_data.get_anny_cache_path", lambda: None),
    ):
        return anny.Anny(rig="cmu_mb", phenotypes="all", skinning_method="lbs", phenotype_blendshapes="original")


def _sample_people(model: anny.Anny) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Traits, vertices and bone heads of random people, each scaled to `STATURE` and standing at the origin."""
    rng = np.random.default_rng(0)
    values = {name: rng.beta(2, 2, PEOPLE) for name in model.phenotype_labels}
    values |= {name: rng.beta(0.4, 0.4, PEOPLE) for name in ("gender", "african", "asian", "caucasian")}
    values |= {"age": rng.uniform(0.55, 1, PEOPLE), "weight": rng.uniform(0, 1, PEOPLE)}
    values["height"] = rng.uniform(0.2, 0.6, PEOPLE)
    coefficients = model.get_phenotype_blendshape_coefficients(**{k: torch.tensor(v) for k, v in values.items()})
    rest = model.get_rest_model(coefficients)
    vertices = rest["rest_vertices"].numpy()
    heads = rest["rest_bone_heads"].numpy()
    values["stature"] = np.ptp(vertices[..., 2], axis=1)
    origin = np.c_[heads[:, 0, :2], vertices[..., 2].min(1)][:, None]
    scale = STATURE / values["stature"][:, None, None]
    return np.stack([values[name] for name in TRAITS], 1), (vertices - origin) * scale, (heads - origin) * scale


def _close_fingers(model: anny.Anny, vertices: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Anny's fingers are weighted. They are never posed here, so draw them together like a relaxed hand's."""
    for side in ("Left", "Right"):
        bone = model.bone_labels.index(f"{side}HandFinger1")
        fingers = model.dense_vertex_bone_weights[:, bone].numpy() > 0.05
        points = vertices[:, fingers]
        along = points[0].mean(0) - heads[0, model.bone_labels.index(f"{side}Hand")]
        along /= np.linalg.norm(along)
        offsets = points - points.mean(1, keepdims=True)
        reach = offsets[0] @ along
        across = np.linalg.svd(offsets[0] - reach[:, None] * along, full_matrices=False)[2][0]
        squeeze = 0.45 * (reach - reach.min()) / np.ptp(reach)
        vertices[:, fingers] -= (squeeze * (offsets @ across))[..., None] * across
    return vertices


def _joint_weights(model: anny.Anny) -> np.ndarray:
    """Skinning weights (V, J), with each bone that has no joint here handing its weight to its parent."""
    weights = np.zeros((len(model.template_vertices), len(JOINTS)))
    for bone, column in enumerate(model.dense_vertex_bone_weights.numpy().T):
        while model.bone_labels[bone] not in _BONES:
            bone = model.bone_parents[bone]
        weights[:, JOINT[_BONES[model.bone_labels[bone]]]] += column
    return weights


def _stretch(
    points: np.ndarray, weights: np.ndarray, names: tuple[str, ...], along: float, across: float
) -> np.ndarray:
    """How the joints and then the vertices move when the named bones grow."""
    joints = points[: len(JOINTS)]
    vertices = points[len(JOINTS) :]
    growth = np.zeros((len(JOINTS), 3, 3))
    shifts = np.zeros_like(joints)
    for joint, name in enumerate(JOINTS):
        if name.split("_")[-1] in names:
            children = np.flatnonzero(joint == PARENTS)
            axis = joints[children[0]] - joints[joint] if len(children) and joint else np.array([0, 0, 1.0])
            growth[joint] = across * np.eye(3) + (along - across) * np.outer(axis, axis) / (axis @ axis)
        if joint:
            parent = PARENTS[joint]
            shifts[joint] = shifts[parent] + growth[parent] @ (joints[joint] - joints[parent])
    moves = shifts + np.einsum("jab,vjb->vja", growth, vertices[:, None] - joints)
    return np.concatenate([shifts, np.einsum("vj,vja->va", weights, moves)])


def _remesh(model: anny.Anny, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One closed skin of even triangles, without the mouth's and eyes' cavities, and with shoes' toe caps."""
    rows = rows.round(6)  # so that rounding errors, which differ between machines, do not decide between equal edges
    faces = model.faces.numpy()
    positions = rows[:, :3]
    cavities = get_face_segmentation_mask(model, ["mouth_cavity", "eye_cavity.L", "eye_cavity.R"]).numpy()
    foot = positions[:, 2] < _FOOT_HEIGHT
    toes = foot & (positions[:, 1] < positions[foot, 1].min() + _TOE_LENGTH)
    faces = faces[~cavities & ~toes[faces].any(1)]
    pieces = trimesh.graph.connected_components(trimesh.graph.face_adjacency(faces))
    faces = faces[max(pieces, key=len)]
    mesh = EditableMesh(rows, faces)
    for loop in boundary_loops(faces):
        tip = None
        if foot[loop].all():
            own = toes & (positions[:, 0] * positions[loop[0], 0] > 0)
            tip = rows[own & (positions[:, 1] < positions[own, 1].min() + 0.015)].mean(0)
        mesh.cap(loop, tip)
    for _ in range(2):
        mesh.collapse_short_edges(lambda position: _MIN_HEAD_EDGE if position[2] > _CHIN_HEIGHT else _MIN_EDGE)
        mesh.split_long_edges(_MAX_EDGE)
    return mesh.arrays()


if __name__ == "__main__":
    save_file({k: np.ascontiguousarray(v) for k, v in bake().items()}, sys.argv[1])
