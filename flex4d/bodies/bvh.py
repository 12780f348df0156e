"""Reading a BVH file as it is: its own bones, axes and units."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.errors import InputError


@dataclass
class Bone:
    name: str
    parent: int
    offset: np.ndarray
    channels: list[str]


@dataclass(frozen=True, eq=False)
class BvhFile:
    bones: list[Bone]
    """Each after its parent."""
    values: np.ndarray  # (T, channels)
    fps: float

    @cached_property
    def names(self) -> list[str]:
        """In lower case, without a namespace or punctuation."""
        return [re.sub(r".*:|^mixamorig\d*|[^a-z\d]", "", bone.name.lower()) for bone in self.bones]

    @cached_property
    def rest(self) -> np.ndarray:
        """(B, 3) where each bone starts when none is turned."""
        rest = np.zeros((len(self.bones) + 1, 3))
        for index, bone in enumerate(self.bones):
            rest[index] = rest[bone.parent] + bone.offset
        return rest[:-1]

    @cached_property
    def rotations(self) -> np.ndarray:
        """(B, T, 3, 3) in the world."""
        world = np.tile(np.eye(3), (len(self.bones), len(self.values), 1, 1))
        for index, bone in enumerate(self.bones):
            axes, angles = self._channels(index, "ROTATION")
            if axes:
                world[index] = Rotation.from_euler(axes, angles, degrees=True).as_matrix()
            if bone.parent >= 0:
                world[index] = world[bone.parent] @ world[index]
        return world

    @cached_property
    def positions(self) -> np.ndarray:
        """(B, T, 3) in the world."""
        world = np.zeros((len(self.bones), len(self.values), 3))
        for index, bone in enumerate(self.bones):
            world[index] = bone.offset
            axes, values = self._channels(index, "POSITION")
            if values.any():  # they stand in for the offset, but some programs write zeros for a bone that stays
                world[index][:, list(map("XYZ".index, axes))] = values
            if bone.parent >= 0:
                world[index] = world[bone.parent] + np.matvec(self.rotations[bone.parent], world[index])
        return world

    def _channels(self, index: int, kind: str) -> tuple[str, np.ndarray]:
        """The axes of a bone's channels of one kind, and their values (T, len(axes))."""
        first = sum(len(bone.channels) for bone in self.bones[:index])
        named = enumerate(self.bones[index].channels, first)
        axes = {column: channel[0] for column, channel in named if channel.endswith(kind)}
        return "".join(axes.values()), self.values[:, list(axes)]


@contextmanager
def open_bvh(path: Path) -> Iterator[BvhFile]:
    """A ValueError in the block is taken for a fault of the file, and its text for the cause."""
    try:
        yield _parse(path.read_text(encoding="utf-8-sig", errors="replace"))
    except InputError:
        raise
    except (ValueError, IndexError) as error:
        raise InputError(f"Cannot use the motion {path}: {error}. Export it again as a BVH of a person.") from error


def axes_from(left: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The rotation (3, 3) from a file's axes to ours, from directions that show in its skeleton at rest."""
    left, up = _nearest_axis(left), _nearest_axis(up)
    axes = np.stack([left, np.cross(up, left), up])
    if not np.allclose(axes @ axes.T, np.eye(3)):
        raise ValueError("its skeleton does not stand upright at rest")
    return axes


def _nearest_axis(direction: np.ndarray) -> np.ndarray:
    """The signed coordinate axis along `direction`. A near tie keeps both components."""
    return np.round(direction / (np.abs(direction).max() + 1e-12) * 0.51)


def _parse(text: str) -> BvhFile:
    sections = r"\s*HIERARCHY(.*)MOTION\s+Frames\s*:\s*(\d+)\s+Frame\s+Time\s*:\s*(\S+)(.*)"
    parts = re.fullmatch(sections, text, re.DOTALL | re.IGNORECASE)
    if not parts:
        raise ValueError("it lacks the HIERARCHY or MOTION section")
    bones: list[Bone] = []
    open_bones = [-1]
    for keyword, *words in filter(None, map(str.split, re.sub("([{}])", r"\n\1\n", parts[1]).splitlines())):
        match keyword.upper():
            case "ROOT" | "JOINT" | "END":
                bones.append(Bone("".join(words), open_bones[-1], np.zeros(3), []))
                open_bones.append(len(bones) - 1)
            case "}":
                open_bones.pop()
            case "OFFSET":
                bones[-1].offset = np.array(words, float).reshape(3)
            case "CHANNELS":
                bones[-1].channels = [word.upper() for word in words[1:]]
    channels = [channel for bone in bones for channel in bone.channels]
    if odd := [channel for channel in channels if not re.fullmatch("[XYZ](POSITION|ROTATION|SCALE)", channel)]:
        raise ValueError(f"it has an unknown channel {odd[0]!r}")
    frames = int(parts[2])
    frame_time = float(parts[3])
    values = np.array(parts[4].split(), float)
    width = len(channels)
    if not frames or values.size != frames * width:
        raise ValueError(f"it promises {frames} frames of {width} numbers and holds {values.size} numbers")
    is_finite = np.isfinite(values).all() and np.isfinite([bone.offset for bone in bones]).all()
    if not (is_finite and 0 < frame_time < np.inf):
        raise ValueError("its frame time or one of its numbers is out of range")
    return BvhFile(bones, values.reshape(frames, width), 1 / frame_time)
