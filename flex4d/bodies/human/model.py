"""A posable human body, distilled from Anny (NAVER, Apache-2.0; built on MakeHuman's CC0 assets)."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load_file

from flex4d.bodies.human.face import FEATURES
from flex4d.bodies.human.hands import RELAXED, Hands
from flex4d.bodies.human.skeleton import (
    ALL_JOINTS,
    ALL_PARENTS,
    ANATOMY,
    FINGERS,
    JOINT,
    JOINTS,
    LIMBS,
    OWNERS,
    PARENTS,
)
from flex4d.bodies.model import BodyModel
from flex4d.bodies.skinning import Bones, Skeleton, turn_onto
from flex4d.errors import InputError
from flex4d.runtime.cache import cache_entry
from flex4d.runtime.progress import Progress, silent

_TABLE_VERSION = 2
BODY, SKIRT, HAIR, FIRST_PROP = range(4)
"""The pieces of a dressed subject's mesh. From the last on, each is a rigid thing that is worn or carried."""
STATURE = 1.7  # metres, of the template
TRAITS = ("gender", "age", "muscle", "weight", "stature")  # Anny's 0..1 (gender 1 is female), then metres
# The shape's components: adults' builds, the way from an adult to a child, bones' proportions, and the face.
BUILD, CHILD, PROPORTIONS, FACE = slice(0, 12), 12, slice(13, 28), slice(28, 48)
HEAD_SIZE = PROPORTIONS.start
_FACE_SIGMA = 1.2  # how far the body fit lets a component of the face go
TEN_YEARS = 2.5  # the `CHILD` component at that age
EXPRESSIONS = (
    "jawOpen",
    "mouthSmile",
    "mouthPucker",
    "mouthUpperUp",
    "eyeBlink",
    "eyeSquint",
    "browInnerUp",
    "browDown",
)


