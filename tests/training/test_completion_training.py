import numpy as np
import torch

from flex4d.avatar.completion.network import WEIGHTS, load_network
from flex4d.training.completion import train, train_completion
from flex4d.training.completion.augment import as_floats
from flex4d.training.completion.examples import draw_shard
from flex4d.training.completion.objective import score


def test_the_shipped_weights_complete_new_people_far_better_than_a_few_steps_do(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "HELD_OUT", 1)
    untrained = train_completion(tmp_path, examples=8, steps=2, batch=2, seed=77, device="cpu")
    load_network(tmp_path / "model" / WEIGHTS.name)
    same_people = as_floats({name: torch.from_numpy(v) for name, v in draw_shard(155, 0)["atlas"].items()})
    shipped = score(load_network(), same_people)
    assert shipped["wrong_colour_share"] < 0.5 * untrained["wrong_colour_share"]
    assert np.isfinite(list(untrained.values())).all()
