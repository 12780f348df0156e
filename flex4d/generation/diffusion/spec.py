"""What a checkpoint says about itself, beyond the transformer's own configuration."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from flex4d.generation.diffusion.positions import Bands

WAN = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"


class Spec(BaseModel):
    """The contents of a checkpoint's flex4d.json. The defaults are the paper's model."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    version: Literal[1] = 1
    name: str = "wan-1.3b"
    trained_steps: int = Field(default=0, ge=0)

    autoencoder: str | None = WAN
    """The model whose `vae` folder makes the latents. None stands for 2×2 patches of RGBA pixels."""
    text_encoder: str = WAN
    text_length: int = Field(default=512, ge=1, le=4096)
    bands: Bands = Bands(16, 8, 20, 42, 42)
    head: Literal["velocity", "clean"] = "velocity"
    shift: float = Field(default=3, gt=0)
    """Moves training and sampling towards high noise: σ becomes shift·σ / (1 + (shift − 1)·σ)."""

    size: int = Field(default=512, ge=2, le=4096)
    """Pixels along each side of the square pictures that the model sees."""
    focal: float = Field(default=1.3, gt=0)
    """The one focal length that the model knows, over `size`."""
    fill: tuple[float, float] = (0.5, 1.0)
    """The least and the most of the picture's side that the subject's bounding sphere may span."""

    chunk: int = Field(default=4, ge=1)
    pictures: int = Field(default=32, ge=2)
    """Views × frames in one pass of the fast sampler."""
    views: int = Field(default=32, ge=3)
    """The most views in such a pass, however few its frames."""
    fast_steps: int = Field(default=10, ge=1)
    noise_level: float = Field(default=1, ge=0, le=1, exclude_if=lambda level: level == 1)
    """The σ at which sampling starts, from the proxy's views if below 1. Written only then: 0.1.0 refuses the key."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(dims <= 0 or dims % 2 for dims in self.bands) or self.bands.pose % 4:
            raise ValueError("bands must be positive and even, and the third a multiple of 4")
        if not 0 < self.fill[0] <= self.fill[1]:
            raise ValueError("fill must be two rising numbers above 0")
        return self

    @property
    def stride(self) -> int:
        """Pixels along the side of one latent."""
        return 8 if self.autoencoder else 2

    def but(self, **changes: object) -> Spec:
        return self.model_copy(update=changes)
