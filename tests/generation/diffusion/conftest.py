import pytest
import torch
from diffusion_samples import random_checkpoint, random_wan


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return random_checkpoint(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="session")
def wan(tmp_path_factory):
    return random_wan(tmp_path_factory.mktemp("wan"))


@pytest.fixture
def float32(monkeypatch):
    """So that rounding cannot hide, or pass for, a small change."""
    monkeypatch.setattr("flex4d.generation.diffusion.generator.inference_dtype", lambda device: torch.float32)
