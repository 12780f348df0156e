"""Mending a matte from any frame. What `--add` or `--remove` points at is a patch, tracked like any other object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.errors import InputError
from flex4d.matting.follow import Clip
from flex4d.matting.logits import Mask, MaskStore, despeckled, on_grid
from flex4d.matting.lookalikes import colours
from flex4d.matting.tracker import Anchor, crop_around, touches, whole_box
from flex4d.media.pictures import Box, crop
from flex4d.settings import Correction
from flex4d.views import Views
from flex4d.views.views import nearest_frames

_MAX_REMOVED_SHARE = 0.5  # of a subject; a proposal that takes more is the subject itself
_MAX_STRAYED_LIKENESS = 0.5  # of a mask's colours to those at its anchor, when it has gone over to something else
_MIN_PATCH_IOU = 0.8  # × the best predicted IoU, for a proposal to be taken for its size
_CLOSE_UP = 0.3  # share of the subject's crop, in which small things get a second look
_MAX_GROWTH = 3  # × a patch's area at its anchor, beyond which it may have spread over the subject
_NEAR = 0.5  # share of a subject's longer side, within which a patch may be a part of it
_SEAM = 0.012  # share of the crop's longer side: how far a patch's outline and the subject's may differ
_MAX_GRID = 1024  # logits along a side


@dataclass(frozen=True)
class Patch:
    anchor: Anchor
    subject: int
    adds: bool


def frame_of(correction: Correction, views: Views) -> int:
    """The chosen frame that is nearest to its time."""
    times = np.add(views.times, views.origin.start)
    if not times[0] - 1 / views.fps < correction.seconds < times[-1] + 1 / views.fps + 1e-6:
        raise InputError(
            f"{correction.option} lies outside the chosen frames, which run from {times[0]:.2f} s to {times[-1]:.2f} s "
            "of the source. Give a time between those, or change --start or --end."
        )
    return int(nearest_frames(times, [correction.seconds])[0])


def find_patches(
    corrections: Mapping[Correction, int], clip: Clip, anchors: Mapping[int, Anchor], subjects: MaskStore
) -> list[Patch]:
    """What each correction points at in its frame, and whose matte it changes. Those that remove must come first."""

    def has_strayed(index: int, frame: int) -> bool:
        now, then = (colours(clip.track.read(f), subjects.read(f)[index]) for f in (frame, anchors[index].frame))
        return bool(now @ then < _MAX_STRAYED_LIKENESS)

    patches: list[Patch] = []
    for correction, frame in corrections.items():
        point = correction.point
        masks = {index: mask for index, mask in subjects.read(frame).items() if index in anchors}
        if correction.adds:
            here = {i: p.anchor.mask for i, p in enumerate(patches) if p.anchor.frame == frame and p.anchor.mask}
            masks = mended(masks, patches, here)
            losers = {
                patches[i].subject for i, mask in here.items() if not patches[i].adds and mask.logit_at(point) > 0
            }
            subject = _nearest(point, {i: masks[i] for i in masks if i not in losers} or masks, adds=True)
        else:
            subject = _nearest(point, masks, adds=False)
        proposals = _proposals(correction, masks[subject], clip, frame)
        opposed = [c.point for c, f in corrections.items() if f == frame and c.adds != correction.adds]
        allowed = [(m, iou) for m, iou in proposals if all(p == point or m.logit_at(p) <= 0 for p in opposed)]
        if not correction.adds and not has_strayed(subject, frame):
            allowed = [(mask, iou) for mask, iou in allowed if masks[subject].share_in(mask) < _MAX_REMOVED_SHARE]
        smallest = min(proposals, key=lambda proposal: proposal[0].area)
        mask = _greatest_change(allowed or [smallest], masks[subject], adds=correction.adds)
        patches.append(Patch(Anchor(frame, None, point, mask), subject, correction.adds))
    return patches


def _nearest(point: tuple[float, float], masks: Mapping[int, Mask], *, adds: bool) -> int:
    """The subject at or nearest to a pixel. If none is near, one whose track is lost is the one to add to."""

    def distance(index: int) -> float:
        """As a share of its size."""
        mask = masks[index]
        corners = mask.corners
        if corners is None:
            return _NEAR if adds else np.inf
        pixels = (np.argwhere(mask.logits > 0)[:, ::-1] + 0.5) * mask.cell + mask.box[:2]
        return np.linalg.norm(pixels - point, axis=1).min() / np.ptp(corners, axis=0).max()

    return min(masks, key=distance)


def _proposals(correction: Correction, subject: Mask, clip: Clip, frame: int) -> list[tuple[Mask, float]]:
    """What the pixel may mean, each with its predicted IoU: seen with the subject, and seen from close by."""
    point = correction.point
    picture = clip.track.read(frame)
    wide = whole = whole_box(picture)
    if (corners := subject.corners) is not None:
        wide = crop_around(np.array([np.minimum(corners[0], point), np.maximum(corners[1], point)]), whole)
    reach = _CLOSE_UP * max(wide[2:]) / 2
    close = crop_around(np.array([np.subtract(point, reach), np.add(point, reach)]), whole)
    proposals = []
    for box in (wide, close):
        logits, ious = clip.segmenter.proposals(crop(picture, box), np.subtract(point, box[:2]) / box[2:])
        for mask, iou in zip((Mask(box, on_grid(one)) for one in logits), ious, strict=True):
            if mask.area and (box is wide or not touches(box, mask.logits, whole)):
                proposals.append((mask, iou))
    if not proposals:
        raise InputError(f"{correction.option} points at nothing with an outline. Point at the middle of the thing.")
    return proposals


def _greatest_change(proposals: Sequence[tuple[Mask, float]], subject: Mask, *, adds: bool) -> Mask:
    """Of those that the segmenter is about as sure of, the one that adds or removes most."""
    best = max(iou for _, iou in proposals)
    sure = [mask for mask, iou in proposals if iou >= _MIN_PATCH_IOU * best]
    return max(sure, key=lambda mask: mask.area * (1 - mask.share_in(subject) if adds else mask.share_in(subject)))


def mended(subjects: Mapping[int, Mask], patches: Sequence[Patch], masks: Mapping[int, Mask]) -> dict[int, Mask]:
    """The subjects' masks in one frame, given the patches' `masks` in it. What one subject gains, the others lose."""
    result = {}
    for index, subject in subjects.items():
        shown = [(patches[i], mask) for i, mask in masks.items() if mask.area]
        gained = [mask for patch, mask in shown if patch.adds and patch.subject == index]
        lost = [
            mask
            for patch, mask in shown
            if patch.adds != (patch.subject == index) and not _has_spread(patch, mask, subject)
        ]
        result[index] = _combined(subject, gained, lost) if gained or lost else subject
    return result


def _has_spread(patch: Patch, mask: Mask, subject: Mask) -> bool:
    """The segmenter is apt to take a part for the whole, a few frames on."""
    first = patch.anchor.mask or mask
    return mask.area > _MAX_GROWTH * first.area and subject.share_in(mask) > _MAX_REMOVED_SHARE


def _combined(subject: Mask, gained: Sequence[Mask], lost: Sequence[Mask]) -> Mask:
    parts = [mask for mask in (subject, *gained) if mask.area] or [subject]
    low = np.min([mask.box[:2] for mask in parts], 0)
    size = np.max([np.add(mask.box[:2], mask.box[2:]) for mask in parts], 0) - low
    box: Box = (*low.tolist(), *size.tolist())
    shape = tuple(np.minimum(size / parts[0].cell, _MAX_GRID).round().astype(int).tolist()[::-1])
    radii = np.maximum(_SEAM * max(parts[0].box[2:]) * np.divide(shape[::-1], size) / 2, 1).round().astype(int)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radii + 1).tolist())
    layers = [mask.resampled(box, shape) for mask in parts]
    logits = layers[0]
    for layer in layers[1:]:
        seam = np.minimum(cv2.dilate(logits, kernel), cv2.dilate(layer, kernel))
        logits = np.maximum(logits, layer)
        logits = np.maximum(logits, np.minimum(cv2.morphologyEx(logits, cv2.MORPH_CLOSE, kernel), seam))
    for mask in lost:
        layer = mask.resampled(box, shape)
        logits = np.minimum(logits, -layer)
        # What is left of the patch's rim is thin, so an opening takes it and spares the body beside it.
        logits = np.where(cv2.dilate(layer, kernel) > 0, cv2.morphologyEx(logits, cv2.MORPH_OPEN, kernel), logits)
    return Mask(box, despeckled(logits))
