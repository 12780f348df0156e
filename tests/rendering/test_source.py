"""Filming through the real camera and over the footage, on a clip whose camera and pictures are known."""

import shutil
from itertools import product

import numpy as np
import pytest
from clips import number_of, numbered, write_clip
from PIL import Image
from sounds import pitches, with_tone
from tool_samples import RED, figure, where

from flex4d.cameras import orbit_camera
from flex4d.errors import InputError
from flex4d.matting.masks import apply_mask
from flex4d.media.pictures import pictures_in, read_picture
from flex4d.media.soundtrack import Soundtrack
from flex4d.media.video import Video
from flex4d.rendering.ensemble import Place
from flex4d.rendering.stage import render
from flex4d.views import Track, Views, ViewsWriter, open_views
from flex4d.views.provenance import keep_source

HEAD = np.array([0, 0, 1.6])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("flex4d.views.provenance.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("flex4d.views.provenance.cache_entry", lambda name: tmp_path / "cache" / name)
    return tmp_path / "cache"


def real_camera(time):
    """It walks round, tilts and zooms."""
    return orbit_camera(40 * time, 10 * time, 4, (0.5, 0, 0.9), width=96, height=64, focal=70 + 40 * time)


def lifted(folder, views, **origin):
    """The figure, with what `lift` would keep of five frames of footage at 10 a second."""
    actor = figure(folder, frames=5)
    actor.origin = keep_source(views, folder).but(**origin)
    writer = ViewsWriter(folder / "input", {"input": list(map(real_camera, actor.times))}, actor.times, 10)
    for frame in range(5):
        writer.write("input", frame, np.zeros((64, 96, 4), np.uint8))
    writer.finish(actor.origin)
    return actor


@pytest.fixture
def video(tmp_path):
    (tmp_path / "clips").mkdir()
    return write_clip(tmp_path / "clips/walk.mp4", [numbered(index) for index in range(20)], 20)


@pytest.fixture
def actor(tmp_path, video):
    return lifted(tmp_path / "actor", open_views(video, start=0.3, end=0.8, fps=10))


def frames(folder):
    return [read_picture(path) for path in pictures_in(folder)]


@pytest.mark.parametrize(("fps", "numbers"), [(None, range(6, 16, 2)), (20, [*range(6, 15), 14])])
def test_the_actor_is_seen_by_the_real_camera_over_the_frame_that_it_filmed(actor, tmp_path, fps, numbers):
    render(actor, tmp_path / "out", background="source", fps=fps)
    pictures = frames(tmp_path / "out")
    assert list(map(number_of, pictures)) == list(numbers)
    for picture, number in zip(pictures, numbers, strict=True):
        assert picture.shape == (64, 96, 4) and picture[..., 3].min() == 255
        assert where(picture, RED) == pytest.approx(real_camera(number / 20 - 0.3).project(HEAD)[:2] - 0.5, abs=0.6)


def test_the_real_camera_alone_needs_no_footage(actor, video, tmp_path):
    video.unlink()
    render(actor, tmp_path / "out", camera="source", start=0.1)
    render(actor, tmp_path / "still.png", camera="source", freeze=0.4)
    render(actor, tmp_path / "views", rig="source")
    last = frames(tmp_path / "out")[3]
    assert last[0, 0, 3] == 0 and np.array_equal(last, read_picture(tmp_path / "still.png"))
    views = open_views(tmp_path / "views")
    assert np.array_equal(views.picture("input", 4), last)
    assert views.camera("input", 4).numbers == pytest.approx(real_camera(0.4).numbers)


def test_a_video_has_the_clips_size_rate_and_sound(actor, tmp_path):
    Soundtrack(with_tone(tmp_path / "tone.mkv")).keep(actor.path.parent, 1.3, 0.5)
    assert render(actor, tmp_path / "out.mov", camera="source", background="source").has_sound
    out = Video(tmp_path / "out.mov")
    assert (out.width, out.height, out.fps, len(out), number_of(out.read(2))) == (96, 64, 10, 5, 10)
    assert pitches(tmp_path / "out.mov", (0.05, 0.3)) == [440, 1760]


def test_another_size_keeps_actor_and_footage_in_register(actor, tmp_path):
    render(actor, tmp_path / "wide.png", background="source", size=(240, 128))
    picture = read_picture(tmp_path / "wide.png")
    assert not picture[:, :24, :3].any() and number_of(picture[:, 24:]) == 6
    assert where(picture, RED) == pytest.approx(2 * real_camera(0).project(HEAD)[:2] + (23.5, -0.5), abs=0.6)


def test_black_bars_hide_the_actor(tmp_path, video):
    actor = lifted(tmp_path / "actor", open_views(video, end=0.5, fps=10), bars=(0, 25))
    render(actor, tmp_path / "out.png", background="source")
    picture, original = read_picture(tmp_path / "out.png"), Video(video).read(0)
    assert np.array_equal(picture[:25], original[:25]) and not np.array_equal(picture[25:39], original[25:39])


def test_footage_is_found_after_a_move_or_asked_for(actor, video, cache, tmp_path):
    def shown(**options):
        result = render(actor, tmp_path / "out.png", background="source", **options)
        return number_of(read_picture(tmp_path / "out.png")), result.notes

    assert not any(b"clips" in path.read_bytes() for path in actor.path.parent.rglob("*.*"))
    moved = video.rename(tmp_path / "clips/renamed.mp4")
    with pytest.raises(InputError, match=r"Cannot find walk\.mp4.*--source"):
        shown()
    write_clip(video, [numbered(30 + index, 192, 128) for index in range(20)], 20)
    with pytest.raises(InputError, match=r"has changed.*--source"):
        shown()
    number, (note,) = shown(source=video)
    assert number == 36 and "not the footage that was lifted" in note
    assert shown(source=moved) == shown() == (6, ())
    shutil.rmtree(cache)
    moved.rename(tmp_path / "walk.mp4")
    assert shown() == (6, ())


@pytest.mark.parametrize(("count", "width", "cause"), [(9, 96, "ends at 0.40 s"), (20, 64, "is 64×64")])
def test_footage_that_cannot_fit_is_refused(actor, tmp_path, count, width, cause):
    other = write_clip(tmp_path / "other.mp4", [numbered(index, width) for index in range(count)], 20)
    with pytest.raises(InputError, match=cause):
        render(actor, tmp_path / "out", background="source", source=other)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_pictures_is_footage_too_and_is_not_written_to(tmp_path):
    (folder := tmp_path / "shots").mkdir()
    for index in range(8):
        Image.fromarray(numbered(index)).save(folder / f"{index}.png")
    actor = lifted(tmp_path / "actor", open_views(folder, start=0.2, end=0.7, fps=10))
    render(actor, tmp_path / "out", background="source")
    assert list(map(number_of, frames(tmp_path / "out"))) == [2, 3, 4, 5, 6]
    with pytest.raises(InputError, match="which is an input"):
        render(actor, folder / "5.png", background="source", overwrite=True)


def test_a_mask_is_not_taken_for_the_footage(tmp_path):
    Image.new("L", (96, 64), 255).save(tmp_path / "mask.png")
    in_memory = Track([real_camera(0)], lambda frame: np.zeros((64, 96, 4), np.uint8), False)
    views = apply_mask(Views({"input": in_memory}, [0], 10, calibrated=False), tmp_path / "mask.png")
    assert keep_source(views, tmp_path).source is None


def test_each_camera_of_a_capture_gets_its_own_footage(tmp_path):
    actor = figure(tmp_path / "actor", frames=2)
    cameras = {"left": [real_camera(0)] * 2, "right": [real_camera(1)] * 2}
    for folder, first in (("capture", 10), ("actor/input", 40)):
        writer = ViewsWriter(tmp_path / folder, cameras, actor.times, 10)
        for number, (label, frame) in enumerate(product(cameras, range(2)), first):
            writer.write(label, frame, np.dstack([numbered(number), np.full((64, 96), 255, np.uint8)]))
        writer.finish()
    with pytest.raises(InputError, match="does not record the footage"):
        render(actor, tmp_path / "out", background="source")
    render(actor, tmp_path / "out", rig="source", background="source", source=tmp_path / "capture")
    views = open_views(tmp_path / "out")
    assert [number_of(views.picture(*key)) for key in product(cameras, range(2))] == [10, 11, 12, 13]


def test_an_actor_without_input_joins_the_first_ones_shot(actor, tmp_path):
    guest = figure(tmp_path / "guest", frames=30)
    result = render([actor, guest], tmp_path / "out", background="source", places=[Place(), Place((1.5, 0, 0))])
    x, y, _ = real_camera(0.4).project(np.add(HEAD, (1.5, 0, 0))).astype(int)
    assert (result.frames, result.notes) == (5, ()) and frames(tmp_path / "out")[4][y, x, 0] > 240
    result = render([actor, guest], tmp_path / "far.png", camera="source", places=[Place(), Place((9, 0, 0))])
    assert "Actor 2" in result.notes[0]
    with pytest.raises(InputError, match="has no input/"):
        render([guest, actor], tmp_path / "other", camera="source")
