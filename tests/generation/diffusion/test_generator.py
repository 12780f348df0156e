import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusion_samples import difference, make_job, picture_of_balls, run
from scipy.spatial.transform import Rotation

from flex4d.cameras import orbit_camera
from flex4d.errors import InputError
from flex4d.generation.diffusion import DiffusionGenerator
from flex4d.generation.diffusion.network import MultiViewNetwork
from flex4d.settings import DiffusionSettings
from flex4d.views import Origin

SAMPLERS = pytest.mark.parametrize("sampler", ["fast", "paper"])


@pytest.fixture
def passes(monkeypatch):
    """The (clean, known) of every pass of the network."""
    seen, forward = [], MultiViewNetwork.forward

    def spy(self, noisy, clean, known, *rest):
        seen.append((clean[0].clone(), known[0].clone()))
        return forward(self, noisy, clean, known, *rest)

    monkeypatch.setattr(MultiViewNetwork, "forward", spy)
    return seen


def in_another_world(job, scale):
    turn, shift = Rotation.from_rotvec([0.9, -1.7, 0.4]).as_matrix(), np.array([40, -7, 3])

    def moved(camera):
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = turn @ camera.camera_to_world[:3, :3], scale * turn @ camera.position + shift
        return replace(camera, camera_to_world=pose)

    tracks = {label: replace(t, cameras=list(map(moved, t.cameras))) for label, t in job.references.tracks.items()}
    return replace(
        job,
        references=replace(job.references, tracks=tracks),
        targets={label: list(map(moved, cameras)) for label, cameras in job.targets.items()},
        centres=scale * job.centres @ turn.T + shift,
        reach=scale * job.reach,
    )


@SAMPLERS
def test_the_world_does_not_matter_but_each_camera_does(checkpoint, tmp_path, float32, sampler):
    def generated(name, change):
        job = change(make_job(tmp_path / name, targets=12, references=2, frames=4))
        return run(checkpoint, job, sampler=sampler, steps=2)

    def one_camera_raised(job):
        return replace(job, targets=job.targets | {"t00": [orbit_camera(20, 12, 3, width=24)] * 4})

    usual = generated("usual", lambda job: job)
    for scale in (1, 0.01, 250):
        assert difference(usual, generated(f"x{scale}", lambda job, s=scale: in_another_world(job, s))) < 0.02
    raised = generated("raised", one_camera_raised)
    assert difference({"t00": usual["t00"]}, raised) > 0.2


@SAMPLERS
def test_listing_cameras_in_another_order_only_reorders_the_output(checkpoint, tmp_path, sampler):
    job, other = (make_job(tmp_path / name, targets=12, references=3, frames=4) for name in "ab")
    labels = list(job.targets)
    renamed = dict(zip(np.random.default_rng(0).permutation(labels), labels, strict=True))
    other = replace(
        other,
        targets={new: job.targets[old] for old, new in renamed.items()},
        references=job.references.select(job.references.labels[::-1]),
    )
    first, second = (run(checkpoint, j, sampler=sampler, steps=2) for j in (job, other))
    assert all(np.array_equal(first[old], second[new]) for old, new in renamed.items())
    assert difference({"t00": first["t00"]}, {"t00": first["t01"]}) > 5


@pytest.mark.parametrize(
    ("frames", "chunk", "overlap"),
    [(1, 4, 1), (3, 4, 1), (4, 4, 1), (5, 4, 1), (6, 4, 3), (2, 4, 3), (5, 2, 0), (3, 1, None)],
)
def test_every_frame_comes_from_its_own_reference_frame(checkpoint, tmp_path, monkeypatch, frames, chunk, overlap):
    def towards_the_reference(self, noisy, clean, known, poses, sigma, text):
        return (noisy - clean[:, :1]) / sigma

    monkeypatch.setattr(MultiViewNetwork, "forward", towards_the_reference)
    job = make_job(tmp_path, frames=frames, targets=9)
    track = replace(job.references.tracks["r00"], read=lambda i: np.full((24, 24, 4), (40 * i, 0, 0, 255), np.uint8))
    job = replace(job, references=replace(job.references, tracks={"r00": track}))
    for pictures in run(checkpoint, job, chunk=chunk, overlap=overlap).values():
        np.testing.assert_allclose(pictures[:, 12, 12, 0], 40 * np.arange(frames), atol=1)
    assert len(list((tmp_path / "out").rglob("*.png"))) == 9 * frames


@pytest.mark.parametrize(("chunk", "count"), [(4, 14), (16, 3)])
def test_a_42_frame_rollout_feeds_its_history_back(checkpoint, tmp_path, passes, monkeypatch, chunk, count):
    from flex4d.generation.diffusion import rollout

    made, denoise = [], rollout.denoise
    monkeypatch.setattr(rollout, "denoise", lambda *inputs: made.append(denoise(*inputs)) or made[-1])
    run(checkpoint, make_job(tmp_path, frames=42), sampler="paper", steps=1, chunk=chunk)
    assert len(passes) == count
    assert not passes[0][1][1:].any()
    for before, (clean, known) in zip(made, passes[1:], strict=False):
        assert known[0].all() and known[1:, 0].all() and not known[1:, 1:].any()
        assert torch.equal(clean[1:, 0], before[1:, -1])


def test_later_groups_are_given_what_the_anchor_pass_made(checkpoint, tmp_path, passes):
    run(checkpoint, make_job(tmp_path, targets=12, frames=4), steps=1)
    assert [known.all(dim=1).tolist() for _, known in passes] == [[True] + [False] * 7, [True] * 3 + [False] * 5]
    assert passes[1][0][1:3].flatten(1).std(dim=1).min() > 0.1


