"""The scores of one picture. Both pictures are laid on white and cropped to the true mask's box plus 8 pixels."""

from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from flex4d.media.pictures import alpha_box, crop, grown

METRICS = ("psnr", "ssim", "lpips", "psnr_fg", "ssim_fg", "lpips_fg", "iou")
Perceptual = Callable[[np.ndarray, np.ndarray], float]
"""A distance between two float32 pictures [height, width, 3] from 0 to 1."""

_MARGIN = 8
_C1, _C2 = 0.01**2, 0.03**2


def score_picture(guess: np.ndarray, truth: np.ndarray, lpips: Perceptual | None = None) -> dict[str, float]:
    """Scores of uint8 RGBA pictures with straight alpha; none if the truth shows no subject.

    The `_fg` scores see only the true foreground, so they also suit a guess that has a backdrop.
    """
    height, width, _ = truth.shape
    if not (box := alpha_box(truth)):
        return {}
    if guess.shape != truth.shape:
        guess = np.asarray(Image.fromarray(guess).resize((width, height)))
    guessed, true = guess[..., 3] > 127, truth[..., 3] > 127
    scores = {"iou": float(np.count_nonzero(guessed & true) / np.count_nonzero(guessed | true))}
    box = grown(box, _MARGIN, width, height)
    whole, inside = [_on_white(crop(picture, box)) for picture in (guess, truth)], crop(true, box)
    masked = [np.where(inside[..., None], picture, np.float32(1)) for picture in whole]
    for ending, (ours, theirs), mask in (("", whole, None), ("_fg", masked, inside.astype(np.uint8))):
        scores[f"psnr{ending}"] = -10 * float(np.log10(_mean(np.square(ours - theirs), mask) + 1e-10))
        scores[f"ssim{ending}"] = _mean(_similarity(ours, theirs), mask)
        if lpips:
            scores[f"lpips{ending}"] = lpips(ours, theirs)
    return scores


def _on_white(picture: np.ndarray) -> np.ndarray:
    colour, alpha = cv2.cvtColor(picture, cv2.COLOR_RGBA2RGB), cv2.cvtColor(picture[..., 3], cv2.COLOR_GRAY2RGB)
    return 1 - cv2.multiply(255 - colour, alpha, scale=255.0**-2, dtype=cv2.CV_32F)


def _mean(values: np.ndarray, mask: np.ndarray | None) -> float:
    return sum(cv2.mean(values, mask)) / 3


def _similarity(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """SSIM at each pixel, with the usual Gaussian window: 11 pixels wide, with a deviation of 1.5."""
    mean_a, mean_b, squares, product = (cv2.GaussianBlur(x, (11, 11), 1.5) for x in (a, b, a * a + b * b, a * b))
    both, each = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    return (2 * both + _C1) * (2 * (product - both) + _C2) / ((each + _C1) * (squares - each + _C2))
