"""Rates, lenses, units and keys, as other tools and people write them."""

import json
from dataclasses import replace

import layout_samples as tools
import numpy as np
import pytest
from clips import number_of, numbered, write_clip
from PIL import Image

from flex4d import InputError, open_rig, open_views
from flex4d.cameras import orbit_camera


def write_folder(folder, take=None, world=None, change=lambda entry: entry, **top):
    take, entries = take or tools.capture(), []
    for view, (camera, pose) in enumerate(take.poses(np.eye(4) if world is None else world)):
        for frame, picture in enumerate(take.pictures[view]):
            name = f"{view}-{frame}.png"
            tools.save(picture, folder / name)
            entry = tools.nerfstudio_entry(camera, pose, name)
            entries.append(change(entry | {"camera_label": f"c{view}", "frame": frame, "time": frame / 15}))
    (folder / "transforms.json").write_text(json.dumps({"fps": 15, "frames": entries} | top))
    return folder


def in_units(take, per_metre):
    scale = np.ones((4, 4))
    scale[:3, 3] = per_metre
    return replace(take, cameras=[replace(c, camera_to_world=c.camera_to_world * scale) for c in take.cameras])


def assert_cameras(views, take):
    for track, camera in zip(views.cameras.values(), take.cameras, strict=True):
        assert track[-1].numbers == pytest.approx(camera.numbers, abs=1e-5)


def write_videos(folder, clips, **top):
    entries = []
    for view, (count, rate) in enumerate(clips):
        write_clip(folder / f"{view}.mp4", [numbered(index) for index in range(count)], rate)
        pose = orbit_camera(90 * view, 0, 3).opengl_to_world.tolist()
        entries.append({"file_path": f"{view}.mp4", "transform_matrix": pose})
    (folder / "transforms.json").write_text(json.dumps({"w": 96, "h": 64, "fl_x": 70, "frames": entries} | top))
    return folder


@pytest.mark.parametrize("top", [{}, {"fps": 30}])
def test_cameras_at_different_rates_are_matched_by_time(tmp_path, top):
    views = open_views(write_videos(tmp_path, [(8, 30), (4, 15)], **top))
    assert views.fps == pytest.approx(15) and views.times == pytest.approx(np.arange(4) / 15)
    shown = [[number_of(views.picture(label, frame)) for frame in range(4)] for label in views.labels]
    assert shown == [[0, 2, 4, 6], [0, 1, 2, 3]] and "matched by time" in views.origin.notes[0]


@pytest.mark.parametrize("clips", [[(6, 30), (6, 15)], [(12, 30), (10, 25)], [(6, 30), (4, 30)]])
def test_cameras_that_cannot_be_matched_are_refused_with_their_rates(tmp_path, clips):
    with pytest.raises(InputError) as error:
        open_views(write_videos(tmp_path, clips))
    assert all(f"{count} frames at {rate} a second" in str(error.value) for count, rate in clips)


@pytest.mark.parametrize(("layout", "video"), [("easymocap", "videos/01.mp4"), ("fourdanyone", "videos/dense/01.mp4")])
def test_no_layout_overlooks_a_slower_video(tmp_path, layout, video):
    take = tools.capture(2, 6)
    getattr(tools, layout)(take, tmp_path)
    tools.save_video(take.pictures[1], tmp_path / video, rate=10)
    with pytest.raises(InputError, match=r"(?=.*at 25 a second)(?=.*at 10 a second)"):
        open_views(tmp_path)


def test_one_camera_may_be_a_frame_short(tmp_path):
    tools.easyvolcap(tools.capture(), tmp_path / "pictures")
    (tmp_path / "pictures/images/01/000002.jpg").unlink()
    for folder in (tmp_path / "pictures", write_videos(tmp_path, [(3, 30), (2, 30)])):
        views = open_views(folder)
        assert len(views) == 2 and all(len(track) == 2 for track in views.cameras.values())
        assert views.origin.notes == ("Camera 01 is a frame short, so the others' last frame was left out.",)


