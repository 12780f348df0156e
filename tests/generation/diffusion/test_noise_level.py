"""Sampling that starts from the proxy's views."""

import json
from dataclasses import replace

import numpy as np
import pytest
from diffusion_samples import difference, make_job, picture_of_balls, random_checkpoint, run

from flex4d import generate
from flex4d.cli.summary import _origin_lines
from flex4d.errors import InputError
from flex4d.generation.diffusion import DiffusionGenerator
from flex4d.generation.diffusion.checkpoint import SPEC_FILE
from flex4d.generation.diffusion.network import MultiViewNetwork
from flex4d.generation.proxy import ProxyGenerator
from flex4d.generation.stage import pick_generator
from flex4d.settings import DiffusionSettings
from flex4d.storage.records import AVATAR_FOLDER


@pytest.fixture
def proxy_runs(monkeypatch):
    """The proxy draws the true scene, with a colour for each frame, and leaves an avatar as the real one does."""
    runs = []

    def draw_truth(self, job, out, progress):
        runs.append(job)
        for label, cameras in job.targets.items():
            for frame, camera in enumerate(cameras):
                out.write(label, frame, picture_of_balls(camera, frame, tint=25 * frame))
        (out.folder / AVATAR_FOLDER).mkdir()
        (out.folder / AVATAR_FOLDER / "avatar.safetensors").touch()
        out.notes.append("No legs.")
        return "fitted body"

    monkeypatch.setattr(ProxyGenerator, "generate", draw_truth)
    return runs


def generator_of(checkpoint, **settings):
    return DiffusionGenerator(DiffusionSettings(checkpoint=str(checkpoint), **settings))


@pytest.mark.parametrize(("sampler", "level"), [("fast", 0), ("fast", 0.02), ("paper", 0.02)])
def test_each_picture_starts_from_its_own_camera_and_frame(tmp_path, monkeypatch, proxy_runs, sampler, level):
    monkeypatch.setattr(MultiViewNetwork, "forward", lambda self, noisy, *inputs: 0 * noisy)
    checkpoint = random_checkpoint(tmp_path / "checkpoint", size=32)
    job = make_job(tmp_path, targets=9, frames=6, size=32)
    made = run(checkpoint, job, sampler=sampler, noise_level=level, steps=2)
    for label, cameras in job.targets.items():
        for frame, camera in enumerate(cameras):
            truth = picture_of_balls(camera, frame, tint=25 * frame).astype(int)
            assert difference({label: truth}, {label: made[label][frame]}) < 4
            assert made[label][frame, 20, 16, 1] == pytest.approx(truth[20, 16, 1], abs=10)


def test_level_one_needs_no_proxy(checkpoint, tmp_path, proxy_runs):
    usual = run(checkpoint, make_job(tmp_path / "usual"))
    assert difference(usual, run(checkpoint, make_job(tmp_path / "one"), noise_level=1)) == 0
    assert not proxy_runs


def test_an_interrupted_run_keeps_the_proxys_views(checkpoint, tmp_path, proxy_runs):
    def interrupt(stage, done, total):
        if stage == "Generating" and done == 3:
            raise KeyboardInterrupt

    whole = run(checkpoint, make_job(tmp_path / "whole", frames=6), noise_level=0.5)
    job = make_job(tmp_path / "broken", frames=6)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint, job, interrupt, noise_level=0.5)
    assert difference(whole, run(checkpoint, job, noise_level=0.5)) == 0
    assert len(proxy_runs) == 2


def test_the_views_credit_the_proxy_and_keep_no_avatar(checkpoint, tmp_path, proxy_runs):
    references = make_job(tmp_path, references=2, frames=1).references
    references = replace(references, origin=references.origin.but(subject="ball"))
    rig = tmp_path / "rig.json"
    rig.write_text(json.dumps({"rings": [{"count": 3}], "size": 24}))

    def generated(level):
        generator = generator_of(checkpoint, noise_level=level)
        return generate(references, tmp_path / "views", rig=rig, generator=generator, overwrite=True)

    views = generated(0.5)
    summary = "\n".join(_origin_lines(views.origin, ()))
    assert "begun as the proxy's views of its fitted body, then from noise level 0.5" in summary
    assert "No legs." in summary
    assert views.avatar_folder is None
    assert not list(tmp_path.rglob("avatar.safetensors"))
    assert "the model took no step" in generated(0).origin.method
    assert "proxy" not in generated(1).origin.method


def test_a_checkpoint_gives_the_default(checkpoint, tmp_path):
    assert "noise_level" not in json.loads((checkpoint / SPEC_FILE).read_text())
    assert generator_of(checkpoint).sampling.noise_level == 1
    own = random_checkpoint(tmp_path, noise_level=0.6)
    assert generator_of(own).sampling.noise_level == 0.6
    assert generator_of(own, noise_level=0).sampling.noise_level == 0
    assert generator_of(own, keep_background=True).sampling.noise_level == 1


def test_the_key_covers_the_level(checkpoint, tmp_path):
    generators = [generator_of(checkpoint, noise_level=level) for level in (None, 0, 0.5)]
    generators.append(generator_of(random_checkpoint(tmp_path, noise_level=0.6)))
    assert len(set(map(repr, generators))) == 4


@pytest.mark.parametrize(
    "settings",
    [
        {"noise_level": -0.1},
        {"noise_level": 1.1},
        {"noise_level": np.nan},
        {"noise_level": 0.5, "keep_background": True},
        {"noise_level": 0, "checkpoint": None},
    ],
)
def test_impossible_levels_are_refused(checkpoint, settings):
    with pytest.raises(InputError, match="--noise-level"):
        pick_generator(None, DiffusionSettings(**{"checkpoint": str(checkpoint)} | settings))
