"""The matte stage: any input to calibrated views with alpha."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from flex4d.devices import pick_device
from flex4d.errors import InputError
from flex4d.matting.choose import Anchor, choose_subject, nearby_anchors
from flex4d.matting.classify import classified
from flex4d.matting.detect import Detector
from flex4d.matting.follow import clearest, follow
from flex4d.matting.masks import apply_mask
from flex4d.matting.placement import place_camera
from flex4d.matting.segment import Segmenter
from flex4d.matting.steadiness import Steadiness, measure_steadiness
from flex4d.outputs import Output, fingerprint, output_folder
from flex4d.progress import Progress, silent
from flex4d.resources import check_disk, check_memory, picture_bytes
from flex4d.settings import MatteSettings, Quality, for_quality
from flex4d.team import alone
from flex4d.views import Source, Views, ViewsWriter, open_views
from flex4d.views.pictures import alpha_box

# The segmenter's side in pixels, and the seconds for which optical flow may stand in for it.
_EFFORT: dict[Quality, tuple[int, float]] = {"draft": (384, 0.3), "standard": (512, 0.1), "high": (1024, 0.0)}
_NETWORK_BYTES = 0.9e9


def matte(
    source: Source,
    out: str | Path,
    *,
    matting: MatteSettings = MatteSettings(),
    quality: Quality = "standard",
    device: str | torch.device = "auto",
    progress: Progress = silent,
) -> Views:
    """Cut the subject out, and write a views folder. Input with alpha keeps it. A plain video gets a camera."""
    views, out, device = masked(open_views(source), matting), Path(out), pick_device(device)
    with (
        output_folder(out, "views", matte_key(views, matting, quality), reads=views.files) as output,
        alone() as is_leader,
    ):
        if is_leader and not output.finished:
            check_disk(out, picture_bytes(views.cameras))
            _matte(views, output, matting, quality, device, progress)
    return open_views(out)


def masked(views: Views, settings: MatteSettings) -> Views:
    """The views with what the user has said of the subject: its matte, and its kind."""
    if settings.height and views.calibrated:
        raise InputError("--height sizes a plain video, and these cameras already fix the size. Leave it out.")
    if settings.point:
        x, y = settings.point
        camera = views.camera(views.labels[0], 0)
        if not (0 <= x < camera.width and 0 <= y < camera.height):
            raise InputError(
                f"--subject {settings.subject} lies outside the {camera.width}×{camera.height} picture. "
                "Count from its top left."
            )
    if settings.kind:
        views = replace(views, origin=views.origin.but(subject=settings.kind))
    return views if settings.mask is None else apply_mask(views, Path(settings.mask))


def matte_key(views: Views, settings: MatteSettings, quality: Quality) -> str:
    """For views that already have the user's mask."""
    return fingerprint("matte", views.fingerprint(), replace(settings, mask=None), views.has_alpha or quality)


def _matte(
    views: Views, output: Output, settings: MatteSettings, quality: Quality, device: torch.device, progress: Progress
) -> None:
    bare = [label for label, track in views.tracks.items() if not track.has_alpha]
    anchors: dict[str, Anchor] = {}
    if bare:
        check_memory(_NETWORK_BYTES + 30 * 4 * max(c[0].width * c[0].height for c in views.cameras.values()))
        progress("Finding the subject", 0, 0)
        detector = Detector(device)
        anchors = choose_subject(views.select(bare), settings, detector)
        kind = next((anchor.detection.kind for anchor in anchors.values() if anchor.detection), None)
        progress("Finding the subject", 1, 1)
    else:
        kind = classified(views, device, progress).origin.subject
    steadiness = None if views.calibrated else _steadiness(views, anchors, settings, progress)

    writer = ViewsWriter(output.work, views.cameras, views.times, views.fps)
    written = {(label, frame) for label in views.labels for frame in range(len(views)) if writer.has(label, frame)}

    def report(label: str, frame: int) -> None:
        written.add((label, frame))
        progress("Matting", len(written), len(views) * len(views.labels))

    progress("Matting", len(written), len(views) * len(views.labels))
    side, interval = for_quality(_EFFORT, quality)
    segmenter = Segmenter(side, device) if bare else None
    for label, track in views.tracks.items():
        write = partial(writer.write, label)
        if segmenter and label in anchors:
            anchor = clearest(nearby_anchors(anchors[label], track, views.fps, detector), track, segmenter)
            follow(
                track, views.times, anchor, segmenter, interval, output.scratch / label, write, partial(report, label)
            )
        else:
            missing = [frame for frame in range(len(views)) if not writer.has(label, frame)]
            with track.mapped(write, missing) as copied:
                for frame, _ in zip(missing, copied, strict=True):
                    report(label, frame)

    origin = views.origin.but(subject=kind)
    if steadiness:
        label = views.labels[0]
        track = replace(views.tracks[label], read=partial(writer.read, label))
        cameras = place_camera(replace(views, tracks={label: track}, origin=origin), steadiness.turns, settings.height)
        writer.cameras, origin = {label: cameras}, origin.but(*steadiness.notes, placed=True)
    writer.finish(origin, generated=[label for label, track in views.tracks.items() if not track.real])


def _steadiness(views: Views, anchors: dict[str, Anchor], settings: MatteSettings, progress: Progress) -> Steadiness:
    label, corners = views.labels[0], None
    if anchors:
        detection = anchors[label].detection
        corners = np.reshape(detection.corners, (2, 2)) if detection else None
    elif settings.mask is None:  # it came cut out, so there is no backdrop to track
        return Steadiness(np.tile(np.eye(3), (len(views), 1, 1)), ())
    elif box := alpha_box(views.picture(label, 0)):
        corners = np.array([box[:2], np.add(box[:2], box[2:])])
    return measure_steadiness(views, corners, settings.moving_camera, progress)
