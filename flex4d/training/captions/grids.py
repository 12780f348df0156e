"""What the vision model is shown: the subject from four sides, cut out, in a 2×2 grid."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from flex4d.cameras import orbit_camera
from flex4d.media.encode import over
from flex4d.media.pictures import alpha_box, crop, resize
from flex4d.views import Views

CELL = 512
GREY = (128, 128, 128)  # white or black would swallow clothes of that colour
_SIDES = np.array([orbit_camera(azimuth, 0, 1).forward for azimuth in (0, 180, 90, 270)])
_FILL = 0.94  # of a cell's side that the subject spans


def four_sides(views: Views, frame: int) -> list[str]:
    """The different cameras that come nearest to level views from the world's front, back and two sides."""
    forwards = np.array([views.camera(label, frame).forward for label in views.labels])
    _, chosen = linear_sum_assignment(_SIDES @ forwards.T, maximize=True)
    return [views.labels[index] for index in chosen]


def grid(views: Views, frame: int) -> np.ndarray | None:
    """uint8 [2 × CELL, 2 × CELL, 3], or None if none of the four cameras sees the subject."""
    sheet = np.full((2 * CELL, 2 * CELL, 3), GREY, np.uint8)
    is_seen = False
    for index, label in enumerate(four_sides(views, frame)):
        picture = views.picture(label, frame)
        if box := alpha_box(picture):
            width, height = (max(round(side * _FILL * CELL / max(box[2:])), 1) for side in box[2:])
            top, left = index // 2 * CELL + (CELL - height) // 2, index % 2 * CELL + (CELL - width) // 2
            cell = over(np.ascontiguousarray(crop(picture, box)), GREY)
            sheet[top : top + height, left : left + width] = resize(cell, width, height)[..., :3]
            is_seen = True
    return sheet if is_seen else None
