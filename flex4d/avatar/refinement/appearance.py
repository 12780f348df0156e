"""Fitting the avatar's Gaussians to the real pictures, through the splat rasteriser."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy import sparse

from flex4d.avatar.binding import OPACITY, BoundGaussians, turned
from flex4d.avatar.refinement.kernels import bounded_adam, colour_misses, huber_gradient
from flex4d.avatar.refinement.sampling import WIDTH
from flex4d.avatar.surface.photo import ramp
from flex4d.bodies.skinning import Bones
from flex4d.cameras import Camera
from flex4d.meshes import smooth, unit
from flex4d.runtime.threads import prefetched
from flex4d.splats.harmonics import DC
from flex4d.splats.raster import rasterise
from flex4d.splats.splats import Splats

# For a Gaussian's place (in its own widths), quaternion, log scales and colour: the learning rate, and how far it may
# go from where it began. No opacity is learnt, and so no hole can open where nothing is seen.
_COLUMNS = (3, 4, 3, 3)
_RATES = np.repeat([0.06, 0.015, 0.03, 0.012], _COLUMNS).astype(np.float32)
_REACH = np.repeat([1.2, 0.5, 0.6, 1], _COLUMNS).astype(np.float32)
_CONJUGATE = np.array([1, -1, -1, -1], np.float32)
_VISITS = 7  # steps on one picture; more would mottle the surface to suit each
_MOST_HASTE = 2  # times the rates, to go as far in fewer steps
_FINAL_RATE = 0.1  # of the first
_EPSILON = 0.02  # of the gradient for each pixel of a Gaussian, so that one that is nearly hidden hardly moves
_BACK = -0.35  # the cosine below which a Gaussian faces away, and is not drawn
_MARGIN = 8  # pixels beyond a picture's edge, likewise
_HUBER = 0.04  # the miss, from 0 to 1, beyond which the loss is L1
_ALPHA_WEIGHT = 1.5
_LIGHT_CELL, _LIGHT_SIGMA = 8, 2  # pixels, and cells: differences that are broader are a picture's own light
_SHOWN = (0.02, 0.2)  # the share of a Gaussian's cell, and...
_FACING = (0.05, 0.45)  # ...the cosine, over which it comes to take a picture's colour
_SHARPNESS = 3  # the power of a picture's resolution in the weight of its colours
_NEAR = 0.1  # the share of the Gaussians about a vertex that must show for their residual to count half there
_TONE_STEPS = 12  # of smoothing over the surface


class Picture(NamedTuple):
    """A real picture, with the pose that the avatar has in it."""

    camera: Camera
    pixels: np.ndarray  # (H, W, 4) uint8, premultiplied
    unoccluded: np.ndarray  # (H, W) False where something hides the subject
    bones: Bones
    displacements: np.ndarray  # (V, 3)


class _Front:
    """The Gaussians in a picture that do not face away from its camera."""

    def __init__(self, gaussians: BoundGaussians, picture: Picture, device: torch.device) -> None:
        placed = gaussians.placed(picture.bones, picture.displacements)
        normals = turned(placed.quats, gaussians.normals, placed.quats)[0]
        facing = np.einsum("nc,nc->n", normals, unit(picture.camera.position.astype(np.float32) - placed.origins))
        x, y, depths = picture.camera.project(placed.origins).T
        height, width = picture.unoccluded.shape
        is_framed = (np.abs(x - width / 2) < width / 2 + _MARGIN) & (np.abs(y - height / 2) < height / 2 + _MARGIN)
        self.rows = np.flatnonzero((facing > _BACK) & is_framed)
        self.facing = facing[self.rows, None]
        self.origins, self.turns, self.stretches = (field.take(self.rows, 0) for field in placed)
        self.pixels_per_metre = float(picture.camera.fx / max(depths[self.rows].sum() / (len(self.rows) + 1), 0.1))
        self.picture = picture
        self._device = device

    def draw(self, means: np.ndarray, quats: np.ndarray, scales: np.ndarray, colours: np.ndarray) -> None:
        """From their fields at rest. Sets `drawn`, float32 (4, H, W), and its `colour_misses`."""
        means, quats = turned(self.turns, means, np.ascontiguousarray(quats))
        # The rasteriser gives a black Gaussian's colour no gradient.
        fields = self.origins + means, quats, scales * self.stretches, colours.clip(0.002)
        self._leaves = [torch.from_numpy(field).to(self._device).requires_grad_() for field in fields]
        *shape, colour = self._leaves
        opacities = torch.full((len(means),), OPACITY, device=self._device)
        with torch.enable_grad():
            splats = Splats(shape[0], shape[1], shape[2], opacities, (colour[:, None] - 0.5) / DC)
            self._image = rasterise(splats, self.picture.camera)
        self.drawn = self._image.detach().cpu().numpy()
        self.misses = colour_misses(self.drawn, self.picture.pixels)

    def gradients(self, d_image: np.ndarray) -> list[np.ndarray]:
        """By the four fields as they were drawn, from the gradient (4, H, W) by the picture."""
        upstream = torch.from_numpy(d_image).to(self._device)
        return [d.cpu().numpy() for d in torch.autograd.grad(self._image, self._leaves, upstream, retain_graph=True)]


def fit_gaussians(
    gaussians: BoundGaussians,
    pictures: Sequence[Picture],
    most_steps: int,
    device: torch.device,
    report: Callable[[int, int], None],
) -> BoundGaussians:
    """Adam on each Gaussian's place, turn, size and colour, with one picture a step. It reports steps done of all."""
    wanted = _VISITS * len(pictures)
    steps = min(wanted, most_steps)
    rates = _RATES * min(wanted / steps, _MOST_HASTE)
    widths = gaussians.scales[:, :1]
    start = np.c_[gaussians.means / widths, gaussians.quats, np.log(gaussians.scales), gaussians.colours]
    state = np.stack([start, 0 * start, 0 * start, start - _REACH, start + _REACH])
    ends = np.cumsum(_COLUMNS)[:-1]
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(pictures)) for _ in range(steps // len(pictures) + 1)])
    with prefetched(lambda index: _Front(gaussians, pictures[index], device), order[:steps], 1) as fronts:
        for step, front in enumerate(fronts):
            own = widths.take(front.rows, 0)
            means, quats, log_scales, colours = np.split(state[0].take(front.rows, 0), ends, 1)
            scales = np.exp(log_scales)
            front.draw(means * own, quats, scales, colours)
            d_means, d_quats, d_scales, d_colours = front.gradients(_loss_gradient(front))
            d_means, d_quats = turned(front.turns * _CONJUGATE, d_means, d_quats)
            footprints = np.square(own * front.pixels_per_metre) + 0.3
            gradient = np.c_[d_means * own, d_quats, d_scales * scales * front.stretches, d_colours] / footprints
            bounded_adam(state, front.rows, gradient, rates * _FINAL_RATE ** (step / steps), _EPSILON)
            report(step + 1, steps)
    means, quats, log_scales, colours = np.split(state[0], ends, 1)
    return replace(
        gaussians, means=means * widths, quats=unit(quats), scales=np.exp(log_scales), colours=colours.clip(0, 1)
    )


def _loss_gradient(front: _Front) -> np.ndarray:
    """Of a Huber loss on alpha, and on colour where both show the subject, less the picture's own light."""
    picture = front.picture
    height, width = picture.unoccluded.shape
    # Whole cells, which OpenCV averages far faster.
    whole = cv2.copyMakeBorder(front.misses, 0, -height % _LIGHT_CELL, 0, -width % _LIGHT_CELL, cv2.BORDER_CONSTANT)
    small = cv2.resize(whole, None, fx=1 / _LIGHT_CELL, fy=1 / _LIGHT_CELL, interpolation=cv2.INTER_AREA)
    small = cv2.GaussianBlur(small, (0, 0), _LIGHT_SIGMA)
    light = cv2.resize(small / (small[..., 3:] + 0.05), whole.shape[1::-1])
    return huber_gradient(front.drawn, picture.pixels, front.misses, light, picture.unoccluded, _HUBER, _ALPHA_WEIGHT)


def colour_residual(
    gaussians: BoundGaussians, neighbour_mean: sparse.csr_array, pictures: Sequence[Picture], device: torch.device
) -> np.ndarray:
    """What to add (N, 3) to the colours for one frame's pictures. It fades out round the body, its tone last."""
    sums = np.zeros((len(gaussians.anchors), 4), np.float32)
    cover = np.zeros((len(sums), 1), np.float32)
    for picture in pictures:
        front = _Front(gaussians, picture, device)
        rows = front.rows
        fields = gaussians.means, gaussians.quats, gaussians.scales, gaussians.colours
        means, quats, scales, colours = (field.take(rows, 0) for field in fields)
        front.draw(means, quats, scales, colours)
        planes = cv2.split(front.misses)
        # A colour's gradient sums a picture over the pixels that its Gaussian shows in.
        shown, missed = (front.gradients(np.stack(values))[3] for values in ([planes[3]] * 4, planes))
        cells = np.square((scales[:, :1] + scales[:, 1:2]) * (front.pixels_per_metre / WIDTH / 2))
        facing = ramp(front.facing, *_FACING)
        share = ramp(shown[:, :1] / cells, *_SHOWN) * facing
        weights = share * (front.facing.clip(0) ** 4 + 1e-4) * front.pixels_per_metre**_SHARPNESS
        sums[rows] += weights * np.c_[-missed / (shown + 1e-6), np.ones(len(rows))]
        cover[rows] = np.maximum(cover[rows], share)
    seen = sums[:, :3] / (sums[:, 3:] + 1e-12)
    near = gaussians.interpolation.T @ np.c_[seen * cover, cover, np.ones(len(cover))]
    far = smooth(near, neighbour_mean, _TONE_STEPS)
    tone = far[:, :3] / (far[:, 3:4] + 0.15 * far[:, 4:] + 1e-9)
    # A Gaussian that its neighbours hide goes with them, or it would show as a speck from another side.
    tone = (near[:, :3] + _NEAR * near[:, 4:] * tone) / (near[:, 3:4] + _NEAR * near[:, 4:] + 1e-9)
    return cover * seen + (1 - cover) * (gaussians.interpolation @ tone)
