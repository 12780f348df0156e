"""A feature that lacks its extra says so before any work, and nothing else needs one."""

import re
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import pytest

from flex4d import InputError, cli
from flex4d.runtime.extras import EXTRA_MODULES

PLAIN_INSTALL = """
import importlib, pkgutil, sys
from importlib.metadata import Distribution

# Libraries look for each other by import and by metadata, so the extras are hidden from both.
hidden = sys.argv[1:]
sys.modules.update(dict.fromkeys(hidden))
from_name = Distribution.from_name
Distribution.from_name = lambda name: from_name("absent" if name in hidden else name)

import flex4d
for module in pkgutil.walk_packages(flex4d.__path__, "flex4d."):
    if module.name not in ("flex4d.__main__", "flex4d.evaluation.plot"):
        importlib.import_module(module.name)
from diffusers import AutoencoderKLWan
from torchmetrics.functional.image import lpips
from flex4d.generation.diffusion.checkpoint import open_checkpoint
open_checkpoint("tiny").load()
"""


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("train", "train data --preset tiny --out model"),
        ("captions", "caption data --base-url unused --model unused"),
        ("plot", "eval guess truth --plot scores.png"),
    ],
)
def test_a_command_names_the_extra_that_it_lacks(tmp_path, monkeypatch, capsys, extra, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, EXTRA_MODULES[extra][0], None)
    monkeypatch.setattr(sys, "argv", ["flex4d", *arguments.split()])
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert f'pip install -e ".[{extra}]"' in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_the_training_function_names_its_extra(tmp_path, monkeypatch):
    from flex4d.training.presets import configure
    from flex4d.training.trainer import train

    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(InputError, match="`train` extra"):
        train([tmp_path], tmp_path / "model", configure("tiny"))


def test_the_library_loads_without_any_extra():
    subprocess.run([sys.executable, "-c", PLAIN_INSTALL, *chain(*EXTRA_MODULES.values())], check=True)


def test_the_extras_are_those_of_the_package_and_of_the_image():
    root = Path(__file__).parents[2]
    extras = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    every = f"[{','.join(EXTRA_MODULES)}]"
    assert f"flex4d{every}" in extras.pop("dev")
    assert every in (root / "Dockerfile").read_text()
    modules = {extra: tuple(re.match(r"\w+", name)[0] for name in names) for extra, names in extras.items()}
    assert modules == EXTRA_MODULES
