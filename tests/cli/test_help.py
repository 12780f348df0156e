"""Help and refusals come at once, and help shows the everyday options first."""

import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from flex4d.cli import app

RUN = """
import os, sys
from flex4d.cli import main
try:
    main()
finally:
    print(os.environ["GOMP_SPINCOUNT"], *sys.modules)
"""


def run(*arguments, cwd=None):
    """The finished process, its OpenMP spin count, and the modules that it loaded."""
    result = subprocess.run([sys.executable, "-c", RUN, *arguments], capture_output=True, text=True, cwd=cwd)
    spin_count, *modules = result.stdout.splitlines()[-1].split()
    return result, spin_count, set(modules)


@pytest.mark.parametrize("command", ["lift", "generate"])
def test_the_diffusion_options_come_last_in_their_own_section(command):
    everyday, diffusion = CliRunner().invoke(app, [command, "--help"]).output.split("Diffusion model options:")
    assert everyday.index("--out") < everyday.index("--quality") < everyday.index("--seed")
    for option in ("--checkpoint", "--prompt", "--sampler", "--steps", "--guidance", "--chunk", "--keep-background"):
        assert option in diffusion and option not in everyday


@pytest.mark.parametrize("command", [[], ["lift"]])
def test_help_loads_nothing_heavy(command):
    result, _, modules = run(*command, "--help")
    assert result.returncode == 0 and not modules & {"torch", "numpy", "rich"}


@pytest.mark.parametrize("arguments", [["absent.mp4"], ["photo.png", "--rig", "absent"]])
def test_a_wrong_input_or_rig_is_refused_before_torch_loads(tmp_path, arguments):
    Image.new("RGB", (64, 64)).save(tmp_path / "photo.png")
    result, _, modules = run("lift", *arguments, "--out", "actor", cwd=tmp_path)
    assert result.returncode == 2 and "absent" in result.stderr and "torch" not in modules


def test_the_command_sets_openmps_spin_count_unless_the_user_has(monkeypatch):
    monkeypatch.setenv("GOMP_SPINCOUNT", "7")
    assert run("--help")[1] == "7"
    monkeypatch.delenv("GOMP_SPINCOUNT")
    assert run("--help")[1] == "5000"
