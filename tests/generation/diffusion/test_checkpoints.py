import gc
import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from diffusers import WanPipeline, WanTransformer3DModel
from diffusion_samples import TEXT_DIM, difference, make_job, random_checkpoint, run
from transformers import UMT5EncoderModel

from flex4d.errors import InputError
from flex4d.generation.diffusion import DiffusionGenerator, compiling
from flex4d.generation.diffusion.checkpoint import check_match, from_wan, open_checkpoint, save_checkpoint, widen_input
from flex4d.generation.diffusion.codecs import PixelCodec, load_codec
from flex4d.generation.diffusion.network import MultiViewNetwork
from flex4d.generation.diffusion.spec import Spec
from flex4d.generation.diffusion.text import embed_texts, padded
from flex4d.settings import DiffusionSettings

CPU = torch.device("cpu")


@pytest.fixture
def spec(wan):
    return Spec(autoencoder=str(wan), text_encoder=str(wan), size=32, text_length=12, trained_steps=1)


def test_conversion_keeps_every_weight_and_adds_only_zeros(wan, spec):
    stock = WanTransformer3DModel.from_pretrained(wan, subfolder="transformer").state_dict()
    ours = from_wan(str(wan), spec).transformer.state_dict()
    kept, added = ours["patch_embedding.weight"].split([16, 20], dim=1)
    assert not added.any()
    torch.testing.assert_close(ours | {"patch_embedding.weight": kept}, stock, atol=0, rtol=0)


def test_a_converted_model_is_wan_on_one_picture_whatever_the_new_channels_hold(wan, spec):
    stock, network = WanTransformer3DModel.from_pretrained(wan, subfolder="transformer"), from_wan(str(wan), spec)
    noisy, clean = torch.randn(2, 1, 1, 1, 16, 6, 4)
    text, pose = torch.randn(1, 5, TEXT_DIM), np.eye(4)[None, None, None]
    with torch.no_grad():
        expected = stock(noisy[0].transpose(1, 2), torch.tensor([600.0]), text).sample.transpose(1, 2)
        for known in (False, True):
            made = network(noisy, 100 * clean, torch.tensor([[[known]]]), pose, torch.tensor([0.6]), text)
            torch.testing.assert_close(made[0], expected, atol=1e-5, rtol=0)


def test_the_full_size_model_on_the_meta_device():
    with torch.device("meta"):
        transformer = WanTransformer3DModel(num_attention_heads=12, ffn_dim=8960, num_layers=30)
    assert transformer.num_parameters() == 1_418_996_800
    widen_input(transformer)
    check_match(transformer, Spec(), "Wan")
    network = MultiViewNetwork(transformer, Spec().bands, "velocity")
    assert transformer.num_parameters() == 1_418_996_800 + 20 * 4 * 1536
    latents, known = torch.empty(1, 2, 2, 16, 64, 64, device="meta"), torch.empty(1, 2, 2, dtype=bool, device="meta")
    sigma, text = torch.empty(1, device="meta"), torch.empty(1, 512, 4096, device="meta")
    with torch.no_grad():
        assert network(latents, latents, known, np.tile(np.eye(4), (1, 2, 2, 1, 1)), sigma, text).shape == latents.shape


def test_latents_are_normalised_as_in_wans_pipeline_one_frame_at_a_time(wan, spec):
    codec, pipeline = load_codec(spec, CPU), WanPipeline.from_pretrained(wan)
    pipeline.set_progress_bar_config(disable=True)
    options = {"prompt": "a", "height": 32, "width": 32, "num_frames": 1, "num_inference_steps": 1}
    latents, video = (
        pipeline(**options, generator=torch.Generator().manual_seed(0), output_type=kind).frames
        for kind in ("latent", "np")
    )
    np.testing.assert_allclose(codec.decode(latents[:, :, 0])[..., :3], video[0] * 255, atol=0.51)

    pictures = torch.randint(0, 256, (5, 32, 32, 4), dtype=torch.uint8)
    pictures[..., 3], pictures[4] = 255, 0
    encoded = codec.encode(pictures)
    assert encoded.shape == (5, 16, 4, 4)
    white = pipeline.vae.encode(torch.ones(1, 3, 1, 32, 32)).latent_dist.mean[0, :, 0]
    mean, std = (torch.tensor(pipeline.vae.config[f"latents_{name}"])[:, None, None] for name in ("mean", "std"))
    torch.testing.assert_close(encoded[4] * std + mean, white, atol=1e-4, rtol=0)


