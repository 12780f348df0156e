"""Features whose libraries a plain install leaves out."""

from importlib.util import find_spec
from typing import Literal

from flex4d.errors import InputError

Extra = Literal["train", "captions", "plot"]

EXTRA_MODULES: dict[Extra, tuple[str, ...]] = {
    "train": ("peft", "tensorboard"),
    "captions": ("openai",),
    "plot": ("matplotlib",),
}
"""The modules that each extra in pyproject.toml installs."""


def require_extra(extra: Extra) -> None:
    """Refuse to go on without an extra. Call it before any work, and import the extra's modules only afterwards."""
    missing = [module for module in EXTRA_MODULES[extra] if find_spec(module) is None]
    if missing:
        raise InputError(
            f"This needs flex4d's `{extra}` extra ({', '.join(missing)}), which is not installed. "
            f'In your clone of flex4d, run: pip install -e ".[{extra}]"'
        )
