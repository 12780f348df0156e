"""A static scene of splats around an actor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from flex4d.errors import InputError
from flex4d.rendering.ensemble import Ensemble, PlacedActor, place_actors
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

        rotation = Rotation.from_euler("z", self.yaw, degrees=True).as_matrix()
        return read_splats(Path(self.path), self.up).transformed(rotation, self.position, self.scale)

    def key(self) -> str:
        """Changes whenever the file or its place does."""
        from flex4d.splats.formats import splat_files

        digests = [file_digest(file) for file in splat_files(Path(self.path))]
        return repr(vars(self) | {"path": digests})


SceneSource = str | Path | Scene


def open_scene(source: SceneSource | None) -> Scene | None:
    return source if source is None or isinstance(source, Scene) else Scene(source)


def pose_on_device(actor: Actor, device: torch.device) -> Callable[[float], Splats]:
    """Like `actor.at`, from whole blocks that stay on a device.

    It leaves in splats that are too faint to draw anything, because picking them out would wait for the device.
    """
    block = lru_cache(KEPT_BLOCKS)(lambda index: actor.block(index).to(device))
    joined = lru_cache(1)(lambda indices: concatenate([block(index) for index in indices]))
    return lambda time: joined(actor.blocks_at(time)).pose(time)


def _placed_pose(member: PlacedActor, device: torch.device) -> Callable[[float], Splats]:
    pose = member.actor.at if device.type == "cpu" else pose_on_device(member.actor, device)
    return lru_cache(1)(lambda moment: member.splats_to_world(pose(moment)))  # several frames can show one moment


class Compositor:
    """Actors and a scene as one set of splats, so that they are sorted together and hide each other."""

    def __init__(self, actors: Actor | Ensemble, scene: Scene | None, device: torch.device) -> None:
        self.ensemble = actors if isinstance(actors, Ensemble) else Ensemble(place_actors(actors))
        self._poses = [_placed_pose(member, device) for member in self.ensemble.members]
        self._buffer = scene.splats().to(device) if scene else None
        self.static_count = len(self._buffer.means) if self._buffer else 0

    def actors_at(self, time: float) -> list[Splats]:
        """Each actor's splats, in its place."""
        return [pose(moment) for pose, moment in zip(self._poses, self.ensemble.moments(time), strict=True)]

    def at(self, time: float) -> Splats:
        """Valid until the next call: the actors are written in behind the scene, which is large and is not copied."""
        parts = self.actors_at(time)
        dynamic = join(parts) if len(parts) > 1 else parts[0]
        if self._buffer is None:
            return dynamic
        end = self.static_count + len(dynamic.means)
        if end > len(self._buffer.means) or dynamic.sh.shape[1] > self._buffer.sh.shape[1]:
            self._buffer = join([self._buffer, dynamic, dynamic])
        self._buffer.sh[self.static_count : end] = 0
        for field, values in zip(self._buffer, dynamic, strict=True):
            region = tuple(map(slice, values.shape))  # the actor may have fewer SH coefficients than the scene
            field[self.static_count : end][region] = values
        return Splats(*(field[:end] for field in self._buffer))
