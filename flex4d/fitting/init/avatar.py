"""What the fit takes from an avatar: its Gaussians along their true paths, and pictures of moments between frames."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

from flex4d.avatar.binding import normals_of
from flex4d.avatar.model import Avatar
from flex4d.avatar.salience import salience
from flex4d.fitting.data import Target, drawn_pixels, drawn_target, load_frame, mark_occluded
from flex4d.fitting.init.detail import detail_points
from flex4d.fitting.init.knots import TICKS, expected_knots, find_knots, spans
from flex4d.fitting.init.merging import Merger, find_merger
from flex4d.fitting.init.seeds import discs, moving
from flex4d.fitting.plan import BETWEEN_SHARE, FROM_AVATAR, Plan
from flex4d.fitting.windows import Clock, Window
from flex4d.meshes import unit
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.harmonics import DC
from flex4d.splats.splats import Splats, join
from flex4d.views import Points, Views

_MOST_FRAME_PICTURES, _MOST_TICK_PICTURES = 24, 4
_PLACE_TOLERANCE = 0.0012  # of the subject's size, by which a straight line may miss a path
_COLOUR_TOLERANCE = 0.06  # of the whole range
_STORED = 3.1  # the most Gaussians to a frame that merging leaves, as a multiple of the plan's density
_DETAIL = 0.5  # likewise, the most that the real pictures add
# Gaussians to a frame that one counts as, however long it lasts. In a fitted clip it is also drawn at every step, over
# its own copies from other moments.
_LEAST_PRICE, _FITTED_LEAST_PRICE = 0.7, 1.6
_MERGE_MOMENTS = 6  # of a window, at which colours and paths are compared
_DURATION = 0.42  # of a Gaussian's span: a shorter one leaves the surface thin between knots, a longer one shows double
_EXTRA_DURATION = 0.35  # frames, of what only one frame shows
_DETAIL_DURATION = 0.29  # frames: it is gone by the next, as the surface beneath fills the gap
_MIN_FACING = 0.7  # a cosine: where the surface is seen more nearly edge-on, a gap is a misfit of the outline
_MIN_OCCLUDER = 0.04  # of the subject's length


def frame_pictures(plan: Plan) -> int:
    """The generated pictures of one frame that a fit uses."""
    return min(math.ceil((1 - FROM_AVATAR.real_share) * plan.steps), _MOST_FRAME_PICTURES)


def tick_pictures(plan: Plan) -> int:
    """Likewise, of one moment between frames."""
    return min(math.ceil(BETWEEN_SHARE * plan.steps), _MOST_TICK_PICTURES)


class _Frame(NamedTuple):
    splats: Splats
    """The avatar's own, then the extras."""
    velocities: np.ndarray


