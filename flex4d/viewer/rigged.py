"""An actor stored as its avatars, the Gaussians that they do not account for, and corrections from its real camera."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.spatial import KDTree

from flex4d.avatar.model import Avatar
from flex4d.cameras import orbit_camera
from flex4d.errors import InputError
from flex4d.media.pictures import spread_frames
from flex4d.rendering.shots import orbit_distance
from flex4d.runtime.progress import Progress, notify
from flex4d.splats.actor import Actor
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.raster import rasterise
from flex4d.splats.splats import Splats, join
from flex4d.storage.records import VIEWS_MANIFEST
from flex4d.viewer.corrections import COLOUR_STEP, SIZE_STEP, Correction, Target, solve_correction, target_of
from flex4d.viewer.freetime import Timeline
from flex4d.viewer.skinned import PackedAvatar
from flex4d.viewer.tables import header, quantise, table
from flex4d.views import Views, open_views
from flex4d.views.views import nearest_frames

_REACH = 0.02  # of a subject's size: an actor's Gaussian that is nearer to an avatar's is accounted for
_SAME_MOMENT = 0.05  # frames
_VIEWPOINT_STEP = 1e-7  # metres
_TRIAL_FRAMES, _TRIAL_CAMERAS = 3, 4
_TRIAL_AZIMUTHS = (60, 180, 300)
_TRIAL_SIDE = 256  # pixels
_MOST_LOSS = 3  # dB, against a real camera's pictures
_LEAST_PSNR = 20  # dB, against the actor, over the subject's pixels


def lasting_avatars(actor: Actor, times: Sequence[float]) -> dict[Avatar, float]:
    """The avatars that last through some of an actor's times, each with its own time at the actor's time 0."""
    avatars = map(Avatar.open, actor.avatar_folders().values())
    offsets = {avatar: actor.origin.start - avatar.start for avatar in avatars}
    slack = 0.5 / actor.fps
    return {
        avatar: offset
        for avatar, offset in offsets.items()
        if avatar.times[0] - slack <= times[0] + offset and times[-1] + offset <= avatar.times[-1] + slack
    }


def _real_views(actor: Actor) -> Views | None:
    folder = actor.path.parent / "input"
    try:
        return open_views(folder) if (folder / VIEWS_MANIFEST).is_file() else None
    except InputError as error:
        notify(f"The player will lack the video's finest detail, as the actor's input cannot be read. {error}")
        return None


class RiggedActor:
    """`blocks` are the actor's Gaussians that show at its `times`. The search of them ends once `most` are unbound."""

    def __init__(
        self,
        actor: Actor,
        avatars: Mapping[Avatar, float],
        blocks: Iterable[Gaussians],
        times: Sequence[float],
        most: int,
        progress: Progress,
    ) -> None:
        self._actor = actor
        self._times = np.array(times)
        self._progress = progress
        report = self._reporter("Pack the avatar", len(avatars) * len(times))
        self.avatars = [PackedAvatar(*pair, self._times, actor.fps, report) for pair in avatars.items()]
        self._own = lru_cache(_TRIAL_FRAMES)(lambda frame: join([avatar.at(frame) for avatar in self.avatars]))
        extras = [block for avatar in self.avatars for block in avatar.extras]
        self.unbound = extras + list(self._unaccounted(blocks, Timeline(extras), most))
        """The Gaussians that follow no skeleton."""
        self._timeline = Timeline(self.unbound)
        self._views = _real_views(actor)
        self._labels = [label for label, track in self._views.tracks.items() if track.real] if self._views else []
        self._corrections: dict[int, Correction] = {}

    def is_faithful(self, radius: float, frame_budget: float) -> bool:
        """Whether, in a few frames, it looks like the actor from all round and is about as near the real pictures."""
        frames = spread_frames(len(self._times), _TRIAL_FRAMES)
        if any(self._psnr_all_round(frame, radius) < _LEAST_PSNR for frame in frames):
            return False
        for index in spread_frames(len(self._labels), _TRIAL_CAMERAS):
            errors = np.zeros(2)
            for frame in frames:
                if target := self._target(index, frame):
                    own = self._own(frame) if index else self._correction(frame, frame_budget).applied(self._own(frame))
                    errors += target.error(join([own, self._others(frame)])), target.actors_error
            if errors[0] > 10 ** (_MOST_LOSS / 10) * errors[1] > 0:
                return False
        return True

    def chunks(self, frame_budget: float | None) -> list[bytes]:
        """All but the unbound Gaussians. Without a budget for each frame's corrections, there are none."""
        is_corrected = frame_budget is not None and bool(self._labels)
        chunks = [header(times=self._times.tolist(), avatars=len(self.avatars), corrected=is_corrected)]
        chunks += [chunk for avatar in self.avatars for chunk in avatar.chunks]
        if frame_budget is not None and is_corrected:
            report = self._reporter("Match the video", len(self._times))
            chunks.append(header(sizeStep=SIZE_STEP, colourStep=COLOUR_STEP))
            viewpoints = []
            for frame in range(len(self._times)):
                viewpoint, block = self._correction(frame, frame_budget)
                viewpoints.append(viewpoint)
                chunks += block.chunks()
                report()
            chunks += table(quantise(np.array(viewpoints), _VIEWPOINT_STEP, is_delta=True))
        return chunks

    def _reporter(self, task: str, total: int) -> Callable[[], None]:
        counts = iter(range(1, total + 1))
        return lambda: self._progress(task, next(counts), total)

    def _unaccounted(self, blocks: Iterable[Gaussians], extras: Timeline, most: int) -> Iterator[Gaussians]:
        """The actor's Gaussians that lie away from the avatars, as those of a subject without one do."""
        reach = _REACH * max(avatar.size for avatar in self.avatars)

        @lru_cache(1)  # the blocks are in order of time
        def tree(frame: int) -> KDTree:
            means = join([self._own(frame), *extras.at(self._times[frame])]).means
            return KDTree(means.numpy(), balanced_tree=False, compact_nodes=False)

        count = 0
        for block in blocks:
            frames = nearest_frames(self._times, block.times.numpy())
            means = block.pose(torch.from_numpy(self._times[frames]).float()).means.numpy()
            is_far = np.zeros(len(means), bool)
            for frame in np.unique(frames).tolist():
                rows = frames == frame
                is_far[rows] = tree(frame).query(means[rows], distance_upper_bound=reach)[0] > reach
            if is_far.any():
                yield block.select(torch.from_numpy(is_far))
            count += int(is_far.sum())
            if count > most:
                return

    def _others(self, frame: int) -> Splats:
        none = Splats(*(field[:0] for field in self._own(frame)))
        return join([none, *self._timeline.at(self._times[frame])])

    def _target(self, index: int, frame: int) -> Target | None:
        """From one of the real cameras, if it filmed the frame."""
        assert self._views
        views, time = self._views, self._times[frame]
        filmed = np.add(views.times, views.origin.start - self._actor.origin.start)
        nearest = int(np.abs(filmed - time).argmin())
        if abs(filmed[nearest] - time) > _SAME_MOMENT / self._actor.fps:
            return None
        label = self._labels[index]
        return target_of(views.picture(label, nearest), views.camera(label, nearest), self._actor.at(time))

    def _correction(self, frame: int, budget: float) -> Correction:
        if frame not in self._corrections:
            own = self._own(frame)
            target = self._target(0, frame)
            self._corrections[frame] = (
                solve_correction(own, self._others(frame), target, budget)
                if target
                else Correction.none(len(own.means))
            )
        return self._corrections[frame]

    def _psnr_all_round(self, frame: int, radius: float) -> float:
        time = self._times[frame]
        centre = self._actor.extent([time])[0][0]
        cameras = [orbit_camera(turn, 0, orbit_distance(radius), centre, width=_TRIAL_SIDE) for turn in _TRIAL_AZIMUTHS]
        ours, actors = (
            torch.stack([rasterise(splats, camera) for camera in cameras])
            for splats in (join([self._own(frame), self._others(frame)]), self._actor.at(time))
        )
        area = ours[:, 3].maximum(actors[:, 3]).sum()
        return 10 * math.log10((area + 1e-6) / ((ours - actors).square().mean(1).sum() + 1e-9))
