"""The optimiser for a GPU: all the pictures at once, drawn in batches, then one fused Adam step on the whole table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from flex4d.fitting.backends.base import BETA1, BETA2, EPSILON, PULL, REGULARISATION, VISITS, Optimiser, Shot, unpack
from flex4d.fitting.backends.torch_loss import picture_losses
from flex4d.fitting.data import UNKNOWN, Target
from flex4d.runtime.devices import free_memory, send
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.raster import rasterise_batch
from flex4d.splats.splats import Splats

_PIXEL_BYTES, _VALUE_BYTES = 400, 50  # at a batch's peak, for each of its pixels and each number of its Gaussians


class GpuOptimiser(Optimiser):
    """Plain torch, so that it also runs, slowly, on a CPU."""

    def __init__(self, gaussians: Gaussians, free: int) -> None:
        super().__init__(gaussians, free)
        self._gradient, self._count = torch.zeros_like(self.table), self.table.new_zeros(())
        self._pixels: dict[Target, Tensor] = {}
        self._unknown = torch.tensor(UNKNOWN, dtype=torch.uint8, device=self.table.device)[:, None, None]
        torch.cuda.empty_cache()  # or what earlier work left there would count as taken
        self._room = free_memory(self.table.device) // 2

    def survey(self, times: Sequence[float]) -> None:
        """Every time gets as many rows as the fullest; those that make up the number draw nothing."""
        alive = self.alive(times)
        most = max(int(alive.sum(1).max()), 1)
        self._rows = {
            time: row.byte().argsort(descending=True, stable=True)[:most].clone()
            for time, row in zip(times, alive, strict=True)
        }

    def step(self, shots: Sequence[Shot], colour_maps: Tensor, backdrops: Tensor, rates: Tensor) -> Tensor:
        colour_maps = colour_maps.detach().requires_grad_()
        self._gradient.zero_()
        for batch in self._batches(shots):
            chosen = send(batch, self.table.device, torch.long)
            self._add_gradients([shots[index] for index in batch], colour_maps[chosen], backdrops[chosen])
        gradient, change = self._gradient[: self.free], torch.zeros_like(self.moments[0])
        self.statistics[:, PULL] += unpack(gradient, self.coefficients).means.norm(dim=1)
        adam(
            *([change], [gradient], [self.moments[0]], [self.moments[1]], [], [self._count]),
            fused=True,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=1.0,
            weight_decay=0.0,
            eps=EPSILON,
            maximize=False,
        )
        self.table[: self.free].addcmul_(change, rates)
        self.statistics[:, VISITS] += 1
        assert colour_maps.grad is not None
        return colour_maps.grad

    def _batches(self, shots: Sequence[Shot]) -> Iterator[list[int]]:
        """Indices of shots that are of like size, as they are padded to the largest, and that fit in memory."""
        sizes, groups = [max(shot.target.pixels.shape) for shot in shots], defaultdict(list)
        for index, size in enumerate(sizes):
            groups[max(sizes) >= 1.5 * size].append(index)
        for group in groups.values():
            height, width = (max(shots[index].target.pixels.shape[axis] for index in group) for axis in (1, 2))
            values = len(self._rows[shots[0].time]) * self.table.shape[1]
            most = max(self._room // (height * width * _PIXEL_BYTES + values * _VALUE_BYTES), 1)
            yield from (group[start : start + most] for start in range(0, len(group), most))

    def _add_gradients(self, shots: Sequence[Shot], colour_maps: Tensor, backdrops: Tensor) -> None:
        device, cameras = self.table.device, [shot.target.camera for shot in shots]
        rows = torch.cat([self._rows[shot.time] for shot in shots])
        leaf, each = self.table.index_select(0, rows).requires_grad_(), len(rows) // len(shots)
        gaussians = unpack(leaf, self.coefficients)
        times = send([shot.time for shot in shots], device).repeat_interleave(each)
        splats = Splats(*(field.unflatten(0, (len(shots), each)) for field in gaussians.pose(times)))
        hidden = (gaussians.logit_opacities.sigmoid() * gaussians.fade(times).detach()).sum() / each
        images = rasterise_batch(splats, cameras)
        losses = picture_losses(images, self._padded(shots, images.shape), colour_maps, backdrops)
        areas = send([camera.width * camera.height for camera in cameras], device)
        ((losses / areas).sum() + REGULARISATION * hidden).backward()
        assert leaf.grad is not None
        self._gradient.index_add_(0, rows, leaf.grad)

    def _padded(self, shots: Sequence[Shot], shape: torch.Size) -> Tensor:
        """The targets' pixels, which go to the device when they are first needed, and stay."""
        batch = self._unknown.expand(shape).clone()
        for place, (_, target) in zip(batch, shots, strict=True):
            if target not in self._pixels:
                self._pixels[target] = send(target.pixels, batch.device, torch.uint8)
            place[:, : target.camera.height, : target.camera.width] = self._pixels[target]
        return batch
