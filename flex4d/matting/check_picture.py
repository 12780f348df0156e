"""Drawing check.jpg: for each of some frames, the mattes over the video, the skeletons over those, and a side view."""

import math
from collections.abc import Sequence
from itertools import batched, count
from pathlib import Path

import cv2
import numpy as np

from flex4d.cameras import Camera
from flex4d.matting.camera import PlacedSubject
from flex4d.matting.check_doubts import Doubt
from flex4d.media.encode import Colour, over
from flex4d.media.pictures import Box, alpha_box, crop, grown, resize, union
from flex4d.storage.files import write_bytes
from flex4d.views import Views

_PANEL_SIDE = 512  # pixels, of the video's longer side
_MAX_ZOOM = 2  # of a small video
_MIN_PANEL_WIDTH = 360
_LOWER_PANEL_HEIGHT = 300
_LINE_HEIGHT = 20  # of text
_SHEET_WIDTH = 2200  # at most
_GAP = 4  # pixels round a frame's column, which are red if it is doubtful
_TICK_SPACING = 56  # pixels between the labels of an axis, at least
_AXIS_WIDTH, _AXIS_HEIGHT = 34, 16  # pixels that are darkened behind the labels
_JPEG_QUALITY = 88
_TINT = 0.35  # the opacity of a subject's colour over the video
_SIDE_MARGIN = 0.6  # metres round what the side view shows
_SIDE_HEIGHT = 1.5  # metres above the floor that it always shows
_LENS_LENGTH = 0.4  # metres, of the wedge that stands for the camera
_SUBJECT_COLOURS = (0, 230, 120), (255, 90, 255), (60, 190, 255), (255, 210, 0), (255, 130, 40), (160, 140, 255)
_BACKDROP = 34, 36, 40
_GREY = 120, 124, 130
_WHITE = 255, 255, 255
_RED = 225, 30, 30


