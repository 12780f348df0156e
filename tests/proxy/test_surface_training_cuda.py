"""Training the surface network on CUDA. A random DINOv2 stands in for the real one, so that nothing is downloaded."""

import pytest
import torch
from safetensors.torch import load_file

from flex4d.generation.proxy.network import WEIGHTS, Backbone, Head, load_head
from flex4d.hub import FEATURES
from flex4d.training.surface import shards, train, train_surface

pytestmark = pytest.mark.cuda


def test_it_learns_resumes_and_scores_as_the_cpu_would(tmp_path, monkeypatch):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=384, num_attention_heads=6, mlp_ratio=1, image_size=518)
    Dinov2Model(config).save_pretrained(tmp_path / FEATURES)
    monkeypatch.setenv("FLEX4D_MODELS", str(tmp_path))
    monkeypatch.setattr(shards, "SHARD", 12)
    monkeypatch.setattr(train, "HELD_OUT", 1)
    settings = {"examples": 36, "steps": 60, "batch": 16, "device": "cuda"}
    assert all(train_surface(tmp_path / "run", minutes=0, **settings) is None for _ in range(2))
    scores = train_surface(tmp_path / "run", **settings)

    cpu, held_out = torch.device("cpu"), load_file(next(tmp_path.glob("run/examples/*/00000.safetensors")))
    held_out["features"] = Backbone(cpu)(held_out["patches"], held_out["places"])
    head = load_head(cpu, tmp_path / "run" / "model" / WEIGHTS.name)
    assert scores == pytest.approx(train.score(head, held_out), rel=0.03)
    assert scores["rest_cm"] < 0.7 * train.score(Head(), held_out)["rest_cm"]
