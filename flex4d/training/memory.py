"""Counting the memory that training takes on one device, and refusing a run that cannot fit."""

from dataclasses import dataclass

import torch
from diffusers import WanTransformer3DModel
from rich.filesize import decimal

from flex4d.errors import InputError
from flex4d.generation.diffusion.network import LATENT_CHANNELS
from flex4d.training.curriculum import Config, CurriculumStage

_FLOAT32 = 4  # bytes
_MATH_ATTENTION_TOKENS = 2048
_HEADROOM = 1.1  # for the allocator's gaps and the libraries' workspaces

# Tensors that autograd keeps of one block, for each token. benchmarks/training_memory.py checks them.
_SAVED_FLOAT32 = 12  # as wide as the model: the input and output of each norm
_SAVED_NARROW = 10  # as wide, in the dtype of the products: their inputs, and attention's
_SAVED_HIDDEN = 2  # as wide as the feed-forward layer: before and after its activation
_BACKWARD_HIDDEN = 2  # and the gradients of those, in one block at a time
_SAVED_TEXT = 4  # for each token of text, in float32: its keys, normalised or not, and values
_LATENT_COPIES = 10  # noise, input channels, velocities and their gradients

_AUTOENCODER_WEIGHTS = 0.2e9  # bytes of Wan's in float32, as `WanCodec` keeps it
_AUTOENCODER_BYTES_PER_PIXEL = 6200  # while decoding, which takes more than encoding
_AUTOENCODER_PIXELS = 4 * 512**2  # `WanCodec` takes no more at once, unless they are one picture


def uses_math_attention(device: torch.device, tokens: int) -> bool:
    """On a CPU, plain bfloat16 products run about twice as fast as the fused kernel, while the scores fit in cache."""
    return device.type == "cpu" and tokens <= _MATH_ATTENTION_TOKENS


@dataclass(frozen=True)
class Footprint:
    """Bytes on one device during one stage."""

    frozen: float
    trained: float
    """The weights that train, with their gradients, and their copies in bfloat16."""
    optimiser: float
    """Its moments, and the weights' average."""
    activations: float
    autoencoder: float
    autoencoder_activations: float

    @property
    def peak(self) -> float:
        """The autoencoder runs between steps. The text encoder has gone before any of this comes."""
        held = self.frozen + self.trained + self.optimiser + self.autoencoder
        return _HEADROOM * (held + max(self.activations, self.autoencoder_activations))


@dataclass(frozen=True)
class TrainingSize:
    transformer: WanTransformer3DModel
    """With its adapters. Only shapes and dtypes are read."""
    config: Config
    device: torch.device
    dtype: torch.dtype
    """Of the matrix products."""
    processes: int = 1
    is_sharded: bool = False

    def footprint(self, stage: CurriculumStage) -> Footprint:
        parameters = list(self.transformer.parameters())
        trained = sum(p.numel() for p in parameters if p.requires_grad)
        own = trained / self.processes if self.is_sharded else trained
        copies = 3 if self.processes > 1 else 2  # weights, gradients, and the buffers that exchange those
        casts = 0 if self.dtype == torch.float32 else trained * self.dtype.itemsize
        pictures = max(stage.clips(layout) * layout[0] * layout[1] for layout in stage.layouts)
        pixels = min(pictures * stage.size**2, max(_AUTOENCODER_PIXELS, stage.size**2))
        has_autoencoder = self.config.spec.autoencoder is not None
        return Footprint(
            frozen=sum(p.nbytes for p in parameters if not p.requires_grad),
            trained=copies * own * _FLOAT32 + casts,
            optimiser=3 * own * _FLOAT32,
            activations=max(self._activations(stage, layout) for layout in stage.layouts),
            autoencoder=has_autoencoder * _AUTOENCODER_WEIGHTS,
            autoencoder_activations=has_autoencoder * pixels * _AUTOENCODER_BYTES_PER_PIXEL,
        )

    def _activations(self, stage: CurriculumStage, layout: tuple[int, int]) -> float:
        """Checkpointing keeps each block's input, and the insides of only the block that is being recomputed."""
        model = self.transformer.config
        spec = self.config.spec
        itemsize = self.dtype.itemsize
        width = model.num_attention_heads * model.attention_head_dim
        latents = layout[0] * layout[1] * (stage.size // spec.stride) ** 2
        tokens = latents // (model.patch_size[1] * model.patch_size[2])

        saved = width * (_SAVED_FLOAT32 * _FLOAT32 + _SAVED_NARROW * itemsize)
        saved += _SAVED_HIDDEN * model.ffn_dim * itemsize
        saved += 10 * (self.config.lora_rank or 0) * itemsize  # a block has ten adapters
        backward = _BACKWARD_HIDDEN * model.ffn_dim * itemsize
        if uses_math_attention(self.device, tokens):
            scores = model.num_attention_heads * (tokens + spec.text_length) * itemsize
            saved += scores
            backward += 2 * scores
        block = tokens * saved + spec.text_length * width * _SAVED_TEXT * _FLOAT32
        if self.config.gradient_checkpointing:
            blocks = model.num_layers * tokens * width * itemsize + block
        else:
            blocks = model.num_layers * block
        inputs = _LATENT_COPIES * latents * LATENT_CHANNELS + 2 * spec.text_length * (model.text_dim + width)
        return stage.clips(layout) * (blocks + tokens * backward + inputs * _FLOAT32)

    def check(self, free: float) -> None:
        """Refuse a curriculum whose largest stage needs more than `free` bytes."""
        stages = [(stage, self.footprint(stage)) for stage in self.config.stages if stage.steps]
        if all(footprint.peak <= free for _, footprint in stages):
            return
        stage, footprint = max(stages, key=lambda pair: pair[1].peak)
        remedies = ["give the stage fewer pictures and smaller layouts"]
        if not self.config.gradient_checkpointing:
            remedies.append("turn on gradient_checkpointing")
        if self.config.lora_rank:
            remedies.append("lower lora_rank")
        has_preset = self.config.architecture is None and not self.config.lora_rank
        raise InputError(
            f"Stage {stage.name} needs about {decimal(round(footprint.peak))} of memory, "
            f"{decimal(round(footprint.activations))} of it for activations, and {decimal(round(free))} is free. "
            + ("--preset wan-1.3b-lora fits in 24 GB. " if has_preset else "")
            + f"With --config, {', or '.join(remedies)}."
        )
