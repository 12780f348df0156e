"""The picture loss: L1 and SSIM on the colours over a backdrop, and L1 on alpha."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

L1_WEIGHT, SSIM_WEIGHT, ALPHA_WEIGHT = 0.8, 0.2, 0.4
C1, C2 = 0.01**2, 0.03**2
RADIUS = 5
_bell = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / 1.5) ** 2)
TAPS = (_bell / _bell.sum()).astype(np.float32)


def picture_loss(image: Tensor, target: Tensor, colour_map: Tensor, backdrop: Tensor) -> Tensor:
    """The loss of a rendered image [4, H, W] against uint8 pixels [4, H, W], both multiplied by their alpha.

    `colour_map` [3, 4] is the camera's affine correction of the rendered colours. Both pictures are laid on the
    colour `backdrop` [3], which changes at every step, so that no splat can hide by matching it.
    """
    truth, backdrop = target / 255, backdrop[:, None, None]
    x = torch.einsum("ck,khw->chw", colour_map, image) + (1 - image[3]) * backdrop
    y = truth[:3] + (1 - truth[3]) * backdrop
    taps = x.new_tensor(TAPS).expand(12, 1, 1, -1)
    blurred = conv2d(torch.cat([x, y, x * x + y * y, x * y]), taps, padding=(0, RADIUS), groups=12)
    mx, my, squares, product = conv2d(blurred, taps.transpose(2, 3), padding=(RADIUS, 0), groups=12).chunk(4)
    both, each = mx * my, mx * mx + my * my
    ssim = (2 * both + C1) * (2 * (product - both) + C2) / ((each + C1) * (squares - each + C2))
    return (
        L1_WEIGHT * (x - y).abs().mean()
        + SSIM_WEIGHT * (1 - ssim.mean())
        + ALPHA_WEIGHT * (image[3] - truth[3]).abs().mean()
    )


def loss_gradients(
    image: Tensor, target: Tensor, colour_map: np.ndarray, backdrop: np.ndarray
) -> tuple[Tensor, np.ndarray]:
    """The gradients of `picture_loss` with respect to the image and the colour map."""
    if not image.is_cuda:
        from flex4d.splats.fit.loss_cpu import gradients

        d_image, d_map = gradients(image.detach().numpy(), target.numpy(), colour_map, backdrop)
        return torch.from_numpy(d_image), d_map
    inputs = image.detach().requires_grad_(), image.new_tensor(colour_map).requires_grad_()
    by_image, by_map = torch.autograd.grad(
        picture_loss(inputs[0], target, inputs[1], image.new_tensor(backdrop)), inputs
    )
    return by_image, by_map.cpu().numpy()
