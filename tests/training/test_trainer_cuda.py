"""The trainer on CUDA, against the same on the CPU."""

import os
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from accelerate.state import AcceleratorState
from diffusion_samples import make_job, run
from safetensors.torch import load_file

from flex4d.training.trainer import train

pytestmark = pytest.mark.cuda


@pytest.fixture
def trained(ball_subjects, tmp_path, monkeypatch):
    """Train into a folder, and return the checkpoint's weights as one vector."""

    def noise_from_the_cpu(*size, generator=None, device=None, **options):
        """Each kind of device has random numbers of its own."""
        if generator is not None:
            generator = torch.Generator().manual_seed(generator.initial_seed())
        return randn(*size, generator=generator, **options).to(device)

    def weights(name, config, device="cuda", stop_at=None):
        def progress(stage, done, total):
            if (stage, done) == ("Training", stop_at):
                raise KeyboardInterrupt

        try:
            train([ball_subjects], tmp_path / name, config, device=device, progress=progress)
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)  # it holds the device for the whole process
        stored = load_file(tmp_path / name / "transformer/diffusion_pytorch_model.safetensors")
        return torch.cat([stored[key].float().flatten() for key in sorted(stored)])

    randn = torch.randn
    monkeypatch.setattr(torch, "randn", noise_from_the_cpu)
    AcceleratorState._reset_state(reset_partial_state=True)
    return weights


def resumed(trained, name, config):
    with pytest.raises(KeyboardInterrupt):
        trained(name, config, stop_at=5)
    return trained(name, config)


def apart(ours, truth, start):
    """As a share of how far training moved the weights."""
    return float((ours - truth).norm() / (truth - start).norm())


def untrained(trained, config):
    return trained("start", config.changed({"learning_rate": 1e-12}))


def test_training_follows_the_cpu_and_resumes(trained, little_config):
    config = little_config
    start, truth, whole = untrained(trained, config), trained("cpu", config, "cpu"), trained("whole", config)
    gaps = apart(whole, truth, start), apart(resumed(trained, "parts", config), whole, start)
    assert gaps[0] < 0.3 and gaps[1] < 0.02, gaps


def test_wan_trains_through_its_autoencoder(trained, little_config, training_wan, tmp_path):
    stage = {"name": "3", "steps": 2, "size": 32, "layouts": [[2, 2]], "pictures": 4}
    spec = {"autoencoder": str(training_wan), "bands": [16, 8, 20, 42, 42], "head": "velocity"}
    config = little_config.changed({"spec": spec, "stages": [stage], "optimiser": "adamw", "cooldown": 0})
    assert trained("wan", config.model_copy(update={"architecture": None})).isfinite().all()
    stored = load_file(tmp_path / "wan/transformer/diffusion_pytorch_model.safetensors")
    assert stored["patch_embedding.weight"][:, 16:].abs().max() > 0
    assert run(tmp_path / "wan", make_job(tmp_path), steps=1)["t00"].shape == (2, 24, 24, 4)


def test_fsdp_on_one_gpu_follows_plain_training_and_resumes(trained, little_config, tmp_path):
    config = little_config.changed({"optimiser": "adamw", "sample_every": 3})
    start, truth = untrained(trained, config), trained("plain", config)
    launcher = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "ACCELERATE_USE_FSDP": "true", "FSDP_VERSION": "2"}
    launcher |= {
        "FSDP_AUTO_WRAP_POLICY": "TRANSFORMER_BASED_WRAP",
        "FSDP_TRANSFORMER_CLS_TO_WRAP": "WanTransformerBlock",
    }
    launcher |= {"FSDP_STATE_DICT_TYPE": "SHARDED_STATE_DICT", "FSDP_CPU_RAM_EFFICIENT_LOADING": "true"}
    dist.init_process_group("nccl", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        with patch.dict(os.environ, launcher):
            sharded = resumed(trained, "sharded", config)
    finally:
        dist.destroy_process_group()
    assert list(tmp_path.glob("sharded/training/state-*/fsdp-rank-0.pt"))
    assert apart(sharded, truth, start) < 0.1
