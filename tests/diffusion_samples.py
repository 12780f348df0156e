"""Small random models and scenes for the tests of the diffusion generator and its trainer."""

import shutil

import numpy as np
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from huggingface_hub.utils import filter_repo_objects

from flex4d.cameras import orbit_camera
from flex4d.generation.diffusion import DiffusionGenerator
from flex4d.generation.diffusion.checkpoint import save_checkpoint
from flex4d.generation.diffusion.positions import Bands
from flex4d.generation.diffusion.spec import WAN, Spec
from flex4d.generation.protocol import Job
from flex4d.runtime.progress import silent
from flex4d.settings import DiffusionSettings
from flex4d.views import Track, Views, ViewsWriter

CENTRE = np.array([0, 0, 0.9])
BALLS = [((0, 0, 0.6), 0.45, (220, 40, 40)), ((0.35, 0.1, 1.3), 0.3, (40, 60, 230))]
PIXEL_SPEC = Spec(
    name="test", trained_steps=1, autoencoder=None, text_length=6, bands=Bands(2, 2, 8, 6, 6), size=16, fast_steps=2
)
TEXT_DIM = 16


def random_transformer(in_channels=36, head_dim=24, patch=4, seed=0):
    torch.manual_seed(seed)
    return WanTransformer3DModel(
        patch_size=(1, patch, patch),
        num_attention_heads=2,
        attention_head_dim=head_dim,
        in_channels=in_channels,
        text_dim=TEXT_DIM,
        freq_dim=16,
        ffn_dim=32,
        num_layers=2,
    ).eval()


def random_checkpoint(folder, **changes):
    transformer = random_transformer()
    for block in transformer.blocks:  # open the gates, so that attention and hence the cameras matter
        block.scale_shift_table.data[:, 2] += 2
        block.attn1.norm_q.weight.data *= 2
    save_checkpoint(folder, PIXEL_SPEC.but(**changes), transformer, transformer.state_dict())
    return folder


def random_wan(folder):
    """A folder laid out like Wan-AI/Wan2.1-T2V-1.3B-Diffusers, written by diffusers' own pipeline."""
    from diffusers import UniPCMultistepScheduler, WanPipeline
    from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel

    pieces = ["<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz"]
    transformer = random_transformer(in_channels=16, head_dim=128, patch=2)
    WanPipeline(
        tokenizer=T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0),
        text_encoder=UMT5EncoderModel(
            UMT5Config(vocab_size=len(pieces), d_model=TEXT_DIM, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
        ),
        vae=AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        scheduler=UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0),
        transformer=transformer,
    ).save_pretrained(folder)
    return folder


def picture_of_balls(camera, frame=0, tint=0):
    """Two flat-coloured balls, ray-traced, the upper one swinging. The backdrop under alpha 0 is green."""
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), -1) + 0.5
    rays = camera.unproject(pixels, np.ones(pixels.shape[:2])) - camera.position
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    picture = np.full((camera.height, camera.width, 4), (0, 120, 0, 0), np.uint8)
    nearest = np.full(picture.shape[:2], np.inf)
    for index, (centre, radius, colour) in enumerate(BALLS):
        offset = np.add(centre, (0, 0.2 * index * np.sin(frame), 0)) - camera.position
        along = rays @ offset
        hit = (offset @ offset - along**2 < radius**2) & (along < nearest) & (along > 0)
        picture[hit], nearest[hit] = (colour[0], colour[1] + tint, colour[2], 255), along[hit]
    return picture


def views_of_balls(cameras, frames, tint=0):
    tracks = {
        label: Track([camera] * frames, lambda frame, camera=camera: picture_of_balls(camera, frame, tint), True)
        for label, camera in cameras.items()
    }
    return Views(tracks, [frame / 15 for frame in range(frames)], 15)


def ring(count, size=24, prefix="t", start=20):
    return {
        f"{prefix}{i:02d}": orbit_camera(start + 360 * i / count, 15 * (i % 3), 3, width=size) for i in range(count)
    }


def make_job(folder, *, targets=3, references=1, frames=2, size=24, seed=0):
    (folder / "scratch").mkdir(parents=True, exist_ok=True)
    return Job(
        references=views_of_balls(ring(references, size, "r", 0), frames),
        targets={label: [camera] * frames for label, camera in ring(targets, size).items()},
        centres=np.tile(CENTRE, (frames, 1)),
        reach=1.0,
        scratch=folder / "scratch",
        device=torch.device("cpu"),
        seed=seed,
    )


def run(checkpoint, job, progress=silent, **settings):
    """The generated pictures, as int (frames, height, width, 4) by label."""
    out = ViewsWriter(job.scratch.parent / "out", job.targets, job.references.times, 15)
    DiffusionGenerator(DiffusionSettings(checkpoint=str(checkpoint), **settings)).generate(job, out, progress)
    frames = range(len(job.references))
    return {label: np.stack([out.read(label, frame) for frame in frames]).astype(int) for label in job.targets}


def difference(first, second):
    """Mean absolute difference of premultiplied pictures, in levels of 255."""
    premultiplied = [np.array([p[label] * p[label][..., 3:] / 255 for label in first]) for p in (first, second)]
    return np.abs(premultiplied[0] - premultiplied[1]).mean()


def serve_as_wan(source, snapshot, monkeypatch):
    """Stand in for the hub, which copies the files asked for from `source`. Returns the folders of weights fetched."""
    fetched = set()

    def download(name, allow_patterns, **options):
        assert name == WAN
        names = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
        for file in filter_repo_objects(names, allow_patterns=allow_patterns):
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / file, snapshot / file)
        fetched.update(path.parent.name for path in snapshot.rglob("*.safetensors"))
        return str(snapshot)

    monkeypatch.delenv("FLEX4D_MODELS", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(snapshot.parent))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return fetched
