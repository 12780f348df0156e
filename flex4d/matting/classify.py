"""What kind of subject an existing matte shows. The kind sets its size, and the body that is fitted to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from flex4d.matting.detect import Detector, box_iou
from flex4d.media.pictures import alpha_box, crop, grown
from flex4d.runtime.progress import Progress, silent
from flex4d.settings import HEIGHTS
from flex4d.views import Views

_VOTERS = 3  # pictures that the detector is shown
_SAMPLE_POSITIONS = (0, 0.5, 1, 0.25, 0.75, 0.125, 0.375, 0.625, 0.875)  # through the clip, in order of use
_MARGIN = 0.5  # round the matte, as a share of its longer side
_MIN_IOU = 0.5  # between a detection's box and the matte's


def classified(views: Views, device: torch.device, progress: Progress = silent) -> Views:
    """Views with alpha, with their kind in `origin.subject`. One that is there stays; nothing recognised is None."""
    if views.origin.subject is not None:
        return views
    cutouts = list(islice(_cutouts(views), _VOTERS))
    if not cutouts:
        return views
    progress("Finding the subject", 0, 0)
    detector = Detector(device)
    votes: dict[str, float] = defaultdict(float)
    for picture, corners in cutouts:
        for detection in detector(picture):
            iou = box_iou(detection.corners, corners)
            if detection.kind in HEIGHTS and iou >= _MIN_IOU:
                votes[detection.kind] += detection.score * iou
    progress("Finding the subject", 1, 1)
    return replace(views, origin=views.origin.but(subject=max(votes, key=votes.__getitem__, default=None)))


def _cutouts(views: Views) -> Iterator[tuple[np.ndarray, tuple[int, int, int, int]]]:
    """Crops of filmed pictures that show the subject, spread over time and cameras, with the matte's corners."""
    labels = [label for label, track in views.tracks.items() if track.real]
    samples = [
        (labels[round(position * (len(labels) - 1))], round(position * (len(views) - 1)))
        for position in _SAMPLE_POSITIONS
        if labels
    ]
    for label, frame in dict.fromkeys(samples):
        picture = views.picture(label, frame)
        if box := alpha_box(picture):
            left, top, width, height = box
            region = grown(box, round(_MARGIN * max(width, height)), picture.shape[1], picture.shape[0])
            left, top = left - region[0], top - region[1]
            yield crop(picture, region).copy(), (left, top, left + width, top + height)
