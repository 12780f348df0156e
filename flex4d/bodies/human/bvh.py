"""BVH motion capture, retargeted to the body's skeleton."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.bvh import BvhFile, axes_from, open_bvh
from flex4d.bodies.human.skeleton import JOINT, JOINTS, LIMBS, PARENTS
from flex4d.bodies.skinning import relative_to, turn_onto
from flex4d.errors import InputError
from flex4d.meshes import unit

# The axis that each elbow and knee bends about.
HINGES = {
    JOINT[name]: np.array(axis, float)
    for name, axis in (
        ("left_elbow", (0, 0, -1)),
        ("right_elbow", (0, 0, 1)),
        ("left_knee", (1, 0, 0)),
        ("right_knee", (1, 0, 0)),
    )
}
_LEAST_BEND = 0.01  # radians, below which a limb does not show where its hinge lies


@dataclass(frozen=True)
class MotionClip:
    rotations: np.ndarray  # (T, J, 3, 3) relative to the parents
    fps: float
    performer: bytes = b""
    """The skeleton's proportions, which the clips of one performer share."""


def bvh_files(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() == ".bvh" and path.name[0] != ".")
    if not paths:
        raise InputError(f"There is no .bvh file in {folder}. Give a folder of them, or leave --motion out.")
    return paths


def read_bvh(path: Path) -> MotionClip:
    with open_bvh(path) as file:
        return clip_of(file)


def clip_of(file: BvhFile) -> MotionClip:
    offsets = np.array([bone.offset for bone in file.bones])
    return MotionClip(_retarget(file), file.fps, offsets.tobytes())


def matching_bones(file: BvhFile) -> list[int]:
    """The file's bone for each joint. Only the head, hands and feet go by name; the rest follow from the tree."""
    bones = file.bones
    names = [re.sub(r"\d", "", name) for name in file.names]

    def path_to_root(what: str, pattern: str) -> list[int]:
        found = [i for i, name in enumerate(names) if re.fullmatch(pattern, name)][:1]
        if not found:
            raise ValueError(f"no joint is named as the {what}")
        while bones[found[-1]].parent >= 0:
            found.append(bones[found[-1]].parent)
        return found

    head = path_to_root("head", "head")
    chosen: dict[str, int] = {}
    for side in ("left", "right"):
        either = f"({side}|{side[0]})"
        arm = path_to_root(f"{side} hand", f"{either}(hand|wrist)|(hand|wrist){either}")
        leg = path_to_root(f"{side} foot", f"{either}(foot|ankle)|(foot|ankle){either}")
        chosen |= {f"{side}_{name}": arm[i] for i, name in enumerate(("wrist", "elbow", "shoulder", "collar"))}
        chosen |= {f"{side}_{name}": leg[i] for i, name in enumerate(("ankle", "knee", "hip"))}
        # Some skeletons twist the wrist with one bone, and bend it with another that starts at the same place.
        palms = [i for i, bone in enumerate(bones) if bone.parent == arm[0] and not bone.offset.any()]
        chosen[f"{side}_wrist"] = [*palms, arm[0]][0]
    spine = [bone for bone in head if bone in arm and bone not in leg][::-1] or head[-1:]
    chosen |= {"pelvis": next(bone for bone in leg if bone in head), "waist": spine[0], "chest": spine[-1]}
    chosen |= {"ribs": spine[len(spine) // 2], "neck": head[1], "head": head[0]}
    return [chosen[name] for name in JOINTS]


def upright_axes(file: BvhFile) -> np.ndarray:
    """The rotation (3, 3) to our axes. Files differ in which axis is up and which way the figure faces."""
    rest = file.rest[matching_bones(file)]
    return axes_from(rest[JOINT["left_hip"]] - rest[JOINT["right_hip"]], rest[JOINT["head"]] - rest[JOINT["pelvis"]])


def _retarget(file: BvhFile) -> np.ndarray:
    bones, world = file.bones, file.rotations
    chosen = matching_bones(file)
    axes = upright_axes(file)
    rest = file.rest[chosen] @ axes.T
    from_t_pose = np.tile(np.eye(3), (len(JOINTS), 1, 1))
    for joint in range(1, len(JOINTS)):
        from_t_pose[joint] = from_t_pose[PARENTS[joint]]
        if joint in LIMBS:
            end, direction = LIMBS[joint]
            from_t_pose[joint] = turn_onto(direction, unit(rest[end] - rest[joint]))
    matched = world[chosen]
    lower_neck = bones[chosen[JOINT["neck"]]].parent
    if lower_neck not in (*chosen, -1):  # the body's one bone spans both of the file's
        lower, upper = Rotation.from_matrix(world[lower_neck]), Rotation.from_matrix(matched[JOINT["neck"]])
        matched[JOINT["neck"]] = (lower * (lower.inv() * upper) ** 0.5).as_matrix()
    retargeted = axes @ matched.swapaxes(0, 1) @ axes.T @ from_t_pose
    for joint, hinge in HINGES.items():
        limb = [PARENTS[joint], joint]
        retargeted[:, limb] = retargeted[:, limb] @ _hinge_twist(retargeted[:, limb], LIMBS[joint][1], hinge)
    return relative_to(PARENTS, retargeted)


def _hinge_twist(limb: np.ndarray, along: np.ndarray, hinge: np.ndarray) -> np.ndarray:
    """The twist (3, 3) of a limb's two bones (T, 2, 3, 3) after which it bends about `hinge`, as the body's does."""
    axes = np.cross(along, limb[:, 0].mT @ limb[:, 1] @ along)
    return turn_onto(hinge, axes.mean(0) + _LEAST_BEND * hinge)
