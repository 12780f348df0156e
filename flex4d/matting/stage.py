"""The matte stage: any input to calibrated views with alpha."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from flex4d.errors import InputError
from flex4d.matting.camera import PlacedSubject, PlainCamera
from flex4d.matting.check import write_check
from flex4d.matting.choose import Anchor, choose_subject, nearby_anchors
from flex4d.matting.classify import classified
from flex4d.matting.detect import Detector
from flex4d.matting.follow import clearest, follow
from flex4d.matting.masks import apply_mask
from flex4d.matting.segment import Segmenter
from flex4d.media.pictures import read_picture
from flex4d.runtime.distributed import main_process_only
from flex4d.runtime.hub import DETECTOR, FEATURES, SEGMENTER, model_revision
from flex4d.runtime.progress import Progress
from flex4d.runtime.resources import Needs, picture_bytes
from flex4d.settings import MatteSettings, Quality, for_quality
from flex4d.storage.keys import Key, code_digest, fingerprint
from flex4d.storage.outputs import Output
from flex4d.views import Views, ViewsWriter
from flex4d.views.provenance import keep_source

# The segmenter's side in pixels, and the seconds for which optical flow may stand in for it.
_EFFORT: dict[Quality, tuple[int, float]] = {"draft": (384, 0.3), "standard": (512, 0.1), "high": (1024, 0.0)}
_NETWORK_BYTES = 0.9e9
_BODY_FIT_BYTES = 0.5e9
_SECONDS: dict[Quality, float] = {"draft": 0.15, "standard": 0.2, "high": 1.5}  # for each picture
_COPY_SECONDS = 0.02
_PICTURES_IN_MEMORY = 30


@dataclass(frozen=True)
class MatteStage:
    """Its input has been through `masked`."""

    settings: MatteSettings
    quality: Quality
    device: torch.device

    name = "matte"
    kind = "views"

    def key(self, views: Views) -> Key:
        settings = replace(self.settings, mask=None)
        models = [model_revision(name) for name in (DETECTOR, FEATURES, SEGMENTER)]
        method = fingerprint(code_digest(__name__), models, settings, views.has_alpha or self.quality)
        return Key(fingerprint(self.name, settings.subject), method)

    def needs(self, views: Views) -> Needs:
        disk = picture_bytes(views.cameras)
        pictures = len(views) * len(views.labels)
        if views.has_alpha:
            return Needs(disk, 0 if views.calibrated else _BODY_FIT_BYTES, _COPY_SECONDS * pictures)
        largest = max(cameras[0].width * cameras[0].height for cameras in views.cameras.values())
        return Needs(
            disk, _NETWORK_BYTES + _PICTURES_IN_MEMORY * 4 * largest, for_quality(_SECONDS, self.quality) * pictures
        )

    def is_edit(self, path: Path) -> bool:
        """A picture that still opens is a matte that the user has mended."""
        try:
            return path.suffix == ".png" and read_picture(path) is not None
        except InputError:
            return False

    def run(self, views: Views, output: Output, seconds: Mapping[str, float], progress: Progress) -> None:
        with main_process_only() as is_main:
            if is_main:
                _matte(views, output, self.settings, self.quality, self.device, progress)


def masked(views: Views, settings: MatteSettings) -> Views:
    """The views with what the user has said of the subject: its matte, and its kind."""
    if settings.height and views.calibrated:
        raise InputError("--height sizes a plain video, and these cameras already fix the size. Leave it out.")
    if settings.focal and views.calibrated:
        raise InputError("--focal is for a plain video, and these cameras already have a focal length. Leave it out.")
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


def _matte(
    views: Views, output: Output, settings: MatteSettings, quality: Quality, device: torch.device, progress: Progress
) -> None:
    camera = None if views.calibrated else PlainCamera(views, settings, progress)
    unmatted = [label for label, track in views.tracks.items() if not track.has_alpha]
    anchors: dict[str, Anchor] = {}
    if unmatted:
        progress("Finding the subject", 0, 0)
        detector = Detector(device)
        anchors = choose_subject(views.select(unmatted), settings, detector)
        kind = next((anchor.detection.kind for anchor in anchors.values() if anchor.detection), None)
        progress("Finding the subject", 1, 1)
    else:
        kind = classified(views, device, progress).origin.subject

    writer = ViewsWriter(output.work, views.cameras, views.times, views.fps)
    written = {(label, frame) for label in views.labels for frame in range(len(views)) if writer.has(label, frame)}

    def report(label: str, frame: int) -> None:
        written.add((label, frame))
        progress("Matting", len(written), len(views) * len(views.labels))

    progress("Matting", len(written), len(views) * len(views.labels))
    side, interval = for_quality(_EFFORT, quality)
    segmenter = Segmenter(side, device) if unmatted else None
    for label, track in views.tracks.items():
        write = partial(writer.write, label)
        if segmenter and label in anchors:
            anchor = clearest(nearby_anchors(anchors[label], track, views.fps, detector), track, segmenter)
            checkpoint = output.scratch / label
            follow(track, views.times, anchor, segmenter, interval, checkpoint, write, partial(report, label))
        else:
            missing = [frame for frame in range(len(views)) if not writer.has(label, frame)]
            with track.mapped(write, missing) as copied:
                for frame, _ in zip(missing, copied, strict=True):
                    report(label, frame)

    origin = keep_source(views, output.work).but(subject=kind)
    label = views.labels[0]
    track = replace(views.tracks[label], read=partial(writer.read, label))
    matted = replace(views, tracks={label: track}, origin=origin)
    placed = PlacedSubject(matted, np.zeros(0, int), np.zeros((0, 0, 3)))
    if camera:
        (placed,) = camera.place([matted], output.scratch, device)
        writer.cameras = placed.views.cameras
        origin = placed.views.origin
    origin = origin.but(*write_check(views, [placed], output.work))
    writer.finish(origin, generated=[label for label, track in views.tracks.items() if not track.real])
