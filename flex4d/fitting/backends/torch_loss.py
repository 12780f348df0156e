"""The picture loss: L1 and SSIM on the colours over a backdrop, and L1 on alpha.

SSIM's windows are the picture's blocks of 4 × 4 pixels, so that each block's gradient needs no other block.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, smooth_l1_loss

from flex4d.fitting.data import is_known
from flex4d.runtime.simd import BLOCK

HUBER_DELTA = 0.2  # the miss, from 0 to 1, up to which the loss is quadratic
COLOUR_WEIGHT = 3.2
SSIM_WEIGHT = 0.2
ALPHA_WEIGHT = 1.6
HAZE_WEIGHT = 0.08  # of alpha's L1, which clears what is too faint for a quadratic loss
C1, C2 = 0.01**2, 0.03**2  # SSIM's stabilisers


def picture_losses(images: Tensor, pixels: Tensor, colour_maps: Tensor, backdrops: Tensor) -> Tensor:
    """[B]: the losses of rendered images against targets' pixels, both [B, 4, H, W], summed over the pixels.

    `colour_maps` [B, 3, 4] are the cameras' affine corrections of the rendered colours. Both pictures are laid on the
    colours `backdrops` [B, 3], which change at every step, so that no splat can hide by matching them.
    """
    target = pixels / 255
    backdrops = backdrops[..., None, None]
    known = is_known(target[:, :1], target[:, 3:])
    colours, alpha = images.split(3, 1)
    true_alpha = target[:, 3:]
    x = torch.addcmul(backdrops, alpha, colour_maps[..., 3, None, None] - backdrops)
    for colour, weights in zip(colours.split(1, 1), colour_maps.unbind(2), strict=False):
        x = torch.addcmul(x, colour, weights[..., None, None])
    y = torch.addcmul(target[:, :3], 1 - true_alpha, backdrops)
    residual = (x - y) * known
    alpha_residual = (alpha - true_alpha) * known
    # The moments of x follow from those of y and of the residual, which are small and so lose no precision.
    my, yy, me, ee, ey = (avg_pool2d(value, BLOCK) for value in (y, y * y, residual, residual.square(), residual * y))
    luminance = 1 - me * me / ((my + me) ** 2 + my * my + C1)
    contrast = 1 - (ee - me * me) / (2 * (yy - my * my + ey - me * my) + ee - me * me + C2)
    return (
        COLOUR_WEIGHT / 3 * _huber(residual)
        + SSIM_WEIGHT / 3 * BLOCK**2 * (1 - luminance * contrast).sum((1, 2, 3))
        + ALPHA_WEIGHT * _huber(alpha_residual)
        + HAZE_WEIGHT * alpha_residual.abs().sum((1, 2, 3))
    )


def _huber(residual: Tensor) -> Tensor:
    return smooth_l1_loss(residual, torch.zeros_like(residual), reduction="none", beta=HUBER_DELTA).sum((1, 2, 3))
