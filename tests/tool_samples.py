"""What the tests of rendering, export and import share."""

import os
import shutil

import numpy as np
import pytest
import torch
from splat_samples import save_actor
from typer.testing import CliRunner

from flex4d.cli import app
from flex4d.splats.gaussians import Gaussians
from flex4d.splats.harmonics import DC

RED, GREEN, BLUE = (1, 0, 0), (0, 1, 0), (0, 0, 1)


def program(name):
    """A program's path. Without it a test is skipped, but fails in CI."""
    return shutil.which(name) or missing(name)


def missing(name):
    (pytest.fail if os.environ.get("FLEX4D_REQUIRE_TOOLS") else pytest.skip)(f"{name} is not installed")


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def psnr(a, b):
    return -10 * np.log10(np.mean(np.square((np.asarray(a, float) - np.asarray(b, float)) / 255)) + 1e-10)


def on_white(picture):
    return picture[..., :3] * (picture[..., 3:] / 255) + 255 - picture[..., 3:]


def blobs(*parts, count=150):
    """Lasting balls, each (centre at time 0, radius, colour, velocity)."""
    random, rows = np.random.default_rng(0), []
    for centre, radius, colour, velocity in parts:
        directions = random.normal(size=(count, 3))
        means = centre + radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        rest = [*velocity, 0, 4, *[np.log(radius / 5)] * 3, 1, 0, 0, 0, 3, *(np.array(colour) - 0.5) / DC]
        rows.append(np.hstack([means, np.tile(rest, (count, 1))]))
    table = torch.tensor(np.vstack(rows), dtype=torch.float32)
    means, velocities, times, durations, scales, quats, opacities, sh = table.split([3, 3, 1, 1, 3, 4, 1, 3], 1)
    return Gaussians(means, velocities, times[:, 0], durations[:, 0], scales, quats, opacities[:, 0], sh[:, None])


def figure(folder, frames=11):
    """A red head, a grey trunk, a green chest in front, and a blue hand that moves along +X at 0.5 m/s."""
    still = (0, 0, 0)
    parts = (
        ((0, 0, 1.6), 0.14, RED, still),
        ((0, 0, 0.8), 0.4, (0.5, 0.5, 0.5), still),
        ((0, -0.5, 0.8), 0.1, GREEN, still),
        ((0.1, 0, 0.15), 0.1, BLUE, (0.5, 0, 0)),
    )
    folder.mkdir(parents=True, exist_ok=True)
    return save_actor(folder, blobs(*parts), frames=frames, fps=10.0)


def where(picture, colour):
    """The mean (x, y) of the pixels of a pure colour, or None if there are hardly any."""
    ys, xs = np.nonzero(np.abs(picture[..., :3] / 255 - colour).max(-1) < 0.25)
    return (xs.mean(), ys.mean()) if len(xs) > 3 else None


def damaged(data, count, seed=0):
    """Copies of a file that are cut off, or have bytes changed, lost or added: mostly near the start."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        copy, at = bytearray(data), int(len(data) * random.random() ** 2)
        noise = random.choice([b"9", b"-", b"0", b" ", b"\n", b"1e99", b"nan", b'"', b"[", random.bytes(2) + b"\1"])
        match random.integers(4):
            case 0:
                del copy[at:]
            case 1:
                copy[at : at + len(noise)] = noise
            case 2:
                del copy[at : at + random.integers(1, 12)]
            case _:
                copy[at:at] = noise
        yield bytes(copy)