@dataclass(frozen=True, eq=False)
class Body(BodyModel):
    """At rest its arms are half lowered."""

    name = "human"
    anatomy = ANATOMY
    soles = ("left_toes", "left_heel", "right_toes", "right_heel")
    is_dressed = True
    middle = "pelvis"
    balance = {"pelvis": 0.45, "chest": 0.3, "head": 0.25} | dict(zip(soles, (-0.22, -0.28) * 2, strict=True))

    expressions: np.ndarray  # (V, len(EXPRESSIONS), 3)
    eye: np.ndarray  # (3,) the left one
    people_shapes: np.ndarray  # (N, k) the leading components of Anny's own people
    people_traits: np.ndarray  # (N, len(TRAITS))

    @property
    def owners(self) -> np.ndarray:
        return OWNERS

    @property
    def shape_sigmas(self) -> np.ndarray:
        return np.r_[super().shape_sigmas[: FACE.start], np.full(FACE.stop - FACE.start, _FACE_SIGMA)]

    def pose(
        self, rest_joints: np.ndarray, local: np.ndarray, pelvis: np.ndarray, hands: np.ndarray = RELAXED
    ) -> Bones:
        """Forward kinematics, from the rotations `local` (..., 20, 3, 3) of `JOINTS` and the `pelvis` (..., 3)."""
        return self.skeleton(rest_joints).pose(self.with_fingers(local, hands), pelvis)

    def with_fingers(self, local: np.ndarray, hands: np.ndarray = RELAXED) -> np.ndarray:
        """The rotations of `ALL_JOINTS`, from those of `JOINTS` and the hands' poses (..., 2, 7)."""
        poses = np.broadcast_to(hands, (*local.shape[:-3], 2, len(RELAXED)))
        return np.concatenate([local, self._hands.rotations(poses)], -3)

    @cached_property
    def _hands(self) -> Hands:
        wrist = JOINT["left_wrist"]
        joints = self.joints[len(JOINTS) :].reshape(2, len(FINGERS), -1, 3)[0]
        return Hands((joints - self.joints[wrist]) @ self.to_t_pose[wrist].T)

    def skeleton(self, rest_joints: np.ndarray) -> Skeleton:
        return Skeleton(ALL_JOINTS, ALL_PARENTS, rest_joints, self.to_t_pose)

    @cached_property
    def to_t_pose(self) -> np.ndarray:
        """(J, 3, 3) the world rotation that takes each bone from rest to the T-pose."""
        rotations = np.tile(np.eye(3), (len(JOINTS), 1, 1))
        for joint, (end, direction) in LIMBS.items():
            above = rotations[PARENTS[joint]]
            rotations[joint] = turn_onto(above @ (self.joints[end] - self.joints[joint]), direction) @ above
        for side in ("left", "right"):
            rotations[JOINT[f"{side}_wrist"]] = rotations[JOINT[f"{side}_elbow"]]
        return rotations[OWNERS]

    @cached_property
    def t_pose(self) -> np.ndarray:
        """The template's vertices with its arms level, where a sleeve ends at one x and a hem at one z."""
        bones = self.skeleton(self.joints).pose(np.tile(np.eye(3), (len(ALL_JOINTS), 1, 1)), self.joints[0])
        return bones.skin(self.vertices, self.weights)

    def hairline(self, y: np.ndarray, fringe: float) -> np.ndarray:
        """The height above which the template's head has hair, from `fringe` metres over the eyes to the nape."""
        return self.eye[2] + np.interp(y - self.eye[1], (0.02, 0.05, 0.1, 0.13), (fringe, 0.015, 0.005, -0.065))

    def _distances(self, place: np.ndarray) -> np.ndarray:
        """(V,) from a place, and more for a vertex that lacks a twin, so that landmarks are symmetric."""
        mismatch = np.linalg.norm(self.vertices[self.mirror_vertices] * (-1, 1, 1) - self.vertices, axis=1)
        return np.linalg.norm(self.vertices - place, axis=1) + 3 * mismatch

    @cached_property
    def landmarks(self) -> dict[str, int]:
        """Vertices that show what the joints cannot: which way the head, trunk, hands and feet turn."""
        v = self.vertices
        eye = self.eye

        def nearest(joint: str, place: np.ndarray) -> int:
            return int(np.argmin(self._distances(place) + 10 * (self.share(joint) < 0.5)))

        def trunk(joint: str, y: float) -> int:
            return int(np.argmin(np.linalg.norm((v - self.joints[JOINT[joint]] - [0, y, 0]) * [4, 1, 4], axis=1)))

        landmarks = {"nose": nearest("head", [0, -0.3, -0.03] + eye * [0, 1, 1]), "crown": int(v[:, 2].argmax())}
        landmarks |= {"breast": trunk("chest", -0.2), "back": trunk("chest", 0.15)}
        landmarks |= {"belly": trunk("pelvis", -0.15), "seat": trunk("pelvis", 0.15)}
        for side, x in (("left", 1), ("right", -1)):
            ankle = self.joints[JOINT[f"{side}_ankle"]]
            landmarks[f"{side}_ear"] = nearest("head", np.array([0.15 * x, eye[1] + 0.09, eye[2]]))
            for finger in ("index", "pinky"):  # the knuckles
                knuckle = self.joints[ALL_JOINTS.index(f"{side}_{finger}1")]
                landmarks[f"{side}_{finger}"] = nearest(f"{side}_wrist", knuckle)
            landmarks[f"{side}_toes"] = nearest(f"{side}_ankle", np.array([ankle[0], -0.3, -0.05]))
            landmarks[f"{side}_heel"] = nearest(f"{side}_ankle", np.array([ankle[0], 0.1, -0.05]))
        return landmarks

    @cached_property
    def face_landmarks(self) -> dict[str, int]:
        """The vertex at each of the face's `FEATURES`."""
        return {name: int(self._distances(np.array(place)).argmin()) for name, place in FEATURES.items()}

    @cached_property
    def details(self) -> dict[str, int]:
        """The vertices that only a close-up can place: the face's landmarks and the fingertips."""
        tips = {}
        for joint, name in enumerate(ALL_JOINTS):
            if name.endswith("3"):
                reach = self.vertices @ (self.joints[joint] - self.joints[joint - 1])
                tips[f"{name[:-1]}_tip"] = int(np.where(self.weights[:, joint] > 0.5, reach, -np.inf).argmax())
        return self.face_landmarks | tips


def table_path() -> Path:
    """Where the baked body is kept."""
    return cache_entry(f"body-{_TABLE_VERSION}-anny-{version('anny')}.safetensors")


def baking(path: Path) -> FileLock:
    """The lock that a process holds while it bakes the table."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_suffix(".lock"))


def prepare_body(progress: Progress = silent) -> Path:
    """Bake the body from Anny unless that has been done on this machine."""
    path = table_path()
    stage = "Preparing the body model (first run only)"
    if not path.exists():
        progress(stage, 0, 0)
        with baking(path):  # waits for a bake that is under way
            is_baked = path.exists()
        if not is_baked:  # in a process of its own, which gives back the memory that Anny takes
            subprocess.run([sys.executable, "-P", "-m", "flex4d.bodies.human.bake", path], check=True)
        progress(stage, 1, 1)
    return path


@cache
def load_body() -> Body:
    try:
        table = {name: array.astype(np.float32) for name, array in load_file(prepare_body()).items()}
    except SafetensorError as error:
        raise InputError(f"The body model in {table_path()} is damaged. Delete it to have it made again.") from error
    table["weights"] /= table["weights"].sum(1, keepdims=True)
    return Body(**table | {"faces": table["faces"].astype(np.int32)})
