"""Count the transformer's FLOPs per output frame for wan-1.3b, under both samplers. It needs no weights and no GPU.

    python benchmarks/diffusion_flops.py ring48

The real rollout runs on the meta device and records each pass; PyTorch's counter then measures each distinct pass.
"""

import argparse
from collections import Counter
from functools import cache

import numpy as np
import torch
from diffusers import WanTransformer3DModel
from torch.utils.flop_counter import FlopCounterMode

from flex4d.cameras import load_rig, orbit_camera
from flex4d.generation.diffusion.memory import JobSize
from flex4d.generation.diffusion.network import INPUT_CHANNELS, MultiViewNetwork
from flex4d.generation.diffusion.rollout import Rollout
from flex4d.generation.diffusion.sampling import Sampling
from flex4d.generation.diffusion.schedule import view_groups
from flex4d.generation.diffusion.spec import Spec
from flex4d.settings import DiffusionSettings

SPEC = Spec()


def random_wan(device, dtype=torch.float32):
    """wan-1.3b with random weights. As in a loaded checkpoint, the modules that diffusers names stay in float32."""
    with torch.device(device):
        wan = WanTransformer3DModel(num_attention_heads=12, ffn_dim=8960, num_layers=30, in_channels=INPUT_CHANNELS)
    for name, weight in wan.named_parameters():
        if set(name.split(".")).isdisjoint(wan._keep_in_fp32_modules):
            weight.data = weight.data.to(dtype)
    return MultiViewNetwork(wan, SPEC.bands, SPEC.head)


NETWORK = random_wan("meta")


@cache
def flops_of_pass(views, frames):
    side = SPEC.size // SPEC.stride
    meta = {"device": "meta"}
    latents = torch.empty(1, views, frames, 16, side, side, **meta)
    known = torch.empty(1, views, frames, **meta).bool()
    poses = np.tile(np.eye(4), (1, views, frames, 1, 1))
    text = torch.empty(1, SPEC.text_length, 4096, **meta)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        NETWORK(latents, latents, known, poses, torch.empty(1, **meta), text)
    return counter.get_total_flops()


def measure(poses, settings, free):
    """FLOPs per new frame of the whole rig in a running rollout, passes per chunk, and estimated peak bytes."""
    sampling = Sampling.of(settings, SPEC)
    passes = Counter()
    job_size = JobSize(NETWORK.transformer, SPEC, torch.bfloat16, 1, len(poses) - 1, sampling.chunk)
    views = job_size.group_views(sampling, free)

    def record(noisy, *inputs):
        passes[tuple(noisy.shape[1:3])] += 1
        return noisy

    rollout = Rollout(record, torch.zeros(1, 1), sampling, view_groups(poses, 1, views), seed=0)
    references = torch.zeros(1, sampling.chunk, 16, 1, 1)
    history = torch.zeros(len(poses) - 1, 1, 16, 1, 1)
    rollout.chunk(0, references, history, poses[:, None].repeat(sampling.chunk, 1), lambda: None)
    flops = sum(count * flops_of_pass(*shape) for shape, count in passes.items())
    return flops / (sampling.chunk - sampling.overlap), passes.total(), job_size.bytes(sampling.chunk, views)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rig")
    parser.add_argument("--gigabytes", type=float, default=80, help="free memory on the GPU")
    args = parser.parse_args()
    cameras = [orbit_camera(0, 0, 3), *load_rig(args.rig).place().values()]
    poses = np.array([camera.world_to_camera for camera in cameras])
    for prompt in ("a prompt", ""):
        rows = {
            sampler: measure(poses, DiffusionSettings(sampler=sampler, prompt=prompt), args.gigabytes * 1e9)
            for sampler in ("paper", "fast")
        }
        for sampler, (flops, passes, peak) in rows.items():
            print(
                f"{'with' if prompt else 'without'} a prompt, {sampler}: {flops / 1e15:.1f} PFLOP a frame "
                f"({rows['paper'][0] / flops:.1f}× less), {passes} passes a chunk, about {peak / 1e9:.0f} GB"
            )
