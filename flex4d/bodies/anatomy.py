"""The joints of a bilateral body, their ranges, and the parts that they move.

A body faces -Y with +Z up, so its left is towards +X. A pose is one rotation for each joint, relative to its parent.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

MIRROR = np.array([1, -1, -1])  # turns a left joint's rotation vector into the right one's

type Row = tuple[str, str, str, tuple[float, float, float], tuple[float, float, float]]
"""A joint's name, its parent, the part that its skin belongs to, and its least and greatest rotation in degrees."""


class Anatomy:
    """From the joints on the middle plane and those of the left side, each after its parent.

    `worn` are what a pixel can show besides the parts that the joints move.
    """

    def __init__(self, middle: Sequence[Row], left: Sequence[Row], worn: Sequence[str]) -> None:
        rows = [(*row[:3], np.array(row[3:])) for row in middle]
        shared = {name for row in middle for name in row[:3]}
        for side, flip in (("left", np.ones(3)), ("right", MIRROR)):
            for name, parent, part, *limits in left:
                parent, part = (own if own in shared else f"{side}_{own}" for own in (parent, part))
                rows.append((f"{side}_{name}", parent, part, np.array(limits) * flip))
        self.joints = [row[0] for row in rows]
        self.joint = {name: index for index, name in enumerate(self.joints)}
        self.parents = np.array([self.joint.get(row[1], -1) for row in rows])
        self.lowest = np.radians([row[3].min(0) for row in rows])
        self.highest = np.radians([row[3].max(0) for row in rows])
        self.body_parts = list(dict.fromkeys(row[2] for row in rows))
        self.parts = [*self.body_parts, *worn]
        self.part = {name: index for index, name in enumerate(self.parts)}
        self.part_of_joint = np.array([self.part[row[2]] for row in rows])

    @cached_property
    def ancestors(self) -> np.ndarray:
        """(J, J) 1 where the row's joint is the column's, or hangs from it."""
        table = np.eye(len(self.joints), dtype=np.float32)
        for joint in range(1, len(self.joints)):
            table[joint] += table[self.parents[joint]]
        return table


def other_sides(names: Sequence[str]) -> list[int]:
    """For each name, the index of its mirror image."""
    return [names.index(n.replace("left", "right") if "left" in n else n.replace("right", "left")) for n in names]
