"""How near `wan-1.3b` samples to a GPU's bfloat16 rate. The weights are random, so nothing is downloaded.

    python benchmarks/diffusion_speed.py ring16

It times one chunk of the real rollout at the default settings, after one step of each group has compiled the blocks.
Only matrix products, convolutions and attention count as FLOPs. Wan's autoencoder is timed on its own.
"""

import argparse
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from diffusion_flops import SPEC, flops_of_pass, random_wan

from flex4d.cameras import load_rig, orbit_camera
from flex4d.generation.diffusion.codecs import WanCodec
from flex4d.generation.diffusion.compiling import compile_blocks
from flex4d.generation.diffusion.memory import JobSize
from flex4d.generation.diffusion.rollout import Rollout
from flex4d.generation.diffusion.sampling import Sampling
from flex4d.generation.diffusion.schedule import view_groups
from flex4d.runtime.devices import free_memory
from flex4d.settings import DiffusionSettings

CUDA = torch.device("cuda")


def timed(work):
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize()
    return result, time.perf_counter() - start


def product_rate(repeats):
    a, b = torch.randn(2, 8192, 8192, device=CUDA, dtype=torch.bfloat16)
    out = a @ b
    return repeats * 2 * 8192**3 / timed(lambda: [torch.mm(a, b, out=out) for _ in range(repeats)])[1]


def main(args):
    burst = product_rate(20)
    sustained = product_rate(1000)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"8192³ product: {burst / 1e12:.0f} TFLOP/s over 20 runs, {sustained / 1e12:.0f} over 1000")
    sampling = Sampling.of(DiffusionSettings(prompt=args.prompt, steps=args.steps), SPEC)
    poses = np.array(
        [camera.world_to_camera for camera in (orbit_camera(0, 0, 3), *load_rig(args.rig).place().values())]
    )
    network = random_wan(CUDA, torch.bfloat16).eval()
    passes = Counter()
    targets = len(poses) - 1
    network.register_forward_pre_hook(lambda _, inputs: passes.update([tuple(inputs[0].shape[1:3])]))
    job_size = JobSize(network.transformer, SPEC, torch.bfloat16, 1, targets, sampling.chunk)
    views = job_size.group_views(sampling, free_memory(CUDA))
    rollout = Rollout(network, torch.randn(SPEC.text_length, 4096), sampling, view_groups(poses, 1, views), seed=0)
    with CUDA:
        codec = WanCodec(AutoencoderKLWan().eval())
    pictures = torch.randint(256, (sampling.chunk, SPEC.size, SPEC.size, 4), dtype=torch.uint8)
    references = codec.encode(pictures)[None]
    history = references[:, : sampling.overlap].expand(targets, -1, -1, -1, -1)
    inputs = 0, references, history, poses[:, None].repeat(sampling.chunk, 1), lambda: None

    def warm_up():
        if not args.eager:
            compile_blocks(network.transformer, any_shape=True)
        replace(rollout, sampling=replace(sampling, steps=1, guided_steps=0)).chunk(*inputs)

    print(f"warm-up{'' if args.eager else ', with compilation'}: {timed(warm_up)[1]:.1f} s")
    passes.clear()
    with torch.compiler.set_stance("fail_on_recompile"):
        latents, seconds = timed(lambda: rollout.chunk(*inputs))
    assert latents.isfinite().all()
    rate = sum(count * flops_of_pass(*shape) for shape, count in passes.items()) / seconds
    print(f"{targets} views × {sampling.chunk} frames: {passes.total()} passes in {seconds:.1f} s")
    print(
        f"sampling: {rate / 1e12:.0f} TFLOP/s, {rate / (args.datasheet * 1e12):.0%} of the datasheet's rate, "
        f"{rate / burst:.0%} of the short product's and {rate / sustained:.0%} of the long one's"
    )
    fresh = latents[:, sampling.overlap :]
    codec.decode(fresh[0])
    decoded, seconds = timed(lambda: torch.cat([codec.decode(view) for view in fresh]))
    each = 1e3 * seconds / len(decoded), 1e3 * timed(lambda: codec.encode(decoded))[1] / len(decoded)
    print("autoencoder: {:.1f} ms to decode a picture, {:.1f} ms to encode one".format(*each))
    peak = torch.cuda.max_memory_allocated()
    estimate = job_size.bytes(sampling.chunk, views)
    print(f"peak memory: {peak / 1e9:.1f} GB, estimated at {estimate / 1e9:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rig", nargs="?", default="ring16")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--prompt", default="", help="any text turns guidance on")
    parser.add_argument("--eager", action="store_true", help="do not compile, as on a machine without Triton")
    parser.add_argument("--datasheet", type=float, default=989, help="the card's dense bfloat16 TFLOP/s (H100 SXM)")
    if not torch.cuda.is_available():
        parser.error("this needs an NVIDIA GPU")
    main(parser.parse_args())
