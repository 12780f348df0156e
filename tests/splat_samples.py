"""Random splats and actors for tests."""

import torch

from flex4d.splats.actor import MODEL_FILE, Actor, Header
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.model_writer import save_part, write_model
from flex4d.splats.splats import Splats


def random_splats(count=200, degree=1, seed=0, size=0.05, spread=0.4):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    sh = normal((degree + 1) ** 2, 3) * 0.3
    sh[:, 0] *= 3
    means = normal(3) * spread + torch.tensor([0, 0, 0.9])
    return Splats(means, normal(4), size * (normal(3) * 0.5).exp(), (normal() * 2).sigmoid(), sh)


def random_gaussians(count=400, degree=1, seed=0, seconds=0.4):
    means, quats, scales, opacities, sh = random_splats(count, degree, seed)
    generator = torch.Generator().manual_seed(seed + 1)
    velocities = torch.randn(count, 3, generator=generator) * 0.5
    times, durations = torch.rand(2, count, generator=generator)
    return Gaussians(
        means, velocities, times * seconds, (0.03 + 0.1 * durations).log(), scales.log(), quats, opacities.logit(), sh
    )


def save_actor(folder, gaussians, frames=5, fps=10.0, subjects=()):
    part = folder / "part.safetensors"
    save_part(part, gaussians)
    header = Header(fps=fps, times=[frame / fps for frame in range(frames)], subjects=subjects)
    write_model(folder / MODEL_FILE, [part], header)
    part.unlink()
    return Actor(folder)
