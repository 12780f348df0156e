"""What a real picture shows that the avatars do not, as small changes to their Gaussians. See player/corrections.js.

The fit learns the same detail from the same pictures, but spreads it over far more Gaussians than a page should load.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from flex4d.avatar.perception.silhouette import sample, signed_distance
from flex4d.cameras import Camera
from flex4d.media.pictures import crop, grown, premultiplied, resize
from flex4d.splats.harmonics import DC
from flex4d.splats.raster import rasterise
from flex4d.splats.splats import Splats, join
from flex4d.storage.tables import header, quantise, table
from flex4d.viewer.series import Block, sparse_frame
from flex4d.viewer.skinned import OPPONENT

_SHIFT_STEP = 0.15  # pixels
_SIZE_STEP = 0.06  # of a scale's logarithm
_COLOUR_STEP = 0.018
_VIEWPOINT_STEP = 1e-7  # metres
# For each channel, in its steps: right, down, a disc's two widths, then the opponent colours.
_RATES = np.array([2, 2, 1.2, 1.2, 2.7, 1.5, 1.5], np.float32)[:, None]
_REACH = np.array([300, 300, 14, 14, 80, 80, 80], np.float32)[:, None]

_MOST_STEPS = 13
_MOMENTUM, _SQUARE_MOMENTUM = 0.25, 0.5
_FASTER, _SLOWER = 1.3, 0.65  # by which a rate changes while its gradient keeps its sign, and when that turns
_MOST_SPEEDUP = 3
_USUAL_MISS, _MISS_BLUR = 0.07, 2  # of the whole range, and pixels: a step grows with the miss about its Gaussian...
_LEAST_STRIDE, _MOST_STRIDE = 0.7, 3  # ...between these multiples
_OUTLINE_DEPTH, _OUTLINE_BLUR = 5, 1.5  # pixels, of the rim that moves with an outline, and of its distance field
_INSIDE = 3  # pixels within the outline, from which a Gaussian does not stick out
_EPSILON = 0.015  # of the gradient for each first step, so that a Gaussian that is nearly hidden hardly moves
_GOAL = 0.9  # of the actor's own error, which leaves room for rounding here and in the browser
_ALPHA_WEIGHT = 0.5
_MAX_SIDE = 1024  # pixels
_MARGIN = 8  # pixels
_DISAGREEMENT, _DISAGREEMENT_BLUR = 0.2, 2  # of the whole range, and pixels


class Target(NamedTuple):
    """A real picture, cropped to the subject."""

    camera: Camera
    pixels: Tensor
    """[4, height, width], premultiplied."""
    actors_error: float

    def error(self, splats: Splats) -> float:
        return _error(rasterise(splats, self.camera) - self.pixels).item()


def target_of(picture: np.ndarray, camera: Camera, actor: Splats) -> Target | None:
    """Where the actor is far from the picture, as behind something that hid it, the actor counts instead."""
    places = camera.project(actor.means.numpy())
    places = places[(places > 0).all(1) & (places[:, :2] < (camera.width, camera.height)).all(1), :2].astype(np.int32)
    if not len(places):
        return None
    box = grown(cv2.boundingRect(places), _MARGIN, camera.width, camera.height)
    width, height = np.ceil(np.multiply(box[2:], min(_MAX_SIDE / max(box[2:]), 1))).astype(int).tolist()
    camera = camera.cropped(*box).resized(width, height)
    real = torch.from_numpy(resize(premultiplied(crop(picture, box)), width, height)).permute(2, 0, 1) / 255
    drawn = rasterise(actor, camera)
    distances = cv2.GaussianBlur((real - drawn).abs().amax(0).numpy(), (0, 0), _DISAGREEMENT_BLUR)
    near_misses = cv2.dilate(distances, np.ones((2 * _DISAGREEMENT_BLUR + 1,) * 2))
    pixels = drawn.where(torch.from_numpy(near_misses > _DISAGREEMENT), real)
    return Target(camera, pixels, _error(drawn - pixels).item())


class Correction(NamedTuple):
    viewpoint: np.ndarray
    """(3, 3) metres: the camera's position, and one step to its right and down."""
    block: Block

    @classmethod
    def none(cls, count: int) -> Correction:
        zeros = np.zeros(len(_RATES) * count)
        return cls(np.zeros((3, 3)), sparse_frame(zeros, zeros, 0))

    def applied(self, splats: Splats) -> Splats:
        """As the player shows them from the viewpoint."""
        return _corrected(splats, self.viewpoint, torch.from_numpy(self.block.frame(0)).view(len(_RATES), -1))


def correction_chunks(corrections: Sequence[Correction]) -> list[bytes]:
    viewpoints = np.array([correction.viewpoint for correction in corrections])
    chunks = [header(sizeStep=_SIZE_STEP, colourStep=_COLOUR_STEP)]
    chunks += [chunk for correction in corrections for chunk in correction.block.chunks()]
    return chunks + table(quantise(viewpoints, _VIEWPOINT_STEP, is_delta=True))


