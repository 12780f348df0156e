"""The optimiser for a GPU: all the pictures at once, drawn in batches, then one fused Adam step on the whole table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from flex4d.fitting.backends.base import BETA1, BETA2, EPSILON, GRADIENT_SUM, VISITS, Descent, Optimiser, Sample
from flex4d.fitting.backends.torch_loss import picture_losses
from flex4d.fitting.data import UNKNOWN, Target
from flex4d.runtime.devices import free_memory, send
from flex4d.splats.columns import unpack
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.raster import rasterise_batch
from flex4d.splats.splats import Splats

_PIXEL_BYTES = 400  # at a batch's peak, for each of its pixels
_VALUE_BYTES = 50  # likewise, for each number of its Gaussians
_SIZE_RATIO = 1.5  # pictures this much smaller than the largest are batched apart


class GpuOptimiser(Optimiser):
    """Plain torch, so that it also runs, slowly, on a CPU."""

    def __init__(self, gaussians: Gaussians, free: int, descent: Descent = Descent()) -> None:
        super().__init__(gaussians, free, descent)
        self._gradient = torch.zeros_like(self.table)
        self._count = self.table.new_zeros(())
        self._pixels: dict[Target, Tensor] = {}
        self._unknown = torch.tensor(UNKNOWN, dtype=torch.uint8, device=self.table.device)[:, None, None]
        torch.cuda.empty_cache()  # or what earlier work left there would count as taken
        self._budget_bytes = free_memory(self.table.device) // 2

    def update_active_set(self, times: Sequence[float]) -> None:
        """Every time gets as many rows as the fullest; those that make up the number draw nothing."""
        births, deaths = self.gaussians.lifetimes()
        instants = self.table.new_tensor(times)[:, None]
        alive = (births <= instants) & (instants <= deaths)
        most = max(int(alive.sum(1).max()), 1)
        self._rows = {
            time: row.byte().argsort(descending=True, stable=True)[:most].clone()
            for time, row in zip(times, alive, strict=True)
        }

    def step(
        self, samples: Sequence[Sample], colour_maps: Tensor, backdrops: Tensor, rates: Tensor, *, rough: bool = False
    ) -> Tensor:
        colour_maps = colour_maps.detach().requires_grad_()
        self._gradient.zero_()
        for batch in self._batches(samples):
            chosen = send(batch, self.table.device, torch.long)
            self._add_gradients([samples[index] for index in batch], colour_maps[chosen], backdrops[chosen])
        gradient = self._gradient[: self.free]
        change = torch.zeros_like(self.moments[0])
        self.statistics[:, GRADIENT_SUM] += unpack(gradient, self.coefficients).means.norm(dim=1)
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
        if self.descent.damping:  # the fused step takes one epsilon for all columns
            sizes = self.moments[1].sqrt()
            change *= sizes / (sizes + self.descent.damping * sizes.mean(0) + EPSILON)
        self.table[: self.free].addcmul_(change, rates)
        self.statistics[:, VISITS] += 1
        assert colour_maps.grad is not None
        return colour_maps.grad

    def _batches(self, samples: Sequence[Sample]) -> Iterator[list[int]]:
        """Indices of samples that are of like size, as they are padded to the largest, and that fit in memory."""
        sizes = [max(sample.target.pixels.shape) for sample in samples]
        groups = defaultdict(list)
        for index, size in enumerate(sizes):
            groups[max(sizes) >= _SIZE_RATIO * size].append(index)
        for group in groups.values():
            height, width = (max(samples[index].target.pixels.shape[axis] for index in group) for axis in (1, 2))
            values = len(self._rows[samples[0].time]) * self.table.shape[1]
            most = max(self._budget_bytes // (height * width * _PIXEL_BYTES + values * _VALUE_BYTES), 1)
            yield from (group[start : start + most] for start in range(0, len(group), most))

    def _add_gradients(self, samples: Sequence[Sample], colour_maps: Tensor, backdrops: Tensor) -> None:
        device = self.table.device
        cameras = [sample.target.camera for sample in samples]
        rows = torch.cat([self._rows[sample.time] for sample in samples])
        # A leaf for each field: joining their gradients into whole rows would take as long as the rasteriser does.
        gaussians = Gaussians(*(field[rows].requires_grad_() for field in self.gaussians))
        per_sample = len(rows) // len(samples)
        times = send([sample.time for sample in samples], device).repeat_interleave(per_sample)
        splats = Splats(*(field.unflatten(0, (len(samples), per_sample)) for field in gaussians.pose(times)))
        opacity_term = (gaussians.logit_opacities.sigmoid() * gaussians.fade(times).detach()).sum() / per_sample
        images = rasterise_batch(splats, cameras)
        losses = picture_losses(images, self._padded(samples, images.shape), colour_maps, backdrops)
        areas = send([camera.width * camera.height for camera in cameras], device)
        ((losses / areas).sum() + self.descent.regularisation * opacity_term).backward()
        for total, leaf in zip(unpack(self._gradient, self.coefficients), gaussians, strict=True):
            assert leaf.grad is not None
            total.index_add_(0, rows, leaf.grad)

    def _padded(self, samples: Sequence[Sample], shape: torch.Size) -> Tensor:
        """The targets' pixels, which go to the device when they are first needed, and stay."""
        batch = self._unknown.expand(shape).clone()
        for slot, (_, target) in zip(batch, samples, strict=True):
            if target not in self._pixels:
                self._pixels[target] = send(target.pixels, batch.device, torch.uint8)
            slot[:, : target.camera.height, : target.camera.width] = self._pixels[target]
        return batch
