import contextlib
import json

import cv2
import numpy as np
import pytest
from clips import mutated, number_of, numbered, write_clip
from hypothesis import given
from hypothesis import strategies as st

from flex4d import InputError, ViewsWriter, open_views
from flex4d.cameras import orbit_camera
from flex4d.views import Points


def write_views(folder, labels=("a", "b"), times=(0, 0.1, 0.2), seed=0):
    rng = np.random.default_rng(seed)
    cameras = {label: [orbit_camera(*rng.uniform(1, 80, 3), width=9, height=7) for _ in times] for label in labels}
    writer, pictures = ViewsWriter(folder, cameras, times, 10), {}
    for label in labels:
        for frame in range(len(times)):
            pictures[label, frame] = rng.integers(0, 256, (7, 9, 4), np.uint8)
            writer.write(label, frame, pictures[label, frame])
            writer.write_points(frame, Points(*np.full((4, 5, 3), frame)))
    writer.finish(generated=labels[:1])
    return cameras, pictures


def edit(folder, change):
    transforms = json.loads((folder / "transforms.json").read_text())
    change(transforms)
    (folder / "transforms.json").write_text(json.dumps(transforms))


@given(
    st.lists(st.text("ab1 é舞", min_size=1, max_size=4).filter(str.strip), min_size=1, max_size=3, unique=True),
    st.lists(st.floats(0.01, 2), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_what_is_written_is_read_back(tmp_path_factory, labels, gaps, seed):
    folder, times = tmp_path_factory.mktemp("views"), np.cumsum(gaps).tolist()
    cameras, pictures = write_views(folder, labels, times, seed)
    views = open_views(folder)
    assert (views.labels, views.times) == (labels, times)
    assert [track.real for track in views.tracks.values()] == [False] + [True] * (len(labels) - 1)
    for (label, frame), picture in pictures.items():
        assert np.array_equal(views.picture(label, frame), picture)
        assert np.allclose(views.camera(label, frame).numbers, cameras[label][frame].numbers)
        assert (views.points(frame).normals == frame).all()


def test_each_subject_is_read_and_selected_with_the_rest(tmp_path):
    write_views(tmp_path)
    assert not open_views(tmp_path).subjects
    pictures = [write_views(tmp_path / "subjects" / name, seed=int(name))[1] for name in "12"]
    views = open_views(tmp_path, refs=["b"], fps=5)
    for subject, own in zip(views.subjects, pictures, strict=True):
        assert (subject.labels, subject.times, subject.fps) == (["b"], [0, 0.2], 5)
        assert np.array_equal(subject.picture("b", 1), own["b", 2])
    assert tmp_path / "subjects/2/images/b/000002.png" in views.files
    before = views.fingerprint()
    write_views(tmp_path / "subjects/2", seed=3)
    assert open_views(tmp_path, refs=["b"], fps=5).fingerprint() != before
    write_views(tmp_path / "subjects/2", times=(0, 0.1))
    with pytest.raises(InputError, match="other cameras or frames"):
        open_views(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    write_views(tmp_path)
    before, path = open_views(tmp_path).fingerprint(), tmp_path / "transforms.json"
    text = json.dumps(json.loads(path.read_text()), indent=2).replace("/", "\\\\")
    path.write_text(text, encoding, newline="\r\n")
    assert open_views(tmp_path).fingerprint() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t["frames"].pop(1), "lacks frame 1"),
        (lambda t: [entry.update(frame=entry["frame"] + 1) for entry in t["frames"][3:]], "start at different frames"),
        (lambda t: t["frames"][1].update(time=0), "do not rise"),
        (lambda t: t["frames"][1].update(transform_matrix=[[0] * 4] * 3), r"frames\.1\.transform_matrix.*singular"),
        (lambda t: t["frames"][1]["transform_matrix"][0].__setitem__(3, float("nan")), "finite"),
        (lambda t: t["frames"][0].update(w=10), "is 9×7, where 10×7 is expected"),
        (lambda t: t["frames"][0].update(camera_label="../up"), "cannot name a camera"),
        (lambda t: t["frames"][0].update(camera_label="c", file_path="http://127.0.0.1/a.mp4"), "must be a local file"),
        (lambda t: t.update(flex4d_version=2), "newer flex4d"),
        (lambda t: t.update(camera_model="EQUIRECTANGULAR"), "camera_model"),
    ],
)
def test_faults_are_named(tmp_path, change, message):
    write_views(tmp_path)
    edit(tmp_path, change)
    with pytest.raises(InputError, match=message):
        open_views(tmp_path)


def test_an_entry_can_name_a_video_and_share_intrinsics(tmp_path):
    write_clip(tmp_path / "a.mp4", [numbered(index) for index in range(8)], 20)
    frames = [{"file_path": "a.mp4", "camera_label": label, "transform_matrix": np.eye(4).tolist()} for label in (1, 2)]
    (tmp_path / "transforms.json").write_text(json.dumps({"w": 96, "h": 64, "fl_x": 70, "frames": frames}))
    views = open_views(tmp_path, refs=["2"], fps=10)
    assert [number_of(views.picture("2", frame)) for frame in range(len(views))] == [0, 2, 4, 6]
    with pytest.raises(InputError, match="no camera '3'"):
        open_views(tmp_path, refs=["3"])


def test_distortion_is_taken_out(tmp_path):
    x, y, k1, p1 = 0.4, -0.3, -0.3, 0.02
    radial = 1 + k1 * (x * x + y * y)
    seen = np.array([x * radial + 2 * p1 * x * y, y * radial + p1 * (x * x + 3 * y * y)]) * 100 + 64
    grid = np.mgrid[:128, :128][::-1].transpose(1, 2, 0) + 0.5
    cv2.imwrite(str(tmp_path / "a.png"), (255 * np.exp(-np.square(grid - seen).sum(-1) / 8)).astype(np.uint8))
    entry = {
        "file_path": "a.png",
        "transform_matrix": np.eye(4).tolist(),
        "w": 128,
        "h": 128,
        "fl_x": 100,
        "k1": k1,
        "p1": p1,
    }
    (tmp_path / "transforms.json").write_text(json.dumps({"frames": [entry]}))
    spot = open_views(tmp_path).picture("00", 0)[..., :1].astype(float)
    assert (spot * grid).sum((0, 1)) / spot.sum() == pytest.approx([104, 34], abs=0.15)


def test_fuzzed_transforms_give_views_or_a_clear_error(tmp_path):
    write_views(tmp_path)
    rng, path, read = np.random.default_rng(0), tmp_path / "transforms.json", 0
    whole = json.loads(path.read_text())
    for trial in range(400):
        path.write_text(
            json.dumps(mutated(whole, rng) if trial % 3 else whole | {"frames": mutated(whole["frames"], rng)})
        )
        with contextlib.suppress(InputError):
            views = open_views(tmp_path)
            assert all(views.picture(label, len(views) - 1).ndim == 3 for label in views.labels)
            read += 1
    assert 0 < read < 400
