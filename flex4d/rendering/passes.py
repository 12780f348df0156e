"""Drawing one frame: its colour, with shadows and what is behind it, and its depth."""

from functools import lru_cache, reduce

import cv2
import numpy as np
import torch

from flex4d.cameras import Camera
from flex4d.media.pictures import crop, straight
from flex4d.rendering.scene import Compositor
from flex4d.rendering.shadow import Shadow, cast_shadow
from flex4d.rendering.shots import Plate, Shot
from flex4d.splats.harmonics import DC
from flex4d.splats.raster import draw_depth, draw_premultiplied
from flex4d.splats.splats import Splats

_FLOOR_THICKNESS = 0.15  # metres above an actor's floor, up to which a scene's splats take its shadow


class Passes:
    def __init__(self, compositor: Compositor, has_shadows: bool = False) -> None:
        self.compositor = compositor
        self.has_shadows = has_shadows
        self._shadows = lru_cache(1)(self._cast_shadows)

    def colour(self, shot: Shot, frame: int) -> np.ndarray:
        """uint8 [height, width, 4] with straight alpha."""
        time = shot.times[frame]
        camera = shot.camera(frame)
        splats = self.compositor.at(time)
        picture = draw_premultiplied(splats, camera)
        if self.has_shadows:
            self._darken(picture, splats, camera, time)
        return _over_plate(picture, shot.plate(shot.plate_frames[frame])) if shot.plate else straight(picture)

    def depth(self, shot: Shot, frame: int) -> np.ndarray:
        """float32 [height, width]: metres along the camera's axis, and 0 where nothing shows."""
        return draw_depth(self.compositor.at(shot.times[frame]), shot.camera(frame))

    def _cast_shadows(self, time: float) -> list[Shadow]:
        pairs = zip(self.compositor.ensemble.members, self.compositor.actors_at(time), strict=True)
        return [cast_shadow(member, time, splats) for member, splats in pairs]

    def _darken(self, picture: np.ndarray, splats: Splats, camera: Camera, time: float) -> None:
        """Lay the shadows on the scene's floor, and as black on whatever will be behind the picture."""
        shadow = reduce(_screened, (shadow.seen_by(camera) for shadow in self._shadows(time)))
        box = cv2.boundingRect(shadow)
        if not box[2]:
            return
        shadow = crop(shadow, box)
        region = crop(picture, box)
        alpha = _screened(cv2.extractChannel(region, 3), shadow)
        if self.compositor.static_count:
            floor = crop(draw_premultiplied(self._floor_alone(splats), camera), box)
            region[:] = cv2.subtract(region, _scaled(floor, shadow))
        region[..., 3] = alpha

    def _floor_alone(self, splats: Splats) -> Splats:
        """With all but the scene's floor black, so that it still hides that floor."""
        highest = max(member.floor for member in self.compositor.ensemble.members)
        is_floor = splats.means[:, 2] < highest + _FLOOR_THICKNESS
        is_floor[self.compositor.static_count :] = False
        return splats._replace(sh=torch.where(is_floor[:, None, None], splats.sh[:, :1], -0.5 / DC))


def _screened(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The opacity of two layers together."""
    return cv2.add(first, cv2.multiply(~first, second, scale=1 / 255))


def _scaled(picture: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return cv2.multiply(picture, cv2.merge([factors] * 4), scale=1 / 255)


def _over_plate(premultiplied: np.ndarray, plate: Plate) -> np.ndarray:
    front = crop(premultiplied, plate.window)
    back = crop(plate.picture, plate.window)
    if front.size:
        back[:] = cv2.add(front, _scaled(back, ~cv2.extractChannel(front, 3)))
    return plate.picture
