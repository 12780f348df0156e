"""The training configuration: a curriculum of stages, and how to optimise through it."""

from itertools import accumulate
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from flex4d.errors import InputError
from flex4d.generation.diffusion.spec import Spec
from flex4d.storage.files import validate

Share = Annotated[float, Field(ge=0, le=1)]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class CurriculumStage(_FrozenModel):
    name: str
    steps: int = Field(ge=0)
    size: PositiveInt
    """Pixels along each side of a picture."""
    layouts: tuple[tuple[Annotated[int, Field(ge=2)], PositiveInt], ...] = Field(min_length=1)
    """Views × frames of a clip. Each step draws one."""
    pictures: PositiveInt
    """The token budget of one step on one process. It takes as many clips as fit, and at least one."""
    references: tuple[PositiveInt, PositiveInt] = (1, 15)
    """The least and most reference views. A clip always keeps one target."""
    reference_bias: float = Field(default=0, ge=0, le=10)
    """n references are drawn with weight 1 / n^bias, so 0 is uniform."""
    background_drop: Share = 0.5
    history: Share = 0.5
    """The share of clips whose targets start with clean frames. It needs more than one frame."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.references[0] <= min(self.references[1], *(views - 1 for views, _ in self.layouts)):
            raise ValueError("references must rise, and the least must leave a target view in every layout")
        return self

    def clips(self, layout: tuple[int, int]) -> int:
        """How many clips of this layout make one step."""
        views, frames = layout
        return max(self.pictures // (views * frames), 1)


class Architecture(_FrozenModel):
    """A transformer to train from scratch. Each attention head is as wide as the spec's bands."""

    heads: PositiveInt
    layers: PositiveInt
    ffn_dim: PositiveInt
    patch: PositiveInt
    """Latents along the side of one token."""
    text_dim: PositiveInt = 512


class Config(_FrozenModel):
    version: Literal[1] = 1
    spec: Spec
    architecture: Architecture | None = None
    """None starts from the Wan model in `spec.autoencoder`."""
    stages: tuple[CurriculumStage, ...] = Field(min_length=1)
    seed: int = Field(default=0, ge=0)

    lora_rank: PositiveInt | None = None
    """Freeze the transformer's matrices, and train adapters of this rank. None trains every weight."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = Field(default=2e-5, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    warmup: int = Field(default=1000, ge=0)
    cooldown: int = Field(default=0, ge=0)
    """The last steps, over which the learning rate falls to zero."""
    clip_norm: float = Field(default=1, gt=0)
    ema: float = Field(default=0.999, ge=0, lt=1)

    logit_std: float = Field(default=1, gt=0)
    """Of the logit-normal noise level, before the spec's shift."""
    text_dropout: Share = 0.1
    mirror: bool = False
    """Mirror half of the clips. Wrong for data with lettering, or captions that say left and right."""
    cache_latents: bool = False
    """Frame a moment of a sequence in the same way each time, and keep its pictures' latents on disk."""
    latent_gigabytes: float = Field(default=20, ge=0)
    """The most disk that those take."""

    mixed_precision: bool = True
    """bfloat16, where the hardware has it."""
    gradient_checkpointing: bool = True
    compile: bool = False
    memory_gigabytes: float | None = Field(default=None, gt=0)
    """The memory on each device that the run must fit in. None is what is free there."""
    workers: int = Field(default=4, ge=0)
    """Processes that load clips, beside each that trains."""
    cache_megabytes: int = Field(default=0, ge=0)
    """Decoded pictures that each loading process keeps."""
    open_pictures: int | None = Field(default=None, ge=0)
    """Cameras × frames of the sequences that each loading process keeps open. None follows the free memory."""
    stored_as: Literal["float32", "bfloat16"] = "float32"
    """The checkpoint's weights. The state for resuming is always float32."""
    save_every: PositiveInt = 1000
    sample_every: PositiveInt = 1000

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.architecture is None and self.spec.autoencoder is None:
            raise ValueError("a model without an autoencoder has no Wan to start from, so it needs an architecture")
        if self.cache_latents and self.spec.autoencoder is None:
            raise ValueError("a model without an autoencoder has no latents to cache, so leave out cache_latents")
        return self

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def stage_at(self, step: int) -> CurriculumStage:
        ends = accumulate(stage.steps for stage in self.stages)
        return next((stage for stage, end in zip(self.stages, ends, strict=True) if step < end), self.stages[-1])

    def rate_at(self, step: int) -> float:
        warmup = (step + 1) / (self.warmup + 1)
        cooldown = (self.steps - step) / (self.cooldown + 1)
        return self.learning_rate * min(1, warmup, cooldown)

    def past(self, steps: int) -> object:
        """Everything that shaped the first steps. A run can go on under any configuration with the same past."""
        free = {"compile", "workers", "cache_megabytes", "open_pictures", "gradient_checkpointing"}
        free |= {"stored_as", "save_every", "sample_every", "latent_gigabytes", "memory_gigabytes"}
        starts = accumulate((stage.steps for stage in self.stages), initial=0)
        stages = [
            stage.model_dump() | {"steps": min(stage.steps, steps - start)}
            for stage, start in zip(self.stages, starts, strict=False)
            if start < steps and stage.steps
        ]
        rates = [self.rate_at(step) for step in range(steps)]
        model = self.spec.model_dump(exclude={"size", "chunk", "pictures", "views", "fast_steps", "noise_level"})
        return self.model_dump(exclude=free | {"spec", "stages", "cooldown"}), model, stages, rates

    def changed(self, changes: dict[str, Any], source: object = "The training configuration") -> Config:
        """With some fields replaced. `spec` and `architecture` are merged field by field."""
        fields = self.model_dump()
        for name, value in changes.items():
            merges = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | value if merges else value
        return validate(fields, Config, source)

    def limited(self, names: list[str] | None, steps: int | None) -> Config:
        """Only the named stages, stretched or shrunk to `steps` in all, with warm-up and cool-down in proportion."""
        known = [stage.name for stage in self.stages]
        unknown = [name for name in names or () if name not in known]
        if unknown:
            raise InputError(f"There is no stage {unknown[0]!r}. The stages are {', '.join(known)}.")
        stages = [stage for stage in self.stages if stage.name in (names or known)]
        total = sum(stage.steps for stage in stages)
        steps = total if steps is None else steps
        ends = [round(end * steps / max(total, 1)) for end in accumulate((s.steps for s in stages), initial=0)]
        scale = steps / max(self.steps, 1)
        return self.changed(
            {
                "stages": [s.model_dump() | {"steps": ends[i + 1] - ends[i]} for i, s in enumerate(stages)],
                "warmup": round(self.warmup * min(scale, 1)),
                "cooldown": round(self.cooldown * scale),
            }
        )