def test_an_interrupted_run_goes_on_from_the_last_whole_chunk(checkpoint, tmp_path, passes):
    def interrupt(stage, done, total):
        if stage == "Generating" and done == 5:
            raise KeyboardInterrupt

    whole = run(checkpoint, make_job(tmp_path / "whole", frames=10))
    job = make_job(tmp_path / "broken", frames=10)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint, job, interrupt)
    passes.clear()
    assert difference(whole, run(checkpoint, job)) == 0
    assert len(passes) == 2


def test_the_seed_changes_the_pictures(checkpoint, tmp_path):
    assert difference(*(run(checkpoint, make_job(tmp_path / str(seed), seed=seed)) for seed in (0, 1))) > 5


def test_the_background_reaches_the_model_only_when_kept(checkpoint, tmp_path, passes):
    matted = run(checkpoint, make_job(tmp_path / "a"))
    corner = passes[0][0][0, 0, ::4, 0, 0]
    assert corner.tolist() == [0, 0, 0, -1]
    assert matted["t00"][..., 3].min() == 0
    passes.clear()
    job = make_job(tmp_path / "b")
    assert run(checkpoint, job, keep_background=True)["t00"][..., 3].min() == 255
    backdrop = picture_of_balls(job.references.camera("r00", 0))[0, 0, :3]
    np.testing.assert_allclose(passes[0][0][0, 0, :12:4, 0, 0], backdrop / 127.5 - 1, atol=0.01)


def test_fifteen_references_work_and_sixteen_are_refused(checkpoint, tmp_path):
    assert len(run(checkpoint, make_job(tmp_path / "a", references=15, targets=50, frames=1), steps=1)) == 50
    with pytest.raises(InputError, match="at most 15"):
        run(checkpoint, make_job(tmp_path / "b", references=16))


def test_a_job_too_large_is_refused_with_settings_that_fit(checkpoint, tmp_path, monkeypatch, passes):
    monkeypatch.setattr("flex4d.generation.diffusion.generator.free_memory", lambda device: 6_000_000)
    with pytest.raises(InputError, match="would fit") as refusal:
        run(checkpoint, make_job(tmp_path, targets=24, frames=8), sampler="paper", chunk=8)
    assert not passes
    remedies = re.findall(r"--sampler (\w+) --chunk (\d+) --overlap (\d+)", str(refusal.value))
    assert [sampler for sampler, _, _ in remedies] == ["paper", "fast"]
    for sampler, chunk, overlap in remedies:
        job = make_job(tmp_path / sampler, targets=24, frames=8)
        run(checkpoint, job, sampler=sampler, chunk=int(chunk), overlap=int(overlap), steps=1)


def test_groups_shrink_to_the_free_memory(checkpoint, monkeypatch):
    generator, sizes = DiffusionGenerator(DiffusionSettings(checkpoint=str(checkpoint))), []
    for free in (10**9, 3_200_000):
        monkeypatch.setattr("flex4d.generation.diffusion.generator.free_memory", lambda device, free=free: free)
        sizes.append(generator.check(1, 24, 8, torch.device("cpu")))
    assert sizes[0] == 8 > sizes[1] >= 3


@pytest.mark.parametrize("noise_level", [1, pytest.param(0.5, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_two_processes_make_the_same_pictures_as_one(checkpoint, tmp_path, noise_level):
    script = tmp_path / "rank.py"
    script.write_text(
        f"""
import os, sys
from dataclasses import replace
from pathlib import Path
os.environ["WORLD_SIZE"] = "2"
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import torch.distributed as dist
from diffusion_samples import *
from flex4d.views import Origin
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method={(tmp_path / "store").as_uri()!r}, rank=rank, world_size=2)
job = make_job(Path({str(tmp_path)!r}, str(rank)), targets=22, frames=5)
job = replace(job, references=replace(job.references, origin=Origin(subject="ball")))
out, totals = ViewsWriter(job.scratch.parent / "out", job.targets, job.references.times, 15), []
generator = DiffusionGenerator(DiffusionSettings(checkpoint={str(checkpoint)!r}, noise_level={noise_level}))
generator.generate(job, out, lambda stage, done, total: totals.append(total))
print(totals[-1])
dist.destroy_process_group()
"""
    )
    ranks = [subprocess.Popen([sys.executable, script, rank], stdout=subprocess.PIPE) for rank in "01"]
    try:
        steps = [int(rank.communicate(timeout=240)[0].split()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert steps == [2 * 3 * 2, 2 * 2 * 2]  # chunks × groups × solver steps, where one process takes 4 groups
    job = make_job(tmp_path / "alone", targets=22, frames=5)
    job = replace(job, references=replace(job.references, origin=Origin(subject="ball")))  # so no body is looked for
    alone = run(checkpoint, job, noise_level=noise_level)
    shared = run(checkpoint, make_job(tmp_path / "0", targets=22, frames=5), never_called, noise_level=noise_level)
    assert difference(alone, shared) == 0
    assert [path.name for path in (tmp_path / "1").rglob("*")] == ["scratch"]


def never_called(stage, done, total):
    raise AssertionError("the run should have been finished")


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(checkpoint, tmp_path):
    on_cuda = run(checkpoint, replace(make_job(tmp_path / "cuda", frames=5), device=torch.device("cuda")))
    assert difference(on_cuda, run(checkpoint, make_job(tmp_path / "cpu", frames=5))) < 3
