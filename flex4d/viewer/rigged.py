"""An actor stored as its avatars, the Gaussians that they do not account for, and corrections from its real camera."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.spatial import KDTree

from flex4d.avatar.model import Avatar
from flex4d.cameras import orbit_camera
from flex4d.errors import InputError
from flex4d.media.pictures import spread_frames
from flex4d.rendering.shots import orbit_distance
from flex4d.runtime.progress import Progress, notify, track
from flex4d.splats.actor import Actor
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.raster import rasterise
from flex4d.splats.splats import Splats, join
from flex4d.storage.tables import header
from flex4d.viewer.corrections import Correction, Target, correction_chunks, solve_correction, target_of
from flex4d.viewer.freetime import Timeline
from flex4d.viewer.skinned import PackedAvatar
from flex4d.views import Views
from flex4d.views.views import nearest_frames

_REACH = 0.02  # of a subject's size: an actor's Gaussian that is nearer to an avatar's may be left out
_EXTRAS_RATE = 17_000  # Gaussians a second, beyond which no more are taken from within that reach
_SAME_MOMENT = 0.05  # frames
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
    try:
        return actor.input_views()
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
        self.avatars = [PackedAvatar(one, self._times + offset, actor.fps, progress) for one, offset in avatars.items()]
        self._own = lru_cache(_TRIAL_FRAMES)(lambda frame: join([avatar.at(frame) for avatar in self.avatars]))
        self.unbound = self._unaccounted(blocks, most)
        """The Gaussians that follow no skeleton."""
        self._timeline = Timeline(self.unbound)
        self._views = _real_views(actor)
        self._labels = [label for label, own in self._views.tracks.items() if own.real] if self._views else []

    def is_faithful(self, radius: float, frame_budget: float) -> bool:
        """Whether, in a few frames, it looks like the actor from all round and is about as near the real pictures."""
        frames = spread_frames(len(self._times), _TRIAL_FRAMES)
        if any(self._psnr_all_round(frame, radius) < _LEAST_PSNR for frame in frames):
            return False
        for index in spread_frames(len(self._labels), _TRIAL_CAMERAS):
            errors = np.zeros(2)
            for frame in frames:
                if target := self._target(index, frame):
                    own = self._own(frame)
                    others = self._others(frame)
                    if index == 0:
                        own = solve_correction(own, others, target, frame_budget).applied(own)
                    errors += target.error(join([own, others])), target.actors_error
            if errors[0] > 10 ** (_MOST_LOSS / 10) * errors[1] > 0:
                return False
        return True

    def chunks(self, corrections: Sequence[Correction] = ()) -> list[bytes]:
        """All but the unbound Gaussians."""
        chunks = [header(times=self._times.tolist(), avatars=len(self.avatars), corrected=bool(corrections))]
        chunks += [chunk for avatar in self.avatars for chunk in avatar.chunks]
        return chunks + correction_chunks(corrections) if corrections else chunks

    def corrections(self, frame_budget: float) -> Iterator[Correction]:
        """One for each frame, from the first real camera, if there is one."""
        if not self._labels:
            return
        for frame in track(range(len(self._times)), "Match the video", self._progress):
            own = self._own(frame)
            if target := self._target(0, frame):
                yield solve_correction(own, self._others(frame), target, frame_budget)
            else:
                yield Correction.none(len(own.means))

    def _unaccounted(self, blocks: Iterable[Gaussians], most: int) -> list[Gaussians]:
        """The actor's Gaussians far from any avatar; then those of the avatars' extras, the farthest first."""
        found = []
        count = 0
        for block, distances in self._distances(blocks):
            rows = distances > 0
            found.append((block.select(torch.from_numpy(rows)), distances[rows]))
            count += int(np.isinf(distances).sum())
            if count > most:
                break
        ranked = np.sort(np.concatenate([[0], *(distances for _, distances in found)]))[::-1]
        quota = int(_EXTRAS_RATE * len(self.avatars) * len(self._times) / self._actor.fps)
        least = ranked[min(quota, len(ranked) - 1)]
        kept = (block.select(torch.from_numpy(distances >= least)) for block, distances in found)
        return [block for block in kept if len(block.means)]

    def _distances(self, blocks: Iterable[Gaussians]) -> Iterator[tuple[Gaussians, np.ndarray]]:
        """Metres from the avatars' own Gaussians: infinite beyond their reach, else 0 unless an extra is nearer."""
        reach = _REACH * max(avatar.size for avatar in self.avatars)

        @lru_cache(1)  # the blocks are in order of time
        def trees(frame: int) -> list[KDTree]:
            extras = np.vstack([avatar.extras[frame] for avatar in self.avatars])
            return [KDTree(means, balanced_tree=False) for means in (self._own(frame).means.numpy(), extras)]

        for block in blocks:
            frames = nearest_frames(self._times, block.times.numpy())
            means = block.pose(torch.from_numpy(self._times[frames]).float()).means.numpy()
            distances = np.zeros(len(means))
            for frame in np.unique(frames).tolist():
                rows = frames == frame
                own, extra = (tree.query(means[rows], distance_upper_bound=reach)[0] for tree in trees(frame))
                distances[rows] = np.where(extra <= own, own, 0)
            yield block, distances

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
