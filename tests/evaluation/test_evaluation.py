import json
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from tool_samples import figure, on_white, psnr, run
from torchmetrics.functional import image as reference

from flex4d import render
from flex4d.cameras import orbit_camera
from flex4d.errors import InputError
from flex4d.evaluation import evaluate, perceptual, score_picture
from flex4d.views import Origin, ViewsWriter


def picture(seed=0, left=20, noise=0):
    random = np.random.default_rng(seed)
    result = random.integers(60, 200, (8, 8, 4), np.uint8).repeat(8, 0).repeat(8, 1)
    result[..., :3] += random.integers(0, noise + 1, (64, 64, 3), np.uint8)
    result[..., 3] = 0
    result[12:50, left - 1 : left + 21, 3] = 100
    result[12:50, left : left + 20, 3] = 255
    return result


def folder(path, frames=range(4), labels=("a", "$b"), fps=10, generated=(), **options):
    cameras = {label: [orbit_camera(0, 0, 3, width=64)] * len(frames) for label in labels}
    writer = ViewsWriter(path, cameras, [(frame - frames[0]) / fps for frame in frames], fps)
    for label in labels:
        for index, frame in enumerate(frames):
            writer.write(label, index, picture(frame, **(options if label == "a" else {})))
    writer.finish(Origin(start=frames[0] / fps), generated=generated)
    return path


def tensor(picture):
    return torch.tensor(on_white(picture)[4:58, 12:48] / 255).permute(2, 0, 1)[None].float()


def test_scores_agree_with_their_definitions_and_with_torchmetrics():
    guess, truth = picture(left=25, noise=30), picture()
    scores = score_picture(guess, truth)
    assert scores["iou"] == pytest.approx(15 / 25)
    assert scores["psnr"] == pytest.approx(psnr(255 * tensor(guess), 255 * tensor(truth)), abs=1e-3)
    assert scores["psnr_fg"] == pytest.approx(psnr(*(on_white(p)[12:50, 20:40] for p in (guess, truth))), abs=1e-3)
    wanted = reference.structural_similarity_index_measure(tensor(guess), tensor(truth), data_range=1)
    assert scores["ssim"] == pytest.approx(float(wanted), abs=1e-4)


def test_foreground_scores_ignore_a_backdrop_and_sizes_may_differ():
    truth, whole = picture(), picture() | np.uint8([0, 0, 0, 255])
    scores = score_picture(whole, truth)
    assert scores["psnr_fg"] > 99 and scores["ssim_fg"] == pytest.approx(1) and scores["psnr"] < 12
    assert score_picture(truth.repeat(2, 0).repeat(2, 1), truth)["psnr"] > 30


def test_table_json_and_plot(tmp_path):
    guess, truth = folder(tmp_path / "guess", left=25), folder(tmp_path / "truth")
    result = json.loads(run("eval", guess, truth, "--json", "--lpips", "none", "--plot", tmp_path / "views.png"))
    assert (result["iou"], result["views"]["a"]["iou"], result["lpips"]) == (pytest.approx(0.8), 0.6, None)
    assert len(result["frames"]) == 4 and result["pictures"] == 8 and Image.open(tmp_path / "views.png").width > 500
    mean = next(
        line for line in run("eval", guess, truth, "--skip", "$b", "--lpips", "none").splitlines() if "Mean" in line
    )
    assert mean.split()[-1] == "0.6000"


def test_copied_references_are_left_out_unasked(tmp_path):
    guess, truth = folder(tmp_path / "guess", generated=["a"], left=25), folder(tmp_path / "truth")
    result = evaluate(guess, truth, lpips="none")
    assert list(result.views) == ["a"] and result.mean["iou"] == pytest.approx(0.6) and "$b" in result.notes[0]
    assert not evaluate(guess, truth, skip=["$b"], lpips="none").notes
    assert evaluate(truth, guess, lpips="none").pictures == 8
    with pytest.raises(InputError, match="own references"):
        evaluate(guess, truth, skip=["a"], lpips="none")