@pytest.mark.parametrize(
    "lens",
    [
        {"is_fisheye": True, "k1": 0.05, "k2": -0.1, "k3": 0.2, "k4": 0.9, "p1": 0},
        {"camera_model": "OPENCV_FISHEYE", "distortion_params": [0.05, -0.1, 0.2, 0.9, 0, 0]},
        {"camera_model": "OPENCV_FISHEYE"},
    ],
)
@pytest.mark.parametrize("is_shared", [True, False])
def test_a_fisheye_is_undistorted(tmp_path, lens, is_shared):
    ray = np.array([0.6, -0.45])
    coefficients = lens.get("distortion_params") or [lens.get(f"k{n}", 0) for n in range(1, 5)]
    theta = np.arctan(np.linalg.norm(ray))
    radius = theta * (1 + sum(k * theta ** (2 * n) for n, k in enumerate(coefficients, 1)))
    seen = 64 + 80 * radius * ray / np.linalg.norm(ray)
    grid = np.stack(np.meshgrid(np.arange(128), np.arange(128)), -1) + 0.5
    Image.fromarray(np.uint8(255 * np.exp(-np.square(grid - seen).sum(-1) / 4))).save(tmp_path / "a.png")
    entry = {"file_path": "a.png", "transform_matrix": np.eye(4).tolist(), "w": 128, "h": 128, "fl_x": 80}
    transforms = lens | {"frames": [entry]} if is_shared else {"frames": [entry | lens]}
    (tmp_path / "transforms.json").write_text(json.dumps(transforms))
    spot = open_views(tmp_path).picture("00", 0)[..., :1].astype(float)
    assert (spot * grid).sum((0, 1)) / spot.sum() == pytest.approx(64 + 80 * ray, abs=0.2)


@pytest.mark.parametrize(
    "lens",
    [
        {"k4": 0.1},
        {"k5": 0.1},
        {"K1": 0.1},
        {"p1": 0.1, "is_fisheye": True},
        {"is_fisheye": False, "camera_model": "OPENCV_FISHEYE"},
        {"camera_model": "FISHEYE624"},
        {"camera_type": "fisheye"},
        {"dist_coeffs": [0.1, 0, 0, 0]},
        {"latlong": True},
    ],
)
def test_a_lens_that_is_not_read_is_refused(tmp_path, lens):
    take = tools.capture(1, 1)
    for folder in (
        write_folder(tmp_path / "a", take, **lens),
        write_folder(tmp_path / "b", take, None, lambda e: e | lens),
    ):
        with pytest.raises(InputError, match=next(iter(lens))):
            open_views(folder)


@pytest.mark.parametrize(
    ("layout", "name", "old", "new"),
    [
        ("fourdanyone", "cameras.json", '"OPENCV"', '"OPENCV_FISHEYE"'),
        ("fourdanyone", "cameras.json", '"pitch"', '"k1"'),
        ("easyvolcap", "intri.yml", "D_01", "Dist_01"),
        ("easyvolcap", "intri.yml", "names:", "is_fisheye: 1\nnames:"),
    ],
)
def test_other_layouts_refuse_lenses_too(tmp_path, layout, name, old, new):
    path = getattr(tools, layout)(tools.capture(2, 1), tmp_path) / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"lens|Dist_01"):
        open_views(tmp_path)


@pytest.mark.parametrize(("unit", "per_metre"), [("millimetres", 1000), ("centimetres", 100)])
@pytest.mark.parametrize("layout", ["easyvolcap", "actorshq", "dfa", "diffuman4d", "fourdanyone"])
def test_units_are_converted_in_every_layout(tmp_path, layout, unit, per_metre):
    take = tools.capture(3, 1)
    views = open_views(getattr(tools, layout)(in_units(take, per_metre), tmp_path))
    assert_cameras(views, take)
    assert unit in views.origin.notes[0]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_folder_is_converted_alike_as_input_and_as_a_rig(tmp_path, count):
    take = tools.capture(count, 2, seed=2)
    write_folder(tmp_path, in_units(take, 1000), tools.Y_UP)
    assert_cameras(open_rig(tmp_path), take)
    assert_cameras(open_views(tmp_path, refs=["c0"]), replace(take, cameras=take.cameras[:1]))


def test_our_own_folders_keep_their_world(tmp_path):
    take = in_units(tools.capture(), 1000)
    views = open_views(write_folder(tmp_path, take, tools.Y_UP, flex4d_version=1))
    assert_cameras(views, replace(take, cameras=[camera.moved(tools.Y_UP) for camera in take.cameras]))


