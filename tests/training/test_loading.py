import gc
import hashlib
import pickle
import shutil
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from diffusion_samples import TEXT_DIM, serve_as_wan
from safetensors.torch import load_file, save_file
from torch.utils.data import DataLoader

from flex4d.errors import InputError
from flex4d.generation.diffusion.spec import WAN
from flex4d.runtime.progress import silent
from flex4d.training import subjects as subjects_module
from flex4d.training.clips import Clips, load_batches
from flex4d.training.embeddings import embed_captions
from flex4d.training.sequences import Sequences
from flex4d.training.subjects import data_digest, find_subjects
from flex4d.training.trainer import train
from flex4d.views import open_views

CPU = torch.device("cpu")


def clips_of(data, config, folder):
    embeddings = embed_captions("abcd", folder, config.spec, TEXT_DIM, CPU, silent)
    return Clips(find_subjects([data], config, silent), config, embeddings, 0)


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        for ours, theirs in zip(batch, other, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.slow
def test_spawned_workers_draw_the_same_batches(ball_subjects, little_config, tmp_path, monkeypatch):
    clips = clips_of(ball_subjects, little_config.changed({"cache_megabytes": 1}), tmp_path)
    size = len(pickle.dumps(clips))
    expected = [clips[step] for step in range(2, 6)]
    assert len(pickle.dumps(clips)) < size + 100  # the caches stay behind
    monkeypatch.setattr("flex4d.training.clips.DataLoader", partial(DataLoader, multiprocessing_context="spawn"))
    assert_same(load_batches(clips, range(2, 6), workers=1), expected)


def test_the_caches_do_not_change_the_batches(ball_subjects, little_config, tmp_path):
    kept = clips_of(ball_subjects, little_config.changed({"cache_megabytes": 1}), tmp_path)
    dropped = clips_of(ball_subjects, little_config.changed({"open_pictures": 0}), tmp_path)
    assert_same([dropped[step] for step in range(8)], [kept[step] for step in range(8)])


@pytest.mark.parametrize(("limit", "free_bytes"), [(2 * 6 * 4, 10**12), (None, 2 * 10**6)])
def test_only_the_most_recently_used_sequences_stay_open(ball_subjects, little_config, monkeypatch, limit, free_bytes):
    def watched(folder):
        views = open_views(folder)
        readers.append(weakref.ref(views.tracks["t00"].read))
        return views

    def still_open():
        gc.collect()
        return [reader() is not None for reader in readers]

    readers = []
    monkeypatch.setattr(subjects_module, "open_views", watched)
    subjects = find_subjects([ball_subjects] * 2, little_config, silent)
    assert still_open() == [False] * 4
    readers.clear()
    monkeypatch.setattr("flex4d.training.sequences.free_host_memory", lambda: free_bytes)
    sequences = Sequences(subjects, little_config.changed({"open_pictures": limit, "workers": 4}))
    for index in (0, 1, 0, 2, 0):
        sequences[index]
    assert still_open() == [True, False, True]


def test_a_sequence_that_changes_under_a_worker_is_a_plain_error(ball_subjects, little_config, tmp_path):
    data = shutil.copytree(ball_subjects / "subject 0", tmp_path / "data")
    clips = clips_of(data, little_config, tmp_path)
    source = data / "transforms.json"
    source.write_text(source.read_text().replace('"cx": 16.0', '"cx": 15.0'))
    with pytest.raises(InputError, match="changed during training") as caught:
        list(load_batches(clips, range(1), workers=1))
    assert "Traceback" not in str(caught.value)


def test_the_digest_of_the_data_is_the_one_that_saved_runs_hold(ball_subjects, little_config):
    expected = hashlib.sha256()
    for name, first, rest in (("subject 0", "a", "c"), ("subject 1", "b", "d")):
        expected.update(f"('{name}', 4, [(range(0, 1), '{first}'), (range(1, 4), '{rest}')])".encode())
        for cameras in open_views(ball_subjects / name).cameras.values():
            expected.update(cameras[0].numbers.tobytes())
    assert data_digest(find_subjects([ball_subjects], little_config, silent)) == expected.hexdigest()


def test_embeddings_follow_the_encoders_weights(training_wan, little_config, tmp_path):
    wan = shutil.copytree(training_wan, tmp_path / "wan")
    embed = partial(embed_captions, ["a"], tmp_path, little_config.spec.but(text_encoder=str(wan)), TEXT_DIM, CPU)
    before = embed(silent).get("a")
    weights = {key: value.clone() for key, value in load_file(wan / "text_encoder/model.safetensors").items()}
    weights["encoder.final_layer_norm.weight"] *= 2
    save_file(weights, wan / "text_encoder/model.safetensors", {"format": "pt"})
    torch.testing.assert_close(embed(silent).get("a"), 2 * before)


@pytest.mark.parametrize(("steps", "dropout", "captioned"), [(1, 0.1, False), (1, 1, True), (0, 0.1, True)])
def test_training_that_reads_no_caption_fetches_no_text_encoder(
    ball_subjects, training_wan, little_config, tmp_path, monkeypatch, steps, dropout, captioned
):
    fetched = serve_as_wan(training_wan, tmp_path / "commit", monkeypatch)
    data = shutil.copytree(ball_subjects / "subject 0", tmp_path / "data")
    if not captioned:
        (data / "captions.json").unlink()
    spec = {"autoencoder": WAN, "text_encoder": WAN, "bands": [16, 8, 20, 42, 42]}
    stage = {"name": "1", "steps": steps, "size": 16, "layouts": [[2, 1]], "pictures": 2}
    config = little_config.changed({"spec": spec, "architecture": None, "stages": [stage], "text_dropout": dropout})
    train([data], tmp_path / "run", config.changed({"optimiser": "adamw"}), device="cpu")
    assert fetched == {"transformer", "vae"}
