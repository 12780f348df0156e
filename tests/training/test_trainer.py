import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from diffusers import WanTransformer3DModel
from diffusion_samples import make_job, picture_of_balls, run
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from flex4d.cli import app
from flex4d.errors import InputError
from flex4d.generation.diffusion.checkpoint import open_checkpoint
from flex4d.generation.diffusion.codecs import PixelCodec
from flex4d.training.clips import Batch
from flex4d.training.optimisers import WeightEMA
from flex4d.training.trainer import flow_loss, train


def weights(folder):
    """The float32 weights in the trainer's state, and the averaged ones in the checkpoint."""
    [state] = folder.glob("training/state-*/model.safetensors")
    return load_file(state), load_file(folder / "transformer/diffusion_pytorch_model.safetensors")


def events(folder):
    return EventAccumulator(str(folder / "training/logs")).Reload()


@pytest.fixture(scope="module")
def trained(ball_subjects, little_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train([ball_subjects], folder, little_config, device="cpu")
    return folder


def test_the_loss_is_zero_for_wans_velocity_at_shifted_logit_normal_times(little_config):
    pictures = torch.randint(0, 255, (4000, 2, 1, 2, 2, 4), dtype=torch.uint8)
    batch, sigmas = Batch(pictures, torch.zeros(4000, 2, 1, dtype=torch.bool), None, torch.zeros(1), 0), []

    def true_velocity(noisy, clean, known, poses, sigma, text):
        sigmas.append(sigma)
        return (noisy - clean) / sigma.view(-1, 1, 1, 1, 1, 1)

    assert flow_loss(true_velocity, PixelCodec(torch.device("cpu")), batch, little_config) < 1e-9
    unshifted = (sigmas[0] / (3 - 2 * sigmas[0])).logit()
    np.testing.assert_allclose([unshifted.mean(), unshifted.std()], [0, 1], atol=0.05)


def test_training_teaches_the_model_to_draw_its_subject(ball_subjects, little_config, tmp_path):
    stage = {"name": "2", "steps": 120, "size": 16, "layouts": [[3, 1]], "pictures": 12, "background_drop": 1}
    changes = {"stages": [stage], "save_every": 999, "cache_megabytes": 9, "cooldown": 60}
    changes |= {"learning_rate": 0.01, "spec": {"shift": 20, "fill": [1, 1]}, "architecture": {"patch": 8, "layers": 2}}
    config = little_config.changed(changes | {"gradient_checkpointing": False})
    train([ball_subjects], tmp_path / "model", config, device="cpu")
    job = make_job(tmp_path, frames=1)
    made = np.array([pictures[0, ..., 3] > 127 for pictures in run(tmp_path / "model", job).values()])
    true = np.array([picture_of_balls(cameras[0])[..., 3] > 127 for cameras in job.targets.values()])
    assert (made & true).sum() / (made | true).sum() > 0.45  # an untrained model scores under 0.2


def test_a_run_leaves_a_checkpoint_curves_and_samples(trained):
    spec = open_checkpoint(trained).spec
    assert (spec.trained_steps, spec.size) == (8, 16)
    log = events(trained)
    assert [[point.step for point in log.Scalars(f"loss/stage {name}")] for name in "13"] == [
        [1, 2, 3],
        [4, 5, 6, 7, 8],
    ]
    [grid] = log.Images("truth above, generated below")
    assert (grid.width, grid.height) == (4 * 16, 2 * 16)
    current, averaged = weights(trained)
    assert not torch.equal(current["transformer.proj_out.weight"], averaged["proj_out.weight"])


def test_an_interrupted_run_resumes_to_the_same_bits(ball_subjects, little_config, trained, tmp_path, monkeypatch):
    def interrupt(stage, done, total):
        if (stage, done) == ("Training", 5):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train([ball_subjects], tmp_path, little_config, device="cpu", progress=interrupt)
    monkeypatch.setattr("flex4d.training.embeddings.embed_texts", None)  # the embeddings are cached
    resumed = little_config.changed({"gradient_checkpointing": False, "workers": 1})
    assert train([ball_subjects], tmp_path, resumed, device="cpu").resumed_from == 4
    torch.testing.assert_close(weights(tmp_path), weights(trained), atol=0, rtol=0)


def test_another_run_or_a_foreign_folder_is_never_overwritten(ball_subjects, little_config, trained, tmp_path):
    before = weights(trained)
    with pytest.raises(InputError, match="differs in its settings"):
        train([ball_subjects], trained, little_config.changed({"seed": 1}), device="cpu")
    with pytest.raises(InputError, match="differs in its data"):
        train([ball_subjects / "subject 0"], trained, little_config, device="cpu")
    torch.testing.assert_close(weights(trained), before, atol=0, rtol=0)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="something other than a training run"):
        train([ball_subjects], tmp_path, little_config, device="cpu")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_average_follows_the_weights_and_swaps_back():
    weight = torch.zeros(1)
    average = WeightEMA([weight], 0.5)
    for _ in range(20):
        average.step()
    weight += 8
    average.step(), average.step()
    with average.applied():
        assert weight.item() == 6
    assert weight.item() == 8


