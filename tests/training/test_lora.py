"""Low-rank fine-tuning of a small model in Wan's layout."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusion_samples import TEXT_DIM, make_job, ring, run
from safetensors.torch import load_file, save_file

from flex4d.errors import InputError
from flex4d.generation.diffusion.checkpoint import from_wan, open_checkpoint, save_checkpoint
from flex4d.training import trainer
from flex4d.training.adapters import merged_weights
from flex4d.training.initial import initial_network
from flex4d.training.optimisers import trainable
from flex4d.training.presets import configure
from flex4d.training.trainer import train

RANK = 2
WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"


def lora_config(wan):
    stage = {"name": "3", "steps": 4, "size": 16, "layouts": [[2, 1]], "pictures": 2}
    changes = {"stages": [stage], "spec": {"text_length": 2, "fast_steps": 1}, "text_dropout": 1, "workers": 0}
    changes |= {"lora_rank": RANK, "learning_rate": 1e-2, "warmup": 0, "cooldown": 0}
    return configure("wan-1.3b-lora", wan=str(wan)).changed(changes | {"save_every": 2, "stored_as": "float32"})


def train_in_bfloat16(data, folder, config, **options):
    """As on a GPU, whether or not this CPU multiplies bfloat16 natively."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "inference_dtype", lambda device: torch.bfloat16)
        return train([data], folder, config, device="cpu", **options)


def interrupt(stage, done, total):
    if (stage, done) == ("Training", 3):
        raise KeyboardInterrupt


def state(folder):
    [path] = folder.glob("training/state-*/*")
    return torch.load(path)


@pytest.fixture(scope="module")
def adapted(ball_subjects, training_wan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    train_in_bfloat16(ball_subjects, folder, lora_config(training_wan))
    return folder


def test_the_matrices_move_by_a_low_rank_and_what_the_paper_adds_moves_in_full(adapted, training_wan):
    before, after = load_file(training_wan / WEIGHTS), load_file(adapted / WEIGHTS)
    assert after.keys() == before.keys()
    for key, weight in before.items():
        if key.startswith("condition_embedder") and weight.ndim == 2:
            assert torch.equal(after[key], weight.bfloat16().float())
        elif key.startswith("blocks.1") and weight.ndim == 2 and "attn2" not in key:
            assert torch.linalg.matrix_rank(after[key] - weight.bfloat16().float(), atol=1e-5) == RANK
    assert torch.linalg.matrix_rank(after["patch_embedding.weight"][:, 16:].flatten(1), atol=1e-5) > RANK
    for key in ("blocks.0.attn1.norm_q.weight", "blocks.0.attn1.to_k.bias"):
        assert not torch.equal(after[key], before[key])


def test_the_result_is_an_ordinary_checkpoint_and_the_state_holds_only_what_trains(adapted, tmp_path):
    spec = json.loads((adapted / "flex4d.json").read_text())
    assert (spec["version"], spec["name"], spec["trained_steps"]) == (1, "wan-1.3b", 4)
    assert run(adapted, make_job(tmp_path, targets=1, frames=1))["t00"].shape == (1, 24, 24, 4)
    saved = sum(weight.numel() for weight in state(adapted)[0].values())
    assert saved < 0.1 * open_checkpoint(adapted).outline.num_parameters()


def test_merged_weights_compute_what_the_adapters_do(training_wan, tmp_path):
    config = lora_config(training_wan)
    network = initial_network(config, None, torch.float32)
    generator = torch.Generator().manual_seed(0)
    noisy, clean = torch.randn(2, 1, 2, 1, 16, 2, 2, generator=generator)
    poses = np.array([[[camera.world_to_camera] for camera in ring(2).values()]])
    inputs = noisy, clean, torch.tensor([[[True], [False]]]), poses, torch.tensor([0.7]), torch.ones(1, 2, TEXT_DIM)
    with torch.no_grad():
        untouched = from_wan(str(training_wan), config.spec)(*inputs)
        torch.testing.assert_close(network(*inputs), untouched)
        for weight in trainable(network):
            weight += 0.1 * torch.randn(weight.shape, generator=generator)
        save_checkpoint(tmp_path, config.spec, network.transformer, merged_weights(network.transformer, torch.float32))
        torch.testing.assert_close(open_checkpoint(tmp_path).load()(*inputs), network(*inputs), atol=1e-4, rtol=0)


def test_a_run_resumes_to_the_same_bits_without_its_cache_but_only_on_the_same_wan(
    adapted, ball_subjects, training_wan, tmp_path
):
    wan = shutil.copytree(training_wan, tmp_path / "wan")
    config, folder = lora_config(wan), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train_in_bfloat16(ball_subjects, folder, config, progress=interrupt)
    save_file({key: 2 * weight for key, weight in load_file(training_wan / WEIGHTS).items()}, wan / WEIGHTS)
    with pytest.raises(InputError, match="differs in its starting checkpoint"):
        train_in_bfloat16(ball_subjects, folder, config)
    shutil.copy(training_wan / WEIGHTS, wan / WEIGHTS)
    shutil.rmtree(folder / "training/latents")
    assert train_in_bfloat16(ball_subjects, folder, config.changed({"latent_gigabytes": 0})).resumed_from == 2
    torch.testing.assert_close(state(folder)[0], state(adapted)[0], atol=0, rtol=0)
    assert (folder / WEIGHTS).read_bytes() == (adapted / WEIGHTS).read_bytes()


def test_the_preset_adapts_a_trained_checkpoint_too(adapted):
    config = configure("wan-1.3b-lora", checkpoint=adapted)
    assert config.lora_rank and [stage.name for stage in config.stages] == ["3"]


def test_adapters_on_random_weights_are_refused(ball_subjects, little_config, tmp_path):
    with pytest.raises(InputError, match="Give --checkpoint"):
        train([ball_subjects], tmp_path / "run", little_config.changed({"lora_rank": RANK}), device="cpu")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_adapters_learn_to_follow_the_cameras(tmp_path):
    experiment = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/lora_cameras.py"))["experiment"]
    scores = experiment(tmp_path, subjects=24, video_steps=100, steps=250, samples=16)
    loss = {key: row[0] for key, row in scores.items()}
    assert loss["before", "true"] == pytest.approx(loss["before", "shuffled"], rel=0.02)
    assert loss["after", "true"] < 0.8 * min(loss["after", "shuffled"], loss["before", "true"])
