import pytest
import torch
from diffusion_samples import TEXT_DIM

from flex4d.generation.diffusion.codecs import load_codec
from flex4d.generation.diffusion.spec import Spec
from flex4d.runtime.progress import silent
from flex4d.training.clips import Clips
from flex4d.training.embeddings import Embeddings
from flex4d.training.latents import LatentCache
from flex4d.training.subjects import find_subjects

CPU = torch.device("cpu")
PICTURES = torch.randint(256, (4, 16, 16, 4), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


class Counting:
    """Wan's codec, which counts the pictures that it encodes."""

    has_alpha = False

    def __init__(self, wan):
        self.codec = load_codec(Spec(autoencoder=str(wan)), CPU)
        self.count = 0

    def encode(self, pictures):
        self.count += len(pictures)
        return self.codec.encode(pictures)


@pytest.fixture
def codec(training_wan):
    return Counting(training_wan)


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_a_later_run_finds_the_same_latents_and_repairs_what_was_cut_short(codec, training_wan, tmp_path):
    first = LatentCache(codec, str(training_wan), tmp_path, 1e6, CPU).encode(PICTURES)
    torch.testing.assert_close(first, codec.codec.encode(PICTURES))
    stored = files(tmp_path)
    stored[0].write_bytes(stored[0].read_bytes()[:-9])
    stored[1].with_name(".partial-1-1.safetensors").touch()
    later = LatentCache(codec, str(training_wan), tmp_path, 1e6, CPU)
    assert torch.equal(later.encode(PICTURES[[3, 2, 1, 0, 0]]), first[[3, 2, 1, 0, 0]])
    assert (codec.count, files(tmp_path)) == (4 + 1, stored)


def test_the_bound_holds_over_several_runs(codec, training_wan, tmp_path):
    for pictures in (PICTURES, ~PICTURES):
        latents = LatentCache(codec, str(training_wan), tmp_path, 900, CPU).encode(pictures)
        torch.testing.assert_close(latents, codec.codec.encode(pictures))
        assert 450 < sum(path.stat().st_size for path in files(tmp_path)) <= 900


def test_another_autoencoder_replaces_the_latents(codec, training_wan, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    for autoencoder in (training_wan, other):
        LatentCache(codec, str(autoencoder), tmp_path / "cache", 1e6, CPU).encode(PICTURES)
    assert (codec.count, len(files(tmp_path / "cache"))) == (8, 4)


@pytest.mark.parametrize("cached", [True, False])
def test_pictures_recur_only_in_the_framing_for_the_cache(ball_subjects, little_config, cached):
    """The sequence has 6 cameras × 4 frames, each with or without its background, and mirrored or not."""
    stage = {"name": "x", "steps": 1, "size": 32, "layouts": [[3, 2]], "pictures": 6 * 50}
    changes = {"stages": [stage], "mirror": True, "text_dropout": 1, "cache_megabytes": 1}
    config = little_config.changed(
        changes | {"spec": {"autoencoder": "unused", "fill": [1, 1]}, "cache_latents": cached}
    )
    subjects = find_subjects([ball_subjects / "subject 0"], config, silent)
    batch = Clips(subjects, config, Embeddings(ball_subjects, config.spec, TEXT_DIM, ""), 0)[0]
    distinct = len({picture.numpy().tobytes() for picture in batch.pictures.flatten(0, 2)})
    assert (6 * 4 * 3 < distinct <= 6 * 4 * 4) == cached
