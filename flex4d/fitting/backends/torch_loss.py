"""The picture loss: L1 and SSIM on the colours over a backdrop, and L1 on alpha.

SSIM's windows are the picture's blocks of 4 × 4 pixels, so that each block's gradient needs no other block.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from flex4d.fitting.data import is_known
from flex4d.runtime.simd import BLOCK

L1_WEIGHT, SSIM_WEIGHT, ALPHA_WEIGHT = 0.8, 0.2, 0.4
C1, C2 = 0.01**2, 0.03**2


def picture_losses(images: Tensor, pixels: Tensor, colour_maps: Tensor, backdrops: Tensor) -> Tensor:
    """[B]: the losses of rendered images against targets' pixels, both [B, 4, H, W], summed over the pixels.

    `colour_maps` [B, 3, 4] are the cameras' affine corrections of the rendered colours. Both pictures are laid on the
    colours `backdrops` [B, 3], which change at every step, so that no splat can hide by matching them.
    """
    truth, backdrops = pixels / 255, backdrops[..., None, None]
    known, (colours, alpha), true_alpha = is_known(truth[:, :1], truth[:, 3:]), images.split(3, 1), truth[:, 3:]
    x = torch.addcmul(backdrops, alpha, colour_maps[..., 3, None, None] - backdrops)
    for colour, shares in zip(colours.split(1, 1), colour_maps.unbind(2), strict=False):
        x = torch.addcmul(x, colour, shares[..., None, None])
    y = torch.addcmul(truth[:, :3], 1 - true_alpha, backdrops)
    miss, alpha_miss = (x - y) * known, (alpha - true_alpha) * known
    # The moments of x follow from those of y and of the miss, which are small and so lose no precision.
    my, yy, me, ee, ey = (avg_pool2d(value, BLOCK) for value in (y, y * y, miss, miss.square(), miss * y))
    means = 1 - me * me / ((my + me) ** 2 + my * my + C1)
    spreads = 1 - (ee - me * me) / (2 * (yy - my * my + ey - me * my) + ee - me * me + C2)
    return (
        L1_WEIGHT / 3 * miss.abs().sum((1, 2, 3))
        + SSIM_WEIGHT / 3 * BLOCK**2 * (1 - means * spreads).sum((1, 2, 3))
        + ALPHA_WEIGHT * alpha_miss.abs().sum((1, 2, 3))
    )
