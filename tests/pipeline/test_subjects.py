"""Several subjects in one actor, against ray-traced balls."""

import json
from dataclasses import replace

import numpy as np
import pytest
from figures import psnr, stored
from proxy_scenes import iou

import flex4d
from flex4d import InputError, ViewsWriter
from flex4d.cameras import orbit_camera
from flex4d.cli.summary import Report
from flex4d.fitting import plan, stage
from flex4d.runtime import resources
from flex4d.splats.raster import draw
from flex4d.views import Origin

RIG = flex4d.Rig(size=96, rings=[{"count": 6}])
TIMES = [0, 0.1, 0.2]
CAMERA = orbit_camera(0, 0, 6, (0, 0, 0.5), width=160, height=80, focal=300)
# Each ball's radius, and its centre in each frame. The small one passes before the large one.
BALLS = (0.5, [(0, 0, 0.5)] * 3), (0.2, [(-0.6, -3, 0.5), (-0.17, -3, 0.5), (0.6, -3, 0.5)])


def trace(camera, frame, shown=(0, 1), among=(0, 1)):
    """The balls that are `shown`, where none of those that they are `among` is in front."""
    rays = camera.unproject(np.mgrid[: camera.height, : camera.width][::-1].transpose(1, 2, 0) + 0.5, 1)
    rays -= camera.position
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    nearest, picture = np.full(rays.shape[:2], np.inf), np.zeros((*rays.shape[:2], 4), np.uint8)
    for index in among:
        radius, offset = BALLS[index][0], BALLS[index][1][frame] - camera.position
        gap = radius**2 - offset @ offset + (rays @ offset) ** 2
        distance = rays @ offset - np.sqrt(np.abs(gap))
        hit = (gap > 0) & (distance < nearest)
        nearest[hit] = distance[hit]
        picture[hit] = np.multiply([(40, 90, 220, 255), (230, 60, 30, 255)][index], index in shown)
    return picture


def filmed(folder, cameras=(CAMERA,), placed=True):
    cameras = {f"real{number}": [camera] * len(TIMES) for number, camera in enumerate(cameras)}
    for name, shown in (("", (0, 1)), ("subjects/1", (0,)), ("subjects/2", (1,))):
        writer = ViewsWriter(folder / name, cameras, TIMES, 10)
        for label, track in cameras.items():
            for frame, camera in enumerate(track):
                writer.write(label, frame, trace(camera, frame, shown))
        path = [(time, *centre) for time, centre in zip(TIMES, BALLS[shown[0]][1], strict=True)]
        writer.finish(Origin(subject=("dog", "ball")[shown[0]], placed=placed, path=path if placed else ()))
    return folder


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setitem(plan.PLANS, "draft", plan.Plan(steps=6, density=300, side=48, sh_degree=0))
    monkeypatch.setattr(stage, "write_preview", lambda actor, path, *_: path.write_bytes(b""))
    monkeypatch.setattr("flex4d.generation.proxy.generator._POINTS", 600)
    monkeypatch.setattr("flex4d.avatar.surface.inflate._CELLS", 32)
    monkeypatch.setattr("flex4d.fitting.init.hull._FINE_VOXELS", 30_000)


def part(actor, frame, index):
    splats = actor.at(TIMES[frame])
    return splats.select(((splats.means[:, 1] < -1.5) == bool(index)).nonzero()[:, 0])


def test_each_subject_is_whole_sharp_and_in_its_place(tmp_path):
    views = flex4d.generate(filmed(tmp_path / "in"), tmp_path / "views", rig=RIG, quality="draft")
    for label in RIG.labels:
        truth = trace(views.camera(label, 1), 1)
        assert iou(views.picture(label, 1), truth) > 0.7 and psnr(views.picture(label, 1), truth) > 22
        assert (views.subjects[0].picture(label, 1)[..., 3] > 127).mean() > 4 * (truth[..., 3] > 0).mean()
    assert np.ptp(views.subjects[1].points(1).positions, axis=0) == pytest.approx([0.4] * 3, abs=0.04)
    actor = flex4d.fit(views, tmp_path / "actor", quality="draft")
    for index, (radius, centres) in enumerate(BALLS):
        for azimuth in (0, 180):
            camera = orbit_camera(azimuth, 0, 5 * radius, centres[1], width=64)
            drawn, truth = draw(part(actor, 1, index), camera), trace(camera, 1, among=[index])
            assert iou(drawn, truth) > 0.78 and psnr(drawn, truth) > 16, (index, azimuth)
    manifest = json.loads((tmp_path / "actor/actor.json").read_text())
    assert [subject["kind"] for subject in manifest["subjects"]] == ["dog", "ball"]


