"""The network that a run starts from: a checkpoint, Wan, or random weights."""

from copy import deepcopy

import torch
from diffusers import WanTransformer3DModel

from flex4d.errors import InputError
from flex4d.generation.diffusion.checkpoint import CONFIG_FILE, Checkpoint, check_match, from_wan, widen_input
from flex4d.generation.diffusion.network import INPUT_CHANNELS, LATENT_CHANNELS, MultiViewNetwork
from flex4d.generation.diffusion.spec import WAN
from flex4d.runtime.hub import model_folder, reading
from flex4d.storage.keys import file_digest, fingerprint
from flex4d.training.adapters import add_adapters
from flex4d.training.curriculum import Architecture, Config


def initial_network(config: Config, start: Checkpoint | None, dtype: torch.dtype) -> MultiViewNetwork:
    """On the CPU, with its adapters if it has any. `dtype` is the one that it will compute in."""
    spec = config.spec
    if start:
        network = start.load()
    elif config.architecture is None:
        network = from_wan(str(spec.autoencoder), spec)
    else:
        network = MultiViewNetwork(_from_scratch(config.architecture, config), spec.bands, spec.head)
    for stage in config.stages:
        check_match(network.transformer, spec.but(size=stage.size), f"stage {stage.name}")
    if config.lora_rank:
        add_adapters(network.transformer, config.lora_rank, dtype, config.seed)
    return network.train()


def initial_outline(config: Config, start: Checkpoint | None, dtype: torch.dtype) -> WanTransformer3DModel:
    """That network's transformer on the meta device. No weights are fetched or read."""
    with torch.device("meta"):
        if start:
            outline = deepcopy(start.outline)
        elif config.architecture is None:
            outline = _wan_outline(str(config.spec.autoencoder))
        else:
            outline = _from_scratch(config.architecture, config)
        if config.lora_rank:
            add_adapters(outline, config.lora_rank, dtype, config.seed)
    return outline


def initial_digest(config: Config, start: Checkpoint | None) -> str | None:
    """Of the checkpoint, or of the Wan under adapters: a run's state lacks those weights, so it reads them again."""
    if start:
        return start.digest()
    if not config.lora_rank:
        return None
    folder = model_folder(str(config.spec.autoencoder), "transformer") / "transformer"
    return fingerprint(*map(file_digest, sorted(folder.glob("*.safetensors"))))


def _wan_outline(source: str) -> WanTransformer3DModel:
    with reading(source, None) as folder:
        if not (folder / CONFIG_FILE).is_file():
            raise InputError(f"{source} has no transformer/config.json. Give Wan in diffusers' layout, such as {WAN}.")
        outline = WanTransformer3DModel.from_config(WanTransformer3DModel.load_config(folder / "transformer"))
    widen_input(outline)
    return outline


def _from_scratch(architecture: Architecture, config: Config) -> WanTransformer3DModel:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        transformer = WanTransformer3DModel(
            patch_size=(1, architecture.patch, architecture.patch),
            num_attention_heads=architecture.heads,
            attention_head_dim=sum(config.spec.bands),
            in_channels=INPUT_CHANNELS,
            out_channels=LATENT_CHANNELS,
            text_dim=architecture.text_dim,
            ffn_dim=architecture.ffn_dim,
            num_layers=architecture.layers,
        )
    for layer in (transformer.proj_out, *(block.attn2.to_out[0] for block in transformer.blocks)):
        torch.nn.init.zeros_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    return transformer
