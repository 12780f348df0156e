"""However a clip was saved, it reads as the same pictures at the right times."""

import contextlib
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from clips import damaged, number_of, numbered, write_clip
from PIL import Image, ImageCms

from flex4d import InputError, open_views

CLEAN = [numbered(index) for index in range(6)]


def pictures(views):
    return [views.picture(views.labels[0], frame) for frame in range(len(views))]


def numbers(views):
    return [number_of(picture) for picture in pictures(views)]


def assert_clean(path, expected=CLEAN, tolerance=2.5):
    found = pictures(open_views(path))
    assert len(found) == len(expected)
    for picture, truth in zip(found, expected, strict=True):
        assert picture.shape[:2] == truth.shape[:2]
        assert np.abs(picture[..., :3].astype(int) - truth[..., :3]).mean() < tolerance


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("mirror", [False, True])
def test_rotation_and_mirror_metadata(tmp_path, quarter_turns, mirror):
    # FFmpeg's convention: the player turns the stored picture anticlockwise, then mirrors it.
    stored = [np.rot90(picture[:, ::-1] if mirror else picture, -quarter_turns) for picture in CLEAN]
    assert_clean(
        write_clip(
            tmp_path / "a.mp4", stored, prepare=lambda s: s.set_display_rotation(90 * quarter_turns, hflip=mirror)
        )
    )


