"""The Avatar type and its folder: Gaussians at rest on a skinned surface, with the motion that poses them."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.spatial.transform import Rotation

from flex4d.avatar.binding import OPACITY, BoundGaussians
from flex4d.bodies.skinning import Bones, Skeleton
from flex4d.errors import InputError
from flex4d.splats.actor import Actor
from flex4d.splats.splats import Splats, join
from flex4d.storage.files import validate, write_bytes
from flex4d.storage.tables import packed_table, quantise, quantise_colours, restored_colours, unpacked_table

VERSION = 4
AVATAR_FILE = "avatar.safetensors"
_COLOUR_STEP = 2 / 255  # of a stored residual
_DISPLACEMENT_STEP = 2e-4  # metres
_HALF_PRECISION = "means", "quats", "scales", "colours", "opacities"
_INSTANT = 0.02  # frames over which a velocity is measured
NO_EXTRAS = Splats(*(torch.zeros(0, *shape) for shape in ((3,), (4,), (3,), (), (1, 3))))


class _Header(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = Field(default=VERSION, le=VERSION)
    joints: list[str]
    start: float
    left_out: tuple[str, ...] = ()
    has_residuals: bool = True


class Residual(NamedTuple):
    """How one frame differs from the avatar at rest."""

    displacements: np.ndarray  # (V, 3) metres, before skinning
    colours: np.ndarray  # (N, 3) to add to the Gaussians'
    extras: Splats
    """In the world: what only this frame shows beside the body."""

    def scaled(self, factor: float) -> Residual:
        extras = self.extras._replace(means=factor * self.extras.means, scales=factor * self.extras.scales)
        return Residual(factor * self.displacements, self.colours, extras)

    def save(self, folder: Path, frame: int) -> None:
        tables = {
            "packed_displacements": quantise(self.displacements, _DISPLACEMENT_STEP, is_delta=True),
            "packed_colours": quantise_colours(self.colours, _COLOUR_STEP),
        }
        arrays = {
            **{name: np.frombuffer(packed_table(columns), np.uint8) for name, columns in tables.items()},
            **{f"extra_{name}": tensor.numpy() for name, tensor in self.extras._asdict().items()},
        }
        write_bytes(residual_file(folder, frame), save({k: np.ascontiguousarray(v) for k, v in arrays.items()}))


def residual_file(folder: Path, frame: int) -> Path:
    return folder / "residuals" / f"{frame:06d}.safetensors"


@dataclass(frozen=True, eq=False)
class Avatar:
    """One subject. Its Gaussians are held in memory, and each frame's residual is read when it is needed."""

    folder: Path
    skeleton: Skeleton
    gaussians: BoundGaussians
    times: np.ndarray
    """[T] seconds, rising: the frames that were filmed."""
    pelvis: np.ndarray  # (T, 3)
    rotations: np.ndarray  # (T, J, 3) rotation vectors, relative to the parents and away from the T-pose
    start: float = 0
    """The source's time, in seconds, at time 0."""
    left_out: Sequence[str] = ()
    """The parts that have no Gaussians because they were never filmed, such as "the legs"."""
    has_residuals: bool = True
    """False for one that only its skeleton moves."""

    def save(self) -> None:
        """Write all but the residuals. Do it last, as it makes the folder an avatar."""
        arrays = self.gaussians.arrays()
        arrays |= {name: arrays[name].astype(np.float16) for name in _HALF_PRECISION}
        weights = arrays.pop("weights")
        influences = np.argsort(-np.abs(weights))[:, : np.count_nonzero(weights, 1).max()].astype(np.uint8)
        arrays |= {"skin_joints": influences, "skin_weights": np.take_along_axis(weights, influences, 1)}
        arrays |= {name: getattr(self.skeleton, name) for name in ("parents", "joints", "to_t_pose")}
        arrays |= {name: getattr(self, name) for name in ("times", "pelvis", "rotations")}
        header = _Header(
            joints=list(self.skeleton.names),
            start=self.start,
            left_out=tuple(self.left_out),
            has_residuals=self.has_residuals,
        )
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        write_bytes(self.folder / AVATAR_FILE, save(contiguous, {"flex4d": header.model_dump_json()}))

    @classmethod
    def open(cls, folder: str | Path) -> Avatar:
        path = Path(folder, AVATAR_FILE)
        try:
            metadata, arrays = _read(path)
            header = validate(json.loads(metadata["flex4d"]), _Header, path)
            skeleton = Skeleton(header.joints, arrays["parents"], arrays["joints"], arrays["to_t_pose"])
            if header.format_version < 2:
                arrays["opacities"] = np.full(len(arrays["anchors"]), OPACITY, np.float32)
            if header.format_version >= 4:
                arrays |= {name: arrays[name].astype(np.float32) for name in _HALF_PRECISION}
                arrays["weights"] = np.zeros((len(arrays["vertices"]), len(header.joints)), np.float32)
                np.put_along_axis(arrays["weights"], arrays["skin_joints"], arrays["skin_weights"], 1)
            gaussians = BoundGaussians(**{field.name: arrays[field.name] for field in fields(BoundGaussians)})
            if gaussians.opacities.shape != gaussians.anchors.shape:
                raise ValueError("its opacities are not one for each Gaussian")
            motion = arrays["times"], arrays["pelvis"], arrays["rotations"]
            avatar = cls(
                Path(folder), skeleton, gaussians, *motion, header.start, header.left_out, header.has_residuals
            )
            gaussians.posed(avatar.bones(avatar.times[-1]))
        except InputError:
            raise
        except (KeyError, ValueError, IndexError) as error:
            raise _damaged(path, error) from error
        return avatar

    def pose(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """The joints' rotations (J, 3, 3) and the pelvis (3,), on a cubic through the nearest frames."""
        frames, weights = _stencil(self.times, time, 4)
        nearest = Rotation.from_rotvec(self.rotations[frames[weights.argmax()]])
        turns = [(nearest.inv() * Rotation.from_rotvec(self.rotations[frame])).as_rotvec() for frame in frames]
        return (nearest * Rotation.from_rotvec(np.tensordot(weights, turns, 1))).as_matrix(), weights @ self.pelvis[
            frames
        ]

    def poses(self, times: Iterable[float]) -> tuple[np.ndarray, np.ndarray]:
        """Likewise, (T, J, 3, 3) and (T, 3)."""
        rotations, pelvis = zip(*map(self.pose, times), strict=True)
        return np.array(rotations), np.array(pelvis)

    def bones(self, time: float) -> Bones:
        return self.skeleton.pose(*self.pose(time))

    def vertices(self, time: float) -> np.ndarray:
        """The surface (V, 3) at a time in seconds."""
        return self.bones(time).skin(self.gaussians.vertices + self._displacements(time), self.gaussians.weights)

    def at(self, time: float) -> Splats:
        """The splats at a time in seconds: the avatar's own, always in the same order, then any extras."""
        frames, weights = _stencil(self.times, time, 2)
        colours = sum(
            np.float32(weight) * self.residual(frame).colours for frame, weight in zip(frames, weights, strict=True)
        )
        own = self.gaussians.posed(self.bones(time), self._displacements(time), colours)
        extras = self.residual(frames[weights.argmax()]).extras
        return join([own, extras]) if len(extras.means) else own

    def velocities(self, time: float) -> np.ndarray:
        """Metres a second (N, 3), of the avatar's own Gaussians."""
        if len(self.times) == 1:
            return np.zeros_like(self.gaussians.means)
        instant = _INSTANT * np.median(np.diff(self.times[_stencil(self.times, time, 4)[0]]))
        before, after = np.clip([time - instant, time + instant], self.times[0], self.times[-1])
        return (
            self.gaussians.interpolation
            @ (self.vertices(after) - self.vertices(before))
            / np.float32(max(after - before, instant))
        )

    def _displacements(self, time: float) -> np.ndarray:
        frames, weights = _stencil(self.times, time, 4)
        return np.tensordot(np.float32(weights), [self.residual(frame).displacements for frame in frames], 1)

    @cached_property
    def residual(self) -> Callable[[int], Residual]:
        """Reads a frame's, by its number."""

        @lru_cache(8)
        def read(frame: int) -> Residual:
            if not self.has_residuals:
                return Residual(0 * self.gaussians.vertices, 0 * self.gaussians.colours, NO_EXTRAS)
            path = residual_file(self.folder, frame)
            try:
                arrays = _read(path)[1]
                extras = Splats(*(torch.from_numpy(arrays[f"extra_{name}"]) for name in Splats._fields))
                displacements, colours = _changes(arrays, self.gaussians)
            except (KeyError, ValueError) as error:
                raise _damaged(path, error) from error
            return Residual(displacements, colours, extras)

        return read


def _changes(arrays: dict[str, np.ndarray], gaussians: BoundGaussians) -> tuple[np.ndarray, np.ndarray]:
    """A residual file's displacements and colours."""
    if "displacements" in arrays:  # before format 3
        colours = arrays["colours"].reshape(gaussians.colours.shape) * np.float32(_COLOUR_STEP)
        return arrays["displacements"].astype(np.float32).reshape(gaussians.vertices.shape), colours
    displacements = unpacked_table(arrays["packed_displacements"].tobytes(), *gaussians.vertices.shape)
    colours = unpacked_table(arrays["packed_colours"].tobytes(), *gaussians.colours.shape)
    return np.ascontiguousarray(displacements), restored_colours(colours)


def avatars_of(actor: Actor) -> dict[int, Avatar]:
    """By each subject's index. An actor that has none is refused."""
    folders = actor.avatar_folders()
    if not folders:
        raise InputError(
            f"{actor.path.parent} has no avatar, and so no skeleton. Only a person or a four-legged animal gets one, "
            "from `flex4d lift` with the proxy generator; lift the clip again if an earlier version made this actor."
        )
    return {index: Avatar.open(folder) for index, folder in folders.items()}


def _stencil(times: Sequence[float] | np.ndarray, time: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` frames about a time, and their weights in Lagrange's polynomial. The clip's ends are held."""
    times = np.asarray(times)
    time = min(max(time, times[0]), times[-1])
    first = max(min(int(np.searchsorted(times, time)) - count // 2, len(times) - count), 0)
    frames = np.arange(first, min(first + count, len(times)))
    knots, own = times[frames], np.eye(len(frames), dtype=bool)
    return frames, np.where(own, 1, (time - knots) / (knots[:, None] - knots + own)).prod(1)


def _read(path: Path) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    try:
        with safe_open(path, "np") as file:
            metadata, arrays = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise ValueError(error) from error
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds numbers that are not finite")
    return metadata, arrays


def _damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is missing or damaged ({cause}). Copy it again, or make it again with --overwrite.")
