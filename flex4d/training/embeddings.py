"""Captions embedded once and kept on disk, so that the text encoder is never in memory while training."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from flex4d.files import write_bytes
from flex4d.generation.diffusion.spec import Spec
from flex4d.generation.diffusion.text import embed_texts, padded
from flex4d.progress import Progress, track


@dataclass(frozen=True)
class Embeddings:
    folder: Path
    spec: Spec
    text_dim: int

    def _path(self, text: str) -> Path:
        key = repr((self.spec.text_encoder, self.spec.text_length, text))
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"

    def add(self, texts: Iterable[str], device: torch.device, progress: Progress) -> None:
        if missing := [text for text in texts if text and not self._path(text).exists()]:
            embeddings = embed_texts(missing, self.spec, self.text_dim, device)
            for text, embedding in zip(track(missing, "Embedding captions", progress), embeddings, strict=True):
                write_bytes(self._path(text), save({"embedding": embedding}))

    def get(self, text: str) -> Tensor:
        """(length, text_dim). No text is the zero embedding."""
        embedding = load_file(self._path(text))["embedding"] if text else torch.zeros(0, self.text_dim)
        return padded(embedding, self.spec.text_length)