@pytest.mark.parametrize("matrix", ["ITU601", "ITU709"])
@pytest.mark.parametrize("levels", ["MPEG", "JPEG"])
def test_colour_matrices_and_ranges(tmp_path, matrix, levels):
    assert_clean(write_clip(tmp_path / "a.mp4", CLEAN, dst_colorspace=matrix, dst_color_range=levels), tolerance=2)


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_is_tone_mapped(tmp_path, transfer):
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])

    def encode(picture):
        nits = 203 * (picture / 255) ** 2.4 @ to_bt2020.T
        if transfer == 16:
            y = (nits / 10000) ** (2610 / 16384)
            signal = ((3424 / 4096 + 2413 / 128 * y) / (1 + 2392 / 128 * y)) ** (2523 / 32)
        else:
            scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
            signal = np.where(
                scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(np.abs(12 * scene - 0.28466892)) + 0.55991073
            )
        return (signal * 65535).astype(np.uint16)

    def tag(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = transfer, 9

    options = {"crf": "4", "x265-params": "log-level=none"}
    hdr = [encode(picture) for picture in CLEAN]
    path = write_clip(
        tmp_path / "a.mov",
        hdr,
        codec="libx265",
        pixels="yuv420p10le",
        options=options,
        prepare=tag,
        dst_colorspace="BT2020",
    )
    assert_clean(path, tolerance=3)


@pytest.mark.parametrize("name", ["my clip.MP4", "танец 舞.mov", "a:b%03d.mkv", "a.avi", "a.ts", "a.h264"])
def test_names_and_containers(tmp_path, name):
    plain = write_clip(tmp_path / f"plain.{name.split('.')[-1].lower()}", CLEAN)
    assert_clean(plain.rename(tmp_path / name))


def test_odd_sizes(tmp_path):
    odd = [numbered(index, 95, 63) for index in range(3)]
    assert_clean(write_clip(tmp_path / "a.webm", odd, codec="libvpx-vp9"), odd)


def test_pixels_that_are_not_square(tmp_path):
    def tag(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    assert_clean(write_clip(tmp_path / "a.mp4", [cv2.resize(picture, (72, 64)) for picture in CLEAN], prepare=tag))


def test_interlacing_leaves_no_combs(tmp_path):
    woven = [picture.copy() for picture in CLEAN]
    for picture in woven:
        picture[1::2] = np.roll(picture[1::2], 20, 1)  # the later field has moved
    options = {"crf": "4", "x264-params": "tff=1", "flags": "+ildct+ilme"}
    path = write_clip(tmp_path / "a.mkv", woven, pixels="yuv444p", options=options)
    for picture in pictures(open_views(path)):
        assert np.abs(np.diff(picture[..., :3].astype(int), 2, axis=0)).mean() < 3


@pytest.mark.parametrize(
    ("name", "codec", "pixels"), [("a.mov", "prores_ks", "yuva444p10le"), ("a.webm", "libvpx-vp9", "yuva420p")]
)
def test_alpha_survives(tmp_path, name, codec, pixels):
    alpha = np.tile(np.linspace(0, 255, 96).astype(np.uint8), (64, 1))
    path = write_clip(tmp_path / name, [np.dstack([picture, alpha]) for picture in CLEAN], codec=codec, pixels=pixels)
    assert_clean(path)
    assert open_views(path).has_alpha
    assert np.abs(pictures(open_views(path))[-1][..., 3].astype(int) - alpha).mean() < 2


def test_a_gif_keeps_its_delays(tmp_path):
    first, *rest = (Image.fromarray(picture) for picture in CLEAN)
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[100, 100, 200, 100, 100, 100])
    assert_clean(tmp_path / "a.gif", tolerance=4)
    views = open_views(tmp_path / "a.gif")
    assert views.times == pytest.approx([0, 0.1, 0.2, 0.4, 0.5, 0.6]) and not views.has_alpha


def test_cover_art_is_not_the_video(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        cover, video = file.add_stream("mjpeg"), file.add_stream("libx264", rate=30, options={"crf": "8"})
        cover.codec_context.pix_fmt, cover.disposition = "yuvj420p", av.stream.Disposition.attached_pic
        cover.codec_context.width, cover.codec_context.height = 32, 32
        video.codec_context.width, video.codec_context.height = 96, 64
        for stream, frames in ((cover, [numbered(0, 32, 32)]), (video, CLEAN)):
            for picture in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
                file.mux(stream.encode(picture))
    assert_clean(tmp_path / "a.mp4")


def test_a_folder_is_read_in_natural_order_and_turned_by_exif(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for number, picture in zip((1, 2, 9, 10, 11, 100), CLEAN, strict=True):
        Image.fromarray(np.rot90(picture)).save(
            tmp_path / f"IMG {number}.JPG", exif=exif, quality=98, icc_profile=profile
        )
    (tmp_path / "._IMG 1.JPG").write_bytes(b"macOS litter")
    assert_clean(tmp_path)
    assert_clean(tmp_path / "IMG 1.JPG", CLEAN[:1])
    assert open_views(tmp_path, fps=60).times == pytest.approx(np.arange(6) / 60)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_real_times_are_kept(tmp_path, name):
    times = np.array([0, 0.03, 0.1, 0.13, 0.3, 0.33])
    views = open_views(write_clip(tmp_path / name, CLEAN, times=times + 7))
    assert views.times == pytest.approx(times, abs=1e-3) and numbers(views) == list(range(6))
    assert numbers(open_views(views, start=0.09, end=0.31)) == [2, 3, 4]
    assert numbers(open_views(views, fps=10)) == [0, 2, 3, 4]  # a gap is never filled with a repeat


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_start_end_and_fps_at_ntsc_rate(tmp_path, name):
    path = write_clip(tmp_path / name, [numbered(index) for index in range(60)], Fraction(30000, 1001))
    assert open_views(path).fps == pytest.approx(30000 / 1001)
    assert numbers(open_views(path, fps=30)) == list(range(60))
    views = open_views(path, start=0.5, end=1.5, fps=15)
    assert numbers(views) == list(range(15, 45, 2))
    assert views.times[0] == 0 and views.origin.start == pytest.approx(0.5005)
    assert "15 of 30" in views.origin.notes[0]
    with pytest.raises(InputError, match="would repeat"):
        open_views(path, fps=60)
    for start, end in ((3, None), (1, 1), (1, 0.5), (-1, 1), (float("nan"), 1)):
        with pytest.raises(InputError, match="No frames"):
            open_views(path, start=start, end=end)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_frames_can_be_read_in_any_order(tmp_path, name):
    options = {"crf": "8", "g": "40", "x264-params": "open-gop=1"}
    views = open_views(write_clip(tmp_path / name, [numbered(index % 60) for index in range(300)], options=options))
    for frame in (299, 0, 170, 169, 38, 39, 39, 280):
        assert number_of(views.picture("input", frame)) == frame % 60


@pytest.mark.parametrize(
    ("name", "muxer"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
def test_a_cut_off_file_is_refused(tmp_path, name, muxer):
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 96, 3), np.uint8)
    path = write_clip(tmp_path / name, list(noise), muxer=muxer)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut off"):
        open_views(path)


def test_what_is_no_video_is_refused(tmp_path):
    write_clip(tmp_path / "real.mp4", CLEAN)
    playlist = b"ffconcat version 1.0\nfile real.mp4\n"
    for content, message in ((b"", "empty"), (b"notes\n" * 99, "not a video"), (playlist, "not a video")):
        (tmp_path / "a.mp4").write_bytes(content)
        with pytest.raises(InputError, match=message):
            open_views(tmp_path / "a.mp4")
    with pytest.raises(InputError, match="limit is 8192"):
        open_views(write_clip(tmp_path / "wide.mp4", [np.zeros((16, 8200, 3), np.uint8)]))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.png", "a.jpg"])
def test_damage_gives_pictures_or_a_clear_error(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    write_clip(path, CLEAN) if name[2] == "m" else Image.fromarray(CLEAN[0]).save(path)
    whole, read = path.read_bytes(), 0
    for _ in range(80):
        path.write_bytes(damaged(whole, rng))
        with contextlib.suppress(InputError):
            assert all(picture.shape[2] == 4 for picture in pictures(open_views(path)))
            read += 1
    assert read < 80
