"""The generator on CUDA, against the same on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusion_samples import difference, make_job, random_transformer, run

from flex4d.cameras import orbit_camera
from flex4d.generation.diffusion.codecs import load_codec
from flex4d.generation.diffusion.compiling import can_compile, compile_blocks
from flex4d.generation.diffusion.network import MultiViewNetwork
from flex4d.generation.diffusion.spec import Spec

pytestmark = pytest.mark.cuda
CPU, CUDA = torch.device("cpu"), torch.device("cuda")


def error(ours, truth):
    return float((ours.cpu() - truth).norm() / truth.norm())


def test_tiny_draws_what_it_does_on_the_cpu(tmp_path, monkeypatch):
    def made(name, device, seed=0):
        job = make_job(tmp_path / name, targets=12, frames=5, size=48, seed=seed)
        return run("tiny", replace(job, device=device))

    native, reseeded = made("native", CUDA), made("reseeded", CUDA, seed=1)
    monkeypatch.setattr("flex4d.generation.diffusion.generator.inference_dtype", lambda device: torch.float32)
    truth = made("cpu", CPU)
    gaps = [difference(truth, pictures) for pictures in (made("float32", CUDA), native, reseeded)]
    assert gaps[0] < 0.1 and gaps[1] < gaps[2] / 3, gaps


def test_wans_autoencoder_agrees_with_the_cpu(wan):
    ours, theirs = (load_codec(Spec(autoencoder=str(wan)), device) for device in (CUDA, CPU))
    pictures = torch.randint(256, (3, 64, 64, 4), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    latents = theirs.encode(pictures)
    assert error(ours.encode(pictures), latents) < 0.01
    assert (ours.decode(latents.to(CUDA)).int() - theirs.decode(latents)).abs().float().mean() < 0.5


@torch.no_grad()
def test_compiled_blocks_agree_with_the_cpu_and_serve_other_layouts():
    if not can_compile(CUDA):
        pytest.skip("torch.compile does not work here")
    truth, ours = (MultiViewNetwork(random_transformer(head_dim=128, patch=2), Spec().bands, "velocity") for _ in "ab")
    for block in (*truth.transformer.blocks, *ours.transformer.blocks):
        block.scale_shift_table[:, 2] += 2  # so that attention, and hence the cameras, matter
        block.attn1.norm_q.weight *= 2
    compile_blocks(ours.to(CUDA, torch.bfloat16).transformer, any_shape=True)
    for views, frames, stance in ((5, 4, "default"), (3, 3, "fail_on_recompile")):
        latents, known = torch.randn(1, views, frames, 16, 8, 8), torch.rand(1, views, frames) < 0.5
        poses = np.array([[[orbit_camera(70 * view, 10, 3).world_to_camera] * frames for view in range(views)]])
        inputs = latents, latents.flip(1), known, poses, torch.rand(1), torch.randn(1, 7, 16)
        with torch.compiler.set_stance(stance):
            velocity = ours(*(value if value is poses else value.to(CUDA) for value in inputs))
        assert error(velocity, truth(*inputs)) < 0.03
