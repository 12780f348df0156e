"""Muon (Jordan et al., 2024) for the small networks: momentum whose matrices are made orthogonal before each step.

PyTorch's takes no convolutions, and always multiplies in bfloat16, which most CPUs emulate at a tenth of the speed.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from flex4d.runtime.devices import inference_dtype

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # an odd quintic that takes singular values to about 1
_ITERATIONS = 5
_ADAM_SIZE = 0.2  # the usual root mean square of Adam's step, so that one learning rate suits both


class Muon(Optimizer):
    def __init__(self, weights: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                direction = _orthogonal(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(
                    direction.reshape(weight.shape), alpha=group["lr"] * _ADAM_SIZE * max(direction.shape) ** 0.5
                )


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-7)).to(inference_dtype(matrix.device))
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def muon_and_adam(network: nn.Module, hidden: Sequence[nn.Module], weight_decay: float) -> list[Optimizer]:
    """Muon takes the kernels and matrices of the `hidden` modules, and Adam takes the rest."""
    layers = [layer for module in hidden for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    weights = [layer.weight for layer in layers]
    others = [p for p in network.parameters() if all(p is not weight for weight in weights)]
    return [Muon(weights, weight_decay), AdamW(others, weight_decay=0, betas=(0.9, 0.98), fused=True)]
