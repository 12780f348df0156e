"""Several subjects before one rig: each is generated through cameras that zoom in on it, and then all are composited.

A camera that only turns and zooms sees the same rays, so a homography takes its picture back exactly.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from flex4d.calibration.placement import Extent, locate_subject
from flex4d.cameras import Camera, orbit_camera
from flex4d.cameras.camera import azimuth_of, focal_length
from flex4d.media.pictures import alpha_box, crop, grown, premultiplied, resize, straight
from flex4d.runtime.distributed import shard
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import prefetched, thread_count
from flex4d.settings import HEIGHTS
from flex4d.views import Views, ViewsWriter

_SIZE_RANGE = 2.5  # times larger or smaller than is usual for its kind, beyond which z = 0 is not a subject's floor
_WIDEST_FOV = 120  # degrees, for a subject that comes close to a camera
_OVERSAMPLING = 1.5  # of a picture before it is warped, at most, as warping does not filter


def locate_subjects(subjects: Sequence[Views], aim: np.ndarray | None) -> list[Extent]:
    """A lone camera cannot give depth. One subject is then at the rig's `aim`, and several stand on z = 0."""
    if len(subjects) == 1:
        return [locate_subject(subjects[0], aim)]
    footings = [_footing(subject) for subject in subjects]
    fallback = next((footing for footing in footings if footing is not None), aim)
    hints = [fallback if footing is None else footing for footing in footings]
    return list(map(locate_subject, subjects, hints, strict=True))


def _footing(views: Views) -> np.ndarray | None:
    """The middle [3] of a subject when it first shows, if its kind is known and it can be standing on z = 0."""
    usual = HEIGHTS.get(views.origin.subject or "")
    track = views.tracks[views.labels[0]]
    boxes = ((camera, alpha_box(track.read(frame))) for frame, camera in enumerate(track.cameras))
    camera, box = next(((camera, box) for camera, box in boxes if box), (None, None))
    if not (usual and camera and box) or box[1] + box[3] >= camera.height:
        return None
    left, top, width, height = box
    pixels = [(left + width / 2, top + share * height) for share in (0.5, 1)]
    middle, feet = camera.unproject(pixels, np.ones(2)) - camera.position
    if feet[2] >= 0:
        return None
    distance = np.linalg.norm(feet[:2]) * camera.position[2] / -feet[2]
    place = camera.position + middle * distance / max(float(np.linalg.norm(middle[:2])), 1e-6)
    return place if usual / _SIZE_RANGE < 2 * place[2] < usual * _SIZE_RANGE else None


def enclosing(extents: Sequence[Extent]) -> Extent:
    """A path from which all the subjects are within reach."""
    if len(extents) == 1:
        return extents[0]
    centres = np.array([extent.centres for extent in extents])
    reaches = np.array([extent.reach for extent in extents])[:, None, None]
    middles = ((centres - reaches).min(0) + (centres + reaches).max(0)) / 2
    return Extent(middles, float((np.linalg.norm(centres - middles, axis=2, keepdims=True) + reaches).max()))


def zoomed_in(cameras: Sequence[Camera], subject: Extent) -> list[Camera]:
    """Square cameras at the same places, which the subject just fits."""

    def aimed(camera: Camera, centre: np.ndarray) -> Camera:
        offset = camera.position - centre
        distance = max(float(np.linalg.norm(offset)), 1e-6)
        fov = min(2 * np.degrees(np.arcsin(min(subject.reach / distance, 1))), _WIDEST_FOV)
        azimuth = azimuth_of(camera.position, centre)
        pitch = np.degrees(np.arctan2(offset[2], np.hypot(*offset[:2])))
        return orbit_camera(azimuth, pitch, distance, centre, width=camera.width, focal=focal_length(fov, camera.width))

    return list(map(aimed, cameras, subject.centres, strict=True))


def composite(
    subjects: Sequence[Views],
    extents: Sequence[Extent],
    targets: Mapping[str, Sequence[Camera]],
    out: ViewsWriter,
    progress: Progress,
) -> None:
    """Write this rank's share of the targets' pictures. The subject whose middle is nearer lies on top."""

    def write(frame: int) -> None:
        for label, cameras in targets.items():
            if out.has(label, frame):
                continue
            camera = cameras[frame]
            distances = [np.linalg.norm(extent.centres[frame] - camera.position) for extent in extents]
            canvas = np.zeros((camera.height, camera.width, 4), np.uint8)
            for subject in (subjects[index] for index in np.argsort(distances)[::-1]):
                layer = _reprojected(subject.picture(label, frame), subject.camera(label, frame), camera)
                clear = cv2.cvtColor(~cv2.extractChannel(layer, 3), cv2.COLOR_GRAY2RGBA)
                clear[..., 3] = clear[..., 0]
                canvas = cv2.add(layer, cv2.multiply(canvas, clear, scale=1 / 255))
            out.write(label, frame, straight(canvas))

    frames = shard(range(len(out.times)))
    with prefetched(write, frames, thread_count()) as written:
        for _ in track(frames, "Joining the subjects", progress):
            next(written)


def _reprojected(picture: np.ndarray, source: Camera, target: Camera) -> np.ndarray:
    """Premultiplied, as another camera at the same place sees it."""
    box = alpha_box(picture, 0)
    if box is None or source.forward @ target.forward <= 0:
        return np.zeros((target.height, target.width, 4), np.uint8)
    box = grown(box, round(2 * source.fx / target.fx), source.width, source.height)
    scale = min(_OVERSAMPLING * target.fx / source.fx, 1)
    size = max(round(box[2] * scale), 1), max(round(box[3] * scale), 1)
    pixels = resize(premultiplied(crop(picture, box)), *size)
    to_target = source.cropped(*box).resized(*size).homography_to(target)
    return cv2.warpPerspective(pixels, to_target, (target.width, target.height))
