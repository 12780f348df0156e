from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence
from tool_samples import on_white

from flex4d.media.encode import over, write_video
from flex4d.media.video import Video

PATCHES = np.array([[(200, 30, 30, 255), (30, 180, 60, 255)], [(20, 40, 220, 128), (0, 0, 0, 0)]], np.uint8)
PICTURE = PATCHES.repeat(24, 0).repeat(32, 1)


@pytest.mark.parametrize("ending", [".mp4", ".webm", ".MOV"])
def test_colours_alpha_and_rate_survive(tmp_path, ending):
    write_video(path := tmp_path / f"http: a{ending}", [PICTURE] * 4, 30000 / 1001)
    video = Video(path)
    assert len(video) == 4 and video.fps == pytest.approx(30000 / 1001, rel=1e-4)
    found = video.read(3)[12::24, 16::32]
    assert np.abs(on_white(found) - on_white(PATCHES)).max() <= 4
    assert np.abs(found[..., 3] - (255.0 if ending == ".mp4" else 1.0 * PATCHES[..., 3])).max() <= 2


def test_prores_keeps_even_noise(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (128, 256, 4), np.uint8)
    write_video(path := tmp_path / "a.mov", [noise], 24)
    assert np.abs(Video(path).read(0) - noise.astype(int)).mean() < 1


def test_h264_is_what_browsers_play(tmp_path):
    write_video(path := tmp_path / "a.mp4", [PICTURE[:-1, :-1]] * 2, 15)
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height, codec.colorspace) == (
            "h264",
            "yuv420p",
            64,
            48,
            1,
        )
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_a_gif_loops_with_its_colours_and_length(tmp_path):
    pictures = [np.roll(PICTURE, 32 * frame, 1) // (1 + frame // 2) | np.uint8([0, 0, 0, 255]) for frame in range(6)]
    write_video(tmp_path / "a.gif", pictures, 30)
    with Image.open(tmp_path / "a.gif") as gif:
        frames = [(np.array(f.convert("RGB"), int), f.info["duration"]) for f in ImageSequence.Iterator(gif)]
        assert gif.info["loop"] == 0
    assert abs(sum(duration for _, duration in frames) - 200) <= 10
    assert max(np.abs(frame - wanted[..., :3]).max() for (frame, _), wanted in zip(frames, pictures, strict=True)) <= 2


@settings(max_examples=16)
@given(st.sampled_from([".mp4", ".webm", ".mov", ".gif"]), st.integers(2, 40), st.integers(2, 40), st.integers(1, 5))
def test_any_size_and_length_is_written(tmp_path_factory, ending, width, height, count):
    path = tmp_path_factory.mktemp("video") / f"a{ending}"
    write_video(path, (np.full((height, width, 4), (40 * i, 90, 90, 255), np.uint8) for i in range(count)), 12.5)
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    assert [frame.pts * frame.time_base for frame in frames] == [Fraction(2 * i, 25) for i in range(count)]
    assert 0 <= frames[0].width - width <= 1 and 0 <= frames[0].height - height <= 1


def test_a_failure_leaves_the_old_video(tmp_path):
    def pictures():
        yield from [PICTURE] * 5
        raise KeyboardInterrupt

    (path := tmp_path / "a.mp4").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_video(path, pictures(), 10)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_over_is_alpha_compositing():
    picture = np.random.default_rng(0).integers(0, 256, (9, 7, 4), np.uint8)
    wanted = Image.alpha_composite(Image.new("RGBA", (7, 9), (10, 200, 90)), Image.fromarray(picture))
    assert np.abs(over(picture, (10, 200, 90)) - np.array(wanted, int)).max() <= 1
