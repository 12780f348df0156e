import contextlib
import json

import numpy as np
import pytest
import torch
from clips import damaged
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from splat_samples import random_gaussians, save_actor

from flex4d import Actor, InputError
from flex4d.cameras import orbit_camera
from flex4d.splats.actor import MODEL_FILE, Header
from flex4d.splats.gaussians import concatenate
from flex4d.splats.model_writer import load_part, save_part, write_model, write_packed_model
from flex4d.splats.raster import rasterise


@given(st.lists(st.integers(1, 90), min_size=1, max_size=3), st.integers(0, 3), st.floats(0, 0.4))
def test_parts_become_one_safetensors_file_that_poses_by_the_equations(tmp_path_factory, counts, degree, time):
    folder = tmp_path_factory.mktemp("actor")
    paths = [folder / str(index) for index in range(len(counts))]
    for seed, (path, count) in enumerate(zip(paths, counts, strict=True)):
        save_part(path, random_gaussians(count, degree, seed))
    write_model(folder / MODEL_FILE, paths, Header(fps=10, times=[0, 0.4]))
    stored = {name: tensor.float() for name, tensor in load_file(folder / MODEL_FILE).items()}
    assert all(
        torch.equal(stored[name], tensor) for name, tensor in concatenate([*map(load_part, paths)])._asdict().items()
    )
    since = time - stored["times"]
    opacities = stored["logit_opacities"].sigmoid() * torch.exp(-0.5 * (since / stored["log_durations"].exp()) ** 2)
    alive = opacities >= 1 / 255
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flex4d.splats.actor._BLOCK", 32)
        splats = Actor(folder).at(time)
    assert torch.allclose(splats.opacities, opacities[alive], atol=1e-6)
    assert torch.allclose(splats.means, (stored["means"] + stored["velocities"] * since[:, None])[alive], atol=1e-6)


def test_a_sequence_plays_evenly_whatever_the_filmed_times(tmp_path):
    save_part(tmp_path / "part", random_gaussians())
    write_model(tmp_path / MODEL_FILE, [tmp_path / "part"], Header(fps=10, times=[0, 0.12, 0.4]))
    assert Actor(tmp_path).frame_times() == pytest.approx([0, 0.12, 0.2, 0.3, 0.4])
    assert len(Actor(tmp_path).frame_times(20)) == 10


@pytest.mark.parametrize(
    ("header", "change", "message"),
    [
        ({"format_version": 3}, {}, "newer flex4d"),
        ({"times": [1, 0]}, {}, "must rise"),
        ({}, {"means": torch.zeros(3, 3)}, "do not fit together"),
        ({}, {"times": torch.full((400,), torch.nan)}, "not finite"),
    ],
)
def test_a_newer_or_inconsistent_actor_is_refused(tmp_path, header, change, message):
    metadata = {"flex4d": json.dumps({"fps": 10, "times": [0]} | header)}
    save_file(random_gaussians()._asdict() | change, tmp_path / MODEL_FILE, metadata)
    with pytest.raises(InputError, match=message):
        Actor(tmp_path)


def test_damage_gives_an_actor_or_a_clear_error(tmp_path):
    path, rng, read = save_actor(tmp_path, random_gaussians(5)).path, np.random.default_rng(0), 0
    whole = path.read_bytes()
    for _ in range(300):
        path.write_bytes(damaged(whole, rng))
        with contextlib.suppress(InputError):
            assert Actor(tmp_path).at(0.1).means.shape[1] == 3
            read += 1
    assert 0 < read < 300


def packed_actor(folder, *parts):
    for index, part in enumerate(parts):
        save_part(folder / str(index), part)
    paths = [folder / str(index) for index in range(len(parts))]
    write_packed_model(folder / MODEL_FILE, paths, Header(fps=10, times=[0, 0.4]))
    return Actor(folder)


@pytest.mark.parametrize(("degree", "start"), [(0, 0), (1, 0), (3, 900)])
def test_a_packed_model_is_half_the_size_and_draws_the_same_pictures(tmp_path, monkeypatch, degree, start):
    monkeypatch.setattr("flex4d.splats.model_writer._PACKED_BLOCK", 700)
    parts = [random_gaussians(count, degree, seed) for seed, count in enumerate((1, 1400, 900))]
    parts = [part._replace(times=part.times + start, means=part.means + start) for part in parts]
    actor, whole = packed_actor(tmp_path, *parts), concatenate(parts)
    assert (actor.count, actor.sh_degree, actor.format_version) == (2301, degree, 2)
    assert actor.path.stat().st_size < 0.55 * sum((tmp_path / name).stat().st_size for name in "012")
    camera = orbit_camera(20, 10, 3, np.add((0, 0, 0.9), start), width=96)
    for time in start + np.array([0.05, 0.33]):
        assert (rasterise(actor.at(time), camera) - rasterise(whole.pose(time), camera)).abs().mean() < 1.5 / 255


def test_damage_to_a_packed_model_gives_its_gaussians_or_a_clear_error(tmp_path):
    actor, rng, refused = packed_actor(tmp_path, random_gaussians(50)), np.random.default_rng(0), 0
    whole, means = actor.path.read_bytes(), actor.gaussians().means
    for _ in range(300):
        actor.path.write_bytes(damaged(whole, rng))
        try:
            assert torch.equal(Actor(tmp_path).gaussians().means, means)
        except InputError:
            refused += 1
    assert refused > 200
