"""The defects of real footage and real mattes, added to a synthetic picture."""

import cv2
import numpy as np

from flex4d.media.pictures import alpha_box, crop, grown, resize


def with_defects(rng: np.random.Generator, picture: np.ndarray) -> np.ndarray:
    """Changes an RGBA picture in place, and returns it."""
    uniform = rng.uniform
    whole = picture
    picture = crop(whole, grown(alpha_box(whole) or (0, 0, 1, 1), 10, *whole.shape[1::-1]))
    height, width = picture.shape[:2]
    alpha = picture[..., 3] / np.float32(255)
    behind = resize((uniform(0, 255) + rng.normal(0, 30, (4, 3, 3))).astype(np.float32), width, height)
    colours = cv2.blendLinear(picture[..., :3].astype(np.float32), behind, alpha, 1 - alpha)
    if rng.random() < 0.15:
        blur_kernel = np.zeros((11, 11), np.float32)
        x, y = rng.integers(-5, 6, 2).tolist()
        cv2.line(blur_kernel, (5 - x, 5 - y), (5 + x, 5 + y), 1)
        colours, alpha = (cv2.filter2D(layer, -1, blur_kernel / blur_kernel.sum()) for layer in (colours, alpha))
    if rng.random() < 0.5:
        colours = cv2.GaussianBlur(colours, (0, 0), uniform(0.4, 1.3))
    if rng.random() < 0.6:  # a matte that is rounded, ragged, too fat or too thin
        coarse_noise = rng.normal(0, uniform(0, 0.15), (height // 10 + 1, width // 10 + 1)).astype(np.float32)
        ragged = resize(coarse_noise, width, height)
        blurred = cv2.GaussianBlur(alpha, (0, 0), uniform(0.7, 2.5))
        threshold = (uniform(0.35, 0.6) + ragged).clip(0.2, 0.8)
        alpha = (4 * (blurred - threshold) + 0.5).clip(0, 1)
    if rng.random() < 0.2:  # holes, and things in front
        for _ in range(rng.integers(1, 4)):
            centre = (int(uniform(0, width)), int(uniform(0, height)))
            axes = (uniform(0.01, (0.07, 0.14)) * height).astype(int).tolist()
            cv2.ellipse(alpha, centre, axes, uniform(0, 180), 0, 360, 0, -1)
    if rng.random() < 0.05:  # a desk or a counter
        alpha *= np.arange(height)[:, None] < uniform(0.55, 0.9) * height + rng.normal(0, 0.15) * np.arange(width)
    grey = np.full((3, 3), 1 / 3)
    saturation = uniform(0.45, 1.2)
    colours = cv2.transform(colours, (grey + saturation * (np.eye(3) - grey)) * rng.normal(1, 0.04, (3, 1)))
    colours += (rng.standard_normal((height, width), np.float32) * uniform(0, 5))[..., None]
    black_level = uniform(0, 30) * (rng.random() < 0.5)
    curve = black_level + (255 - black_level) * uniform(0.7, 1.25) * np.linspace(0, 1, 256) ** np.exp(
        rng.normal(-0.1, 0.22)
    )
    colours = cv2.LUT(colours.clip(0, 255).astype(np.uint8), curve.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.5:
        colours = cv2.imdecode(cv2.imencode(".jpg", colours, [cv2.IMWRITE_JPEG_QUALITY, int(uniform(35, 90))])[1], 1)
    picture[..., :3] = colours
    picture[..., 3] = 255 * alpha
    return whole
