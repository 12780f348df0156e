"""Ray-cast backdrops, for filming with a camera whose path is known."""

import cv2
import numpy as np

_TEXELS = 48  # to a metre


def _texture(rng, across, up, style):
    """Blotches at several sizes, or for a "built" room, faint ones with rectangles such as doors and pictures."""
    size = int(across * _TEXELS), int(up * _TEXELS)
    colours = np.full((*size[::-1], 3), rng.uniform(90, 170) + rng.normal(0, 12, 3), np.float32)
    if style == "plain":
        return colours * 0 + 200
    for _ in range(int(across * up * 0.8) if style == "built" else 0):
        corner = rng.uniform(0, size)
        far = corner + rng.uniform(0.3, 1.8, 2) * _TEXELS
        cv2.rectangle(colours, corner.astype(int), far.astype(int), rng.uniform(60, 200) + rng.normal(0, 15, 3), -1)
    for metres, levels in ((1, 14), (0.3, 12), (0.1, 12)):
        noise = rng.normal(0, levels, (int(up / metres) + 2, int(across / metres) + 2)).astype(np.float32)
        colours += cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)[..., None] * (0.4 if style == "built" else 1)
    return cv2.GaussianBlur(colours, (0, 0), 0.7)


class Room:
    """A floor on z = 0, four walls 8 m from the origin, and some cupboards. `style` is built, wild or plain."""

    def __init__(self, rng, style="built", cupboards=0):
        angle = rng.uniform(0, np.pi / 2)
        turn = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        square = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
        quads = [((-8, -8, 0), (16, 0, 0), (0, 16, 0))]
        boxes = [(8 * square, 7)]
        for bearing in rng.uniform(0, 2 * np.pi, cupboards):
            boxes.append((0.5 * square + (6.5 * np.cos(bearing), 6.5 * np.sin(bearing), 0), rng.uniform(1.8, 2.6)))
        for corners, height in boxes:
            quads += [(a, b - a, (0, 0, height)) for a, b in zip(corners, np.roll(corners, -1, 0), strict=True)]
        self._quads = [np.array(quad, float) @ turn for quad in quads]
        self._textures = [
            _texture(rng, *np.linalg.norm(quad[1:], axis=1), style).clip(0, 255).astype(np.uint8)
            for quad in self._quads
        ]

    def seen_by(self, camera):
        """uint8 [height, width, 4]."""
        y, x = np.mgrid[: camera.height, : camera.width].astype(np.float32) + 0.5
        pixels = np.dstack([x, y, np.ones_like(x)])
        picture = np.full((*x.shape, 3), 200, np.uint8)
        nearness = np.zeros_like(x)
        for (corner, across, up), texture in zip(self._quads, self._textures, strict=True):
            homography = camera.K @ camera.world_to_camera[:3, :3] @ np.c_[across, up, corner - camera.position]
            u, v, w = cv2.split(cv2.transform(pixels, np.linalg.inv(homography)))
            is_hit = (w > nearness) & (u > 0) & (u < w) & (v > 0) & (v < w)
            if is_hit.any():
                rows, columns, _ = texture.shape
                maps = cv2.divide(u, w) * columns - 0.5, cv2.divide(v, w) * rows - 0.5
                seen = cv2.remap(texture, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
                cv2.copyTo(seen, is_hit.view(np.uint8), picture)
                np.copyto(nearness, w, where=is_hit)
        return cv2.cvtColor(cv2.GaussianBlur(picture, (0, 0), 0.7), cv2.COLOR_RGB2RGBA)
