"""Pretrained models, by their names on the Hugging Face hub or from a local folder."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path
from typing import Any, TypeVar

from flex4d.errors import InputError

T = TypeVar("T")

DETECTOR = "facebook/detr-resnet-50"
SEGMENTER = "facebook/sam2.1-hiera-tiny"
FEATURES = "facebook/dinov2-small"
_FILES = ["*.json", "*.safetensors", "*.model", "*.txt"]  # never a pickle


def stored_model(name: str) -> Path | None:
    """The folder that already holds a model: `name` itself, `$FLEX4D_MODELS/name`, or the hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    for folder in (Path(name), Path(os.environ.get("FLEX4D_MODELS", "."), name)):
        if folder.is_dir():
            return folder
    weights = try_to_load_from_cache(name, "model.safetensors")
    config = try_to_load_from_cache(name, "config.json")
    return Path(weights).parent if isinstance(weights, str) and isinstance(config, str) else None


def model_folder(name: str) -> Path:
    """A model's local folder, downloading it on first use."""
    from huggingface_hub import snapshot_download

    try:
        return stored_model(name) or Path(snapshot_download(name, allow_patterns=_FILES))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        raise InputError(
            f"The model {name} could not be downloaded ({type(error).__name__}). Check the name and the network, "
            f"or run `hf download {name} --local-dir MODELS/{name}` elsewhere and set FLEX4D_MODELS=MODELS here."
        ) from error


def damaged(name: str, folder: Path, cause: object) -> InputError:
    return InputError(f"The model {name} in {folder} is damaged ({cause}). Delete that folder to fetch it again.")


@contextmanager
def reading(name: str) -> Iterator[Path]:
    """A model's folder, with a clear error if the block cannot read its files."""
    from safetensors import SafetensorError

    folder = model_folder(name)
    try:
        yield folder
    except (OSError, SafetensorError, JSONDecodeError) as error:
        raise damaged(name, folder, error) from error


def load_pretrained(load: Callable[..., T], name: str, **options: Any) -> T:
    """Call a transformers `from_pretrained` on a model's folder, quietly and with a clear error."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    with reading(name) as folder:
        return load(folder, **options)
