"""Low-rank adaptation (LoRA) of the transformer, and merging it back into ordinary weights."""

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

_ADAPTER = "default"


def add_adapters(transformer: WanTransformer3DModel, rank: int, frozen_dtype: torch.dtype, seed: int) -> None:
    """Freeze the large matrices in `frozen_dtype`, and give each one in the blocks an adapter that starts at zero.

    All else is small, and trains in full in float32. That covers what the multi-view model asks anew of Wan: the input
    projection, whose added channels start at zero, and the biases and gains of the queries and keys that carry cameras.
    """
    from peft import LoraConfig, inject_adapter_in_model  # from the `train` extra

    layers = {
        name: layer
        for name, layer in transformer.named_modules()
        if isinstance(layer, nn.Linear) and layer is not transformer.proj_out
    }
    adapted = [name for name in layers if name.startswith("blocks.")]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=adapted), transformer, _ADAPTER)
    transformer.requires_grad_(True)
    for layer in layers.values():
        layer.weight = nn.Parameter(layer.weight.detach().to(frozen_dtype), requires_grad=False)
    for name in adapted:
        # Autocast would only cast the input back, and each adapter would keep a copy of its own for the backward pass.
        transformer.get_submodule(name).cast_input_dtype_enabled = False


@torch.no_grad()
def merged_weights(transformer: WanTransformer3DModel, dtype: torch.dtype) -> dict[str, Tensor]:
    """The state dict of a stock transformer that computes the same, on the CPU.

    peft's own merge works in place, where rounding would change the frozen weights under a run that goes on.
    """
    weights = {}
    for key, value in transformer.state_dict().items():
        if ".lora_" in key:
            continue
        if key.endswith(".base_layer.weight"):
            layer = transformer.get_submodule(key.removesuffix(".base_layer.weight"))
            value = value.float() + layer.get_delta_weight(_ADAPTER)
        weights[key.replace(".base_layer.", ".")] = value.to("cpu", dtype, copy=True)
    return weights
