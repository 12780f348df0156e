"""Captions embedded once and kept on disk, so that the text encoder is never in memory while training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from flex4d.generation.diffusion.rollout import from_all_ranks
from flex4d.generation.diffusion.spec import Spec
from flex4d.generation.diffusion.text import embed_texts, padded
from flex4d.runtime import distributed
from flex4d.runtime.hub import model_revision
from flex4d.runtime.progress import Progress, track
from flex4d.storage.files import write_bytes
from flex4d.storage.keys import code_digest, fingerprint


@dataclass(frozen=True)
class Embeddings:
    folder: Path
    spec: Spec
    text_dim: int
    encoder: str
    """A digest of the weights and the code that embed a text."""

    def path(self, text: str) -> Path:
        return self.folder / f"{fingerprint(self.encoder, self.spec.text_length, text)[:32]}.safetensors"

    def get(self, text: str) -> Tensor:
        """(length, text_dim). No text is all zeros, as when sampling, not the embedding of an empty string."""
        embedding = load_file(self.path(text))["embedding"] if text else torch.zeros(0, self.text_dim)
        return padded(embedding, self.spec.text_length)


def embed_captions(
    captions: Sequence[str], folder: Path, spec: Spec, text_dim: int, device: torch.device, progress: Progress
) -> Embeddings:
    """Each process embeds its share of those that `folder` lacks. Without any text, the encoder is not touched."""
    texts = sorted(set(captions) - {""})
    code = code_digest("flex4d.generation.diffusion.text")
    encoder = fingerprint(model_revision(spec.text_encoder), code) if texts else ""
    embeddings = Embeddings(folder, spec, text_dim, from_all_ranks(encoder)[0])  # machines may hold their own copies
    missing = [text for text in distributed.shard(texts) if not embeddings.path(text).exists()]
    if missing:
        embedded = embed_texts(missing, spec, text_dim, device)
        for text, embedding in zip(track(missing, "Embedding captions", progress), embedded, strict=True):
            write_bytes(embeddings.path(text), save({"embedding": embedding}))
    return embeddings