def test_a_render_is_scored_in_full_though_its_rig_was_generated(tmp_path):
    rig = folder(tmp_path / "rig", generated=["a"])
    actor = figure(tmp_path / "actor", frames=4)
    actor.origin = Origin(generator="proxy")
    render(actor, tmp_path / "guess", rig=rig)
    assert list(evaluate(tmp_path / "guess", rig, lpips="none").views) == ["a", "$b"]


def test_frames_are_paired_by_time(tmp_path):
    truth, late = folder(tmp_path / "truth"), folder(tmp_path / "late", range(2, 4))
    assert evaluate(late, truth, start=0.2, lpips="none").mean["psnr"] > 99
    assert evaluate(truth, folder(tmp_path / "thin", range(0, 4, 2)), lpips="none").mean["psnr"] > 99
    by_number = evaluate(folder(tmp_path / "slow", fps=3), truth, lpips="none")
    assert by_number.mean["psnr"] > 99 and "by their numbers" in by_number.notes[0]
    with pytest.raises(InputError, match="2 frames and the truth 4"):
        evaluate(late, truth, lpips="none")


def test_mistakes_are_named(tmp_path):
    truth, few = folder(tmp_path / "truth"), folder(tmp_path / "few", labels=["a"])
    for guess, options, cause in (
        (few, {}, "lacks camera"),
        (truth, {"skip": ["c"]}, "no camera 'c'"),
        (truth, {"skip": ["a", "$b"]}, "leaves no camera"),
        (truth, {"plot": truth / "images/a/000000.png"}, "being scored"),
    ):
        with pytest.raises(InputError, match=cause):
            evaluate(guess, truth, lpips="none", **options)
    Image.new("RGBA", (64, 64)).save(few / "images/a/000001.png")
    result = evaluate(truth, few, lpips="none")
    assert result.pictures == 3 and result.frames[1]["psnr"] is None and "no subject" in result.notes[0]


def test_lpips_is_the_librarys_on_the_hubs_weights(tmp_path, monkeypatch):
    from torchvision.models import vgg

    def features(*_, **__):  # VGG-16's layers with random weights stand in for the download
        torch.manual_seed(0)
        return vgg.make_layers(vgg.cfgs["D"])

    weights = {f"features.{name}": 2 * value for name, value in features().state_dict().items()}
    (tmp_path / perceptual.BACKBONE).mkdir(parents=True)
    save_file(weights, tmp_path / perceptual.BACKBONE / "model.safetensors")
    monkeypatch.setenv("FLEX4D_MODELS", str(tmp_path))
    monkeypatch.setattr(reference.lpips, "_get_tv_model_features", features)
    guess, truth = folder(tmp_path / "guess", range(5), noise=40), folder(tmp_path / "truth", range(5))
    sampled, full = evaluate(guess, truth, device="cpu"), evaluate(guess, truth, end=0.1, lpips="all")
    assert sampled.lpips_pictures == 8 and sampled.views["a"]["lpips"] is None and "estimate" in sampled.notes[0]

    loaded = torch.nn.ModuleDict({"features": features()})
    loaded.load_state_dict(weights)
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))  # for the library's own old file
    monkeypatch.setattr(reference.lpips, "_get_tv_model_features", lambda *_: loaded.features)
    wanted = reference.learned_perceptual_image_patch_similarity(
        tensor(picture(noise=40)), tensor(picture()), "vgg", normalize=True
    )
    assert (
        full.views["a"]["lpips"] == pytest.approx(float(wanted), rel=1e-3) and full.views["$b"]["lpips"] == 0 < wanted
    )


def test_without_its_weights_lpips_is_left_out_and_says_so(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(perceptual, "BACKBONE", "absent/model")
    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    result = evaluate(folder(tmp_path), tmp_path)
    assert result.mean["lpips"] is None and result.mean["iou"] == 1 and "FLEX4D_MODELS" in result.notes[0]
