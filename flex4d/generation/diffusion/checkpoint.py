"""Checkpoint folders: flex4d.json beside a diffusers `transformer` folder. And the conversion from Wan 2.1."""

import math
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import WanTransformer3DModel
from diffusers.utils import logging
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from flex4d.errors import InputError
from flex4d.generation.diffusion.network import INPUT_CHANNELS, LATENT_CHANNELS, MultiViewNetwork
from flex4d.generation.diffusion.spec import WAN, Spec
from flex4d.runtime.cache import temporary_cache
from flex4d.runtime.hub import load_pretrained, model_folder, stored_model
from flex4d.storage.files import atomic, read_json, write_bytes, write_json
from flex4d.storage.keys import file_digest

SPEC_FILE = "flex4d.json"
CONFIG_FILE = Path("transformer", "config.json")
_WEIGHTS = Path("transformer", "diffusion_pytorch_model.safetensors")
_SHIPPED = Path(__file__).parent / "checkpoints"
_ADVICE = "Give --checkpoint tiny, or a folder or hub name written by `flex4d train`."


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    spec: Spec
    outline: WanTransformer3DModel
    """The transformer on the meta device: its configuration and shapes, without weights."""

    def digest(self) -> str:
        """Of the spec and the weights. Saved runs record it for the checkpoint that they started from."""
        return "".join(file_digest(self.folder / name)[:16] for name in (SPEC_FILE, _WEIGHTS))

    def load(self, dtype: torch.dtype = torch.float32) -> MultiViewNetwork:
        transformer = WanTransformer3DModel.from_pretrained(
            self.folder, subfolder="transformer", dtype=dtype, use_safetensors=True
        )
        return MultiViewNetwork(transformer, self.spec.bands, self.spec.head)


def open_checkpoint(name: str | Path | None) -> Checkpoint:
    """Find a checkpoint by its shipped name, folder or hub name, and check it without reading its weights."""
    if not name:
        raise InputError(f"The diffusion generator needs a checkpoint; the paper's weights are unreleased. {_ADVICE}")
    folder = _locate(str(name))
    if not (folder / SPEC_FILE).is_file():
        raise InputError(_lacks_spec(name))
    spec = read_json(folder / SPEC_FILE, Spec)
    try:
        with torch.device("meta"):
            outline = WanTransformer3DModel.from_config(WanTransformer3DModel.load_config(folder / "transformer"))
        with safe_open(folder / _WEIGHTS, "pt") as file:
            stored = {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The checkpoint {folder} is damaged ({error}). Copy or download it again.") from error
    expected = {key: tuple(value.shape) for key, value in outline.state_dict().items()}
    differing = sorted({key for key, _ in stored.items() ^ expected.items()})
    if differing:
        raise InputError(
            f"In the checkpoint {folder}, the weights do not match transformer/config.json, first at {differing[0]}. "
            "Take both from the same training run."
        )
    check_match(outline, spec, folder)
    return Checkpoint(folder, spec, outline)


def _locate(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if name in {path.name for path in _SHIPPED.glob("*")}:
        return _SHIPPED / name
    if Path(name).is_dir():
        return Path(name)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or Path(name).parent.is_dir():
        raise InputError(f"There is no checkpoint folder {name}. {_ADVICE}")
    try:
        if not stored_model(name):
            hf_hub_download(name, SPEC_FILE, cache_dir=temporary_cache())  # before gigabytes of another model come
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        raise InputError(f"{_lacks_spec(name)} (The hub's client said {type(error).__name__}.)") from error
    return model_folder(name)


def _lacks_spec(name: str | Path) -> str:
    return f"{name} has no {SPEC_FILE}, so it is not a model trained for multi-view generation. {_ADVICE}"


def check_match(transformer: WanTransformer3DModel, spec: Spec, source: object) -> None:
    """Refuse a transformer that cannot work as the spec describes."""
    config = transformer.config
    token_pixels = spec.stride * math.lcm(*config.patch_size[1:])
    if (config.in_channels, config.out_channels, config.patch_size[0]) != (INPUT_CHANNELS, LATENT_CHANNELS, 1):
        fault = f"the transformer must map {INPUT_CHANNELS} channels to {LATENT_CHANNELS}, one frame at a time"
    elif sum(spec.bands) != config.attention_head_dim:
        fault = f"the bands come to {sum(spec.bands)}, but each attention head has {config.attention_head_dim}"
    elif spec.size % token_pixels:
        fault = f"size {spec.size} is not a multiple of a token's {token_pixels} pixels"
    else:
        return
    raise InputError(f"In {source}, {fault}. Correct that, or use another checkpoint.")


def save_checkpoint(
    folder: Path, spec: Spec, transformer: WanTransformer3DModel, weights: Mapping[str, Tensor]
) -> None:
    """Write `weights`, a state dict of the transformer. The spec goes last, as it marks the folder as a checkpoint."""
    config = folder / CONFIG_FILE
    write_bytes(config, _portable_config(transformer))
    with atomic(folder / _WEIGHTS) as partial:
        save_file({key: value.contiguous() for key, value in weights.items()}, partial, {"format": "pt"})
        shutil.copymode(config, partial)  # safetensors would leave it readable by its owner alone
    write_json(folder / SPEC_FILE, spec.model_dump())


def _portable_config(transformer: WanTransformer3DModel) -> bytes:
    transformer.register_to_config(_name_or_path="")  # otherwise the path that it was loaded from
    return transformer.to_json_string().encode()


def from_wan(source: str, spec: Spec) -> MultiViewNetwork:
    """Wan 2.1 text-to-video, by hub name or folder, with every weight kept and zeros for the new input channels."""
    if not (model_folder(source, None) / CONFIG_FILE).is_file():
        raise InputError(f"{source} has no transformer/config.json. Give Wan in diffusers' layout, such as {WAN}.")
    logging.disable_progress_bar()
    transformer = load_pretrained(
        WanTransformer3DModel.from_pretrained, source, subfolder="transformer", use_safetensors=True
    )
    if transformer.config.in_channels != LATENT_CHANNELS or transformer.config.image_dim:
        raise InputError(f"{source} is not a Wan 2.1 text-to-video model. Start from one, such as {WAN}.")
    widen_input(transformer)
    check_match(transformer, spec, source)
    return MultiViewNetwork(transformer, spec.bands, spec.head)


def widen_input(transformer: WanTransformer3DModel) -> None:
    projection = transformer.patch_embedding
    added = INPUT_CHANNELS - projection.in_channels
    projection.weight = nn.Parameter(F.pad(projection.weight.detach(), (0, 0, 0, 0, 0, 0, 0, added)))
    projection.in_channels = INPUT_CHANNELS
    transformer.register_to_config(in_channels=INPUT_CHANNELS)
