"""Matting's and the proxy's networks on CUDA, against the CPU in float32."""

import numpy as np
import pytest
import torch
from network_samples import save_random_models

from flex4d.avatar.perception.crop import crop_subject
from flex4d.avatar.perception.framing import PERSON
from flex4d.avatar.perception.predictor import Predictor
from flex4d.cameras import orbit_camera
from flex4d.matting.segment import Segmenter
from flex4d.media.pictures import resize
from flex4d.networks import layers
from flex4d.networks.detr import Detr
from flex4d.runtime.hub import DETECTOR

pytestmark = pytest.mark.cuda
CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.fixture(scope="module", autouse=True)
def random_models(tmp_path_factory):
    save_random_models(folder := tmp_path_factory.mktemp("models"))
    usual = layers.inference_dtype
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLEX4D_MODELS", str(folder))
        patch.setattr(layers, "inference_dtype", lambda device: torch.float32 if device is CPU else usual(device))
        yield


def blotches(seed, side=256):
    return resize(np.random.default_rng(seed).integers(0, 256, (12, 12, 4), np.uint8), side, side)


def error(found, wanted):
    """As a share of how much the wanted values vary."""
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted - wanted.mean())


def test_the_detector():
    rgb = torch.from_numpy(blotches(0))[None, :, :200, :3]
    found, wanted = (Detr(layers.Weights.load(DETECTOR, device))(rgb.to(device)) for device in (CUDA, CPU))
    assert all(error(a.cpu().numpy(), b.numpy()) < 0.05 for a, b in zip(found, wanted, strict=True))


def test_the_segmenter_before_and_after_it_is_replayed_and_from_a_checkpoint():
    def followed(segmenter):
        first = segmenter.start(blotches(0), None, np.array([0.4, 0.5]))
        return [first, *(segmenter.step(blotches(seed)) for seed in range(1, 9))]

    segmenter, resumed = Segmenter(256, CUDA), Segmenter(256, CUDA)
    found, wanted = followed(segmenter), followed(Segmenter(256, CPU))
    assert max(map(error, found, wanted, strict=True)) < 0.1 < min(map(error, found[1:], wanted, strict=False)) / 3
    resumed.restore(segmenter.state())
    assert error(resumed.step(blotches(9)), segmenter.step(blotches(9))) < 0.01


def test_the_surface_network():
    pictures = [blotches(seed) for seed in range(3)]
    for picture in pictures:
        picture[..., 3] = np.pad(np.full((216, 70), 255), ((20, 20), (93, 93)))
    crops = [crop_subject(picture, orbit_camera(0, 0, 3, width=256), PERSON) for picture in pictures]
    for found, wanted in zip(
        *(Predictor(PERSON, device).predict(crops, twice=True) for device in (CUDA, CPU)), strict=True
    ):
        assert error(found.keypoints, wanted.keypoints) < 0.02
        assert (found.parts == wanted.parts).mean() > 0.9
