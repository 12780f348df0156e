"""Does low-rank fine-tuning teach a model in Wan's layout to follow the cameras? It needs no downloads and no GPU.

    python benchmarks/lora_cameras.py --sheet sheet.png

Each subject is a ball whose hue turns with longitude, from a random start. So a new view's hue follows only from the
reference's and the two cameras together. A small stock Wan first learns still videos of such balls, without cameras,
through a random autoencoder. `wan-1.3b-lora` then adapts it, and other balls on other rigs test it.

The control gives each clip the cameras of another and keeps its order of views. A model that ignores the cameras
scores the same on both. Guessing misses the hue by 90°, and turns it the right way half of the time.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from PIL import Image

from flex4d.cameras import orbit_camera
from flex4d.generation.diffusion.checkpoint import from_wan, open_checkpoint
from flex4d.generation.diffusion.codecs import load_codec
from flex4d.generation.diffusion.network import TIMESTEPS
from flex4d.generation.diffusion.sampling import Sampling, denoise
from flex4d.runtime.progress import silent
from flex4d.settings import DiffusionSettings
from flex4d.training.clips import Clips
from flex4d.training.embeddings import Embeddings
from flex4d.training.presets import configure
from flex4d.training.subjects import find_subjects
from flex4d.training.trainer import flow_loss, train
from flex4d.views import ViewsWriter

CPU = torch.device("cpu")
SIZE = 16  # pixels
CAMERAS = 8
ARC = 120  # degrees that a rig spans
TEXT_DIM = 16
CENTRE = np.array([0, 0, 0.9])
RADIUS = 0.7  # metres
PRIMARIES = np.radians([0, 120, 240])
STAGE = {"name": "2", "size": SIZE, "layouts": [[2, 1]], "references": [1, 1], "background_drop": 1}


def picture_of_ball(camera, phase):
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), -1) + 0.5
    rays = camera.unproject(pixels, np.ones(pixels.shape[:2])) - camera.position
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    offset = CENTRE - camera.position
    along = rays @ offset
    inside = RADIUS**2 - offset @ offset + along**2
    normal = rays * (along - np.sqrt(inside.clip(0)))[..., None] - offset
    hue = np.arctan2(normal[..., 1:2], normal[..., :1]) + phase
    return np.dstack([127 + 127 * np.cos(hue - PRIMARIES), 255 * (inside > 0)]).astype(np.uint8)


def hues(pictures):
    """In degrees, of each picture's mean colour."""
    return np.angle(pictures[..., :3].float().mean((1, 2)).numpy() @ np.exp(1j * PRIMARIES), deg=True)


def turns(pictures, start):
    """From the hues of `start`, between ±180°."""
    return (hues(pictures) - hues(start) + 180) % 360 - 180


def write_balls(folder, count, rng):
    for index in range(count):
        azimuths = (np.arange(CAMERAS) + rng.uniform(size=CAMERAS)) * ARC / CAMERAS
        cameras = {
            f"{number:02d}": [orbit_camera(azimuth, rng.uniform(0, 15), 3, CENTRE, width=2 * SIZE)]
            for number, azimuth in enumerate(azimuths)
        }
        phase = rng.uniform(0, 2 * np.pi)
        writer = ViewsWriter(folder / f"{index:03d}", cameras, [0], 15)
        for label, (camera,) in cameras.items():
            writer.write(label, 0, picture_of_ball(camera, phase))
        writer.finish()


def draw_clips(folder, config, count):
    """Framed from the reference alone, as when generating, and not as the cached latents are."""
    config = config.changed({"stages": [STAGE | {"steps": 1, "pictures": 2 * count}], "cache_latents": False})
    no_text = Embeddings(folder, config.spec, TEXT_DIM, "")
    return Clips(find_subjects([folder], config, silent), config, no_text, rank=0)[0]


def write_autoencoder(folder, spec, pictures):
    """Random weights, with the statistics that standardise these pictures' latents."""
    vae = AutoencoderKLWan(4, dim_mult=[1, 1, 1, 1], num_res_blocks=1, latents_mean=[0] * 16, latents_std=[1] * 16)
    vae.save_pretrained(folder / "vae")
    latents = load_codec(spec, CPU).encode(pictures)
    spread = latents.var(0).mean((1, 2)).sqrt()  # between pictures, not between the places in one
    vae.register_to_config(latents_mean=latents.mean((0, 2, 3)).tolist(), latents_std=spread.tolist())
    vae.save_pretrained(folder / "vae")


