import shutil

import pytest
import torch
from diffusion_samples import TEXT_DIM, make_job, run, serve_as_wan
from safetensors.torch import load_file

from flex4d.errors import InputError
from flex4d.generation.diffusion import DiffusionGenerator, text
from flex4d.generation.diffusion.checkpoint import from_wan, save_checkpoint
from flex4d.generation.diffusion.spec import WAN, Spec
from flex4d.settings import DiffusionSettings

CPU, GPU = torch.device("cpu"), torch.device("cuda")


def converted(source, folder):
    spec = Spec(autoencoder=str(source), text_encoder=str(source), size=32, text_length=12, trained_steps=1)
    transformer = from_wan(str(source), spec).transformer
    save_checkpoint(folder, spec, transformer, transformer.state_dict())
    return folder


def key(checkpoint, **settings):
    return repr(DiffusionGenerator(DiffusionSettings(checkpoint=str(checkpoint), **settings)))


def test_wans_text_encoder_is_fetched_for_a_prompt_alone(wan, tmp_path, monkeypatch):
    fetched = serve_as_wan(wan, tmp_path / "commit", monkeypatch)
    model = converted(WAN, tmp_path / "model")
    key(model, prompt="a coat")
    assert fetched == {"transformer"}
    run(model, make_job(tmp_path / "plain", frames=1), steps=1, prompt=" ")
    assert fetched == {"transformer", "vae"}
    run(model, make_job(tmp_path / "prompted", frames=1), steps=1, prompt="a coat")
    assert fetched == {"transformer", "vae", "text_encoder"}


def test_an_encoder_that_fits_only_in_bfloat16_is_refused_in_float32_before_its_download(wan, tmp_path, monkeypatch):
    fetched = serve_as_wan(wan, tmp_path / "commit", monkeypatch)
    parameters = sum(value.numel() for value in load_file(wan / "text_encoder/model.safetensors").values())
    monkeypatch.setattr(text, "free_memory", lambda device: 3 * parameters)
    monkeypatch.setattr(text, "inference_dtype", lambda device: torch.float32)
    with pytest.raises(InputError, match="leave out --prompt"):
        list(text.embed_texts(["a"], Spec(), TEXT_DIM, CPU))
    assert not fetched
    monkeypatch.setattr(text, "inference_dtype", lambda device: torch.bfloat16)
    [embedding] = text.embed_texts(["a"], Spec(), TEXT_DIM, CPU)
    assert embedding.dtype == torch.bfloat16


@pytest.mark.parametrize(("dtype", "expected"), [(torch.bfloat16, GPU), (torch.float32, CPU)])
def test_a_16_gb_card_takes_umt5_xxl_in_bfloat16_alone(dtype, expected, monkeypatch):
    monkeypatch.setattr(text, "free_memory", lambda device: 15e9 if device == GPU else 60e9)
    monkeypatch.setattr(text, "inference_dtype", lambda device: dtype)
    assert text._device_with_room(WAN, 5_680_000_000, GPU) == expected


def test_a_copy_of_wan_without_its_text_encoder_says_so(wan, tmp_path):
    copy = shutil.copytree(wan, tmp_path / "wan", ignore=shutil.ignore_patterns("text_encoder"))
    with pytest.raises(InputError, match="no text_encoder folder"):
        list(text.embed_texts(["a"], Spec(text_encoder=str(copy)), TEXT_DIM, CPU))


@pytest.mark.parametrize("changed", ["wan/vae/*.safetensors", "wan/text_encoder/*.safetensors", "model/*/config.json"])
def test_the_cache_key_follows_every_model_that_makes_the_pictures(wan, tmp_path, changed):
    model = converted(shutil.copytree(wan, tmp_path / "wan"), tmp_path / "model")
    before = key(model, prompt="a coat")
    assert key(model, prompt="a coat") == before
    [path] = tmp_path.glob(changed)
    content = path.read_bytes()
    path.write_bytes(content.replace(b"1e-06", b"1e-03") if path.suffix == ".json" else content[:-4] + b"\0\0\0\1")
    assert key(model, prompt="a coat") != before
