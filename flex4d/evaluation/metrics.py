"""The scores of one picture. Both pictures are laid on white and cropped to the true mask's box plus 8 pixels."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from flex4d.media.pictures import alpha_box, crop, grown

METRICS = ("psnr", "ssim", "lpips", "psnr_fg", "ssim_fg", "lpips_fg", "iou")
Perceptual = Callable[[np.ndarray, np.ndarray], float]
"""A distance between two float32 pictures [height, width, 3] from 0 to 1."""

_CROP_MARGIN = 8  # pixels
_ALPHA_THRESHOLD = 127  # of 255
_C1, _C2 = 0.01**2, 0.03**2  # SSIM's stabilising constants


def score_picture(guess: np.ndarray, truth: np.ndarray, lpips: Perceptual | None = None) -> dict[str, float]:
    """Scores of uint8 RGBA pictures with straight alpha; none if the truth shows no subject.

    The `_fg` scores see only the true foreground, so they also suit a guess that has a backdrop.
    """
    height, width, _ = truth.shape
    box = alpha_box(truth)
    if not box:
        return {}
    if guess.shape != truth.shape:
        guess = np.asarray(Image.fromarray(guess).resize((width, height)))
    guess_mask = guess[..., 3] > _ALPHA_THRESHOLD
    true_mask = truth[..., 3] > _ALPHA_THRESHOLD
    scores = {"iou": float(np.count_nonzero(guess_mask & true_mask) / np.count_nonzero(guess_mask | true_mask))}
    box = grown(box, _CROP_MARGIN, width, height)
    whole = [_on_white(crop(picture, box)) for picture in (guess, truth)]
    foreground = crop(true_mask, box)
    masked = [np.where(foreground[..., None], picture, np.float32(1)) for picture in whole]
    for suffix, (predicted, target), mask in (("", whole, None), ("_fg", masked, foreground.astype(np.uint8))):
        mse = _mean(np.square(predicted - target), mask)
        scores[f"psnr{suffix}"] = -10 * float(np.log10(mse + 1e-10))
        scores[f"ssim{suffix}"] = _mean(_ssim_map(predicted, target), mask)
        if lpips:
            scores[f"lpips{suffix}"] = lpips(predicted, target)
    return scores


def _on_white(picture: np.ndarray) -> np.ndarray:
    colour = cv2.cvtColor(picture, cv2.COLOR_RGBA2RGB)
    alpha = cv2.cvtColor(picture[..., 3], cv2.COLOR_GRAY2RGB)
    return 1 - cv2.multiply(255 - colour, alpha, scale=255.0**-2, dtype=cv2.CV_32F)


def _mean(values: np.ndarray, mask: np.ndarray | None) -> float:
    return sum(cv2.mean(values, mask)) / 3


def _ssim_map(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """SSIM at each pixel, with the usual Gaussian window: 11 pixels wide, with a deviation of 1.5."""
    mean_a, mean_b, squares, product = (cv2.GaussianBlur(x, (11, 11), 1.5) for x in (a, b, a * a + b * b, a * b))
    mean_product = mean_a * mean_b
    mean_squares = mean_a * mean_a + mean_b * mean_b
    covariance = product - mean_product
    variances = squares - mean_squares
    return (2 * mean_product + _C1) * (2 * covariance + _C2) / ((mean_squares + _C1) * (variances + _C2))