def solve_correction(splats: Splats, others: Splats, target: Target, budget: float) -> Correction:
    """Changes to `splats`, within `budget` bytes, that bring them and the `others` as near the target as the actor.

    The outline is put in place first. Then comes Adam with a rate for each value that adapts as in Rprop, which
    settles in a few steps.
    """
    camera = target.camera
    places = camera.project(splats.means.numpy())
    metres_per_pixel = np.median(np.abs(places[:, 2])) / camera.fx
    viewpoint = np.vstack([camera.position, _SHIFT_STEP * metres_per_pixel * camera.world_to_camera[:2, :3]])
    changes, mean, square, stray_gains = np.zeros((4, len(_RATES), len(places)), np.float32)
    rates = _RATES + changes
    shifts, is_stray = _outline_shifts(places, rasterise(join([splats, others]), camera)[3], target.pixels[3])
    changes[:2] = (shifts.T / _SHIFT_STEP).clip(-_REACH[:2], _REACH[:2])
    stray_gains[:2] = np.abs(changes[:2]) * is_stray  # once they are inside, no gradient shows what that was worth
    for step in range(1, _MOST_STEPS + 1):
        leaf = torch.from_numpy(changes).requires_grad_()
        with torch.enable_grad():
            misses = rasterise(join([_corrected(splats, viewpoint, leaf), others]), camera) - target.pixels
            error = _error(misses)
        if step > 1 and error.item() <= _GOAL * target.actors_error:
            break
        gradient = torch.autograd.grad(error, leaf)[0].numpy() * _RATES
        if step > 1:
            rates *= np.where(gradient * mean > 0, np.float32(_FASTER), np.float32(_SLOWER))
        mean += (gradient - mean) * ((1 - _MOMENTUM) / (1 - _MOMENTUM**step))
        square += (gradient**2 - square) * ((1 - _SQUARE_MOMENTUM) / (1 - _SQUARE_MOMENTUM**step))
        nearby = sample(cv2.GaussianBlur(misses.detach().square().sum(0).numpy(), (0, 0), _MISS_BLUR), places)
        strides = (np.sqrt(nearby) / _USUAL_MISS).clip(_LEAST_STRIDE, _MOST_STRIDE)
        changes = changes - strides * np.minimum(rates, _MOST_SPEEDUP * _RATES) * mean / (np.sqrt(square) + _EPSILON)
        changes = changes.clip(-_REACH, _REACH)
    gains = np.square(changes / _RATES) * np.sqrt(square) + stray_gains
    return Correction(viewpoint, sparse_frame(np.rint(changes).ravel(), gains.ravel(), budget))


def _outline_shifts(places: np.ndarray, alpha: Tensor, wanted: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Pixels (N, 2) that take the rim of one outline onto another, and which places (N, 3) lay beyond that one.

    Gradients alone would peel off only the layer of Gaussians that shows, and find the next beneath it.
    """

    def field(alpha: Tensor) -> np.ndarray:
        """(N, 3) the signed distance, and its gradient."""
        distances = cv2.GaussianBlur(np.float32(signed_distance(alpha.numpy() > 0.5)), (0, 0), _OUTLINE_BLUR)
        return sample(cv2.merge([distances, *np.gradient(distances)[::-1]]), places)

    own, theirs = field(alpha), field(wanted)
    gaps = theirs[:, 0] - own[:, 0]
    outer = np.where(gaps[:, None] > 0, theirs, own)
    is_framed = (places > 0).all(1) & (places[:, :2] < alpha.shape[::-1]).all(1)
    shares = np.exp(-np.square(outer[:, 0].clip(max=0) / (_OUTLINE_DEPTH + np.abs(gaps) / 2)))
    lengths = gaps * shares * (np.abs(gaps) > 1) * is_framed
    return -lengths[:, None] * outer[:, 1:], (gaps > 0) & (outer[:, 0] > -_INSIDE)


def _corrected(splats: Splats, viewpoint: np.ndarray, changes: Tensor) -> Splats:
    shifts, sizes, colours = changes.split([2, 2, 3])
    sh = splats.sh + (colours.T @ torch.from_numpy(OPPONENT * np.float32(_COLOUR_STEP / DC)))[:, None]
    return splats._replace(
        means=splats.means + shifts.T @ torch.from_numpy(viewpoint[1:]).float(),
        scales=splats.scales * (_SIZE_STEP * sizes[[0, 1, 0]].T).exp(),
        sh=sh.clamp(-0.499 / DC, 0.5 / DC),  # the rasteriser gives a black Gaussian's colour no gradient
    )


def _error(misses: Tensor) -> Tensor:
    """The squared error on white and in alpha, from premultiplied misses [4, height, width]."""
    colours, alpha = misses.split([3, 1])
    return (colours - alpha).square().sum() + _ALPHA_WEIGHT * alpha.square().sum()
