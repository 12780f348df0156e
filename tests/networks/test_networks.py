"""Our networks on their published weights, against transformers."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from flex4d import InputError, open_views
from flex4d.matting.segment import Segmenter
from flex4d.media.pictures import resize
from flex4d.networks.detr import Detr
from flex4d.networks.layers import Weights
from flex4d.networks.sam import Sam
from flex4d.runtime.devices import inference_dtype
from flex4d.runtime.hub import DETECTOR, SEGMENTER, load_pretrained

CPU, SIDE = torch.device("cpu"), 256
# The dtype, and the mean error that it may leave in a logit.
PRECISIONS = [(torch.float32, 0.005), (torch.bfloat16, 0.3)][: 1 + (inference_dtype(CPU) == torch.bfloat16)]


@pytest.fixture(scope="module")
def pictures():
    views = open_views(Path(__file__).parents[2] / "examples" / "dance.mp4")
    return [torch.from_numpy(resize(views.picture("input", frame), SIDE, SIDE))[..., :3] for frame in (0, 2, 4)]


def theirs(rgb):
    return ((rgb / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).permute(2, 0, 1)[
        None
    ]


@torch.inference_mode()
def test_detr_finds_what_transformers_finds(pictures):
    picture = pictures[0][:, 30:220]
    wanted = load_pretrained(transformers.DetrForObjectDetection.from_pretrained, DETECTOR)(theirs(picture))
    person = wanted.logits[0, :, 1].argmax()
    for dtype, error in PRECISIONS:
        logits, boxes = Detr(Weights.load(DETECTOR, CPU, dtype))(picture[None])
        assert (logits - wanted.logits).abs().mean() < error
        np.testing.assert_allclose(boxes[0, person], wanted.pred_boxes[0, person], atol=error / 25)


@torch.inference_mode()
def test_sam_segments_and_tracks_as_transformers_does(pictures):
    config = load_pretrained(transformers.Sam2VideoConfig.from_pretrained, SEGMENTER)
    config.image_size = config.prompt_encoder_config.image_size = SIDE
    config.vision_config.backbone_feature_sizes = [[SIDE // stride] * 2 for stride in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [SIDE // 16] * 2
    model = load_pretrained(transformers.Sam2VideoModel.from_pretrained, SEGMENTER, config=config)
    ours = [(Sam(Weights.load(SEGMENTER, CPU, dtype), SIDE), error) for dtype, error in PRECISIONS]
    for points, labels, count in (([[0.45, 0.45]], [1], 1), ([[0.2, 0.22], [0.72, 0.9]], [2, 3], 3)):
        session, points = (
            transformers.Sam2VideoInferenceSession(None, SIDE, SIDE, dtype=torch.float32),
            torch.tensor(points),
        )
        prompt = {"point_coords": SIDE * points[None, None], "point_labels": torch.tensor([[labels]])}
        session.add_point_inputs(session.obj_id_to_idx(0), 0, prompt)
        session.obj_with_new_inputs = [0]
        wanted = [model(session, index, theirs(pictures[index])).pred_masks[0, 0] for index in range(count)]
        assert all((logits > 0).any() for logits in wanted)
        for sam, error in ours:
            found = [sam.prompted(pictures[0], points, labels)]
            for index in range(1, count):
                found.append(sam.tracked(pictures[index], [past.memory for past in found[:1] + found[:0:-1]], index))
            assert max((own.logits - other).abs().mean() for own, other in zip(found, wanted, strict=True)) < error


def test_quick_steps_find_what_full_ones_do_and_go_on_from_a_checkpoint(pictures):
    pictures = [np.pad(picture.numpy(), ((0, 0), (0, 0), (0, 1))) for picture in pictures]
    full, quick = Segmenter(SIDE, CPU), Segmenter(SIDE, CPU)
    full.start(pictures[0], np.array([[0.2, 0.22], [0.72, 0.9]]), None)
    quick.restore(full.state())
    wanted, logits = full.step(pictures[1]) > 0, quick.step(pictures[1], quick=True)
    found = resize(logits, *wanted.shape) > 0
    assert len(logits) < len(wanted) and (found & wanted).sum() > 0.7 * (found | wanted).sum()
    quick.revise(logits)
    full.restore(quick.state())
    assert np.array_equal(full.step(pictures[2]), quick.step(pictures[2]))


@pytest.mark.parametrize("damage", ["cut off", "another model"])
def test_damaged_weights_are_named(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("FLEX4D_MODELS", str(tmp_path))
    (tmp_path / SEGMENTER).mkdir(parents=True)
    save_file({"other": torch.zeros(9)}, path := tmp_path / SEGMENTER / "model.safetensors")
    path.write_bytes(path.read_bytes()[: -4 if damage == "cut off" else None])
    with pytest.raises(InputError, match=r"sam2\.1-hiera-tiny in .* is damaged"):
        Sam(Weights.load(SEGMENTER, CPU), SIDE)
