"""The paper's training configuration, one that adapts Wan on a single GPU, and two that scale it down."""

from pathlib import Path
from typing import Any

from pydantic import RootModel

from flex4d.errors import InputError
from flex4d.generation.diffusion.checkpoint import open_checkpoint
from flex4d.generation.diffusion.positions import Bands
from flex4d.generation.diffusion.spec import WAN, Spec
from flex4d.storage.files import read_json
from flex4d.training.curriculum import Architecture, Config, CurriculumStage

_PAPER_LAYOUTS = ((32, 1), (16, 2), (8, 4), (8, 8), (4, 16), (2, 32))
_ONE_GPU_LAYOUTS = ((32, 1), (16, 2), (8, 4), (4, 8), (2, 16))


def _paper_stages(
    low: int, high: int, steps: tuple[int, int, int, int], temporal: tuple[tuple[int, int], ...] = _PAPER_LAYOUTS
) -> tuple[CurriculumStage, ...]:
    largest = max(views * frames for views, frames in temporal)
    return (
        CurriculumStage(
            name="1", steps=steps[0], size=low, layouts=((2, 1),), pictures=32, references=(1, 1), background_drop=0
        ),
        CurriculumStage(name="2.1", steps=steps[1], size=low, layouts=((16, 1),), pictures=32),
        CurriculumStage(name="2.2", steps=steps[2], size=high, layouts=((16, 1),), pictures=16),
        CurriculumStage(name="3", steps=steps[3], size=high, layouts=temporal, pictures=largest),
    )


def _tiny_stage(name: str, steps: int, *layouts: tuple[int, int]) -> CurriculumStage:
    return CurriculumStage(
        name=name, steps=steps, size=48, layouts=layouts, pictures=48, reference_bias=1.3, background_drop=0.95
    )


_PIXELS = Spec(autoencoder=None, text_encoder="google-t5/t5-small", head="clean", fill=(1.12, 1.12))

PRESETS = {
    "wan-1.3b": Config(
        spec=Spec(autoencoder=WAN, text_encoder=WAN), stages=_paper_stages(256, 512, (30_000, 30_000, 30_000, 15_000))
    ),
    "wan-1.3b-lora": Config(
        spec=Spec(autoencoder=WAN, text_encoder=WAN),
        stages=_paper_stages(256, 512, (5000, 10_000, 5000, 2000), _ONE_GPU_LAYOUTS),
        lora_rank=128,
        learning_rate=1e-4,
        warmup=200,
        cooldown=2000,
        cache_latents=True,
        stored_as="bfloat16",
        save_every=500,
    ),
    "small": Config(
        spec=_PIXELS.but(name="small", size=128, text_length=64, shift=12),
        architecture=Architecture(heads=4, layers=12, ffn_dim=2048, patch=4),
        stages=_paper_stages(64, 128, (10_000, 30_000, 30_000, 15_000)),
        optimiser="muon",
        learning_rate=1e-3,
        cooldown=20_000,
        logit_std=1.5,
        mirror=True,
        gradient_checkpointing=False,
        cache_megabytes=2000,
    ),
    "tiny": Config(
        spec=_PIXELS.but(
            name="tiny", size=48, text_length=32, shift=20, bands=Bands(4, 4, 12, 14, 14), fast_steps=3, views=8
        ),
        architecture=Architecture(heads=4, layers=6, ffn_dim=576, patch=4),
        stages=(
            _tiny_stage("1", 500, (2, 1)),
            _tiny_stage("2.1", 2700, (6, 1)),
            _tiny_stage("2.2", 1300, (8, 1), (8, 1), (8, 1), (8, 1), (16, 1)),
            _tiny_stage("3", 1500, (8, 1), (8, 1), (8, 2), (4, 4), (8, 4)),
        ),
        optimiser="muon",
        learning_rate=2e-3,
        warmup=30,
        cooldown=2600,
        clip_norm=0.3,
        ema=0.99,
        logit_std=1.5,
        text_dropout=0.5,
        mirror=True,
        gradient_checkpointing=False,
        workers=0,
        cache_megabytes=3000,
        stored_as="bfloat16",
        save_every=200,
        sample_every=400,
    ),
}


def configure(
    preset: str | None = None,
    *,
    checkpoint: str | Path | None = None,
    wan: str | None = None,
    file: Path | None = None,
    stages: list[str] | None = None,
    steps: int | None = None,
    seed: int | None = None,
) -> Config:
    """A preset with changes. Fine-tuning takes the checkpoint's preset, and only its last stage unless told more."""
    start = open_checkpoint(checkpoint).spec if checkpoint else None
    name = preset or (start and start.name)
    if name not in PRESETS:
        raise InputError(f"Give --preset as one of {', '.join(PRESETS)}" + (f", not {name!r}." if name else "."))
    config = PRESETS[name]
    if start:
        if start.name != config.spec.name and start.name in PRESETS:
            raise InputError(f"The checkpoint {checkpoint} is a {start.name} model, not {name}. Leave out --preset.")
        config = config.changed({"spec": start.model_dump()})
    if wan:
        if not config.spec.autoencoder:
            raise InputError(f"The preset {name} does not start from Wan. Leave out --wan, or use --preset wan-1.3b.")
        source = str(Path(wan).resolve()) if Path(wan).is_dir() else wan
        config = config.changed({"spec": {"autoencoder": source, "text_encoder": source}})
    changes = read_json(file, RootModel[dict[str, Any]]).root if file else {}
    config = config.changed(changes | ({} if seed is None else {"seed": seed}), file or "The options")
    if start and start.trained_steps and not stages and "stages" not in changes:
        stages = [config.stages[-1].name]
    return config.limited(stages, steps)
