"""BVH motion capture, retargeted to the body's skeleton."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.bodies.human.skeleton import JOINT, JOINTS, LIMBS, PARENTS
from flex4d.bodies.skinning import turn_onto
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


@dataclass
class _Bone:
    name: str
    parent: int
    offset: np.ndarray
    channels: list[str]


def bvh_files(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() == ".bvh" and path.name[0] != ".")
    if not paths:
        raise InputError(f"There is no .bvh file in {folder}. Give a folder of them, or leave --motion out.")
    return paths


def read_bvh(path: Path) -> MotionClip:
    try:
        bones, values, frame_time = _parse(path.read_text(encoding="utf-8-sig", errors="replace"))
        offsets = np.array([bone.offset for bone in bones])
        return MotionClip(_retarget(bones, _world_rotations(bones, values)), 1 / frame_time, offsets.tobytes())
    except (ValueError, IndexError) as error:
        raise InputError(f"Cannot use the motion {path}: {error}. Export it again as a BVH of a person.") from error


def _parse(text: str) -> tuple[list[_Bone], np.ndarray, float]:
    parts = re.fullmatch(r"\s*HIERARCHY(.*)MOTION\s+Frames:\s*(\d+)\s+Frame Time:\s*(\S+)(.*)", text, re.DOTALL)
    if not parts:
        raise ValueError("it lacks the HIERARCHY or MOTION section")
    bones: list[_Bone] = []
    open_bones = [-1]
    for words in filter(None, map(str.split, re.sub("([{}])", r"\n\1\n", parts[1]).splitlines())):
        if words[0] in ("ROOT", "JOINT", "End"):
            bones.append(_Bone("".join(words[1:]), open_bones[-1], np.zeros(3), []))
            open_bones.append(len(bones) - 1)
        elif words[0] == "}":
            open_bones.pop()
        elif words[0] == "OFFSET":
            bones[-1].offset = np.array(words[1:], float).reshape(3)
        elif words[0] == "CHANNELS":
            bones[-1].channels = [word.upper() for word in words[2:]]
    frames = int(parts[2])
    frame_time = float(parts[3])
    values = np.array(parts[4].split(), float)
    width = sum(len(bone.channels) for bone in bones)
    if not frames or values.size != frames * width:
        raise ValueError(f"it promises {frames} frames of {width} numbers and holds {values.size} numbers")
    if not (np.isfinite(values).all() and 0 < frame_time < np.inf):
        raise ValueError("its frame time or one of its numbers is out of range")
    return bones, values.reshape(frames, width), frame_time


def _world_rotations(bones: list[_Bone], values: np.ndarray) -> np.ndarray:
    world = np.tile(np.eye(3), (len(bones), len(values), 1, 1))
    column = 0
    for index, bone in enumerate(bones):
        rotation_channels = [i for i, channel in enumerate(bone.channels) if channel.endswith("ROTATION")]
        if rotation_channels:
            order = "".join(bone.channels[i][0] for i in rotation_channels)
            world[index] = Rotation.from_euler(
                order, values[:, np.add(rotation_channels, column)], degrees=True
            ).as_matrix()
        if bone.parent >= 0:
            world[index] = world[bone.parent] @ world[index]
        column += len(bone.channels)
    return world


def _match(bones: list[_Bone]) -> list[int]:
    """The file's bone for each joint. Only the head, hands and feet go by name; the rest follow from the tree."""
    names = [re.sub(r".*:|[^a-z]", "", bone.name.lower()) for bone in bones]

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


def _nearest_axis(direction: np.ndarray) -> np.ndarray:
    """The signed coordinate axis along `direction`. A near tie keeps both components."""
    return np.round(direction / (np.abs(direction).max() + 1e-12) * 0.51)


def _retarget(bones: list[_Bone], world: np.ndarray) -> np.ndarray:
    rest = np.zeros((len(bones) + 1, 3))
    for index, bone in enumerate(bones):
        rest[index] = rest[bone.parent] + bone.offset
    chosen = _match(bones)
    rest = rest[chosen]
    # Files differ in which axis is up and which way the figure faces. Both show in the skeleton at rest.
    left = _nearest_axis(rest[JOINT["left_hip"]] - rest[JOINT["right_hip"]])
    up = _nearest_axis(rest[JOINT["head"]] - rest[JOINT["pelvis"]])
    axes = np.stack([left, np.cross(up, left), up])
    if not np.allclose(axes @ axes.T, np.eye(3)):
        raise ValueError("its skeleton does not stand upright at rest")
    rest = rest @ axes.T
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
    return relative_to_parents(retargeted)


def relative_to_parents(world: np.ndarray) -> np.ndarray:
    """Joint rotations (T, J, 3, 3) from the bones' rotations in the world."""
    local = world[:, PARENTS].mT @ world
    local[:, 0] = world[:, 0]
    return local


def _hinge_twist(limb: np.ndarray, along: np.ndarray, hinge: np.ndarray) -> np.ndarray:
    """The twist (3, 3) of a limb's two bones (T, 2, 3, 3) after which it bends about `hinge`, as the body's does."""
    axes = np.cross(along, limb[:, 0].mT @ limb[:, 1] @ along)
    return turn_onto(hinge, axes.mean(0) + _LEAST_BEND * hinge)