def command(*arguments):
    result = CliRunner().invoke(app, ["train", *map(str, arguments), "--device", "cpu"], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_wan_is_converted_trained_and_fine_tuned_from_the_command_line(ball_subjects, training_wan, tmp_path):
    stage = {"name": "3", "steps": 2, "size": 32, "layouts": [[2, 2]], "pictures": 4}
    changes = {"stages": [stage], "workers": 0, "spec": {"text_length": 4}, "warmup": 0, "learning_rate": 1e-3}
    (tmp_path / "config.json").write_text(json.dumps(changes))
    common = ball_subjects, "--config", tmp_path / "config.json", "--out"
    command(*common, tmp_path / "converted", "--preset", "wan-1.3b", "--wan", training_wan, "--steps", 0)
    with pytest.raises(InputError, match="not been trained"):
        run(tmp_path / "converted", make_job(tmp_path))
    assert "Trained 2 steps on 2 sequences" in command(*common, tmp_path / "a", "--checkpoint", tmp_path / "converted")
    command(*common, tmp_path / "b", "--checkpoint", tmp_path / "a", "--steps", 1)
    assert open_checkpoint(tmp_path / "b").spec.trained_steps == 3

    stock = WanTransformer3DModel.from_pretrained(training_wan, subfolder="transformer").patch_embedding.weight
    converted = open_checkpoint(tmp_path / "converted").load().transformer.patch_embedding.weight
    assert torch.equal(converted[:, :16], stock)
    kept, added = weights(tmp_path / "b")[1]["patch_embedding.weight"].float().split([16, 20], dim=1)
    assert (kept - stock).abs().max() < 0.01 and added.abs().max() > 0
    assert run(tmp_path / "b", make_job(tmp_path), steps=1)["t00"].shape == (2, 24, 24, 4)


@pytest.mark.slow
def test_two_processes_average_their_gradients(ball_subjects, little_config, tmp_path, monkeypatch):
    """They must end where one process does that is given both of their batches."""
    config = little_config.changed({"optimiser": "adamw", "mixed_precision": False})
    (tmp_path / "config.json").write_text(config.model_dump_json())
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    options = ["--preset", "tiny", "--config", tmp_path / "config.json", "--out", tmp_path / "two", "--device", "cpu"]
    done = subprocess.run(
        [*launch, "--local-addr", "127.0.0.1", "-m", "flex4d", "train", ball_subjects, *options],
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Trained 8 steps") == 1

    from flex4d.training import trainer

    class Both(trainer.Clips):
        def __getitem__(self, step):
            self.rank = 1
            others.append(super().__getitem__(step))
            self.rank = 0
            return super().__getitem__(step)

    def mean_loss(network, codec, batch, config):
        return sum(flow_loss(network, codec, one, config) for one in (batch, others.pop())) / 2

    others = []
    monkeypatch.setattr(trainer, "Clips", Both)
    monkeypatch.setattr(trainer, "flow_loss", mean_loss)
    train([ball_subjects], tmp_path / "one", config, device="cpu")
    torch.testing.assert_close(weights(tmp_path / "two")[0], weights(tmp_path / "one")[0], atol=2e-4, rtol=0)
