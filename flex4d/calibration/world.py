"""One world for a plain video's camera and its subjects: +Z is up, lengths are metres, and the floor is z = 0."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.calibration.backdrop import CameraPath
from flex4d.calibration.gravity import camera_cues, levelling, spread_of, upright_cues
from flex4d.calibration.measurement import MeasureBody, Measurement
from flex4d.calibration.silhouettes import measure_silhouettes, no_subject_error, silhouettes_of
from flex4d.calibration.travel import Floor, find_floor, find_scale, footstep_velocities
from flex4d.cameras import Camera, orbit_camera
from flex4d.meshes import unit
from flex4d.settings import HEIGHTS
from flex4d.views import Views
from flex4d.views.bars import inside_bars

_UP = np.array([0, 0, 1.0])
_PLANE_SIGMA = np.radians(0.7)  # of a patterned floor's normal
_LEAN_SIGMA = np.radians(5)  # of a fitted body that stands
_CONTACT_SIGMA = 0.05  # metres between the lowest sole and the floor
_CAMERA_HEIGHTS = (0.2, 2.0)  # metres at which a camera is usually held...
_HEIGHT_SIGMA = np.radians(2)  # ...and how firmly the world is tilted to make it so
_REMEASURE_ANGLE = np.radians(10)  # of a correction to the vertical, from which the subject is measured again
_LONGEST_GAP = 0.4  # seconds without a backdrop, that the camera's path is simply drawn across
_WALKING_SPEED = 0.4  # m/s
# Of a further subject: the logarithm of its size, for a known kind or not, and metres from the floor or the main one.
_SIZE_SIGMA, _UNKNOWN_SIZE_SIGMA, _FLOOR_SIGMA, _TOUCH_SIGMA = 0.2, 1.0, 0.03, 0.25
_FACTORS = np.exp(np.linspace(-3.5, 1.5, 1001))


class World(NamedTuple):
    cameras: list[Camera]
    subjects: list[Measurement]
    """Each place counts from that frame's camera."""
    is_by_footsteps: bool
    """The backdrop did not give all of the camera's travel, so the main subject's feet did."""
    unsolved: np.ndarray
    """The frames in which it moves by more than either tells. It is held in place there."""


class _Subject:
    """Measures one subject through cameras that stand at the origin."""

    def __init__(self, views: Views, path: CameraPath, height: float | None, measure_body: MeasureBody) -> None:
        self._views = views
        self._focals = path.focals
        self._height = height
        self._measure_body: MeasureBody | None = measure_body
        self._silhouettes = silhouettes_of(inside_bars(views), views.labels[0])
        if not len(self._silhouettes.seen):
            raise no_subject_error()

    def cameras(self, rotations: np.ndarray, positions: np.ndarray) -> list[Camera]:
        lens = self._views.camera(self._views.labels[0], 0)
        poses = np.tile(np.eye(4), (len(rotations), 1, 1))
        poses[:, :3, :3] = rotations
        poses[:, :3, 3] = positions
        focals = (self._focals * max(lens.width, lens.height)).tolist()
        return [replace(lens, camera_to_world=pose, fx=f, fy=f) for pose, f in zip(poses, focals, strict=True)]

    def measured(self, rotations: np.ndarray, *, each_step: bool = False) -> Measurement:
        ((label, track),) = self._views.tracks.items()
        track = replace(track, cameras=self.cameras(rotations, np.zeros(3)))
        views = inside_bars(replace(self._views, tracks={label: track}))
        seen = self._silhouettes.seen.tolist()
        if self._measure_body and (body := self._measure_body(views, seen, self._height, each_step)):
            return body
        self._measure_body = None  # there is no use in looking for a body again
        return measure_silhouettes(views, self._silhouettes, self._height)


def build_world(subjects: Sequence[Views], path: CameraPath, height: float | None, measure_body: MeasureBody) -> World:
    """From each subject's views. The first starts over the origin, with the camera on −Y, and has the `height`."""
    times = np.array(subjects[0].times)
    main = _Subject(subjects[0], path, height, measure_body)
    path, cues, floor = _levelled(path)
    has_gaps = _in_long_gaps(path.positions, times)
    each_step = path.moves and (bool(has_gaps.any()) or not floor or floor.normal is None)
    subject = main.measured(path.rotations, each_step=each_step)
    if not each_step and has_gaps.mean() > 0.5 and _walks_in_place(subject, times):
        each_step = True
        subject = main.measured(path.rotations, each_step=True)

    positions = path.positions * (find_scale(path.positions, floor, subject, times) if floor else 1)
    velocities = footstep_velocities(subject, times) if each_step and has_gaps.any() else None
    if velocities is not None and not path.moves and np.linalg.norm(velocities.mean(0)) < _WALKING_SPEED:
        velocities = None
    positions = _bridged(positions, has_gaps, velocities, times)

    turn = levelling(np.r_[cues, _subject_cues(subject, positions)], _UP)
    rotations, positions = turn @ path.rotations, positions @ turn.T
    is_far_out = Rotation.from_matrix(turn).magnitude() > _REMEASURE_ANGLE or not subject.has_body
    subject = main.measured(rotations) if is_far_out else subject.transformed(turn)

    positions[:, 2] -= subject.floor_under(positions[subject.frames, 2])
    x, y, _ = subject.start
    turn = Rotation.from_euler("z", np.arctan2(x, y)).as_matrix()
    positions = (positions - (positions[subject.frames[0]] + subject.start) * (1, 1, 0)) @ turn.T
    rotations = turn @ rotations
    placed = [subject.transformed(turn)]
    for views in subjects[1:]:
        other = _Subject(views, path, None, measure_body).measured(rotations)
        placed.append(_on_floor(other, views.origin.subject, positions, placed[0]))
    unsolved = np.flatnonzero(has_gaps & (path.moves and velocities is None))
    return World(main.cameras(rotations, positions), placed, velocities is not None, unsolved)


