"""A still world of splats around an actor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from flex4d.errors import InputError
from flex4d.splats.actor import KEPT_BLOCKS, Actor
from flex4d.splats.gaussians import concatenate
from flex4d.splats.splats import Splats, join
from flex4d.storage.keys import file_digest


@dataclass(frozen=True)
class Scene:
    """A splat file, or a loose SOG's folder, in the actor's world. It is stood upright, scaled, turned, then moved."""

    path: str | Path
    position: tuple[float, float, float] = (0, 0, 0)
    """Metres, with +Z up."""
    yaw: float = 0
    """Degrees, anticlockwise from above."""
    scale: float = 1
    up: str | None = None
    """The file's upward axis (-y, y, z or -z), if it is not the usual one for its format."""

    def __post_init__(self) -> None:
        if not Path(self.path).exists():
            raise InputError(f"There is no scene {self.path}. Give an existing .ply, .splat, .spz or .sog.")
        if not (np.abs([*self.position, self.yaw]) < 1e6).all() or not 1e-6 <= self.scale <= 1e6:
            raise InputError("The scene's position and yaw must be finite numbers, and its scale above 0.")

    def splats(self) -> Splats:
        from scipy.spatial.transform import Rotation

        from flex4d.splats.formats import read_splats

        turn = Rotation.from_euler("z", self.yaw, degrees=True).as_matrix()
        return read_splats(Path(self.path), self.up).transformed(turn, self.position, self.scale)

    def key(self) -> str:
        """Changes whenever the file or its place does."""
        from flex4d.splats.formats import splat_files

        return repr(vars(self) | {"path": [file_digest(file) for file in splat_files(Path(self.path))]})


SceneSource = str | Path | Scene


def open_scene(source: SceneSource | None) -> Scene | None:
    return source if source is None or isinstance(source, Scene) else Scene(source)


def resident(actor: Actor, device: torch.device) -> Callable[[float], Splats]:
    """Like `actor.at`, from whole blocks that stay on a device.

    It leaves in splats that are too faint to draw anything, because picking them out would wait for the device.
    """
    block = lru_cache(KEPT_BLOCKS)(lambda index: actor.block(index).to(device))
    joined = lru_cache(1)(lambda indices: concatenate([block(index) for index in indices]))
    return lambda time: joined(actor.blocks_at(time)).pose(time)


class Stage:
    """An actor and a scene as one set of splats, so that they are sorted together and hide each other."""

    def __init__(self, actor: Actor, scene: Scene | None, device: torch.device) -> None:
        pose = actor.at if device.type == "cpu" else resident(actor, device)
        self._pose = lru_cache(1)(pose)  # an orbit shows a moment in several frames
        self._all = scene.splats().to(device) if scene else None
        self._still = len(self._all.means) if self._all else 0

    def at(self, time: float) -> Splats:
        """Valid until the next call: the actor is written in behind the scene, which is large and is not copied."""
        moving = self._pose(time)
        if self._all is None:
            return moving
        end = self._still + len(moving.means)
        if end > len(self._all.means) or moving.sh.shape[1] > self._all.sh.shape[1]:
            self._all = join([self._all, moving, moving])
        self._all.sh[self._still : end] = 0
        for whole, part in zip(self._all, moving, strict=True):
            whole[self._still : end][tuple(map(slice, part.shape))] = part
        return Splats(*(whole[:end] for whole in self._all))
