from functools import partial

import numpy as np
import pytest
import torch
from transformers import Dinov2Model

from flex4d.avatar.perception.crop import CELLS
from flex4d.avatar.perception.framing import ANIMAL, HEAD, PERSON
from flex4d.avatar.perception.network import Backbone, load_heads, weights_file
from flex4d.bodies.human import load_body
from flex4d.errors import InputError
from flex4d.runtime.devices import inference_dtype
from flex4d.runtime.hub import FEATURES, load_pretrained
from flex4d.training.streaming import drawing
from flex4d.training.surface import train, train_surface
from flex4d.training.surface.animals import ANIMALS
from flex4d.training.surface.augmentation import augmented
from flex4d.training.surface.examples import draw_shard
from flex4d.training.surface.people import PEOPLE

CPU = torch.device("cpu")
WEIGHTS = weights_file(load_body())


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


def test_the_shipped_weights_read_people_they_have_not_seen():
    with drawing(partial(draw_shard, PEOPLE, 123, ()), 4, 0, CPU) as examples:
        scores = train.score(load_heads(PERSON, CPU), PEOPLE, examples)
    assert scores["whole_part_accuracy"] > 0.8 and scores["whole_keypoint_cm"] < 6 and scores["whole_depth_cm"] < 7
    assert scores["head_keypoint_cm"] < 2.5 and scores["hand_keypoint_cm"] < 4
    assert WEIGHTS.stat().st_size < 12e6


def test_the_shipped_weights_read_animals_they_have_not_seen():
    with drawing(partial(draw_shard, ANIMALS, 123, ()), 6, 0, CPU) as examples:
        scores = train.score(load_heads(ANIMAL, CPU), ANIMALS, examples)
    assert scores["whole_part_accuracy"] > 0.8 and scores["whole_keypoint_cm"] < 6 and scores["whole_depth_cm"] < 9


def test_an_animals_network_can_start_from_the_peoples(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "HELD_OUT", 1)
    train_surface(tmp_path, kind="animal", examples=4, steps=1, batch=2, device="cpu", start_from=WEIGHTS)
    trained = load_heads(ANIMAL, CPU, tmp_path / "model" / weights_file(ANIMAL.body).name)["whole"].features.weight
    first = load_heads(PERSON, CPU)["whole"].features.weight
    assert 0 < (trained - first).norm() < 0.1 * first.norm()
    with pytest.raises(InputError, match="--motion"):
        train_surface(tmp_path, kind="animal", motion=tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_labels_agree_with_each_other_after_augmentation(seed):
    """The cells whose place on the template is a landmark's lie where that keypoint is said to be."""
    body, framing = load_body(), HEAD
    torch.manual_seed(seed)
    batch = augmented({k: torch.from_numpy(v) for k, v in draw_shard(PEOPLE, 5, (), seed)["head"].items()}, framing)
    within = torch.cartesian_prod(torch.arange(CELLS), torch.arange(CELLS)).flip(1)
    cells = (batch["places"][:, :, None] + (within + 0.5) / CELLS).flatten(1, 2)
    landmarks = body.keypoints(body.vertices, body.joints, detailed=True)[framing.keypoints] - framing.origin
    gaps, nearest = torch.cdist(torch.from_numpy(landmarks)[None], batch["rest"].float().flatten(1, 2)).min(-1)
    misses = (cells[torch.arange(len(cells))[:, None], nearest] - batch["keypoints"][..., :2]).norm(dim=-1)
    assert (gaps < 0.006).sum() > 5 and misses[gaps < 0.006].median() < 0.35


@pytest.mark.slow
def test_training_that_is_stopped_and_resumed_gives_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "HELD_OUT", 1)
    settings = {"examples": 30, "steps": 3, "batch": 3, "device": "cpu", "start_from": WEIGHTS}
    scores = train_surface(tmp_path / "whole", **settings)
    (tmp_path / "parts").mkdir()
    (tmp_path / "whole" / "examples").rename(tmp_path / "parts" / "examples")
    assert [train_surface(tmp_path / "parts", minutes=0, **settings) for _ in range(3)] == [None, None, scores]
    whole, parts = (tmp_path / name / "model" / WEIGHTS.name for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes() != WEIGHTS.read_bytes()
    load_heads(PERSON, CPU, whole)


def test_other_weights_to_start_from_are_refused(tmp_path):
    (tmp_path / "other.safetensors").write_text("no weights")
    with pytest.raises(InputError, match="--start-from"):
        train_surface(tmp_path / "out", start_from=tmp_path / "other.safetensors")