def _levelled(path: CameraPath) -> tuple[CameraPath, np.ndarray, Floor | None]:
    """The path with +Z up as far as the backdrop tells, the cues that tell it, and the backdrop's floor."""

    def turned(path: CameraPath, turn: np.ndarray) -> CameraPath:
        points = None if path.points is None else path.points @ turn.T
        return replace(path, rotations=turn @ path.rotations, positions=path.positions @ turn.T, points=points)

    level = orbit_camera(0, 0, 0, (0, 0, 0)).camera_to_world[:3, :3]
    path = turned(path, level @ path.rotations[0].T)
    path = turned(path, levelling(camera_cues(path), -path.rotations[:, :, 1].mean(0)))
    cues = camera_cues(path)
    if path.points is None:
        return path, cues, None
    floor = find_floor(path.points, np.nanmean(path.positions, 0))
    if floor.normal is None:
        return path, cues, floor
    cues = np.r_[cues, upright_cues(floor.normal, _PLANE_SIGMA)]
    turn = levelling(cues, _UP)
    return turned(path, turn), cues @ turn.T, Floor(turn @ floor.point, turn @ floor.normal)


def _in_long_gaps(positions: np.ndarray, times: np.ndarray) -> np.ndarray:
    """[frames]: whether the camera's position is unknown, and stays so for long."""
    is_unknown = np.isnan(positions[:, 0])
    known = np.r_[times[0], times[~is_unknown], times[-1]]
    lengths = np.diff(known)[np.cumsum(~is_unknown)]
    return is_unknown & ((lengths > _LONGEST_GAP) | is_unknown.all())


def _walks_in_place(subject: Measurement, times: np.ndarray) -> bool:
    """As someone seems to, who is followed before a plain backdrop."""
    travel = np.linalg.norm(np.ptp(subject.middles[:, :2], axis=0))
    return subject.is_striding and travel < _WALKING_SPEED * np.ptp(times[subject.frames])


def _bridged(
    positions: np.ndarray, has_gaps: np.ndarray, velocities: np.ndarray | None, times: np.ndarray
) -> np.ndarray:
    """Every frame's position: short gaps are drawn across, and long ones are crossed at the `velocities`, if any."""
    is_known = np.isfinite(positions[:, 0])
    steps = np.zeros((len(times) - 1, 3))
    if is_known.any():
        steps = np.diff([np.interp(times, times[is_known], axis[is_known]) for axis in positions.T]).T
    if velocities is not None:
        is_lost = has_gaps[1:] | has_gaps[:-1]
        steps[is_lost] = (velocities * np.diff(times)[:, None])[is_lost]
    return np.r_[np.zeros((1, 3)), steps.cumsum(0)]


def _subject_cues(subject: Measurement, positions: np.ndarray) -> np.ndarray:
    """A person stands upright on a level floor, and the camera is at a likely height above it."""
    cues = [np.zeros((0, 3))]
    if subject.upright is not None:
        cues.append(upright_cues(subject.upright, _LEAN_SIGMA))
    if subject.has_body and subject.is_floor_seen:
        contacts = subject.lowest + positions[subject.frames]
        cues.append(spread_of(contacts - contacts.mean(0)) / _CONTACT_SIGMA)
    usual = np.clip(-subject.floor, *_CAMERA_HEIGHTS)
    if usual != -subject.floor:
        foot = np.r_[subject.start[:2], subject.floor]
        pitch = np.arcsin(np.clip(usual / np.linalg.norm(foot), -1, 1)) - np.arcsin(-unit(foot)[2])
        cues.append((np.cos(pitch) * unit(foot * (1, 1, 0)) + np.sin(pitch) * _UP)[None] / _HEIGHT_SIGMA)
    return np.concatenate(cues)


def _on_floor(subject: Measurement, kind: str | None, positions: np.ndarray, main: Measurement) -> Measurement:
    """A further subject, made larger and farther or smaller and nearer.

    It should be about its kind's size, and not sink into the floor. It probably rests on that, and one that does not,
    such as a ball, is probably at the main subject's distance when the two are closest.
    """

    def unlikely(misses: np.ndarray, at_most: float) -> np.ndarray:
        return at_most * np.square(misses) / (np.square(misses) + 2 * at_most)

    costs = np.square(np.log(_FACTORS) / (_SIZE_SIGMA if kind in HEIGHTS else _UNKNOWN_SIZE_SIGMA)) / 2
    heights = positions[subject.frames, 2]
    floors = np.array([subject.transformed(f * np.eye(3)).floor_under(heights) for f in _FACTORS[[0, -1]]])
    lifts = np.interp(_FACTORS, _FACTORS[[0, -1]], floors) / _FLOOR_SIGMA
    if subject.is_floor_seen:
        costs += np.where(lifts < 0, unlikely(lifts, 20), unlikely(lifts, 6))
    beside = np.stack([np.interp(subject.frames, main.frames, axis) for axis in main.middles.T], 1)
    closest = np.argmax((unit(beside) * unit(subject.middles)).sum(1))
    distances = _FACTORS * np.linalg.norm(subject.middles[closest, :2]) - np.linalg.norm(beside[closest, :2])
    costs += unlikely(distances / _TOUCH_SIGMA, 2)
    return subject.transformed(_FACTORS[costs.argmin()] * np.eye(3))
