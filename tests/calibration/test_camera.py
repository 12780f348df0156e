"""The camera of a plain video, on rooms that are ray-cast through known cameras."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from clips import write_clip
from PIL import ExifTags, Image
from rooms import Room
from scipy.spatial.transform import Rotation

from flex4d import InputError, MatteSettings, matte, open_views
from flex4d.calibration.backdrop import Backdrop
from flex4d.calibration.focal import Focal, best_focal
from flex4d.calibration.vanishing import find_vanishing
from flex4d.cameras import orbit_camera
from flex4d.media.pictures import write_picture
from flex4d.runtime.progress import silent

WIDTH, HEIGHT, FOCAL = 320, 240, 250
GUESS = Focal(1, 0.3)
POST = MatteSettings(subject="bird", height=1.5)  # a kind that is measured by its silhouette


@pytest.fixture(scope="module")
def room():
    return Room(np.random.default_rng(1))


def camera_at(azimuth, pitch=10, distance=3.5, target=(0, 0, 0.8), focal=FOCAL, scale=1):
    return orbit_camera(
        azimuth, pitch, distance, target, width=scale * WIDTH, height=scale * HEIGHT, focal=scale * focal
    )


def panned(degrees, focal=FOCAL):
    camera = camera_at(degrees, focal=focal)
    camera.camera_to_world[:3, 3] = camera_at(0).position
    return camera


def matted(folder, pictures, cameras, **settings):
    """With a thin post at the origin as the subject."""
    for frame, (picture, camera) in enumerate(zip(pictures, cameras, strict=True)):
        mask = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
        top, foot = camera.project(np.array([(0, 0, 1.5), (0, 0, 0)]))[:, :2].round().astype(int)
        cv2.rectangle(mask, top - (6, 0), foot - (-5, 1), (200, 60, 50, 255), cv2.FILLED)
        write_picture(folder / "pictures" / f"{frame}.png", np.where(mask[..., 3:] > 0, mask, picture))
        write_picture(folder / "masks" / f"{frame}.png", mask)
    matting = replace(POST, mask=folder / "masks", **settings)
    return matte(open_views(folder / "pictures", fps=10), folder / "out", matting=matting, overwrite=True)


def errors(views, truth):
    """The worst degrees, metres and share of the focal length. Nothing is aligned."""
    pairs = list(zip(views.cameras["input"], truth, strict=True))
    turns = Rotation.from_matrix([a.camera_to_world[:3, :3] @ b.camera_to_world[:3, :3].T for a, b in pairs])
    return (
        np.degrees(turns.magnitude().max()),
        max(np.linalg.norm(a.position - b.position) for a, b in pairs),
        max(abs(a.fx / b.fx - 1) for a, b in pairs),
    )


@pytest.mark.parametrize(
    ("truth", "note"),
    [
        ([camera_at(3 * step) for step in range(12)], "Camera: travels"),
        ([panned(2 * step, FOCAL * (1 + 0.02 * step)) for step in range(12)], "with a zoom from"),
    ],
    ids=["orbit", "pan and zoom"],
)
def test_a_moving_camera_is_solved_in_the_true_world(tmp_path, room, truth, note):
    views = matted(tmp_path, [room.seen_by(camera) for camera in truth], truth)
    degrees, metres, focal = errors(views, truth)
    assert degrees < 1.5 and metres < 0.2 and focal < 0.04
    assert any(note in line for line in views.origin.notes), views.origin.notes
    assert np.abs(np.array(views.origin.path)[:, 1:3]).max() < 0.2


def test_a_tripod_stays_exactly_still_and_focal_overrides_the_clip(tmp_path, room):
    truth = [camera_at(0)] * 3
    noise = np.random.default_rng(0).integers(0, 4, (3, HEIGHT, WIDTH, 4), np.uint8)
    pictures = [cv2.add(room.seen_by(truth[0]), grain) for grain in noise]
    first, *later = matted(tmp_path, pictures, truth, focal=45).cameras["input"]
    assert first.fx == pytest.approx(45 / 36 * WIDTH)
    assert all((camera.numbers == first.numbers).all() for camera in later)


@pytest.mark.parametrize("seed", range(3))
def test_straight_edges_give_the_vertical_and_the_focal_length(room, seed):
    rng = np.random.default_rng(seed)
    camera = camera_at(rng.uniform(0, 360), rng.uniform(8, 20), focal=rng.uniform(200, 300), scale=2)
    camera.camera_to_world[:3, :3] @= Rotation.from_euler("z", rng.uniform(-3, 3), degrees=True).as_matrix()
    grey = room.seen_by(camera)[..., 1].copy()
    found = find_vanishing(grey, 0 * grey, GUESS)
    assert found.focal.length == pytest.approx(camera.fx / camera.width, rel=0.05)
    assert np.degrees(np.arccos(found.up(found.focal.length) @ camera.camera_to_world[2, :3])) < 1


def test_blotches_give_no_vertical():
    grey = Room(np.random.default_rng(2), "wild").seen_by(camera_at(0, scale=2))[..., 1].copy()
    assert find_vanishing(grey, 0 * grey, GUESS) is None


def test_a_bystander_on_a_plain_backdrop_is_not_taken_for_camera_motion(tmp_path, room):
    pictures = np.full((8, HEIGHT, WIDTH, 4), 255, np.uint8)
    for frame, picture in enumerate(pictures):
        picture[20:220, 5 + 6 * frame : 85 + 6 * frame] = (
            room.seen_by(camera_at(0))[:200, :80] if not frame else (pictures[0, 20:220, 5:85])
        )
    first, *_, last = matted(tmp_path, pictures, [camera_at(0)] * 8).cameras["input"]
    assert (first.numbers == last.numbers).all()


def test_a_camera_that_cannot_be_followed_is_refused_unless_accepted(tmp_path, room):
    pictures = [room.seen_by(panned(70 * step)) for step in range(7)]
    with pytest.raises(InputError, match=r"camera moves from 0\.00 to 0\.60 s.*--moving-camera"):
        matted(tmp_path, pictures, [camera_at(0)] * 7)
    assert "not reliable" in matted(tmp_path, pictures, [camera_at(0)] * 7, moving_camera=True).origin.notes[-1]


def test_each_listed_shot_holds_just_its_own_frames(tmp_path, room):
    lengths = 7, 4, 9
    pictures = [room.seen_by(panned(110 * shot, 400))[..., :3] for shot in range(3)]
    clip = write_clip(tmp_path / "a.mp4", np.repeat(pictures, lengths, 0), 29)
    with pytest.raises(InputError, match="2 cuts") as refusal:
        Backdrop(open_views(clip, fps=5), silent)
    shots = re.findall(r"--start ([\d.]+) --end ([\d.]+)", str(refusal.value))
    parts = [open_views(clip, start=float(start), end=float(end)) for start, end in shots]
    assert tuple(map(len, parts)) == (7, 4, 7)  # --fps 5 ends with the eighteenth frame
    for part in parts:
        Backdrop(part, silent)


def test_a_fast_pan_is_followed_through_the_frames_that_fps_leaves_out(tmp_path, room):
    clip = write_clip(tmp_path / "a.mp4", [room.seen_by(panned(4 * step))[..., :3] for step in range(16)])
    backdrop = Backdrop(open_views(clip, fps=2), silent)
    first, last = backdrop.solve(lambda frame: np.zeros((HEIGHT, WIDTH), np.uint8), GUESS, tmp_path).rotations
    assert np.degrees(Rotation.from_matrix(first.T @ last).magnitude()) == pytest.approx(60, abs=2)


def test_a_stated_focal_length_is_used(tmp_path):
    picture = np.full((HEIGHT, WIDTH, 3), 200, np.uint8)
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[40:200, 150:170] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 26
    Image.fromarray(picture).save(tmp_path / "a.jpg", exif=exif)

    def tag(stream):
        stream.container.metadata["com.apple.quicktime.camera.focal_length.35mm_equivalent"] = "27"

    write_clip(tmp_path / "a.mov", [picture] * 2, prepare=tag, muxer={"movflags": "use_metadata_tags"})
    for name, pixels in (("a.jpg", 26 * 400 / 43.27), ("a.mov", 27 * WIDTH / 36)):
        views = matte(tmp_path / name, tmp_path / name[2:], matting=replace(POST, mask=tmp_path / "mask.png"))
        assert views.camera("input", 0).fx == pytest.approx(pixels, rel=1e-3)


@pytest.mark.parametrize("millimetres", [0, 4.2, float("nan"), 1e5])
def test_an_unlikely_focal_length_is_refused(millimetres):
    with pytest.raises(InputError, match="35 mm equivalent"):
        MatteSettings(focal=millimetres)


@pytest.mark.parametrize("truth", [0.55, 0.98, 1.7])
def test_the_search_for_a_focal_length_never_jumps(truth):
    tried = []

    def error(length):
        tried.append(length)
        return np.exp(20 * np.log(length / truth) ** 2)

    assert best_focal(error, GUESS).length == pytest.approx(truth, rel=0.01)
    assert np.abs(np.diff(np.log(tried))).max() < 0.15
