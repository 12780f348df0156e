"""Phones' photos, padded pictures and other tools' masks."""

import cv2
import numpy as np
import pytest
from clips import numbered, write_clip
from PIL import Image

from flex4d import InputError, open_views
from flex4d.matting.masks import apply_mask
from flex4d.media.pictures import read_picture
from flex4d.views.tracks import picture_track


@pytest.mark.parametrize(("name", "options"), [("a.HEIC", {"tile_size": 64}), ("a.avif", {})])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (6, 1), (3, 2)])
def test_a_phones_photo_is_whole_and_upright(tmp_path, name, options, orientation, quarter_turns):
    photo = numbered(0, 160, 96)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(photo, quarter_turns)).save(tmp_path / name, exif=exif.tobytes(), quality=90, **options)
    assert (b"grid" in (tmp_path / name).read_bytes()) == bool(options)
    for source in (tmp_path / name, tmp_path):
        assert np.abs(open_views(source).picture("input", 0)[..., :3].astype(int) - photo).mean() < 2


def test_an_hdr_photo_is_tone_mapped(tmp_path):
    grey = Image.new("RGB", (64, 64), (130,) * 3)  # 101 nits in PQ: half of white
    grey.save(tmp_path / "a.hif", transfer_characteristics=16, color_primaries=9, matrix_coefficients=9)
    assert read_picture(tmp_path / "a.hif")[0, 0, :3] == pytest.approx([255 * 0.5 ** (1 / 2.4)] * 3, abs=3)


def test_a_cut_off_photo_is_refused(tmp_path):
    path = tmp_path / "a.heic"
    Image.fromarray(numbered(0)).save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="Cannot read"):
        open_views(path)


def focal_of(path, pictures):
    views = open_views(write_clip(path, pictures, options={"crf": "26"}))
    camera = views.camera("input", 0)
    assert (camera.height, camera.width) == views.picture("input", 0).shape[:2] == pictures[0].shape[:2]
    assert (camera.cx, camera.cy) == (camera.width / 2, camera.height / 2)
    return camera.fx


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("left", "top"), [(110, 0), (40, 0), (0, 22), (60, 30)])
def test_bars_do_not_count_in_the_focal_length(tmp_path, seed, left, top):
    rng = np.random.default_rng(seed)
    width, height = 320 - 2 * left, 180 - 2 * top
    scene = cv2.resize(rng.integers(10, 256, (9, 9, 3), np.uint8), (width, height))
    black = int(rng.choice([0, 16]))
    fade = [np.maximum(scene * share, black).astype(np.uint8) for share in (0, 0.3, 1, 1, 0)]
    padded = [np.pad(picture, ((top, top), (left, left), (0, 0)), constant_values=black) for picture in fade]
    for picture in padded:
        picture[6:14, 10:30] = 255  # a channel's logo
    if rng.random() < 0.5:
        padded = [np.rot90(picture) for picture in padded]
    assert focal_of(tmp_path / "a.mp4", padded) == pytest.approx(max(width, height), abs=4)


def test_darkness_is_not_a_bar(tmp_path):
    black = np.zeros((180, 320, 3), np.uint8)
    y, x = np.mgrid[-1:1:180j, -1:1:320j]
    clips = {
        "black": [black],
        "fade": [black, black, black, numbered(0, 320, 180)],
        "backdrop": [cv2.ellipse(black.copy(), (160, 90), (45, 85), 0, 0, 360, (200, 150, 120), -1)],
        "pillar": [cv2.rectangle(black.copy(), (140, 0), (179, 180), (200, 150, 120), -1)],
        "spotlight": [black + (200 * np.exp(-12 * x**2 - 3 * y**2)).astype(np.uint8)[..., None]],
        "doorway": [cv2.rectangle(black.copy(), (30, 0), (170, 180), (200, 150, 120), -1)],
    }
    for name, pictures in clips.items():
        assert focal_of(tmp_path / f"{name}.mp4", pictures) == 320, name


def indexed(labels):
    image = Image.fromarray(labels)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 64])
    return image


def alphas(folder, masks):
    """The masks as --mask reads them, which must be as a capture does."""
    (folder / "masks").mkdir()
    files = [folder / "masks" / f"{frame}.png" for frame in range(len(masks))]
    for mask, file in zip(masks, files, strict=True):
        mask.save(file)
    views = open_views(write_clip(folder / "a.mp4", [numbered(0)] * len(masks)))
    track = picture_track(views.cameras["input"], files, files)
    found = [apply_mask(views, folder / "masks").picture("input", frame)[..., 3] for frame in range(len(masks))]
    assert np.array_equal(found, [track.read(frame)[..., 3] for frame in range(len(masks))])
    return np.array(found)


LABEL_IMAGES = {
    "palette": indexed,
    "colours": lambda labels: indexed(labels).convert("RGB"),
    "grey palette": lambda labels: indexed(labels).convert("L"),
    "numbers": Image.fromarray,
    "void": lambda labels: Image.fromarray(np.where(labels == 3, np.uint8(255), labels)),
    "0/1": lambda labels: Image.fromarray(np.minimum(labels, 1)),
    "0/128": lambda labels: Image.fromarray(np.minimum(labels, 1) * 128),
    "1 bit": lambda labels: Image.fromarray(labels > 0),
    "16-bit numbers": lambda labels: Image.fromarray(labels.astype(np.uint16)),
    "16-bit white": lambda labels: Image.fromarray((labels > 0) * np.uint16(65535)),
}


@pytest.mark.parametrize("kind", LABEL_IMAGES)
def test_every_label_is_the_subject(tmp_path, kind):
    labels = np.random.default_rng(0).integers(0, 4, (3, 8, 12), np.uint8).repeat(8, 1).repeat(8, 2)
    labels[0] = 0  # nobody has come in yet
    assert np.array_equal(alphas(tmp_path, [LABEL_IMAGES[kind](frame) for frame in labels]), (labels > 0) * 255)


@pytest.mark.parametrize("white", [np.uint8(1), np.uint16(257)])
def test_a_soft_matte_stays_soft_as_it_fades(tmp_path, white):
    ramp = np.tile(np.linspace(0, 255, 96).astype(np.uint8), (64, 1))
    mattes = np.array([ramp // 100, ramp, ramp // 3])
    assert np.array_equal(alphas(tmp_path, [Image.fromarray(matte * white) for matte in mattes]), mattes)


def test_a_colour_picture_is_no_mask(tmp_path):
    with pytest.raises(InputError, match="background is unknown"):
        alphas(tmp_path, [Image.fromarray(numbered(30))])