def write_sheet(
    path: Path, footage: Views, subjects: Sequence[PlacedSubject], frames: Sequence[int], doubts: Sequence[Doubt]
) -> None:
    """All the views have one camera."""
    faults = {frame: [doubt for doubt in doubts if doubt.frame == frame] for frame in frames}
    lines = 1 + max(map(len, faults.values()))
    columns = [_column(footage, subjects, frame, faults[frame], lines) for frame in frames]
    bands = math.ceil(len(columns) / (_SHEET_WIDTH // columns[0].shape[1]))
    rows = [np.hstack(band) for band in batched(columns, math.ceil(len(columns) / bands), strict=False)]
    sheet = np.vstack([_centred(row, rows[0].shape[1], len(row)) for row in rows])
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    write_bytes(path, cv2.imencode(".jpg", cv2.cvtColor(sheet, cv2.COLOR_RGB2BGR), options)[1].data)


def _column(
    footage: Views, subjects: Sequence[PlacedSubject], frame: int, doubts: Sequence[Doubt], lines: int
) -> np.ndarray:
    (label,) = footage.labels
    camera = subjects[0].views.camera(label, frame)
    mattes = [subject.views.picture(label, frame) for subject in subjects]
    time = footage.origin.start + footage.times[frame]
    overlay = _overlay(footage.picture(label, frame), mattes, doubts)
    width = max(overlay.shape[1], _MIN_PANEL_WIDTH)
    heading = _blank(width, _LINE_HEIGHT * lines + _GAP, _RED if doubts else _BACKDROP)
    faults = [f"{doubt.subject + 1}: {doubt.fault}" if len(subjects) > 1 else doubt.fault for doubt in doubts]
    for line, text in enumerate([f"{time:.2f} s", *faults], 1):
        _write(heading, text, (_GAP, _LINE_HEIGHT * line - _GAP), size=0.55)
    panels = [
        heading,
        _centred(overlay, width, len(overlay)),
        _centred(_skeletons(subjects, mattes, camera, frame, width), width, _LOWER_PANEL_HEIGHT),
        _side_view(subjects, camera, frame, width),
    ]
    column = np.vstack(panels)
    return _centred(column, width + 2 * _GAP, len(column) + 2 * _GAP, _RED if doubts else (0, 0, 0))


def _overlay(picture: np.ndarray, mattes: Sequence[np.ndarray], doubts: Sequence[Doubt]) -> np.ndarray:
    """The whole frame, with its own pixel coordinates along the edges."""
    height, width, _ = picture.shape
    scale = min(_PANEL_SIDE / max(width, height), _MAX_ZOOM)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    panel = np.ascontiguousarray(over(resize(picture, *size), _BACKDROP)[..., :3])
    for index, matte in enumerate(mattes):
        mask = resize(cv2.extractChannel(matte, 3), *size) > 127
        panel[mask] = (1 - _TINT) * panel[mask] + _TINT * np.array(_colour(index))
        contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(panel, contours, -1, _colour(index))
        if len(mattes) > 1 and mask.any():
            _write(panel, str(index + 1), np.argwhere(mask).mean(0)[::-1], size=0.6)
    panel[:_AXIS_HEIGHT] //= 3
    panel[_AXIS_HEIGHT:, :_AXIS_WIDTH] //= 3
    step = _round_step(_TICK_SPACING / scale)
    for x in range(step, width, step):
        _write(panel, str(x), (x * scale - 12, 12))
        for y in range(step, height, step):
            cv2.drawMarker(panel, _point(np.multiply((x, y), scale)), _WHITE, cv2.MARKER_CROSS, 6)
    for y in range(step, height, step):
        _write(panel, str(y), (2, y * scale + 4))
    for doubt in doubts:
        cv2.circle(panel, _point(np.multiply(doubt.pixel, scale)), 14, _RED, 2, cv2.LINE_AA)
    return panel


def _skeletons(
    subjects: Sequence[PlacedSubject], mattes: Sequence[np.ndarray], camera: Camera, frame: int, width: int
) -> np.ndarray:
    """The cut-out subjects as large as they fit, with the skeletons that were fitted to this very frame."""
    box = _enclosing([box for box in map(alpha_box, mattes) if box], camera)
    scale = min(width / box[2], _LOWER_PANEL_HEIGHT / box[3])
    window = camera.cropped(*box).resized(max(int(box[2] * scale), 1), max(int(box[3] * scale), 1))
    panel = _blank(window.width, window.height, _GREY)
    for matte in mattes:
        cut_out = resize(crop(matte, box), window.width, window.height)
        panel[:] = panel + cut_out[..., 3:] / 255 * (cut_out[..., :3].astype(int) - panel)
    for index, subject in enumerate(subjects):
        for joints in subject.joints[subject.frames == frame]:
            _draw_skeleton(panel, window.project(joints)[:, :2], subject.parents, _colour(index))
    return panel


def _enclosing(boxes: Sequence[Box], camera: Camera) -> Box:
    if not boxes:
        return 0, 0, camera.width, camera.height
    box = union(boxes)
    return grown(box, max(box[2:]) // 12, camera.width, camera.height)


def _side_view(subjects: Sequence[PlacedSubject], camera: Camera, frame: int, width: int) -> np.ndarray:
    """From the camera's right, without perspective: metres from the camera across, and above the floor up."""
    ahead = np.cross((0, 0, 1), camera.camera_to_world[:3, 0])
    axes = np.array([ahead / max(float(np.linalg.norm(ahead)), 1e-6), (0, 0, 1)]).T
    foot = camera.position * (1, 1, 0)
    figures = [(_figure(subject, frame) - foot) @ axes for subject in subjects]
    rays = camera.unproject([(camera.cx, 0), (camera.cx, camera.height)], np.full(2, _LENS_LENGTH))
    lens = (np.vstack([camera.position, rays]) - foot) @ axes
    shown = np.vstack([lens, (0, 0), (0, _SIDE_HEIGHT), *figures])
    low = shown.min(0) - _SIDE_MARGIN
    high = shown.max(0) + _SIDE_MARGIN
    size = np.array([width, _LOWER_PANEL_HEIGHT])
    scale = (size / (high - low)).min()

    def pixels(metres: np.ndarray) -> np.ndarray:
        return size / 2 + (metres - (low + high) / 2) * (scale, -scale)

    panel = _blank(width, _LOWER_PANEL_HEIGHT, _BACKDROP)
    floor = _point(pixels(np.zeros(2)))[1]
    cv2.line(panel, (0, floor), (width, floor), _GREY, 2)
    for metres in range(0, math.ceil(high[0]), _round_step(_TICK_SPACING / scale)):
        tick = pixels(np.array([metres, 0]))
        cv2.drawMarker(panel, _point(tick), _GREY, cv2.MARKER_CROSS, 10)
        _write(panel, f"{metres} m", tick + np.array([-12, _LINE_HEIGHT]))
    cv2.polylines(panel, [pixels(lens).round().astype(np.int32)], True, _WHITE, 1, cv2.LINE_AA)
    for index, figure in enumerate(figures):
        if len(figure) == 1:
            cv2.circle(panel, _point(pixels(figure[0])), 6, _colour(index), cv2.FILLED, cv2.LINE_AA)
        elif len(figure):
            _draw_skeleton(panel, pixels(figure), subjects[index].parents, _colour(index))
    _write(panel, "From the side", (_GAP, _LINE_HEIGHT))
    return panel


def _figure(subject: PlacedSubject, frame: int) -> np.ndarray:
    """[N, 3]: the skeleton that is nearest in time, or else the subject's middle, if even that is known."""
    if len(subject.frames):
        return subject.joints[np.abs(subject.frames - frame).argmin()]
    origin = subject.views.origin
    return origin.middles([subject.views.times[frame]]) if origin.path else np.zeros((0, 3))


def _draw_skeleton(panel: np.ndarray, pixels: np.ndarray, parents: np.ndarray, colour: Colour) -> None:
    bones = [(_point(pixels[joint]), _point(pixels[parent])) for joint, parent in enumerate(parents) if parent >= 0]
    for shade, thickness in (((0, 0, 0), 4), (colour, 2)):
        for start, end in bones:
            cv2.line(panel, start, end, shade, thickness, cv2.LINE_AA)


def _write(panel: np.ndarray, text: str, place: Sequence[float] | np.ndarray, size: float = 0.42) -> None:
    """White, with a shadow that sets it off from any video."""
    for shift, shade in ((1, (0, 0, 0)), (0, _WHITE)):
        cv2.putText(panel, text, _point(np.add(place, shift)), cv2.FONT_HERSHEY_SIMPLEX, size, shade, 1, cv2.LINE_AA)


def _round_step(least: float) -> int:
    """The first of 1, 2, 5, 10, 20… that is at least so large."""
    return next(step for power in count() for digit in (1, 2, 5) if (step := digit * 10**power) >= least)


def _point(pixel: np.ndarray) -> tuple[int, int]:
    x, y = pixel.clip(-1e5, 1e5).round().astype(int).tolist()
    return x, y


def _colour(subject: int) -> Colour:
    return _SUBJECT_COLOURS[subject % len(_SUBJECT_COLOURS)]


def _blank(width: int, height: int, colour: Colour) -> np.ndarray:
    return cv2.rectangle(np.empty((height, width, 3), np.uint8), (0, 0), (width, height), colour, cv2.FILLED)


def _centred(panel: np.ndarray, width: int, height: int, colour: Colour = _BACKDROP) -> np.ndarray:
    framed = _blank(width, height, colour)
    top = (height - panel.shape[0]) // 2
    left = (width - panel.shape[1]) // 2
    framed[top : top + panel.shape[0], left : left + panel.shape[1]] = panel
    return framed
