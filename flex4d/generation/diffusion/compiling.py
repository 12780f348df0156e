"""Compiling the transformer's blocks, where this machine can."""

import warnings
from functools import cache

import torch
from diffusers import WanTransformer3DModel


@cache
def can_compile(device: torch.device) -> bool:
    """Found by trying. A GPU needs Triton, which Windows lacks, and a C compiler; a CPU needs a C++ compiler."""
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=device))
    except RuntimeError:  # the base of all of Dynamo's and Inductor's errors
        return False
    return True


def compile_blocks(transformer: WanTransformer3DModel, *, any_shape: bool) -> None:
    """Fuse the norms, gates and positional encoding. The blocks are alike, so they share one compilation."""
    if can_compile(transformer.device):
        transformer.compile_repeated_blocks(dynamic=any_shape)
    else:
        warnings.warn("torch.compile does not work on this machine, so the transformer runs slower.", stacklevel=2)
