"""The optimisers, with the moving average of the weights among them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from flex4d.generation.diffusion.network import MultiViewNetwork
from flex4d.training.curriculum import Config

_ADAM_BETAS = (0.9, 0.95)
_MUON_MOMENTUM = 0.9
_EMA_WARMUP_STEPS = 9


class WeightEMA(Optimizer):
    """An exponential moving average of the weights.

    As an optimiser's state, it is sharded, saved and restored along with the weights under any parallel strategy.
    """

    def __init__(self, parameters: Iterable[Tensor], decay: float) -> None:
        super().__init__(parameters, {"decay": decay, "updates": 0, "lr": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            # A short memory at first, or the initial weights would linger.
            decay = min(group["decay"], group["updates"] / (group["updates"] + _EMA_WARMUP_STEPS))
            group["updates"] += 1
            for parameter in group["params"]:
                if state := self.state[parameter]:
                    state["average"].lerp_(parameter, 1 - decay)
                else:
                    state["average"] = parameter.clone()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The weights hold the average during the block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for parameter, state in self.state.items():
            held = parameter.clone()
            parameter.copy_(state["average"])
            state["average"].copy_(held)


def trainable(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def make_optimisers(network: MultiViewNetwork, config: Config) -> list[Optimizer]:
    """Muon, if chosen, takes the matrices inside the blocks; AdamW takes the rest. Only matrices decay."""
    hidden = [p for p in network.transformer.blocks.parameters() if p.ndim == 2 and p.requires_grad]
    taken = set(map(id, hidden))
    rest = {"params": [p for p in trainable(network) if id(p) not in taken], "weight_decay": 0.0}
    matrices = {"params": hidden, "weight_decay": config.weight_decay}
    if config.optimiser == "adamw":
        return [torch.optim.AdamW([matrices, rest], config.learning_rate, _ADAM_BETAS, fused=True)]
    return [
        torch.optim.Muon([matrices], config.learning_rate, momentum=_MUON_MOMENTUM, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([rest], config.learning_rate, _ADAM_BETAS, fused=True),
    ]
