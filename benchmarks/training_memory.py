"""Check the trainer's count of memory against a trace of each stage at full size. It needs no weights and no GPU.

    python benchmarks/training_memory.py wan-1.3b-lora

A step runs on fake tensors, which have shapes and no data, while the bytes that are alive are added up. The operators
are the CPU's under bfloat16 autocast, so the trace lacks a GPU's workspaces and the gaps in its allocator.
"""

import argparse
import warnings
import weakref
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import UMT5Config, UMT5EncoderModel

from flex4d.generation.diffusion.codecs import WanCodec
from flex4d.generation.diffusion.network import INPUT_CHANNELS, LATENT_CHANNELS, MultiViewNetwork
from flex4d.training.adapters import add_adapters
from flex4d.training.clips import Batch
from flex4d.training.memory import TrainingSize
from flex4d.training.optimisers import WeightEMA, make_optimisers, trainable
from flex4d.training.presets import PRESETS
from flex4d.training.trainer import flow_loss

WAN = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30, "in_channels": INPUT_CHANNELS}
UMT5_XXL = {"vocab_size": 256384, "d_model": 4096, "d_ff": 10240, "num_layers": 24, "num_heads": 64}
CAPTIONS_AT_ONCE = 16


class LiveBytes(TorchDispatchMode):
    """Follows each storage from the operator that makes it until it is freed."""

    def __init__(self, module):
        super().__init__()
        self.sizes = {}
        self.live = self.peak = 0
        self.add(list(module.parameters()))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.add(result)
        return result

    def add(self, tensors):
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(tensors) if isinstance(leaf, torch.Tensor)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.live += storage.nbytes()
                weakref.finalize(storage, self.remove, id(storage))
        self.peak = max(self.peak, self.live)

    def remove(self, key):
        self.live -= self.sizes.pop(key)


def fake_network(config, shape=WAN):
    with torch.device("meta"):
        transformer = WanTransformer3DModel(**shape)
        if config.lora_rank:
            add_adapters(transformer, config.lora_rank, torch.bfloat16, seed=0)
    if config.gradient_checkpointing:
        transformer.enable_gradient_checkpointing()
    return MultiViewNetwork(transformer, config.spec.bands, config.spec.head)


def make_fake(module):
    """Call it under `FakeTensorMode`, on a module of the meta device."""
    for part in module.modules():
        for name, weight in list(part.named_parameters(recurse=False)):
            setattr(part, name, torch.nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype), weight.requires_grad))
    return module


def step_peak(network, config, stage):
    """Of the stage's largest layout, with the optimiser's state in place."""
    layout = max(stage.layouts, key=lambda layout: stage.clips(layout) * layout[0] * layout[1])
    clips = stage.clips(layout), *layout
    side = stage.size // config.spec.stride
    codec = SimpleNamespace(encode=lambda pictures: torch.empty(len(pictures), LATENT_CHANNELS, side, side))
    text = torch.empty(clips[0], config.spec.text_length, network.transformer.config.text_dim)
    batch = Batch(torch.empty(clips), torch.empty(clips).bool(), np.tile(np.eye(4), (*clips, 1, 1)), text, 0)
    with LiveBytes(network) as memory:
        optimisers = [*make_optimisers(network, config), WeightEMA(trainable(network), config.ema)]
        for weight in trainable(network):
            weight.grad = torch.zeros_like(weight)
        for optimiser in optimisers:
            optimiser.step()
        network.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = flow_loss(network, codec, batch, config)
        loss.backward()
        network.zero_grad()
    return memory.peak


def autoencoder_peak():
    """Its weights, and what decoding and encoding a batch of 512² pictures take beyond them."""
    with torch.device("meta"):
        codec = WanCodec(AutoencoderKLWan())
        with LiveBytes(codec.vae) as memory, torch.no_grad():
            weights = memory.live
            codec.vae.encode(codec.vae.decode(torch.empty(4, LATENT_CHANNELS, 1, 64, 64)).sample)
    return weights, memory.peak - weights


def text_encoder_peak(length):
    with torch.device("meta"):
        encoder = UMT5EncoderModel(UMT5Config(**UMT5_XXL)).bfloat16().eval()
        with LiveBytes(encoder) as memory, torch.no_grad():
            encoder(torch.zeros(CAPTIONS_AT_ONCE, length, dtype=torch.long))
    return memory.peak


def main(config):
    network = fake_network(config)
    size = TrainingSize(network.transformer, config, torch.device("cuda"), torch.bfloat16)
    print(f"{sum(weight.numel() for weight in trainable(network)) / 1e6:.0f}M weights train. Sizes are in GB.")
    weights, activations = autoencoder_peak()
    print(f"traced autoencoder: {weights / 1e9:.2f} of weights and {activations / 1e9:.2f} of activations")
    print(f"traced text encoder, before training: {text_encoder_peak(config.spec.text_length) / 1e9:.1f}")
    with FakeTensorMode(allow_non_fake_inputs=True), warnings.catch_warnings(action="ignore"):
        make_fake(network)
        for stage in config.stages:
            count = size.footprint(stage)
            parts = ", ".join(f"{name.replace('_', ' ')} {value / 1e9:.1f}" for name, value in asdict(count).items())
            step = count.frozen + count.trained + count.optimiser + count.activations
            print(f"stage {stage.name}: {parts}; peak {count.peak / 1e9:.1f}")
            print(f"  a step alone: {step / 1e9:.1f} counted, {step_peak(network, config, stage) / 1e9:.1f} traced")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("preset", choices=[name for name, config in PRESETS.items() if config.architecture is None])
    main(PRESETS[parser.parse_args().preset])
