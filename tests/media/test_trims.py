"""A video that was cut without re-encoding has the frames that FFmpeg decodes, and its sound stays in step."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import number_of, numbered, write_clip
from scipy.signal import correlate

from flex4d import open_views
from flex4d.media import video
from flex4d.media.sound import RATE, Sound

FRAMES = 60
FPS = 12
TONES = np.random.default_rng(0).uniform(100, 1500, 40)  # Hz; together they never repeat


def tune(start, seconds):
    times = start + np.arange(round(seconds * RATE)) / RATE
    return np.sin(2 * np.pi * TONES[:, None] * times).mean(0).astype(np.float32)


WHOLE_TUNE = tune(0, FRAMES / FPS)


def film(path, codec, gop, b_frames, is_open):
    """Frame n shows the number n, and plays at n / FPS seconds of the tune."""
    params = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes={b_frames}:b-adapt=0:open-gop={int(is_open)}"
    options = {
        "libx264": {"crf": "8", "x264-params": f"{params}:repeat-headers=1"},
        "libx265": {"crf": "8", "preset": "ultrafast", "x265-params": f"{params}:log-level=none"},
        "mpeg2video": {"g": str(gop), "bf": str(b_frames), "qmax": "2"},
    }[codec]
    with av.open(str(path), "w") as file:
        pictures = file.add_stream(codec, rate=FPS, options=options, width=96, height=64)
        sound = file.add_stream("aac", rate=RATE, layout="mono", options={"aac_coder": "fast"})
        for index in range(FRAMES):
            file.mux(pictures.encode(av.VideoFrame.from_ndarray(numbered(index), "rgb24")))
        samples = av.AudioFrame.from_ndarray(WHOLE_TUNE[None], "fltp", "mono")
        samples.sample_rate, samples.pts, samples.time_base = RATE, 0, Fraction(1, RATE)
        file.mux([*pictures.encode(), *sound.encode(samples), *sound.encode()])
    return path


def copy_from(source, path, start):
    """As `ffmpeg -ss START -i SOURCE -c copy`: from the keyframe before, with negative times up to `start`."""
    with av.open(str(source)) as whole, av.open(str(path), "w") as cut:
        streams = {stream.index: cut.add_stream_from_template(stream) for stream in whole.streams}
        whole.seek(round(start * av.time_base))
        for packet in whole.demux():
            if packet.size:
                shift = round(start / packet.time_base)
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
                packet.stream = streams[packet.stream.index]
                cut.mux(packet)
    return path


def set_edits(path, edits):
    """Make the first track of an MP4 play these (start, seconds) stretches, as a phone's editor does."""
    data = bytearray(path.read_bytes())
    movie = data.rindex(b"moov")
    movie_rate, track_rate = (struct.unpack_from(">I", data, data.index(n, movie) + 16)[0] for n in (b"mvhd", b"mdhd"))
    at = data.index(b"elst", movie)
    (delay,) = struct.unpack_from(">i", data, at + 16)
    data[at + 8 : at + 24] = struct.pack(">I", len(edits)) + b"".join(
        struct.pack(">IiI", round(seconds * movie_rate), delay + round(start * track_rate), 1 << 16)
        for start, seconds in edits
    )
    for box in (data.index(name, movie) - 4 for name in (b"moov", b"trak", b"edts", b"elst")):
        struct.pack_into(">I", data, box, struct.unpack_from(">I", data, box)[0] + 12 * (len(edits) - 1))
    path.write_bytes(data)
    return path


def assert_as_decoded(path, rng):
    """Returns the frames' numbers."""
    with av.open(str(path)) as file:
        decoded = [(frame.time, number_of(frame.to_ndarray(format="rgb24"))) for frame in file.decode(video=0)]
    times, numbers = np.transpose(decoded)
    views = open_views(path)
    if (np.diff(times) <= 0).any():  # at a join, FFmpeg can give two frames one time
        times = np.arange(len(times)) / FPS
    assert views.times == pytest.approx(times - times[0], abs=1.5e-3)
    for frame in (*range(len(views)), *rng.integers(len(views), size=10)):
        assert number_of(views.picture("input", frame)) == numbers[frame]
    return numbers


def place_in_tune(samples):
    return (correlate(WHOLE_TUNE, samples).argmax() - len(samples) + 1) / RATE


def decoded_sound_at(path, frame):
    """The place in the tune that FFmpeg plays with a frame."""
    with av.open(str(path)) as file:
        shown_at = [picture.time for picture in file.decode(video=0)][frame]
    with av.open(str(path)) as file:
        pieces = list(file.decode(audio=0))[5:25]
    return place_in_tune(np.concatenate([piece.to_ndarray()[0] for piece in pieces])) + shown_at - pieces[0].time


@pytest.fixture(autouse=True)
def seek_in_short_clips(monkeypatch):
    monkeypatch.setattr(video, "_SEEK_BEYOND", 4)


def random_film(path, rng):
    codec = rng.choice(["libx264", "libx264", "libx265", "mpeg2video"])
    return film(path, str(codec), rng.choice([8, 12, 20, 100]), rng.integers(4), rng.random() < 0.6)


@pytest.mark.parametrize("seed", range(6))
def test_a_copied_stretch(tmp_path, seed):
    rng = np.random.default_rng(seed)
    source = random_film(tmp_path / "whole.mp4", rng)
    for ending in ("mp4", "mov", "mkv", "ts"):
        path = copy_from(source, tmp_path / f"cut.{ending}", rng.uniform(0.1, 3))
        numbers = assert_as_decoded(path, rng)
        frame = rng.choice([0, rng.integers(len(numbers) - FPS // 2)])
        heard = np.concatenate(list(Sound(path, frame / FPS, 0.4, 0.4).chunks()), 1)[0]
        assert place_in_tune(heard) == pytest.approx(decoded_sound_at(path, frame), abs=0.002), ending
        assert place_in_tune(heard) == pytest.approx(numbers[frame] / FPS, abs=1 / FPS), ending


@pytest.mark.parametrize("seed", [*range(10, 14), 21, 36, 37, 137])
def test_edit_lists(tmp_path, seed):
    rng = np.random.default_rng(seed)
    stretches = np.sort(rng.choice(FRAMES // 3, (1 + seed % 2) * 2, replace=False)).reshape(-1, 2) * 3
    edits = [(first / FPS, (last - first) / FPS) for first, last in stretches]
    numbers = assert_as_decoded(set_edits(random_film(tmp_path / "a.mp4", rng), edits), rng)
    assert numbers[0] == stretches[0, 0]


def test_a_frame_lost_at_the_cut_leaves_the_rate_as_it_was(tmp_path):
    frames = np.array([*range(30), 32])  # the B-frames before the last one were stored after it
    views = open_views(write_clip(tmp_path / "a.mp4", [numbered(n) for n in frames], times=frames / 30))
    assert views.fps == 30 and views.times == pytest.approx(frames / 30)


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_a_broadcast_joined_between_keyframes(tmp_path, codec):
    path = film(tmp_path / "a.ts", codec, 12, 2, True)
    data = path.read_bytes()
    path.write_bytes(data[len(data) // 188 // 3 * 188 :])
    views = open_views(path)
    numbers = [number_of(views.picture("input", frame)) for frame in range(len(views))]
    assert numbers == list(range(numbers[0], FRAMES)) and numbers[0] in (24, 36)
