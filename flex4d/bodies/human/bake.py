"""Distil Anny into the table that `Body` loads: an even, closed mesh, a linear shape space and a skeleton.

The surface network names places on this template, so a change to its proportions means training that again.
"""

import sys
from pathlib import Path

import anny
import numpy as np
import trimesh
from anny.face_segmentation import get_face_segmentation_mask
from safetensors.numpy import save

from flex4d.bodies.human import anny_data
from flex4d.bodies.human.model import BUILD, EXPRESSIONS, FACE, STATURE, TEN_YEARS, baking
from flex4d.bodies.human.remesh import EditableMesh, boundary_loops
from flex4d.bodies.human.skeleton import ALL_JOINTS, ALL_PARENTS, JOINT, JOINTS, OWNERS, PARENTS
from flex4d.storage.files import write_bytes

PEOPLE = 512
_CHILDREN = 64
_MODIFIER_SIGMA = 0.28  # of a face modifier, whose range is from -1 to 1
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
_MIN_HEAD_EDGE = 0.003
_MIN_HAND_EDGE = 0.0048
_MIN_EDGE = 0.014
_MAX_EDGE = 0.036
_CHIN_HEIGHT = 0.86 * STATURE
_WRIST_SPAN = 0.46  # from the middle
_FOOT_HEIGHT = 0.07
_TOE_LENGTH = 0.075


def bake() -> dict[str, np.ndarray]:
    model = anny_data.load_anny()
    weights = _joint_weights(model)
    bones = [model.bone_labels.index(bone) for bone in sorted(_BONES, key=lambda bone: JOINT[_BONES[bone]])]
    # A finger's joint is the middle of the ring of skin that its two bones share.
    rings = (weights * weights[:, ALL_PARENTS])[:, len(JOINTS) :].T
    rings /= rings.sum(1, keepdims=True)

    def joints_and_skin(vertices: np.ndarray, heads: np.ndarray) -> np.ndarray:
        return np.concatenate([heads[:, bones], rings @ vertices, vertices], 1)

    traits, *people = anny_data.sample_people(model, PEOPLE)
    points = joints_and_skin(*people)
    children = joints_and_skin(*anny_data.sample_people(model, _CHILDREN, are_children=True)[1:])
    mean = points.mean(0)
    skin = mean[len(ALL_JOINTS) :]
    # Weigh by area, or the dense face and fingers would decide the components.
    area = np.bincount(model.faces.numpy().ravel(), trimesh.Trimesh(skin, model.faces).area_faces.repeat(3))
    shapes = _components((points - mean)[:, len(ALL_JOINTS) :] * np.sqrt(area)[:, None], BUILD) * np.sqrt(PEOPLE)
    builds = np.einsum("nk,nvc->kvc", shapes, points - mean) / PEOPLE
    child = (children.mean(0) - mean) / TEN_YEARS
    stretches = [_stretch(mean, weights, *stretch) for stretch in _STRETCHES]
    modifiers = _MODIFIER_SIGMA * anny_data.face_modifiers(model)
    face = np.tensordot(_components(modifiers, FACE).T, modifiers, 1)
    on_skin = np.pad(np.concatenate([face, anny_data.expressions(model)]), ((0, 0), (len(ALL_JOINTS), 0), (0, 0)))

    columns = np.concatenate([[mean], builds, [child], stretches, on_skin]).transpose(1, 0, 2)
    joints = columns[: len(ALL_JOINTS)]
    rows, faces = _remesh(model, np.c_[columns[len(ALL_JOINTS) :].reshape(len(weights), -1), weights])
    vertices = rows[:, : -len(ALL_JOINTS)].reshape(len(rows), -1, 3)
    basis = slice(1, -len(EXPRESSIONS))
    return {
        "vertices": vertices[:, 0].astype(np.float32),
        "vertex_basis": vertices[:, basis].astype(np.float16),
        "joints": joints[:, 0].astype(np.float32),
        "joint_basis": joints[:, basis].astype(np.float32),
        "weights": rows[:, -len(ALL_JOINTS) :].clip(0).astype(np.float16),
        "faces": faces.astype(np.uint16),
        "expressions": vertices[:, basis.stop :].astype(np.float16),
        "eye": skin[_vertices_of(model, "eye_front.L")].mean(0).astype(np.float32),
        "people_shapes": shapes.astype(np.float16),
        "people_traits": traits.astype(np.float16),
    }


def _components(samples: np.ndarray, place: slice) -> np.ndarray:
    """(N, k) the unit mixes of the samples that vary most, as many as fill a place in the shape."""
    flat = samples.reshape(len(samples), -1)
    mixes = np.linalg.eigh(flat @ flat.T)[1][:, ::-1][:, : place.stop - place.start]
    return mixes * np.sign(np.power(mixes, 3).sum(0))  # an eigenvector's sign differs between machines


def _vertices_of(model: anny.Anny, *labels: str) -> np.ndarray:
    return model.faces[get_face_segmentation_mask(model, labels)].unique().numpy()


def _joint_weights(model: anny.Anny) -> np.ndarray:
    """Skinning weights (V, J), with each bone that has no joint here handing its weight to its parent."""
    weights = np.zeros((len(model.template_vertices), len(ALL_JOINTS)))
    for bone, column in enumerate(model.dense_vertex_bone_weights.numpy().T):
        while model.bone_labels[bone] not in _BONES:
            bone = model.bone_parents[bone]
        weights[:, JOINT[_BONES[model.bone_labels[bone]]]] += column
    fingers = anny_data.finger_shares(model)
    weights *= 1 - fingers.sum(1, keepdims=True)
    weights[:, len(JOINTS) :] = fingers
    return weights


def _stretch(
    points: np.ndarray, weights: np.ndarray, names: tuple[str, ...], along: float, across: float
) -> np.ndarray:
    """How the joints and then the vertices move when the named bones grow."""
    joints = points[: len(JOINTS)]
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
    follows = np.concatenate([np.eye(len(ALL_JOINTS)), weights]) @ np.eye(len(JOINTS))[OWNERS]
    moves = shifts + np.einsum("jab,vjb->vja", growth, points[:, None] - joints)
    return np.einsum("vj,vja->va", follows, moves)


def _remesh(model: anny.Anny, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One closed skin of even triangles, without the mouth's cavity, and with eyeballs' domes and shoes' toe caps."""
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
        for side, x in (("L", 1), ("R", -1)):
            if (x * positions[loop, 0] > 0).all() and positions[loop[0], 2] > _CHIN_HEIGHT:
                eye = _vertices_of(model, f"eye_front.{side}")
                tip = rows[eye[positions[eye, 1].argmin()]]
        mesh.cap(loop, tip)
    for _ in range(2):
        mesh.collapse_short_edges(_shortest_edge)
        mesh.split_long_edges(_MAX_EDGE)
    return mesh.arrays()


def _shortest_edge(position: np.ndarray) -> float:
    if position[2] > _CHIN_HEIGHT:
        return _MIN_HEAD_EDGE
    return _MIN_HAND_EDGE if abs(position[0]) > _WRIST_SPAN else _MIN_EDGE


def write_table(path: str) -> None:
    """Unless another process gets there first."""
    with baking(Path(path)):
        if not Path(path).exists():
            write_bytes(Path(path), save({name: np.ascontiguousarray(array) for name, array in bake().items()}))


if __name__ == "__main__":
    write_table(sys.argv[1])