def test_calibrated_cameras_do_not_carve_a_subject_with_the_one_before_it(tmp_path):
    cameras = [orbit_camera(azimuth, 0, 6, (0, -1, 0.5), width=128, focal=140) for azimuth in range(0, 360, 60)]
    actor = flex4d.fit(filmed(tmp_path / "in", cameras, placed=False), tmp_path / "actor", quality="draft")
    hidden = trace(cameras[0], 1, among=[0])[..., 3] > trace(cameras[0], 1, shown=[0])[..., 3]
    drawn = draw(part(actor, 1, 0), cameras[0])[hidden]
    assert hidden.sum() > 80 and drawn.mean(0) == pytest.approx((40, 90, 220, 255), abs=40)


def test_a_lone_calibrated_camera_stands_a_subject_on_the_floor(tmp_path):
    views = flex4d.open_views(filmed(tmp_path / "in", placed=False)).select(frames=[0])
    aside = [orbit_camera(azimuth, 0, 6, (0, 2, 0.5), width=32) for azimuth in (60, 300)]
    rig = flex4d.open_views(filmed(tmp_path / "rig", aside))
    generated = flex4d.generate(views, tmp_path / "views", rig=replace(rig, subjects=()), quality="draft")
    assert generated.subjects[0].points(0).positions.mean(0) == pytest.approx((0, 0, 0.5), abs=0.15)


def test_a_lift_of_several_resumes_takes_mended_mattes_and_names_them(tmp_path, capsys):
    def lift(out, **options):
        return flex4d.lift(tmp_path / "in", tmp_path / out, rig=RIG, quality="draft", **options)

    def interrupt(name, done, total):
        if name == stop and done:
            raise KeyboardInterrupt

    filmed(tmp_path / "in")
    lift("whole")
    for stop in ("Drawing the views (subject 2)", "Fitting (subject 2)"):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            lift("actor", progress=interrupt)
        assert (tmp_path / "actor/check.jpg").is_file()
    lift("actor")
    assert stored(tmp_path / "actor") == stored(tmp_path / "whole")

    report = Report(tmp_path / "actor")
    mended = flex4d.open_views(tmp_path / "actor/input").subjects[1]
    writer = ViewsWriter(tmp_path / "actor/input/subjects/2", mended.cameras, TIMES, 10)
    writer.write("real0", 0, mended.picture("real0", 0) | np.uint8((0, 255, 0, 0)))
    actor = lift("actor")
    assert np.median(draw(actor.at(0), CAMERA)[trace(CAMERA, 0, shown=[1])[..., 3] > 0, 1]) > 180
    report.show_actor(actor)
    said = capsys.readouterr().out
    assert "Subject 1: dog (inflated silhouette)" in said and "Subject 2: ball (inflated" in said


def test_the_disk_must_hold_every_subject(tmp_path, monkeypatch):
    views = flex4d.open_views(filmed(tmp_path / "in"))
    usage = resources.shutil.disk_usage(tmp_path)._replace(free=5 * 10**6)
    monkeypatch.setattr(resources.shutil, "disk_usage", lambda _: usage)
    flex4d.generate(views.subjects[0], tmp_path / "one", rig=RIG, quality="draft")
    with pytest.raises(InputError, match="disk"):
        flex4d.generate(views, tmp_path / "both", rig=RIG, quality="draft")


def test_a_second_matte_keeps_each_subjects_own_path(tmp_path):
    views = flex4d.matte(filmed(tmp_path / "in"), tmp_path / "out")
    for subject, (_, centres) in zip(views.subjects, BALLS, strict=True):
        assert subject.origin.middles(TIMES) == pytest.approx(np.array(centres))
