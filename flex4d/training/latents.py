"""Latents kept on disk, so that a picture which comes again skips the autoencoder."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from flex4d.generation.diffusion.codecs import Codec
from flex4d.generation.diffusion.rollout import from_all_ranks
from flex4d.runtime import distributed
from flex4d.runtime.hub import model_revision
from flex4d.storage.files import PARTIAL, write_bytes
from flex4d.storage.keys import code_digest, fingerprint

_NAME_DIGITS = 32
_FREE_DISK_SHARE = 0.5  # the most that the cache takes, which leaves the rest to checkpoints


class LatentCache:
    """A codec that looks each picture up by its pixels, after framing, mirroring and the choice of background.

    A picture is always encoded alone and stored in full precision. So its latent has the same bits whether it is found
    or not, and the cache may fill up or be deleted at any time. Clips are drawn uniformly, so nothing is evicted.
    """

    def __init__(self, codec: Codec, autoencoder: str, root: Path, limit_bytes: float, device: torch.device) -> None:
        self.codec = codec
        self.has_alpha = codec.has_alpha
        self.device = device
        encoder = fingerprint(model_revision(autoencoder), code_digest("flex4d.generation.diffusion.codecs"))
        self.folder = root / from_all_ranks(encoder)[0][:_NAME_DIGITS]  # machines may hold their own copies
        self.folder.mkdir(parents=True, exist_ok=True)
        room = _room(self.folder, limit_bytes) if distributed.rank() == 0 else 0
        self._free_bytes = from_all_ranks(room)[0] / distributed.world_size()

    def encode(self, pictures: Tensor) -> Tensor:
        return torch.stack([self._latent(picture) for picture in pictures]).to(self.device)

    def decode(self, latents: Tensor) -> Tensor:
        return self.codec.decode(latents)

    def _latent(self, picture: Tensor) -> Tensor:
        name = hashlib.sha256(picture.contiguous().numpy().data).hexdigest()[:_NAME_DIGITS]
        path = self.folder / name[:2] / f"{name}.safetensors"
        with suppress(OSError, SafetensorError):  # missing, or cut short by a power failure
            return load(path.read_bytes())["latent"]
        latent = self.codec.encode(picture[None])[0].cpu().contiguous()
        data = save({"latent": latent})
        if len(data) <= self._free_bytes:
            self._free_bytes -= len(data)
            with suppress(OSError):  # training can go on without it
                write_bytes(path, data)
        return latent


def _room(folder: Path, limit_bytes: float) -> float:
    """The bytes that may be added, after clearing out other encoders' latents and what a killed run half wrote."""
    for stale in set(folder.parent.glob("[0-9a-f]" * _NAME_DIGITS)) - {folder}:
        shutil.rmtree(stale)
    for partial in folder.glob(f"*/{PARTIAL}*"):
        partial.unlink()
    used = sum(path.stat().st_size for path in folder.glob("*/*"))
    return min(limit_bytes, _FREE_DISK_SHARE * (shutil.disk_usage(folder).free + used)) - used
