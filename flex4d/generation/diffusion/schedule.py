"""What is denoised together: chunks of frames, and groups of views in their canonical order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEAST_GROUP_VIEWS = 3  # a reference, an anchor and a new view


class Group(NamedTuple):
    """Indices of the views in one pass, in the order of their view slots."""

    given: list[int]
    new: list[int]

    @property
    def views(self) -> list[int]:
        return self.given + self.new


def chunks(frames: int, length: int, overlap: int) -> list[range]:
    """Runs of at most `length` frames, each starting with the last `overlap` frames of the one before."""
    starts = range(0, max(frames - overlap, 1), length - overlap)
    return [range(start, min(start + length, frames)) for start in starts]


def _quantised(values: np.ndarray) -> np.ndarray:
    """Thousandths. The offset keeps the round numbers of a regular rig off the edges, where rounding would decide."""
    return np.floor(values * 1000 + 0.371)


def ordered(poses: np.ndarray, given: Sequence[int], new: Sequence[int]) -> Group:
    """Put views in canonical order: the given ones first, each part by azimuth from the first given view.

    `poses` is world-to-camera, (views, 4, 4). The order depends on neither the world's frame nor its scale.
    """
    relative = poses[given[0]] @ np.linalg.inv(poses)
    forward = relative[:, :3, 2].round(6) + 0.0
    position = relative[:, :3, 3]
    azimuth = _quantised(np.arctan2(-forward[:, 0], forward[:, 2]) / (2 * np.pi)) % 1000
    position = position / max(np.linalg.norm(position, axis=1).max(), 1e-12)
    keys = np.column_stack(
        [azimuth, _quantised(forward), _quantised(position), _quantised(relative[:, :3, 0])]
    ).tolist()
    return Group([given[0], *sorted(given[1:], key=keys.__getitem__)], sorted(new, key=keys.__getitem__))


def view_groups(poses: np.ndarray, references: int, views: int | None) -> list[Group]:
    """The passes that make every view after the first `references`. Later groups depend only on the first.

    With `views` None there is one joint pass, as in the paper. Otherwise a pass holds all the references and
    `views` − 1 others: first anchors spread around the subject, then neighbours together with their nearest anchors.
    """
    given, targets = ordered(poses, range(references), range(references, len(poses)))
    if views is None or len(targets) < views:
        return [Group(given, targets)]
    forward = poses[:, 2, :3]
    cosines = _quantised(forward @ forward.T)
    anchors: list[int] = []
    for _ in range(views - 1):
        # Farthest-point sampling of the viewing directions.
        closeness = cosines[np.ix_(targets, given + anchors)].max(axis=1)
        anchors.append(targets.pop(int(closeness.argmin())))
    context = max(views // 4, 1)
    groups = [ordered(poses, given, anchors)]
    passes = -(-len(targets) // (views - 1 - context))
    for neighbours in np.array_split(targets, passes):
        nearest = np.argsort(-cosines[anchors][:, neighbours].sum(axis=1), kind="stable")[:context]
        groups.append(ordered(poses, given + [anchors[i] for i in nearest], neighbours.tolist()))
    return groups
