"""A capture with exact ground truth: two painted balls, ray-traced in NumPy, one of them moving."""

import numpy as np

from flex4d.cameras import orbit_camera
from flex4d.views import Track, Views

SPEED = np.array([0.9, 0, 0.3])


def trace(camera, time):
    """uint8 straight RGBA, from 2 × 2 rays a pixel."""
    pixels = (np.mgrid[: 2 * camera.height, : 2 * camera.width][::-1].transpose(1, 2, 0) + 0.5) / 2
    rays = camera.unproject(pixels, 1) - camera.position
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    nearest, picture = np.full(rays.shape[:2], np.inf), np.zeros((*rays.shape[:2], 4))
    for centre, radius in (((0, 0, 0.6), 0.45), ((-0.35, 0, 1.3) + SPEED * time, 0.25)):
        offset = centre - camera.position
        along = rays @ offset
        gap = radius**2 - offset @ offset + along**2
        distance = along - np.sqrt(np.abs(gap))
        hit = (gap > 0) & (distance < nearest)
        nearest[hit], picture[hit, 3] = distance[hit], 1
        picture[hit, :3] = 0.5 + 0.35 * np.sin(4 * (rays[hit] * distance[hit, None] - offset) / radius)
    picture = picture.reshape(camera.height, 2, camera.width, 2, 4).mean((1, 3))
    picture[..., :3] /= np.maximum(picture[..., 3:], 1e-9)
    return (255 * picture).round().astype(np.uint8)


def capture(frames=3, count=10, size=64, fps=15, offset=0, look=trace):
    times = [frame / fps for frame in range(frames)]
    cameras = [orbit_camera(offset + 360 * i / count, (-10, 30)[i % 2], 3, width=size) for i in range(count)]
    tracks = {f"{i:02d}": Track([c] * frames, lambda f, c=c: look(c, times[f]), True) for i, c in enumerate(cameras)}
    return Views(tracks, times, fps)


def on(picture, grey):
    alpha = picture[..., 3:] / 255
    return picture[..., :3] / 255 * alpha + grey * (1 - alpha)


def psnr(a, b, grey=1):
    return -10 * np.log10(np.square(on(a, grey) - on(b, grey)).mean())


def stored(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and not {".flex4d", "actor.json"} & set(path.parts)]
    return {path.relative_to(folder): path.read_bytes() for path in paths}