class AvatarSource:
    """An avatar during one window. Times are the window's, and a tick is a frame or one of the moments between."""

    def __init__(self, folder: Path, views: Views, window: Window, plan: Plan) -> None:
        self._avatar = Avatar.open(folder)
        self._views, self._window, self._plan = views, window, plan
        self._clock = Clock(views, window)
        self._offset = views.origin.start + self._clock.origin - self._avatar.start
        self._frame = lru_cache(1)(self._read_frame)
        self._camera_index = len(views.labels)
        self._count = len(self._avatar.gaussians.means)
        rest = self._avatar.gaussians
        self._rest_means = rest.origins + rest.means
        self.size = float(np.ptp(self._rest_means, axis=0).max())
        self._places = window.fitted.start + np.arange(TICKS * (len(window.fitted) - 1) + 1) / TICKS  # in frames
        self._times = np.interp(self._places, np.arange(len(views)), self._clock.times)

    def lasting_seeds(self) -> Iterator[Gaussians]:
        """The avatar's own Gaussians, each as often as it takes for straight lines to follow it."""
        places, times, own = self._places, self._times, self._window.own
        merger = self._merger()
        poses = [merger(self._own(time)) for time in times]
        # Every frame about a join is a knot, so that the Gaussians of two windows take turns there.
        forced = (places % 1 == 0) & ((places <= own[0]) | (places >= own[-1]))
        is_knot = find_knots(times, self._paths(poses), forced)
        begins, ends = spans(times, is_knot, self._clock.period)
        for tick in np.flatnonzero(self._window.seeds(places)).tolist():
            rows = np.flatnonzero(is_knot[tick])
            before, after = max(tick - 1, 0), min(tick + 1, len(times) - 1)
            steps = (poses[after].means - poses[before].means).numpy()[rows]
            velocities = steps / max(times[after] - times[before], 1e-9)
            middles = (begins[tick, rows] + ends[tick, rows]) / 2
            splats = _advanced(poses[tick].select(torch.from_numpy(rows)), velocities, middles - times[tick])
            durations = _DURATION * (ends[tick, rows] - begins[tick, rows])
            yield moving(splats, velocities, middles, durations, self._plan.sh_degree)

    def brief_seeds(self, frame: int, references: Sequence[Target]) -> list[Gaussians]:
        """A frame's extras, and what its real pictures show that the avatar does not. Marks what hides it in them."""
        splats, velocities = self._frame(frame)
        colours = splats.sh[:, 0].numpy() * DC + 0.5
        surface = Points(splats.means.numpy(), velocities, normals_of(splats.quats.numpy()), colours)
        found = [(self._extras(splats), velocities[self._count :], _EXTRA_DURATION)]
        for target in references:
            most = int(_DETAIL * self._plan.density / len(references))
            if detail := detail_points(surface, target, self._plan.density, most, drawn_pixels(splats, target.camera)):
                found.append((discs(*detail), detail[0].velocities, _DETAIL_DURATION))
            facing = np.abs((surface.normals * unit(target.camera.position - surface.positions)).sum(1))
            mark_occluded(surface.positions[facing > _MIN_FACING], target, _MIN_OCCLUDER)
        if not self._window.seeds(frame):
            return []
        time, period = self._clock.times[frame], self._clock.periods[frame]
        return [moving(own, speeds, time, frames * period, self._plan.sh_degree) for own, speeds, frames in found]

    def targets(self, frame: int, rng: np.random.Generator) -> list[Target]:
        """A frame's real pictures, and as many generated ones as the fit will come to. Those not stored are drawn."""
        tracks = list(self._views.tracks.values())
        generated = rng.permutation([index for index, track in enumerate(tracks) if not track.real]).tolist()
        chosen = [index for index, track in enumerate(tracks) if track.real] + generated[: frame_pictures(self._plan)]
        side = self._plan.side
        targets = load_frame(self._views, frame, side, [index for index in chosen if not tracks[index].is_drawn])
        splats = self._frame(frame).splats
        drawn = [drawn_target(splats, i, tracks[i].cameras[frame], side) for i in chosen if tracks[i].is_drawn]
        return targets + drawn

    def between(self, frame: int, rng: np.random.Generator) -> dict[float, list[Target]]:
        """Pictures of the ticks about a frame, from some of its cameras, by their times."""
        splats, velocities = self._frame(frame)
        # From a real camera's place they would undo what its own pictures teach.
        tracks = list(self._views.tracks.values())
        cameras = [track.cameras[frame] for track in [track for track in tracks if not track.real] or tracks]
        pictures = {}
        for time in self._times[(np.rint(self._places) == frame) & (self._places != frame)].tolist():
            if (share := BETWEEN_SHARE * self._plan.steps) < 1 and rng.random() > share:  # a short fit needs only some
                continue
            extras = _advanced(self._extras(splats), velocities[self._count :], time - self._clock.times[frame])
            whole = join([self._own(time), extras])
            chosen = rng.permutation(len(cameras))[: tick_pictures(self._plan)]
            pictures[time] = [drawn_target(whole, self._camera_index, cameras[i], self._plan.side) for i in chosen]
        return pictures

    def _own(self, time: float) -> Splats:
        return Splats(*(field[: self._count] for field in self._avatar.at(self._offset + time)))

    def _extras(self, splats: Splats) -> Splats:
        return Splats(*(field[self._count :] for field in splats))

    def _read_frame(self, frame: int) -> _Frame:
        """An extra moves with the nearest of the avatar's own."""
        time = self._offset + self._clock.times[frame]
        splats, velocities = self._avatar.at(time), self._avatar.velocities(time)
        own, extras = np.split(splats.means.numpy(), [self._count])
        if not len(extras):
            return _Frame(splats, velocities)
        nearest = KDTree(own, balanced_tree=False).query(extras, eps=1)[1]
        return _Frame(splats, np.r_[velocities, velocities[nearest]])

    def _paths(self, poses: Sequence[Splats]) -> np.ndarray:
        """(T, N, 6): places and colours, in units of their tolerances."""
        metres, levels = _PLACE_TOLERANCE * self.size, _COLOUR_TOLERANCE / DC
        return np.stack([np.c_[pose.means.numpy() / metres, pose.sh[:, 0].numpy() / levels] for pose in poses])

    def _merger(self) -> Merger:
        first, last = self._times[[0, -1]]
        step = min(self._clock.period, (last - first) / 2)
        colours, knots = [], []
        for time in np.unique(np.linspace(first + step, last - step, _MERGE_MOMENTS)):
            poses = [self._own(time + shift) for shift in (-step, 0, step)]
            colours.append(poses[1].sh[:, 0].numpy() * DC)
            knots.append(expected_knots(self._paths(poses)))
        rest = self._avatar.gaussians
        looks = np.c_[*colours, rest.opacities]
        prices = np.mean(knots, 0).clip(_FITTED_LEAST_PRICE if self._plan.steps and last > first else _LEAST_PRICE)
        most = _STORED * self._plan.density
        worth = (rest.interpolation @ salience(self._avatar.skeleton, rest.vertices, rest.weights)) ** 2
        return find_merger(
            self._rest_means / self.size, rest.quats, rest.scales / self.size, looks, worth, prices, most
        )


def _advanced(splats: Splats, velocities: np.ndarray, seconds: np.ndarray | float) -> Splats:
    steps = velocities * np.reshape(seconds, (-1, 1))
    return splats._replace(means=splats.means + torch.from_numpy(steps).float())
