"""Prompts as embeddings: UMT5 from Wan's folder, or a plain T5."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from flex4d.errors import InputError
from flex4d.generation.diffusion.spec import Spec
from flex4d.runtime.devices import free_memory, inference_dtype
from flex4d.runtime.hub import load_pretrained, reading

_BATCH = 16
_PEAK_OVER_WEIGHTS = 1.2  # room for a batch's activations


def embed_texts(texts: Sequence[str], spec: Spec, text_dim: int, device: torch.device) -> Iterator[Tensor]:
    """One (tokens, text_dim) tensor on the CPU for each text. The encoder is freed when the iterator is spent.

    The encoder runs on the CPU if `device` lacks the room. Its weights are fetched only once it is known to fit.
    """
    from transformers import AutoModelForTextEncoding, AutoTokenizer

    name = spec.text_encoder
    with reading(name, None) as folder:
        is_pipeline = (folder / "text_encoder").is_dir()
        if not is_pipeline and (folder / "vae").is_dir():
            raise InputError(
                f"{folder} has no text_encoder folder, which prompts and captions need. Add Wan's text_encoder and "
                "tokenizer folders, or go without text."
            )
        subfolder = "text_encoder" if is_pipeline else ""
        width, parameters = _size(folder / subfolder)
    if width != text_dim:
        raise InputError(
            f"The text encoder {name} is {width} wide, but the transformer takes {text_dim}. Set text_encoder to the "
            "one that it was trained with."
        )
    device = _device_with_room(name, parameters, device)
    tokenizer = load_pretrained(AutoTokenizer.from_pretrained, name, subfolder="tokenizer" if is_pipeline else "")
    encoder = load_pretrained(
        AutoModelForTextEncoding.from_pretrained,
        name,
        subfolder=subfolder,
        dtype=inference_dtype(device),
        use_safetensors=True,
    ).to(device)
    for start in range(0, len(texts), _BATCH):
        batch = [" ".join(text.split()) for text in texts[start : start + _BATCH]]
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=spec.text_length, return_tensors="pt")
        with torch.no_grad():
            states = encoder(tokens.input_ids.to(device), tokens.attention_mask.to(device)).last_hidden_state.cpu()
        yield from (state[used.bool()] for state, used in zip(states, tokens.attention_mask, strict=True))
    del encoder
    torch.cuda.empty_cache()


def _size(folder: Path) -> tuple[int, int]:
    """An encoder's width and number of parameters, from its configuration alone."""
    from transformers import AutoConfig, AutoModelForTextEncoding

    config = AutoConfig.from_pretrained(folder / "config.json")
    with torch.device("meta"):
        return config.d_model, AutoModelForTextEncoding.from_config(config).num_parameters()


def _device_with_room(name: str, parameters: int, preferred: torch.device) -> torch.device:
    for device in (preferred, torch.device("cpu")):
        needed = parameters * inference_dtype(device).itemsize * _PEAK_OVER_WEIGHTS
        free = free_memory(device)
        if needed <= free:
            return device
    raise InputError(
        f"The text encoder {name} needs about {needed / 1e9:.1f} GB of memory and {free / 1e9:.1f} GB is free. Free "
        "some, or go without text: leave out --prompt, or train with text_dropout 1."
    )


def padded(embedding: Tensor, length: int) -> Tensor:
    """Float32 (length, text_dim). Wan attends to the zeros, so training and sampling must agree on the length."""
    return F.pad(embedding.float(), (0, 0, 0, length - len(embedding)))
