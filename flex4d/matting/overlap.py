"""Giving each pixel to one object alone, where several trackers claim it."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np

from flex4d.matting.logits import MAX_LOGIT, Mask, despeckled

_SAME_OBJECT_SHARE = 0.7  # of each of two masks that the other covers
_SHARPNESS = 4  # logits that a contested pixel keeps for each by which it leads


def without_overlap(masks: Mapping[int, Mask], before: Mapping[int, Mask], props: Collection[int]) -> dict[int, Mask]:
    """The masks that must change, given those of the frame before.

    A pixel goes to the surest claim, but a prop keeps its own: the segmenter often takes it for part of its holder.
    """
    changed = {
        index: Mask(masks[index].box, np.full_like(masks[index].logits, -MAX_LOGIT))
        for index in _strayed(masks, before)
    }
    claims = {index: mask for index, mask in masks.items() if index not in changed}
    for index, mask in claims.items():
        logits = mask.logits
        for other in claims.keys() - {index}:
            theirs = claims[other].resampled(mask.box, logits.shape)
            if (index in props) == (other in props):
                logits = np.where(np.minimum(logits, theirs) > 0, _lead(logits, mask.logits - theirs), logits)
            elif other in props:
                logits = np.where(logits > 0, np.minimum(logits, -theirs), logits)
        if ((logits > 0) != (mask.logits > 0)).any():
            changed[index] = Mask(mask.box, despeckled(logits))
    return changed


def _lead(logits: np.ndarray, lead: np.ndarray) -> np.ndarray:
    return np.minimum(logits, _SHARPNESS * lead).clip(-MAX_LOGIT)


def _strayed(masks: Mapping[int, Mask], before: Mapping[int, Mask]) -> set[int]:
    """Trackers that have jumped to another's object, as one may while its own is hidden."""

    def continuity(index: int) -> float:
        """In place and in size. The size tells when both move fast."""
        now, then = masks[index], before[index]
        return now.share_in(then) + min(now.area, then.area) / max(now.area, then.area)

    def are_on_one(a: int, b: int) -> bool:
        """Not so if both have taken the two objects together, as the area shows."""
        if min(masks[a].share_in(masks[b]), masks[b].share_in(masks[a])) < _SAME_OBJECT_SHARE:
            return False
        area = min(masks[a].area, masks[b].area)
        smaller, larger = sorted((before[a].area, before[b].area))
        return not smaller or area < larger + smaller / 2

    pairs = combinations(sorted(masks.keys() & before), 2)
    return {min(b, a, key=continuity) for a, b in pairs if are_on_one(a, b)}


def separate(cutouts: Sequence[np.ndarray]) -> np.ndarray:
    """Leave each pixel in the cut-out where it is most opaque, as soft edges overlap again. Gives them all in one."""
    together = cutouts[0].copy()
    owner = np.zeros(together.shape[:2], np.uint8)
    alpha = together[..., 3].copy()
    for index, cutout in enumerate(cutouts[1:], 1):
        wins = cutout[..., 3] > together[..., 3]
        together[wins] = cutout[wins]
        owner[wins] = index
        alpha += np.minimum(cutout[..., 3], 255 - alpha)  # summed, so that no seam shows where two touch
    for index, cutout in enumerate(cutouts):
        cutout[(owner != index) & (cutout[..., 3] > 0)] = 0
    together[..., 3] = alpha
    return together
