from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusion_samples import ring
from hypothesis import given
from hypothesis import strategies as st

from flex4d.errors import InputError
from flex4d.generation.diffusion.sampling import Sampling, denoise
from flex4d.generation.diffusion.schedule import chunks, view_groups
from flex4d.generation.diffusion.spec import Spec
from flex4d.settings import DiffusionSettings

TARGET = torch.randn(3, 2, 16, 4, 4, generator=torch.Generator().manual_seed(1))
KNOWN = torch.tensor([[True, True], [True, False], [False, False]])
POSES = np.tile(np.eye(4), (3, 2, 1, 1))
TEXT = torch.ones(2, 4)


def sampling(**settings):
    return Sampling.of(DiffusionSettings(**settings), Spec())


def solve(network, chosen):
    return denoise(network, TARGET * KNOWN[..., None, None, None], KNOWN, POSES, TEXT, chosen, seed=0)


@pytest.mark.parametrize(("steps", "shift"), [(1, 3), (4, 20), (40, 3), (200, 20)])
def test_the_true_velocity_leads_to_the_target_along_the_straight_path(steps, shift):
    noise = torch.randn(1, *TARGET.shape, generator=torch.Generator().manual_seed(0))
    sigmas = []

    def true_velocity(noisy, clean, known, poses, sigma, text):
        sigmas.append(sigma.item())
        torch.testing.assert_close(noisy, (1 - sigma) * TARGET + sigma * noise, atol=1e-3, rtol=0)
        return noise - TARGET

    torch.testing.assert_close(
        solve(true_velocity, replace(sampling(steps=steps), shift=shift)), TARGET, atol=1e-3, rtol=0
    )
    even = 1 - np.arange(steps) / steps
    np.testing.assert_allclose(sigmas, shift * even / (1 + (shift - 1) * even), atol=0.02)


@pytest.mark.parametrize("level", [0.3, 0.9])
def test_a_start_below_pure_noise_follows_the_flow_from_there(level):
    """The flow to a unit Gaussian only scales, by the inverse of the mixture's deviation."""
    noise = torch.randn(TARGET.shape, generator=torch.Generator().manual_seed(0))
    inputs = []

    def velocity(noisy, clean, known, poses, sigma, text):
        inputs.append((noisy[0], sigma.item()))
        return (2 * sigma - 1) / ((1 - sigma) ** 2 + sigma**2) * noisy

    made = denoise(velocity, TARGET, KNOWN, POSES, TEXT, sampling(sampler="paper"), 0, noise_level=level)
    start = (1 - level) * TARGET + level * noise
    torch.testing.assert_close(inputs[0], (start, level), atol=1e-6, rtol=0)
    torch.testing.assert_close(made[2], start[2] / np.hypot(1 - level, level), atol=0.05, rtol=0)
    for noisy, sigma in inputs:
        torch.testing.assert_close(noisy[KNOWN], ((1 - sigma) * TARGET + sigma * noise)[KNOWN], atol=1e-3, rtol=0)


def test_the_exact_flow_of_a_gaussian_gives_that_gaussian():
    """A curved path, so the solver and its schedule have to be right as well as the sign."""

    def velocity(noisy, clean, known, poses, sigma, text):
        mean, variance = 2 * (1 - sigma), 0.25 * (1 - sigma) ** 2 + sigma**2
        return (sigma - 0.25 * (1 - sigma)) / variance * (noisy - mean) - 2

    noise = torch.randn(TARGET.shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(solve(velocity, sampling(sampler="paper"))[2], 2 + 0.5 * noise[2], atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("settings", "passes"),
    [({"sampler": "paper", "prompt": "a"}, 80), ({"sampler": "paper"}, 40), ({"prompt": "a"}, 13), ({}, 10)],
)
def test_guidance_costs_a_second_pass_only_where_it_acts(settings, passes):
    calls = []
    solve(lambda noisy, *inputs: calls.append(inputs) or noisy, sampling(**settings))
    assert len(calls) == passes


def test_guidance_is_three_against_a_zero_embedding():
    def towards_text(noisy, clean, known, poses, sigma, text):
        return (noisy - (5 + text.mean())) / sigma

    made = solve(towards_text, sampling(sampler="paper", prompt="a"))
    torch.testing.assert_close(made[2], torch.full_like(made[2], 5 + 3.0), atol=1e-3, rtol=0)
    assert torch.equal(made[KNOWN], TARGET[KNOWN])


@pytest.mark.parametrize("settings", [{"chunk": 2, "overlap": 2}, {"chunk": 0}, {"steps": 0}, {"guidance": np.nan}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(InputError, match="--"):
        sampling(**settings)


def test_42_frames_take_the_papers_numbers_of_chunks():
    assert (len(chunks(42, 4, 1)), len(chunks(42, 16, 1))) == (14, 3)


@given(st.integers(1, 50), st.integers(1, 9), st.data())
def test_chunks_make_each_frame_once(frames, length, data):
    overlap = data.draw(st.integers(0, length - 1))
    first, *later = chunks(frames, length, overlap)
    assert [*first, *(frame for span in later for frame in span[overlap:])] == list(range(frames))
    assert all(overlap < len(span) <= length for span in later)


@given(st.integers(1, 15), st.integers(1, 70), st.integers(3, 32))
def test_groups_make_each_view_once_from_references_and_anchors(references, targets, views):
    cameras = [*ring(references, start=0).values(), *ring(targets).values()]
    first, *later = view_groups(np.array([camera.world_to_camera for camera in cameras]), references, views)
    assert sorted(view for group in (first, *later) for view in group.new) == list(range(references, len(cameras)))
    assert sorted(first.given) == list(range(references))
    for group in later:
        assert set(first.given) < set(group.given) <= set(first.views)
    assert max(len(group.views) for group in (first, *later)) <= references + views - 1


def test_anchors_surround_the_subject():
    poses = np.array([camera.world_to_camera for camera in ring(48).values()])
    anchors = view_groups(poses, 1, 8)[0].views
    assert np.diff([*sorted(anchors), 48]).max() <= 48 / 5
