"""Frames that show a turning subject from other sides, as further cameras for each frame of the same video."""

from bisect import bisect, bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import Lock

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.avatar.surface.features import Frame, observations
from flex4d.avatar.surface.hull import Hull
from flex4d.avatar.surface.loops import close_loops
from flex4d.avatar.surface.photo import Photo, ramp
from flex4d.avatar.surface.rigid import Chain, chains
from flex4d.avatar.surface.side import Side
from flex4d.meshes import Lattice, unit
from flex4d.runtime import progress as reporting
from flex4d.runtime.progress import Progress
from flex4d.views import Track

_SPACING = np.radians(25)  # of turning between key frames
_DISTINCT = np.radians(14)  # between the directions of the key frames that are used together
# Of turning between the first and last key frames that are used together. If no loop closed, a turn may be larger
# than it seems, and the two ends of a longer span would paint the same face twice.
_MAX_SPAN = np.radians(200)
_MAX_CLOSED_SPAN = np.radians(400)
_MAX_USED = 14
_CHECK_CELLS = 48  # along the silhouette, when a key frame is checked
# Where a key frame goes from no trust to full trust.
_ANSWERED = (0.6, 0.8)  # the share of its rays on which the others agree
_COLOUR_ERROR = (0.72, 0.55)  # beside what it would be without a turn
_COLOUR_NOISE = 3  # levels
_MIN_TRUST = 0.5  # that the median key frame must have, or the turn is taken for an illusion


@dataclass(frozen=True)
class _Pose:
    """Of the subject, in the frame of one picture's camera."""

    rotation: np.ndarray
    origin: np.ndarray
    chain: int  # poses of different chains have nothing to do with each other
    travel: float  # radians turned along the chain

    @property
    def direction(self) -> np.ndarray:
        """From the camera to the subject, in the subject's frame."""
        return unit(self.origin) @ self.rotation


class KeyFrames:
    """Reads the track once when it is made. After that it is safe to use from threads, in any order of frames."""

    def __init__(self, track: Track, cells: int, detail: int, progress: Progress) -> None:
        self._track = track
        self._cells = cells
        self._detail = detail
        self._lock = Lock()
        self._side = lru_cache(3 * _MAX_USED)(self._read)
        self._poses: dict[int, _Pose] = {}
        self._keys: list[list[int]] = []
        self._spans: list[float] = []
        self._points: dict[int, np.ndarray] = {}
        centroids: dict[int, np.ndarray] = {}
        for index, chain in enumerate(chains(observations(_frames(track, centroids, progress)))):
            is_closed = close_loops(chain, lambda frame: Frame.of(frame, track.read(frame), track.cameras[frame]))
            self._spans.append(_MAX_CLOSED_SPAN if is_closed else _MAX_SPAN)
            poses = dict(_poses(chain, index, centroids))
            self._poses |= poses
            points = {each.frame: points for each, points in zip(chain.observations, chain.points, strict=True)}
            self._keys.append(_spaced({frame: pose for frame, pose in poses.items() if frame in points}))
            self._points |= {key: points[key] for key in self._keys[-1]}
        self._trusts = {key: self._trust(key) for keys in self._keys for key in keys}

    def sides(self, frame: int, depth: float) -> tuple[list[Side], np.ndarray]:
        """Placed about the subject as it stands in a frame, at a depth; and how far each is trusted, from 0 to 1."""
        keys = self._about(frame)
        trusts = np.array([self._trusts[key] for key in keys])
        if len(keys) < 2 or np.median(trusts) < _MIN_TRUST:
            return [], trusts[:0]
        used = [key for key, trust in zip(keys, trusts, strict=True) if trust > 0]
        return [self._placed(key, frame, depth, self._cells, self._detail) for key in used], trusts[trusts > 0]

    def _about(self, frame: int) -> list[int]:
        """Key frames from all round, each the one that the subject turns least to reach."""
        pose = self._poses.get(frame)
        if not pose:
            return []
        keys = self._keys[pose.chain]
        span = self._spans[pose.chain]

        def travel(key: int) -> float:
            return self._poses[key].travel

        start = max(min(pose.travel - span / 2, travel(keys[-1]) - span), 0)
        keys = keys[bisect_left(keys, start, key=travel) : bisect(keys, start + span + 1e-6, key=travel)]
        chosen: list[int] = []
        for key in sorted(keys, key=lambda key: abs(travel(key) - pose.travel)):
            if all(_angle(self._poses[key], self._poses[other]) > _DISTINCT for other in chosen):
                chosen.append(key)
        return chosen[:_MAX_USED]

    def _read(self, key: int, cells: int, detail: int) -> Side | None:
        picture = self._track.read(key)
        camera = self._track.cameras[key]
        silhouette = Silhouette.of(picture, camera, cells)
        assert silhouette
        photo = Photo.of(picture, camera, silhouette, cells * detail)
        return Side.of(photo, self._poses[key].origin[2], self._points[key])

    def _placed(self, key: int, frame: int, depth: float, cells: int, detail: int) -> Side:
        with self._lock:  # or each thread would read the same picture
            side = self._side(key, cells, detail)
        assert side
        now, then = self._poses[frame], self._poses[key]
        scale = depth / now.origin[2]
        key_to_frame = np.eye(4)
        key_to_frame[:3, :3] = now.rotation @ then.rotation.T
        key_to_frame[:3, 3] = scale * (now.origin - key_to_frame[:3, :3] @ then.origin)
        return side.placed(self._track.cameras[frame].camera_to_world @ key_to_frame, scale * side.depth)

    def _trust(self, key: int) -> float:
        """How well its silhouette and colours agree with those of the others, if the subject is rigid."""
        keys = self._about(key)
        if len(keys) < 2:
            return 0
        own = self._placed(key, key, 1, _CHECK_CELLS, 1)
        others = [self._placed(each, key, 1, _CHECK_CELLS, 1) for each in keys if each != key]
        hull = Hull.of(own, others, np.ones(len(others)))
        error = _colour_error(hull, own.photo, [other.photo for other in others])
        return float(ramp(np.array(hull.answered), *_ANSWERED) * ramp(np.array(error), *_COLOUR_ERROR))