@pytest.mark.parametrize(("distance", "height", "zoom", "per_metre"), [(80, 0.9, 20, 1), (0.7, 1.6, 2, 1000)])
def test_long_lenses_and_close_ups_keep_their_size(tmp_path, distance, height, zoom, per_metre):
    lens = {"width": tools.WIDTH, "height": tools.HEIGHT, "focal": zoom * tools.HEIGHT}
    cameras = [orbit_camera(azimuth, 5, distance, (0, 0, height), **lens) for azimuth in (0, 60)]
    take = replace(tools.capture(2, 1), cameras=cameras)
    assert_cameras(open_views(write_folder(tmp_path, in_units(take, per_metre))), take)


def test_a_rig_file_in_millimetres_is_refused(tmp_path):
    camera = {"w": 64, "h": 64, "fl_x": 80, "transform_matrix": orbit_camera(0, 5, 3000).opengl_to_world.tolist()}
    (tmp_path / "rig.json").write_text(json.dumps({"cameras": [camera]}))
    with pytest.raises(InputError, match="millimetres"):
        open_rig(tmp_path / "rig.json")


@pytest.mark.parametrize(
    ("times", "top"),
    [
        ([0, 66.7, 133.3], {}),
        ([0, 66.7, 133.3], {"fps": None}),
        ([0, 66.7, 133.3], {"flex4d_version": 1}),
        ([0, 0.5, 1], {}),
        ([0, 1, 2], {}),
        ([0, 1 / 30, 2 / 30], {}),
    ],
)
def test_times_that_are_not_seconds_are_refused(tmp_path, times, top):
    write_folder(tmp_path, tools.capture(1), None, lambda entry: entry | {"time": times[entry["frame"]]}, **top)
    with pytest.raises(InputError, match="Give time in seconds"):
        open_views(tmp_path)


@pytest.mark.parametrize(
    ("times", "top"), [([0, 0.07, 0.13], {}), ([5, 5 + 1 / 15, 5.4], {}), ([0, 3, 9], {"flex4d_version": 1})]
)
def test_rounded_and_uneven_times_are_kept(tmp_path, times, top):
    write_folder(tmp_path, tools.capture(2), None, lambda entry: entry | {"time": times[entry["frame"]]}, **top)
    assert open_views(tmp_path).times == times


@pytest.mark.parametrize(
    ("key", "typed"),
    [
        *(("camera_label", typed) for typed in ("camera", "cameraLabel", "camera_lable", "camera_id", "sensor")),
        *(("frame", typed) for typed in ("frame_id", "Frame", "frames")),
        *(("time", typed) for typed in ("timestamp", "tiem")),
        ("fl_y", "fy"),
        ("cx", "c_x"),
    ],
)
def test_a_mistyped_key_is_refused_with_the_right_one(tmp_path, key, typed):
    write_folder(tmp_path, tools.capture(2, 2), None, lambda e: {typed if k == key else k: v for k, v in e.items()})
    with pytest.raises(InputError, match=f'write "{key}"|needs a {key}'):
        open_views(tmp_path)


def test_a_comment_may_stand_above_opencvs_header(tmp_path):
    take = tools.capture(2, 1)
    path = tools.easyvolcap(take, tmp_path) / "intri.yml"
    path.write_text("# calibrated on Monday\n" + path.read_text())
    assert_cameras(open_views(tmp_path), take)


def test_the_extra_keys_of_stills_pass(tmp_path):
    take = tools.capture()
    source = tools.nerfstudio(take, tmp_path) / "transforms.json"
    extras = {"colmap_im_id": 1, "camera_id": 1, "mask_path": "m.png", "depth_file_path": "d.png", "sharpness": 9.0}
    entries = [e | extras | {"timestamp": i} for i, e in enumerate(json.loads(source.read_text())["frames"])]
    top = {"camera_angle_x": 1, "aabb_scale": 16, "ply_file_path": "a.ply", "applied_transform": [], "width": 48}
    source.write_text(json.dumps(top | {"k4": 0, "k5": 0.0, "is_fisheye": False, "frames": entries}))
    assert_cameras(open_views(tmp_path), take)
