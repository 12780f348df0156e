import pytest
import torch

from flex4d.training.muon import Muon


@pytest.mark.parametrize("shape", [(12, 20), (20, 12), (12, 5, 2, 2)])
def test_steps_are_those_of_pytorchs_muon(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(), start.flatten(1).clone()
    optimisers = Muon([ours], 0.1), torch.optim.Muon([theirs], 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    optimisers[0].param_groups[0]["lr"] = 0.01
    for _ in range(4):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.flatten(1).clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours.flatten(1) - theirs).norm() < 0.05 * (ours - start).norm()