def write_video_model(folder, latents, shift, steps):
    """Wan as diffusers builds it, with 16 input channels and its own rotary bands, trained on two equal frames."""
    wan = WanTransformer3DModel(num_attention_heads=2, text_dim=TEXT_DIM, freq_dim=32, ffn_dim=256, num_layers=2)
    optimiser = torch.optim.AdamW(wan.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in range(steps):
        clean = latents[torch.randint(len(latents), (32,))][:, :, None].repeat(1, 1, 2, 1, 1)
        noise = torch.randn_like(clean)
        sigma = torch.sigmoid(torch.randn(len(clean)) + np.log(shift))
        noisy = torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1, 1))
        velocity = wan(noisy, sigma * TIMESTEPS, torch.zeros(len(clean), 1, TEXT_DIM)).sample
        optimiser.zero_grad()
        F.mse_loss(velocity, noise - clean).backward()
        optimiser.step()
        schedule.step()
    wan.save_pretrained(folder / "transformer")


@torch.no_grad()
def score(network, codec, batch, config, samples):
    """The held-out loss, the samples' mean error of hue, the share that turn it the right way, and the samples.

    A random autoencoder cannot decode, so a sample is read as the held-out picture whose latent is nearest.
    """
    pictures = batch.pictures.flatten(0, 2)
    latents = codec.encode(pictures)
    clean = latents.unflatten(0, batch.known.shape)
    sampling = Sampling.of(DiffusionSettings(steps=4), config.spec)
    made = [
        denoise(network, clean[clip], batch.known[clip], batch.poses[clip], batch.text[clip], sampling, clip)[1]
        for clip in range(samples)
    ]
    nearest = pictures[torch.cdist(torch.stack(made).flatten(1), latents.flatten(1)).argmin(1)]
    reference, truth = batch.pictures[:samples, :, 0].unbind(1)
    error = np.abs(turns(nearest, truth)).mean()
    right_way = (turns(nearest, reference) * turns(truth, reference) > 0).mean()
    return float(flow_loss(network, codec, batch, config)), error, right_way, nearest


def experiment(folder, *, subjects=32, video_steps=100, steps=550, samples=64, seed=0, sheet=None):
    """The three scores by "before" or "after", and by "true" or "shuffled" cameras."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    write_balls(folder / "train", subjects, rng)
    write_balls(folder / "test", subjects // 2, rng)
    wan = folder / "wan"
    wan.mkdir()
    changes = {"stages": [STAGE | {"steps": steps, "pictures": 64}], "spec": {"text_length": 1, "shift": 20}}
    changes |= {"lora_rank": 16, "learning_rate": 1e-2, "warmup": 10, "cooldown": steps // 2, "ema": 0.9}
    changes |= {"gradient_checkpointing": False, "workers": 0, "cache_megabytes": 10, "save_every": steps}
    config = configure("wan-1.3b-lora", wan=str(wan), seed=seed).changed(changes)

    pictures = draw_clips(folder / "train", config, 4 * subjects).pictures.flatten(0, 2)
    write_autoencoder(wan, config.spec, pictures)
    codec = load_codec(config.spec, CPU)
    write_video_model(wan, codec.encode(pictures), config.spec.shift, video_steps)
    train([folder / "train"], folder / "run", config, device="cpu")

    true = draw_clips(folder / "test", config, 4 * samples)
    batches = {"true": true, "shuffled": true._replace(poses=np.roll(true.poses, 1, axis=0))}
    networks = {"before": from_wan(str(wan), config.spec), "after": open_checkpoint(folder / "run").load()}
    results = {
        (when, cameras): score(network, codec, batch, config, samples)
        for when, network in networks.items()
        for cameras, batch in batches.items()
    }
    if sheet:
        rows = [*true.pictures[:samples, :, 0].unbind(1), *(made for *_, made in results.values())]
        Image.fromarray(np.vstack([np.hstack(row.numpy()) for row in rows])).save(sheet)
    return {key: result[:3] for key, result in results.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=550)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sheet", type=Path, help="draw the references, the truth, and a row for each line of scores")
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        scores = experiment(Path(scratch), steps=args.steps, seed=args.seed, sheet=args.sheet)
    for (when, cameras), (loss, error, right_way) in scores.items():
        print(f"{when:7}{cameras:9}cameras: loss {loss:.3f}, hue off by {error:.0f}°, {right_way:.0%} the right way")
