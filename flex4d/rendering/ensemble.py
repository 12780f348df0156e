"""The actors of one shot: where each stands, and which of its moments it shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.cameras.paths import interpolated, steady_path
from flex4d.errors import InputError
from flex4d.splats.actor import Actor, ActorSource, open_actor
from flex4d.splats.splats import Splats
from flex4d.views.views import nearest_frames

TIME_TOLERANCE = 1e-6
"""Seconds."""

_GAP = 0.15  # metres between actors that stand in a row
_SOLID_OPACITY = 0.2
_BOUNDS_QUANTILES = 0.002, 0.998
_GROUNDED_SHARE = 0.2  # of the frames, in which the subject's lowest point is taken to be on the floor


@dataclass(frozen=True)
class Place:
    """An actor's place in a shot. It is scaled and turned about its own origin, then moved."""

    position: tuple[float, float, float] | None = None
    """Metres, with +Z up. Without one, the first actor stays where it is, and the others line up along +X."""
    yaw: float = 0
    """Degrees, anticlockwise from above."""
    scale: float = 1
    offset: float = 0
    """Seconds into its clip at which the actor starts."""

    def __post_init__(self) -> None:
        if self.position is not None and np.shape(self.position) != (3,):
            raise InputError(f"An actor's position is three numbers, not {self.position}.")
        position = () if self.position is None else self.position
        if not (np.abs([*position, self.yaw, self.offset]) < 1e6).all() or not 1e-3 <= self.scale <= 1e3:
            raise InputError("An actor's position, yaw and offset must be finite, and its scale from 0.001 to 1000.")


def clip_length(actor: Actor | Ensemble) -> float:
    """Seconds. The last filmed moment lasts for a frame, like the others."""
    return actor.times[-1] + 1 / actor.fps


def solid_points(splats: Splats) -> np.ndarray:
    """[N, 3]: the centres of the splats that are not faint."""
    return splats.means.numpy()[splats.opacities.numpy() > _SOLID_OPACITY]


@dataclass(frozen=True)
class PlacedActor:
    actor: Actor
    place: Place

    @cached_property
    def actor_to_world(self) -> np.ndarray:
        """[4, 4], with the scale."""
        matrix = np.eye(4)
        matrix[:3, :3] = self.place.scale * Rotation.from_euler("z", self.place.yaw, degrees=True).as_matrix()
        matrix[:3, 3] = 0 if self.place.position is None else self.place.position
        return matrix

    @cached_property
    def floor(self) -> float:
        """The height of the floor in the shot's world. A capture's own world need not have it at 0."""
        if self.actor.origin.placed:
            return float(self.actor_to_world[2, 3])
        return float(np.quantile(self.bounds[:, 0, 2], _GROUNDED_SHARE))

    @cached_property
    def bounds(self) -> np.ndarray:
        """[frames, 2, 3]: the lowest and highest corner of the box about the subject, in the frames that show it."""
        clouds = (solid_points(self.actor.at(time))[::3] for time in self.actor.times)
        boxes = [np.quantile(self.to_world(points), _BOUNDS_QUANTILES, axis=0) for points in clouds if len(points)]
        return np.array(boxes or [self.to_world(np.zeros((2, 3)))])

    def to_world(self, points: np.ndarray) -> np.ndarray:
        return points @ self.actor_to_world[:3, :3].T + self.actor_to_world[:3, 3]

    def splats_to_world(self, splats: Splats) -> Splats:
        matrix = self.actor_to_world
        if np.array_equal(matrix, np.eye(4)):
            return splats
        return splats.transformed(matrix[:3, :3] / self.place.scale, matrix[:3, 3], self.place.scale)

    def moments(self, times: Sequence[float] | np.ndarray) -> np.ndarray:
        """The actor's own time at each of the shot's. It plays in a loop."""
        length = clip_length(self.actor)
        elapsed = np.add(times, self.place.offset)
        loops = np.floor((elapsed + TIME_TOLERANCE) / length)
        return (elapsed - loops * length).clip(self.actor.times[0], self.actor.times[-1])

    def extent(self, times: Sequence[float]) -> tuple[np.ndarray, float]:
        """Like `Actor.extent`, in the shot's world and time."""
        centres, radius = self.actor.extent(self.moments(times).tolist())
        return self.to_world(centres), radius * self.place.scale


class Ensemble:
    """Has an actor's `fps`, `times` and `extent`: it lasts as long as its longest member, at the highest rate."""

    def __init__(self, members: Sequence[PlacedActor], is_as_filmed: bool = False) -> None:
        self.members = members
        self._is_as_filmed = is_as_filmed
        self._filmed = [np.array(member.actor.times) for member in members]
        self._longest = max((member.actor for member in members), key=clip_length)
        self.fps: float = max(member.actor.fps for member in members)
        self.times: Sequence[float] = self._longest.times
        if self.fps != self._longest.fps:
            self.times = (np.arange(round(clip_length(self._longest) * self.fps)) / self.fps).tolist()

    def frame_times(self, fps: float | None = None) -> list[float]:
        return self._longest.frame_times(fps or self.fps)

    def moments(self, time: float) -> list[float]:
        """Each member's own time. If the shot is as filmed, that is the nearest of its filmed moments."""
        moments = []
        for member, filmed in zip(self.members, self._filmed, strict=True):
            moment = member.moments([time])
            if self._is_as_filmed:
                moment = filmed[nearest_frames(filmed, moment)]
            moments.append(float(moment[0]))
        return moments

    def extent(self, times: Sequence[float]) -> tuple[np.ndarray, float]:
        """A smooth path of the members' middle [len(times), 3], and the distance from it within which all stay."""
        if len(self.members) == 1:
            return self.members[0].extent(times)
        paths, reaches = zip(*(member.extent(self.times) for member in self.members), strict=True)
        centres = np.array(paths)
        radii = np.array(reaches)[:, None, None]
        middles = ((centres - radii).min(0) + (centres + radii).max(0)) / 2
        farthest = (np.linalg.norm(centres - middles, axis=2) + radii[..., 0]).max(0)
        path, radius = steady_path(self.times, middles, farthest)
        return interpolated(times, self.times, path), radius


def place_actors(sources: ActorSource | Sequence[ActorSource], places: Sequence[Place] = ()) -> list[PlacedActor]:
    """The actors in their places. Those without a position join a row, clear of all the others throughout."""
    sources = sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    if not sources:
        raise InputError("There is no actor to render. Give one or more actor folders.")
    if places and len(places) != len(sources):
        raise InputError(f"There are {len(sources)} actors and {len(places)} places. Give one place for each actor.")
    actors = map(cache(open_actor), sources)
    members = list(map(PlacedActor, actors, places or [Place()] * len(sources), strict=True))
    waiting = [index for index, member in enumerate(members) if index and member.place.position is None]
    if not waiting:
        return members
    edge = max(member.bounds[:, 1, 0].max() for index, member in enumerate(members) if index not in waiting)
    for index in waiting:
        member = members[index]
        x = edge + _GAP - member.bounds[:, 0, 0].min()
        y = members[0].bounds[..., 1].mean() - member.bounds[..., 1].mean()
        z = members[0].floor - member.floor
        members[index] = PlacedActor(member.actor, replace(member.place, position=(float(x), float(y), z)))
        edge = x + member.bounds[:, 1, 0].max()
    return members
