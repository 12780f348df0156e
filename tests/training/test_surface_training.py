import itertools

import numpy as np
import pytest
import torch
from transformers import Dinov2Model

from flex4d.avatar.perception.network import WEIGHTS, Backbone, load_head
from flex4d.runtime.devices import inference_dtype
from flex4d.runtime.hub import FEATURES, load_pretrained
from flex4d.training.surface import train, train_surface
from flex4d.training.surface.examples import draw_examples

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def backbone():
    return Backbone(CPU)


def test_the_backbone_on_every_patch_is_plain_dinov2(backbone):
    picture = (
        torch.from_numpy(np.random.default_rng(0).integers(0, 256, (37, 37, 4), np.uint8))
        .repeat_interleave(14, 0)
        .repeat_interleave(14, 1)
    )
    places = torch.cartesian_prod(torch.arange(37), torch.arange(37)).flip(1)
    ours = backbone(picture.reshape(37, 14, 37, 14, 4)[places[:, 1], :, places[:, 0]][None], places[None])[
        0, :, 768:1152
    ]
    pixels = (picture[..., :3] / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    dino = load_pretrained(Dinov2Model.from_pretrained, FEATURES, attn_implementation="eager").to(inference_dtype(CPU))
    with torch.no_grad():
        theirs = dino(pixels.permute(2, 0, 1)[None].to(dino.dtype), output_hidden_states=True)
    theirs = theirs.hidden_states[-1][0, 1:].float()
    assert torch.cosine_similarity(ours.float(), theirs - theirs.mean(1, keepdim=True)).mean() > 0.97


def test_the_shipped_weights_read_people_they_have_not_seen(backbone):
    rows = list(itertools.islice(draw_examples(np.random.default_rng(123), ()), 0, 48, 2))
    batch = {name: torch.from_numpy(np.stack([row[name] for row in rows])) for name in rows[0]}
    scores = train.score(load_head(CPU), batch | {"features": backbone(batch["patches"], batch["places"])})
    assert scores["part_accuracy"] > 0.8 and scores["keypoint_cm"] < 6 and scores["depth_cm"] < 7
    assert WEIGHTS.stat().st_size < 12e6


def test_training_that_is_stopped_and_resumed_gives_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "SHARD", 4)
    settings = {"examples": 4, "steps": 3, "device": "cpu"}
    scores = train_surface(tmp_path / "whole", **settings)
    (tmp_path / "parts").mkdir()
    (tmp_path / "whole" / "examples").rename(tmp_path / "parts" / "examples")
    assert [train_surface(tmp_path / "parts", minutes=0, **settings) for _ in range(3)] == [None, None, scores]
    whole, parts = (tmp_path / name / "model" / WEIGHTS.name for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()
    load_head(CPU, whole)
