import numpy as np

from flex4d import generate
from flex4d.evaluation import score_picture
from flex4d.generation.diffusion import DiffusionGenerator
from flex4d.generation.diffusion.checkpoint import open_checkpoint
from flex4d.settings import DiffusionSettings
from flex4d.training.presets import PRESETS
from flex4d.training.synth import synth
from flex4d.views import open_views


def test_the_shipped_checkpoint_is_small_and_finished_its_preset():
    checkpoint, preset = open_checkpoint("tiny"), PRESETS["tiny"]
    assert checkpoint.spec == preset.spec.but(trained_steps=preset.steps)
    assert sum(path.stat().st_size for path in checkpoint.folder.rglob("*")) < 12e6


def test_the_shipped_checkpoint_beats_copying_the_reference(tmp_path):
    """Its weights are only right for the framing and encoding that they were trained with, so this pins both."""
    generator, gains = DiffusionGenerator(DiffusionSettings(checkpoint="tiny")), []
    for folder in synth(tmp_path / "people", subjects=3, frames=1, size=96, seed=700):
        truth = open_views(folder)
        reference, *targets = truth.labels
        made = generate(truth.select([reference]), tmp_path / folder.name, rig=folder, generator=generator)
        for label in targets:
            guesses = made.picture(label, 0), truth.picture(reference, 0)
            ours, copied = (score_picture(guess, truth.picture(label, 0))["psnr"] for guess in guesses)
            gains.append(ours - copied)
    assert np.mean(gains) > 1.5
