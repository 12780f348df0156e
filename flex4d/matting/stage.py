"""The matte stage: any input to calibrated views with alpha."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from flex4d.errors import InputError
from flex4d.matting.camera import PlacedSubject, PlainCamera
from flex4d.matting.candidates import Candidates
from flex4d.matting.cast import Cast, find_cast
from flex4d.matting.check import write_check
from flex4d.matting.classify import classified
from flex4d.matting.corrections import find_patches, frame_of, mended
from flex4d.matting.detect import Detector
from flex4d.matting.follow import Clip, follow
from flex4d.matting.logits import Mask, MaskStore
from flex4d.matting.masks import apply_mask
from flex4d.matting.segment import Segmenter
from flex4d.matting.tracker import Anchor, Pace
from flex4d.matting.writer import MatteWriter
from flex4d.media.pictures import read_picture
from flex4d.runtime.distributed import main_process_only
from flex4d.runtime.hub import DETECTOR, FEATURES, SEGMENTER, model_revision
from flex4d.runtime.progress import Progress
from flex4d.runtime.resources import Needs, picture_bytes
from flex4d.settings import HEIGHTS, Correction, MatteSettings, Quality, for_quality, parse_pixel
from flex4d.storage.keys import Key, code_digest, fingerprint
from flex4d.storage.outputs import Output
from flex4d.views import Views
from flex4d.views.provenance import keep_source

# The segmenter's side in pixels, its pace, and the frames among which the clearest is pointed out to it.
_EFFORT: dict[Quality, tuple[int, Pace, int]] = {
    "draft": (384, Pace(0.85, 0.15), 2),
    "standard": (512, Pace(0.39), 4),
    "high": (1024, Pace(0), 4),
}
_NETWORK_BYTES = 0.9e9
_BODY_FIT_BYTES = 0.5e9
_SECONDS: dict[Quality, float] = {"draft": 0.15, "standard": 0.2, "high": 1.5}  # for each picture
_COPY_SECONDS = 0.02
_PICTURES_IN_MEMORY = 40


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
        subjects = len(views.subjects) or max(len(self.settings.subjects), 1 + self.settings.is_several)
        disk = picture_bytes(views.cameras) * (1 if subjects == 1 else 2)  # between them, they hold each pixel once
        pictures = len(views) * (len(views.labels) * subjects + len(self.settings.corrections))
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
    """The views with what the user has said of the subjects: their matte, and their kinds."""
    if settings.height and views.calibrated:
        raise InputError("--height sizes a plain video, and these cameras already fix the size. Leave it out.")
    if settings.focal and views.calibrated:
        raise InputError("--focal is for a plain video, and these cameras already have a focal length. Leave it out.")
    _check_pixels(views, settings)
    if settings.mask is not None:
        views = apply_mask(views, Path(settings.mask), by_label=settings.is_several)
    if any(track.has_alpha for track in views.tracks.values()):
        _check_own_matte(views, settings)
    kinds = dict(enumerate(settings.subjects))
    subjects = tuple(_of_kind(subject, kinds.get(index)) for index, subject in enumerate(views.subjects))
    return replace(_of_kind(views, settings.kind), subjects=subjects)


def _of_kind(views: Views, subject: str | None) -> Views:
    return replace(views, origin=views.origin.but(subject=subject)) if subject in HEIGHTS else views


def _check_pixels(views: Views, settings: MatteSettings) -> None:
    pixels = {f"--subject {text}": (point, 0) for text in settings.subjects if (point := parse_pixel(text))}
    pixels |= {c.option: (c.point, frame_of(c, views)) for c in settings.corrections}
    for option, ((x, y), frame) in pixels.items():
        camera = views.camera(views.labels[0], frame)
        if not (0 <= x < camera.width and 0 <= y < camera.height):
            raise InputError(
                f"{option} lies outside the {camera.width}×{camera.height} picture. Count from its top left."
            )


def _check_own_matte(views: Views, settings: MatteSettings) -> None:
    """Refuse the options that need the networks to make the matte."""
    if settings.corrections and views.tracks[views.labels[0]].has_alpha:
        raise InputError(
            f"{settings.corrections[0].option} mends a matte as it is made, and this input is already cut out. "
            "Give the original footage."
        )
    if not views.subjects and settings.is_several:
        raise InputError(
            "This input is already cut out as one subject, so --subject cannot part it. Give the original footage, or "
            "a --mask with a label for each subject."
        )
    if views.subjects and settings.subjects not in ((), ("all",)):
        count = len(views.subjects)
        if len(settings.subjects) != count or not set(settings.subjects) <= set(HEIGHTS):
            raise InputError(
                f"The matte already has {count} subjects, and --subject cannot choose among them. Give --subject all, "
                f"or {count} kinds in their order."
            )


def _matte(
    views: Views, output: Output, settings: MatteSettings, quality: Quality, device: torch.device, progress: Progress
) -> None:
    camera = None if views.calibrated else PlainCamera(views, settings, progress)
    unmatted = [label for label, track in views.tracks.items() if not track.has_alpha]
    corrections = {correction: frame_of(correction, views) for correction in settings.corrections}
    if unmatted:
        progress("Finding the subject", 0, 0)
        side, pace, tries = for_quality(_EFFORT, quality)
        segmenter = Segmenter(side, device)
        clips = {label: Clip(views.tracks[label], views.times, segmenter, pace) for label in unmatted}
        added = [Anchor(frame, None, c.point) for c, frame in corrections.items() if c.adds]
        cast = find_cast(Candidates(views.select(unmatted), Detector(device)), clips, settings.subjects, added, tries)
        progress("Finding the subject", 1, 1)
    else:
        cast = Cast([classified(one, device, progress).origin.subject for one in views.subjects or [views]], {}, [])

    mattes = MatteWriter(output.work, views, len(cast.kinds), progress)
    for label in views.labels:
        if label in cast.anchors:
            own = corrections if label == views.labels[0] else {}
            _cut_out(label, clips[label], cast, own, mattes, output.scratch / label, progress)
        else:
            mattes.copy(label)

    origin = keep_source(views, output.work)
    origins = [origin.but(*cast.notes, subject=cast.kinds[0])]
    for index, kind in enumerate(cast.kinds[1:], 1):  # one that was matted before keeps its own path
        origins.append(
            origin.but(subject=kind, notes=(), path=views.subjects[index].origin.path if views.subjects else ())
        )
    subjects = mattes.subjects(origins)
    if camera:
        placed = camera.place(subjects, output.scratch, device)
    else:
        placed = [
            PlacedSubject(subject, np.zeros(0, int), np.zeros((0, 0, 3)), np.zeros(0, int)) for subject in subjects
        ]
    main, *others = (subject.views for subject in placed)
    notes = write_check(views, placed, output.work)
    mattes.finish([replace(main, origin=main.origin.but(*notes)), *others])


def _cut_out(
    label: str,
    clip: Clip,
    cast: Cast,
    corrections: Mapping[Correction, int],
    mattes: MatteWriter,
    scratch: Path,
    progress: Progress,
) -> None:
    """Write one camera's frames. Corrections take a second round, as what they mean depends on the first's masks."""
    anchors = cast.anchors[label]
    write = partial(mattes.write, label)
    report = partial(mattes.report, label)
    if not corrections:
        follow(clip, anchors, scratch / "subjects", write, report)
        return
    store = MaskStore(scratch / "masks")

    def keep(frame: int, picture: np.ndarray, masks: Mapping[int, Mask]) -> None:
        store.write(frame, {index: mask for index, mask in masks.items() if index < len(cast.kinds)})

    def write_mended(frame: int, picture: np.ndarray, masks: Mapping[int, Mask]) -> None:
        write(frame, picture, mended(store.read(frame), patches, masks))

    def report_kept(frame: int) -> None:
        kept.add(frame)
        progress("Following the subject", len(kept), len(clip.times))

    kept = {frame for frame in range(len(clip.times)) if store.has(frame)}
    follow(clip, anchors, scratch / "subjects", keep, report_kept)
    patches = find_patches(corrections, clip, anchors, store)
    starts = {index: patch.anchor for index, patch in enumerate(patches)}
    follow(clip, starts, scratch / "patches", write_mended, report, exclusive=False)
