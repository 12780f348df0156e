"""Prompts as embeddings: UMT5 from Wan's folder, or a plain T5."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from flex4d.devices import inference_dtype
from flex4d.errors import InputError
from flex4d.generation.diffusion.spec import Spec
from flex4d.hub import load_pretrained, model_folder

_BATCH = 16


def embed_texts(texts: Sequence[str], spec: Spec, text_dim: int, device: torch.device) -> Iterator[Tensor]:
    """One (tokens, text_dim) tensor on the CPU for each text. The encoder is freed when the iterator is spent."""
    from transformers import AutoModelForTextEncoding, AutoTokenizer

    is_pipeline = (model_folder(spec.text_encoder) / "text_encoder").is_dir()
    tokenizer = load_pretrained(
        AutoTokenizer.from_pretrained, spec.text_encoder, subfolder="tokenizer" if is_pipeline else ""
    )
    encoder = load_pretrained(
        AutoModelForTextEncoding.from_pretrained,
        spec.text_encoder,
        subfolder="text_encoder" if is_pipeline else "",
        dtype=inference_dtype(device),
        use_safetensors=True,
    ).to(device)
    if encoder.config.d_model != text_dim:
        raise InputError(
            f"The text encoder {spec.text_encoder} is {encoder.config.d_model} wide, but the transformer takes "
            f"{text_dim}. Set text_encoder to the one that it was trained with."
        )
    for start in range(0, len(texts), _BATCH):
        batch = [" ".join(text.split()) for text in texts[start : start + _BATCH]]
        tokens = tokenizer(batch, padding=True, truncation=True, max_length=spec.text_length, return_tensors="pt")
        with torch.no_grad():
            states = encoder(tokens.input_ids.to(device), tokens.attention_mask.to(device)).last_hidden_state.cpu()
        yield from (state[used.bool()] for state, used in zip(states, tokens.attention_mask, strict=True))
    del encoder
    torch.cuda.empty_cache()


def padded(embedding: Tensor, length: int) -> Tensor:
    """Float32 (length, text_dim). Wan attends to the zeros, so training and sampling must agree on the length."""
    return F.pad(embedding.float(), (0, 0, 0, length - len(embedding)))