def _frames(track: Track, centroids: dict[int, np.ndarray], progress: Progress) -> Iterator[Frame]:
    """Those that show the subject. Each one's centroid is noted in `centroids`."""
    indices = range(len(track.cameras))
    with track.mapped(lambda index, picture: Frame.of(index, picture, track.cameras[index]), indices) as frames:
        for _ in reporting.track(indices, "Following the subject's turns", progress):
            if frame := next(frames):
                centroids[frame.index] = frame.centroid
                yield frame


def _poses(chain: Chain, index: int, centroids: dict[int, np.ndarray]) -> Iterator[tuple[int, _Pose]]:
    """Between the chain's observations, the subject turns evenly and keeps its place in its silhouette."""
    observed = [each.frame for each in chain.observations]
    if len(observed) < 2:
        return
    frames = [frame for frame in range(observed[0], observed[-1] + 1) if frame in centroids]
    rotations = Slerp(observed, Rotation.from_matrix(np.array(chain.rotations)))(frames).as_matrix()
    origins = np.array(chain.origins)
    offsets = origins[:, :2] / origins[:, 2:] - [centroids[frame] for frame in observed]
    between = np.stack([np.interp(frames, observed, values) for values in (*offsets.T, origins[:, 2])], 1)
    last = None
    for frame, rotation, (*offset, depth) in zip(frames, rotations, between, strict=True):
        pose = _Pose(rotation, np.r_[centroids[frame] + offset, 1] * depth, index, 0)
        last = replace(pose, travel=last.travel + _angle(pose, last)) if last else pose
        yield frame, last


def _angle(a: _Pose, b: _Pose) -> float:
    return float(np.arccos(min(max(a.direction @ b.direction, -1), 1)))


def _spaced(poses: dict[int, _Pose]) -> list[int]:
    """A frame each time that the subject has turned far enough, and the last one if it adds a side."""
    keys: list[int] = []
    for frame, pose in poses.items():
        if not keys or _angle(pose, poses[keys[-1]]) > _SPACING:
            keys.append(frame)
    if len(keys) > 1 and _angle(pose, poses[keys[-1]]) > _DISTINCT:
        keys.append(frame)
    return keys


def _colour_error(hull: Hull, own: Photo, others: list[Photo]) -> float:
    """How much the others' colours differ from one photo's on the hull, beside how much they would without a turn."""
    lattice = Lattice(hull.faces, len(hull.vertices), 1)
    mine, *theirs = (photo.project(hull.vertices, hull.faces, lattice) for photo in (own, *others))
    shown, *also_shown = (each.visible * each.facing.clip(0) ** 2 for each in (mine, *theirs))
    weights = shown * np.array(also_shown) + 1e-9
    places = own.camera.project(hull.vertices)[:, :2] / own.pixels.shape[1::-1]
    unturned = [other.colours_at(places * other.pixels.shape[1::-1])[0] for other in others]
    turned = [each.colours for each in theirs]
    error, null_error = (
        np.average(np.abs(each - mine.colours).mean(2), weights=weights) for each in (turned, unturned)
    )
    return float(error / (null_error + _COLOUR_NOISE))