def test_pixel_latents_keep_rgba():
    pictures = torch.randint(0, 100, (2, 8, 8, 4), dtype=torch.uint8)
    pictures[..., 3] += 100
    latents = PixelCodec(CPU).encode(pictures)
    assert latents.shape == (2, 16, 4, 4)
    assert torch.equal(PixelCodec(CPU).decode(latents), pictures)


def test_prompts_are_embedded_as_in_wans_pipeline(wan, spec, monkeypatch):
    monkeypatch.setattr("flex4d.generation.diffusion.text.inference_dtype", lambda device: torch.float32)
    prompts = ["a  red\ncoat", "a much longer prompt than fits"]
    expected, _ = WanPipeline.from_pretrained(wan).encode_prompt(prompts, None, False, max_sequence_length=12)
    made = torch.stack([padded(embedding, 12) for embedding in embed_texts(prompts, spec, TEXT_DIM, CPU)])
    torch.testing.assert_close(made, expected.detach(), atol=1e-5, rtol=0)


def test_a_wan_checkpoint_generates_with_a_prompt_and_without_its_text_encoder(wan, spec, tmp_path, monkeypatch):
    transformer = from_wan(str(wan), spec).transformer
    save_checkpoint(tmp_path / "model", spec, transformer, transformer.state_dict())
    assert str(wan) not in (tmp_path / "model/transformer/config.json").read_text()
    gc.collect()

    def no_encoder(stage, done, total):
        if (stage, done) == ("Generating", 1):
            assert not any(type(thing) is UMT5EncoderModel for thing in gc.get_objects())

    plain = run(tmp_path / "model", make_job(tmp_path / "plain"), steps=2)
    prompted = run(tmp_path / "model", make_job(tmp_path / "prompted"), no_encoder, steps=2, prompt="a red coat")
    assert plain["t00"].shape == (2, 24, 24, 4) and plain["t00"][..., 3].min() == 255
    assert difference(plain, prompted) > 0.1


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"
FAULTS = {
    "not been trained": lambda folder: edit(folder / "flex4d.json", trained_steps=0),
    "bands come to 128": lambda folder: edit(folder / "flex4d.json", bands=[16, 8, 20, 42, 42]),
    "not a multiple": lambda folder: edit(folder / "flex4d.json", size=20),
    "version": lambda folder: edit(folder / "flex4d.json", version=2),
    "do not match": lambda folder: edit(folder / "transformer/config.json", num_layers=3),
    "damaged": lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-9]),
    "has no flex4d.json": lambda folder: (folder / "flex4d.json").unlink(),
    "no checkpoint folder": shutil.rmtree,
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_checkpoint_is_a_clear_error(tmp_path, message):
    FAULTS[message](random_checkpoint(tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        DiffusionGenerator(DiffusionSettings(checkpoint=str(tmp_path / "model")))


def test_no_checkpoint_and_plain_wan_are_clear_errors(wan):
    with pytest.raises(InputError, match="needs a checkpoint"):
        DiffusionGenerator(DiffusionSettings())
    with pytest.raises(InputError, match="not a model trained for multi-view"):
        open_checkpoint(wan)


def test_a_hub_name_is_found_among_local_models(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEX4D_MODELS", str(tmp_path))
    assert open_checkpoint(random_checkpoint(tmp_path / "studio/model").relative_to(tmp_path)).spec.name == "test"


def test_the_key_for_resuming_follows_the_weights_not_the_path(checkpoint, tmp_path):
    def key(folder, **settings):
        return repr(DiffusionGenerator(DiffusionSettings(checkpoint=str(folder), **settings)))

    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    assert key(copy) == key(checkpoint) != key(checkpoint, steps=7)
    (copy / WEIGHTS).write_bytes((copy / WEIGHTS).read_bytes()[:-4] + bytes(4))
    assert key(copy) != key(checkpoint)


def test_a_machine_that_cannot_compile_runs_the_blocks_as_they_are(checkpoint, monkeypatch):
    def no_triton(graph, inputs):
        raise ModuleNotFoundError("triton")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=no_triton))
    monkeypatch.setattr(compiling, "can_compile", compiling.can_compile.__wrapped__)
    network = open_checkpoint(checkpoint).load()
    latents, known = torch.randn(1, 2, 1, 16, 8, 8), torch.tensor([[[True], [False]]])
    inputs = latents, latents, known, np.tile(np.eye(4), (1, 2, 1, 1, 1)), torch.rand(1), torch.randn(1, 6, 16)
    before = network(*inputs)
    with pytest.warns(UserWarning, match="runs slower"):
        compiling.compile_blocks(network.transformer, any_shape=True)
    assert torch.equal(network(*inputs), before)
