import json
import shutil
from contextlib import suppress

import cv2
import layout_samples as tools
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation
from tool_samples import damaged

from flex4d.cameras import orbit_camera
from flex4d.cameras.upright import upright_turn
from flex4d.errors import InputError
from flex4d.views import open_views
from flex4d.views.layouts import find_captures

LAYOUTS = {  # the frame rate, whether there are masks, and the files that describe the cameras
    "nerfstudio": (None, False, ["transforms.json"]),
    "diffuman4d": (15, True, ["transforms.json"]),
    "fourdanyone": (25, False, ["cameras.json", "metadata.json"]),
    "actorshq": (25, True, ["calibration.csv"]),
    "dfa": (30, True, ["CamPose.inf", "Intrinsic.inf"]),
    "easyvolcap": (30, True, ["intri.yml", "extri.yml"]),
    "easymocap": (25, False, ["intri.yml", "extri.yml"]),
}


def assert_same(views, take, layout):
    fps, has_masks, _ = LAYOUTS[layout]
    assert views.calibrated and views.has_alpha == has_masks and len(views.labels) == len(take.cameras)
    assert views.times == pytest.approx(np.arange(take.pictures.shape[1]) / fps if fps else [0])
    for label, camera, pictures in zip(views.labels, take.cameras, take.pictures, strict=True):
        for frame in range(len(views)):
            assert views.camera(label, frame).numbers == pytest.approx(camera.numbers, abs=1e-6)
            assert np.abs(views.picture(label, frame) - pictures[frame].astype(int))[..., : 3 + has_masks].max() <= 5


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=4)
@given(cameras=st.integers(2, 9), frames=st.integers(1, 3), seed=st.integers(0, 99))
def test_every_layout_gives_the_same_cameras_and_pictures(tmp_path_factory, layout, cameras, frames, seed):
    take = tools.capture(cameras, frames, seed)
    assert_same(open_views(getattr(tools, layout)(take, tmp_path_factory.mktemp("é [1]"))), take, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_saved_by_other_editors_and_litter_change_nothing(tmp_path, layout):
    take = tools.capture()
    folder = getattr(tools, layout)(take, tmp_path)
    for path in (tmp_path / name for name in LAYOUTS[layout][2]):
        path.write_text(path.read_text() + "\n\n", "utf-8-sig", newline="\r\n")
    for inner in list(tmp_path.rglob("*/")):
        (inner / ".DS_Store").touch()
        (inner / "._000000.jpg").touch()
    assert_same(open_views(folder), take, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damaged_camera_files_give_views_or_a_clear_error(tmp_path, layout):
    folder, refused = getattr(tools, layout)(tools.capture(2, 2), tmp_path), 0
    for path in (tmp_path / name for name in LAYOUTS[layout][2]):
        data = path.read_bytes()
        for copy in damaged(data, 50):
            path.write_bytes(copy)
            refused += 1
            with suppress(InputError):
                views = open_views(folder)
                assert np.isfinite([cameras[0].numbers for cameras in views.cameras.values()]).all()
                refused -= 1
        path.write_bytes(data)
    assert refused > 15


@pytest.mark.parametrize(
    ("layout", "lost", "cause"),
    [
        ("diffuman4d", "images/01/000001.webp", "camera 01 lacks frame 1"),
        ("diffuman4d", "fmasks/02/000002.png", "000002.webp has no mask"),
        ("diffuman4d", "images/03", "03 should hold a camera's pictures"),
        ("actorshq", "masks/Cam002", "Cam002 should hold"),
        ("dfa", "img/run/10/img_0001.jpg", "camera 0001 lacks frame 10"),
        ("dfa", "Intrinsic.inf", "Cannot read .*Intrinsic.inf"),
        ("easyvolcap", "extri.yml", "Cannot read .*extri.yml"),
        ("easymocap", "videos/01.mp4", "01.mp4 is missing"),
        ("fourdanyone", "videos/dense/00.mp4", "00.mp4 is missing"),
    ],
)
def test_a_missing_file_is_named(tmp_path, layout, lost, cause):
    folder = getattr(tools, layout)(tools.capture(), tmp_path)
    (shutil.rmtree if (tmp_path / lost).is_dir() else type(tmp_path).unlink)(tmp_path / lost)
    with pytest.raises(InputError, match=cause):
        open_views(folder)


def test_a_path_in_a_camera_file_is_never_an_address(tmp_path):
    source = tools.fourdanyone(tools.capture(), tmp_path) / "cameras.json"
    rig = json.loads(source.read_text())
    video = tmp_path / rig["cameras"][0]["video"]
    for address in (video.as_uri(), f"concat:{video}|{video}"):
        rig["cameras"][0]["video"] = address
        source.write_text(json.dumps(rig))
        with pytest.raises(InputError, match="must be a local file"):
            open_views(tmp_path)


def test_generated_cameras_are_told_from_filmed_ones(tmp_path):
    assert not any(t.real for t in open_views(tools.fourdanyone(tools.capture(), tmp_path / "a")).tracks.values())
    result = tools.diffuman4d(tools.capture(), tmp_path / "b")
    entries = json.loads((result / "transforms.json").read_text())["frames"]
    (result / "transforms_input.json").write_text(json.dumps({"frames": entries[1:2]}))
    shutil.rmtree(result / "images/03")
    assert {label: track.real for label, track in open_views(result).tracks.items()} == {"00": 0, "01": 1, "02": 0}


def test_pictures_are_undistorted(tmp_path):
    take, distortion, point = tools.capture(2, 1), (-0.9, 0.2, 0.02, -0.01, 0), np.array([0.6, 0, 1.8])
    camera = take.cameras[0]
    local = camera.world_to_camera[:3] @ [*point, 1]
    seen = cv2.projectPoints(local[None], np.zeros(3), np.zeros(3), camera.K, np.array(distortion))[0].ravel()
    tools.easyvolcap(take, tmp_path, distortion)
    centres = np.stack(np.meshgrid(np.arange(tools.WIDTH), np.arange(tools.HEIGHT)), -1) + 0.5
    Image.fromarray(np.uint8(255 * np.exp(-np.square(centres - seen).sum(-1) / 1.2))).save(
        tmp_path / "masks/00/000000.png"
    )
    alpha = open_views(tmp_path).picture("00", 0)[..., 3:]
    wanted = camera.project(point)[:2]
    assert np.linalg.norm(seen - wanted) > 2 and (centres * alpha).sum((0, 1)) / alpha.sum() == pytest.approx(
        wanted, abs=0.2
    )


@given(st.integers(0, 999))
def test_a_world_at_any_tilt_is_stood_upright(seed):
    world = np.eye(4)
    world[:3, :3] = Rotation.random(rng=seed).as_matrix()
    cameras = [orbit_camera(25 * step, 40, 3).moved(world) for step in range(8)]  # half a ring, looking down
    assert (upright_turn(cameras) @ world[:3, 2])[2] > np.cos(np.radians(5))


def test_a_nerfstudio_folder_that_is_not_a_still_is_refused(tmp_path):
    source = tools.nerfstudio(tools.capture(), tmp_path) / "transforms.json"
    entries = [entry | {"time": i / 3} for i, entry in enumerate(json.loads(source.read_text())["frames"])]
    source.write_text(json.dumps({"frames": entries}))
    with pytest.raises(InputError, match="different times"):
        open_views(tmp_path)


def test_captures_are_found_under_a_data_set(tmp_path):
    take = tools.capture(2, 1)
    wanted = [tools.actorshq(take, tmp_path / "Actor01/Sequence1/4x"), tools.dfa(take, tmp_path / "cat")]
    assert open_views(tmp_path / "cat").origin.subject == "animal"
    wanted += [shutil.copytree(wanted[1], tmp_path / "cat/img/walk"), tools.diffuman4d(take, tmp_path / "dna/0012_09")]
    (tmp_path / "dna/loop").symlink_to(tmp_path)
    assert find_captures(tmp_path) == wanted
    with pytest.raises(InputError, match=r"2 motions.*run"):
        open_views(tmp_path / "cat")
