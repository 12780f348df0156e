"""Making many examples of one on the device: mirrored, recoloured, relit, and with parts of what was seen erased."""

import torch
from torch import Tensor
from torch.nn import functional as F

from flex4d.avatar.completion.atlas import COLUMNS, MIRROR_ROWS, ROWS
from flex4d.avatar.completion.network import MAX_LAYERS, gather
from flex4d.training.streaming import Batch
from flex4d.training.synth.paint import LAYER

_SHADED = ("observed", "colours", "faults")  # the fields that run to 255


def as_floats(examples: Batch) -> Batch:
    """Stored examples, with their shares and colours from 0 to 1."""
    return {name: values / 255 if name in _SHADED else values.long() for name, values in examples.items()}


def augmented(examples: Batch) -> Batch:
    """`as_floats`, varied at random."""
    random = _Random(examples["layers"])
    rows = torch.from_numpy(MIRROR_ROWS).to(random.device)
    half = random.count // 2
    batch = as_floats({name: torch.cat([v[:half], v[half:, rows].flip(2)]) for name, v in examples.items()})
    seen, known, hair, present = batch["observed"].split([3, 1, 1, 1], -1)

    matrices = _dyes(random)
    seen = _dyed(seen, matrices, batch["sources"])
    colours = _dyed(batch["colours"], matrices, batch["layers"])
    seen = _relit(random, seen, known)
    seen, colours = _graded(random, torch.stack([seen, colours]))

    known = known * (random.field(40) < random.uniform(0.8, 5)) * (1 + 0.3 * random.field(12)).clamp(0.3, 1)
    # The surface network finds only some hair, and takes some collars and shadows for it.
    hair = (hair * random.uniform(0.3, 3) + random.uniform(0, 0.6) * random.field(6) - 0.4).clamp(0, 1)
    hair = hair * random.chance(0.85)
    return batch | {"observed": torch.cat([seen, known, hair, present], -1), "colours": colours}


class _Random:
    """Random values for each example of a batch, shaped to broadcast over atlases (B, ROWS, COLUMNS, C)."""

    def __init__(self, like: Tensor) -> None:
        self.count = len(like)
        self.device = like.device

    def uniform(self, low: float, high: float, rows: int = 1, channels: int = 1) -> Tensor:
        return torch.empty(self.count, rows, 1, channels, device=self.device).uniform_(low, high)

    def chance(self, probability: float, rows: int = 1) -> Tensor:
        return self.uniform(0, 1, rows) < probability

    def field(self, height: int, width: int | None = None) -> Tensor:
        """Smooth noise of about unit variance, with features that are about so many centimetres high and wide."""
        coarse = torch.randn(self.count, 1, ROWS // height, 2 * COLUMNS // (width or height) + 1, device=self.device)
        return 1.4 * F.interpolate(coarse, (ROWS, COLUMNS), mode="bilinear").permute(0, 2, 3, 1)


def _dyes(random: _Random) -> Tensor:
    """(B, MAX_LAYERS, 3, 3) changes of hue, saturation and brightness, which leave skin and most hair their hues.

    Half of the people have one dye for all their clothes, so that a suit's two pieces still match.
    """
    shared = random.chance(0.5)

    def draw(low: float, high: float) -> Tensor:
        values = random.uniform(low, high, MAX_LAYERS)
        return torch.where(shared, values[:, :1], values)

    is_dyed = random.chance(0.85).repeat(1, MAX_LAYERS, 1, 1)
    is_dyed[:, [LAYER["skin"], LAYER["feature"]]] = False
    is_dyed[:, LAYER["hair"]] &= random.chance(0.15)[:, 0]
    identity = torch.eye(3, device=random.device)
    grey = torch.full_like(identity, 1 / 3)
    quarter_turn = (identity.roll(1, 0) - identity.roll(-1, 0)) / 3**0.5
    angles = draw(-torch.pi, torch.pi)
    dyes = grey + draw(0.1, 1.2) * (angles.cos() * (identity - grey) + angles.sin() * quarter_turn)
    return torch.where(is_dyed, dyes * draw(-0.5, 0.2).exp(), identity * random.uniform(0.8, 1.1, MAX_LAYERS))


def _dyed(colours: Tensor, matrices: Tensor, layers: Tensor) -> Tensor:
    own = gather(matrices.mT.contiguous(), layers.flatten(1)).view(*colours.shape, 3)
    return (own * colours[..., None]).sum(-2)


def _relit(random: _Random, seen: Tensor, known: Tensor) -> Tensor:
    """With what belongs to the picture rather than to the cloth: shading, folds, highlights, rim light and noise."""
    shading = random.uniform(0, 0.14) * random.field(20, 10) + random.uniform(0, 0.1) * random.field(4, 3)
    shadows = (random.field(12, 8) - 1.2).clamp(0, 0.5) * random.uniform(-0.6, 1).clamp(min=0)
    streaks = torch.where(random.chance(0.5), random.field(3, 10), random.field(10, 3))
    highlights = (streaks + 0.6 * random.field(24) - 1).clamp(0, 1.5) * random.uniform(-0.3, 0.25).clamp(min=0)
    rim = (1 - known + 0.2 * random.field(16)).clamp(0, 1) * random.uniform(-0.3, 0.3).clamp(min=0)
    seen = seen * (shading - shadows).exp()
    seen = seen + highlights * (1 - seen) + rim * (random.uniform(0, 1) + random.uniform(-0.15, 0.15, 1, 3) - seen)
    return seen + random.uniform(0, 0.015) * torch.randn_like(known)


def _graded(random: _Random, colours: Tensor) -> Tensor:
    """As another camera would record them."""
    gain = random.uniform(0.75, 1.25) * random.uniform(0.94, 1.06, 1, 3)
    black = random.uniform(-0.08, 0.08).clamp(min=0)
    return (black + gain * colours.clamp(min=0) ** random.uniform(-0.3, 0.35).exp()).clamp(0, 1)
