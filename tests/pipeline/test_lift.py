"""lift as a whole: what it writes, what it redoes, and that no interruption changes the actor."""

import errno
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from figures import capture, psnr, stored, trace
from PIL import Image
from plyfile import PlyData
from sounds import pitches, with_tone

import flex4d
from flex4d import InputError, MatteSettings, Rig, cli, lift
from flex4d.cameras import orbit_camera
from flex4d.fitting import plan, stage, windows
from flex4d.media.encode import write_video
from flex4d.media.sound import Sound
from flex4d.runtime import resources
from flex4d.splats.raster import draw
from flex4d.views import Origin

ROOT = Path(__file__).parents[2]
RIG = Rig(size=48, rings=[{"count": 6}])
SMALL = plan.Plan(steps=6, density=300, side=48, sh_degree=1, window=8)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setitem(plan.PLANS, "draft", SMALL)
    monkeypatch.setattr(stage, "write_preview", lambda actor, path, *_: path.write_bytes(b""))
    monkeypatch.setattr("flex4d.generation.proxy.generator._POINTS", 600)

    def run(source, out, **options):
        return lift(source, out, **{"rig": RIG, "quality": "draft", "matting": MatteSettings(subject="dog")} | options)

    return run


def cut_outs(folder, frames):
    folder.mkdir(parents=True, exist_ok=True)
    for frame in range(frames):
        Image.fromarray(trace(orbit_camera(0, 0, 3, width=64), frame / 30)).save(folder / f"{frame}.png")
    return folder


def flex4d_command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "flex4d", *map(str, arguments)], capture_output=True, text=True, **options
    )


@pytest.mark.slow
def test_the_example_becomes_an_upright_life_sized_actor(tmp_path):
    done = flex4d_command(
        "lift", ROOT / "examples/dance.mp4", "--rig", "ring8", "--end", 0.2, "--quality", "draft", "--out", tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "proxy generator" in done.stdout and "flex4d view" in done.stdout
    manifest = json.loads((tmp_path / "actor.json").read_text())
    assert (manifest["frame_count"], manifest["fps"], manifest["generator"]) == (3, 15, "proxy")
    assert set(manifest["seconds"]) == {"matte", "generate", "fit", "export"}
    for ending in ("ply", "splat"):
        assert sorted(path.name for path in (tmp_path / ending).iterdir()) == [
            f"frame_00000{i}.{ending}" for i in range(3)
        ]
    splats = PlyData.read(tmp_path / "ply/frame_000000.ply")["vertex"]
    solid = splats["opacity"] > 0
    assert np.quantile(-splats["y"][solid], (0.002, 0.998)) == pytest.approx((0, 1.72), abs=0.12)
    assert abs(np.median(splats["x"])) < 0.25 and abs(np.median(splats["z"])) < 0.25
    with av.open(str(tmp_path / "preview.mp4")) as preview:
        assert preview.streams.video[0].codec_context.name == "h264"
    again = flex4d.render(tmp_path, tmp_path.parent / "again", rig=tmp_path / "input")
    assert flex4d.evaluate(tmp_path.parent / "again", tmp_path / "input").mean["iou"] > 0.9, again


@pytest.mark.slow
def test_the_python_example_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.setitem(plan.PLANS, "draft", SMALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1], {})
    assert list(tmp_path.glob("spz/*.spz")) and (tmp_path / "orbit.mp4").stat().st_size


@pytest.mark.slow
def test_interruptions_at_random_moments_end_in_the_same_actor(tmp_path, quick):
    source, reports = cut_outs(tmp_path / "in", 10), []
    quick(source, tmp_path / "whole", progress=lambda *report: reports.append(report))
    assert len(windows.split_clip(10, SMALL.window)) == 2
    for index, report in enumerate(sorted(np.random.default_rng(0).choice(len(reports), 8, replace=False))):
        fault = (KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device"))[index % 2]

        def interrupt(name, done, total, at=reports[report], fault=fault):
            if name == at[0] and done >= at[1]:
                raise fault

        with pytest.raises(type(fault)):
            quick(source, tmp_path / "resumed", progress=interrupt)
        assert not (tmp_path / "resumed/actor.json").exists()
    quick(source, tmp_path / "resumed")
    assert stored(tmp_path / "resumed") == stored(tmp_path / "whole")


def test_a_change_redoes_only_the_stages_that_depend_on_it(tmp_path, quick):
    source, out = cut_outs(tmp_path / "in", 3), tmp_path / "actor"

    def stages(**options):
        names = set()
        quick(source, out, progress=lambda name, *_: names.add(name), keep_views=True, **options)
        return [name in names for name in ("Matting", "Drawing the views", "Fitting")]

    assert stages() == [True, True, True]
    assert stages() == [False, False, False]
    with pytest.raises(InputError, match="--overwrite"):
        stages(sh_degree=0)
    assert stages(sh_degree=0, overwrite=True) == [False, False, True]
    assert stages(rig=RIG.model_copy(update={"size": 40}), overwrite=True) == [False, True, True]
    (source / "2.png").unlink()
    assert stages(overwrite=True) == [True, True, True]
    assert not list(out.rglob("*000002*"))


def test_lift_takes_several_clips_and_goes_on_past_a_bad_one(tmp_path, capsys):
    (tmp_path / "rig.json").write_text(RIG.model_dump_json())
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    clips = [cut_outs(tmp_path / "walk", 1), tmp_path / "bad.mp4", cut_outs(tmp_path / "again" / "Walk", 2)]
    options = ["--rig", tmp_path / "rig.json", "--subject", "ball", "--quality", "draft", "--formats", ""]
    with pytest.raises(InputError, match=r"1 of 3 inputs failed.*bad\.mp4"):
        cli.app(list(map(str, ["lift", *clips, *options, "--out", tmp_path / "out"])), standalone_mode=False)
    assert "Skipped" in capsys.readouterr().err
    assert {path.name: len(flex4d.Actor(path).times) for path in (tmp_path / "out").iterdir()} == {
        "walk": 1,
        "Walk-2": 2,
    }
    assert [path.name for path in (tmp_path / "out/walk").glob("[!.]*") if path.is_dir()] == ["input"]
    assert json.loads((tmp_path / "out/walk/actor.json").read_text())["format_version"] == 2


@pytest.mark.cuda
def test_a_lift_of_several_windows_on_cuda_matches_its_input(tmp_path, quick, monkeypatch):
    monkeypatch.setitem(plan.GPU_PLANS, "draft", replace(SMALL, steps=40))
    actor = quick(cut_outs(tmp_path / "in", 18), tmp_path / "actor")
    filmed = flex4d.open_views(tmp_path / "actor/input")
    assert json.loads((tmp_path / "actor/actor.json").read_text())["settings"]["device"] == "cuda"
    for frame, time in enumerate(actor.times):
        drawn = draw(actor.at(time).to("cuda"), filmed.camera(filmed.labels[0], frame))
        assert psnr(drawn, filmed.picture(filmed.labels[0], frame)) > 26


def test_the_old_actor_stays_whole_until_the_new_one_is_complete(tmp_path, quick):
    source, out = cut_outs(tmp_path / "in", 3), tmp_path / "actor"
    quick(source, out)
    before = stored(out)

    def interrupt(name, done, total):
        if name == "Fitting" and done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(flex4d.open_views(source, end=0.05), out, overwrite=True, progress=interrupt)
    assert stored(out) == before


def test_calibrated_references_stay_real_and_in_their_world(tmp_path):
    rig = replace(capture(2, count=4), origin=flex4d.views.Origin(subject="dog"))
    views = flex4d.generate(rig.select(["01"]), tmp_path, rig=rig, quality="draft")
    assert {label: track.real for label, track in views.tracks.items()} == {
        "00": False,
        "01": True,
        "02": False,
        "03": False,
    }
    assert np.array_equal(views.picture("01", 1), rig.picture("01", 1))
    assert all(np.allclose(views.camera(label, 0).numbers, rig.camera(label, 0).numbers) for label in rig.labels)
    ours, truth = (v.picture("03", 0)[..., 3] > 127 for v in (views, rig))
    assert (ours & truth).sum() / (ours | truth).sum() > 0.7


def test_too_little_disk_or_memory_is_refused_up_front(tmp_path, quick, monkeypatch):
    source = cut_outs(tmp_path / "in", 2)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="memory"):
        patch.setattr(resources, "free_host_memory", lambda: 10**8)
        quick(source, tmp_path / "actor")
    usage = resources.shutil.disk_usage(tmp_path)._replace(free=10**5)
    monkeypatch.setattr(resources.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="disk"):
        quick(source, tmp_path / "actor")
    assert not (tmp_path / "actor").exists()


def test_nothing_follows_an_error_once_triton_is_loaded(tmp_path):
    pytest.importorskip("triton")
    script = "import triton; from flex4d import cli; cli.main()"
    done = subprocess.run([sys.executable, "-c", script, "view", tmp_path], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.strip().splitlines())) == (2, 1), done.stderr


def test_a_rerun_mends_an_actor_without_touching_what_the_user_changed(tmp_path, quick):
    source, out = cut_outs(tmp_path / "in", 3), tmp_path / "actor"
    quick(source, out)
    whole, edited, stages = stored(out), Path("ply/frame_000001.ply"), set()
    (out / edited).write_bytes(b"")
    for name in ("preview.mp4", "splat/frame_000002.splat", "input/images/input/000001.png"):
        (out / name).unlink()
    quick(source, out, progress=lambda name, *_: stages.add(name))
    assert not {"Fitting", "Drawing the views"} & stages and stored(out) == whole | {edited: b""}
    for name in ("gaussians.safetensors", "input/images/input/000000.png"):
        (out / name).write_bytes(b"cut short")
    quick(source, out, overwrite=True)
    assert stored(out) == whole


@pytest.mark.parametrize(
    "options", [{}, {"overwrite": True, "seed": 1, "matting": MatteSettings(subject="dog", height=1)}]
)
def test_a_mended_matte_is_kept_and_used(tmp_path, quick, options):
    source, out = cut_outs(tmp_path / "in", 2), tmp_path / "actor"
    quick(source, out)
    path = out / "input/images/input/000001.png"
    mended = np.array(Image.open(path))
    mended[..., :3] = 255, 0, 255
    Image.fromarray(mended).save(path)
    actor = quick(source, out, **options)
    assert np.array_equal(Image.open(path), mended)
    drawn = draw(actor.at(actor.times[1]), flex4d.open_views(out / "input").camera("input", 1))
    assert np.median(drawn[drawn[..., 3] > 200, :3], 0) == pytest.approx((255, 0, 255), abs=50)
    quick(source, out, **options | {"overwrite": False}, progress=lambda *report: pytest.fail(f"{report} ran"))


def test_an_actor_that_was_copied_without_its_state_can_be_overwritten(tmp_path, quick):
    source, copy = cut_outs(tmp_path / "in", 2), tmp_path / "copy"
    quick(source, tmp_path / "actor")
    shutil.copytree(tmp_path / "actor", copy, ignore=shutil.ignore_patterns(".flex4d"))
    (copy / "ply/._frame_000000.ply").touch()
    with pytest.raises(InputError, match="--overwrite"):
        quick(source, copy)
    for owner in (copy, tmp_path / "actor"):
        with pytest.raises(InputError, match="Choose another --out"):
            flex4d.export(copy if owner != copy else tmp_path / "actor", owner / "input", overwrite=True)
    quick(source, copy, overwrite=True)
    assert stored(copy) == stored(tmp_path / "actor")


def test_the_command_says_what_a_rerun_did(tmp_path, monkeypatch, capsys):
    def said():
        cli.app(
            ["matte", str(tmp_path / "in"), "--subject", "dog", "--out", str(tmp_path / "out")], standalone_mode=False
        )
        return capsys.readouterr()

    cut_outs(tmp_path / "in", 2)
    monkeypatch.setattr("flex4d.matting.stage._COPY_SECONDS", 90)
    first = said()
    assert first.out.startswith("Wrote") and re.search(r"about [\d.]+ kB of disk, and about 3 min", first.err)
    assert said().out.startswith("Nothing ran")
    (tmp_path / "out/images/input/000000.png").unlink()
    assert said().out.startswith("Made images/input/000000.png again")


def test_the_actor_keeps_its_sound_and_knows_its_source_only_by_content(quick, tmp_path):
    video, tone = tmp_path / "a-users-name" / "walk.mov", with_tone(tmp_path / "tone.mkv")
    pictures = [trace(orbit_camera(0, 0, 3, width=64), frame / 100) for frame in range(18)]
    write_video(video, pictures, 10, sound=Sound(tone, 0, 1.8, 1.8))
    actor = quick(flex4d.open_views(video, start=1.3, end=1.7), tmp_path / "actor")
    files = [path for path in actor.path.parent.rglob("*") if path.is_file()]
    assert [path for path in files if b"a-users-name" in path.read_bytes()] == []
    renamed = video.rename(tmp_path / "renamed.mov")
    write_video(video, pictures, 10, sound=Sound(tone, 1.5, 0.3, 1.8))
    flex4d.render(actor, tmp_path / "out.mov", size=16)
    assert pitches(tmp_path / "out.mov", (0.1, 0.3, 0.5)) == [440, 1760, 440]
    with pytest.raises(InputError, match="was lifted"):
        flex4d.render(actor, renamed, size=16, overwrite=True)


def test_an_actor_of_the_first_release_takes_sound_only_from_its_own_video(quick, tmp_path, monkeypatch):
    video, tone = tmp_path / "clips/walk.mov", Sound(with_tone(tmp_path / "tone.mkv"), 0, 1, 1)
    pictures = np.array([trace(orbit_camera(0, 0, 3, width=64), frame / 30) for frame in range(2)])
    write_video(video, pictures, 10, sound=tone)
    actor = quick(video, tmp_path / "actor")
    for path in (tmp_path / "actor").rglob("sound.flac"):
        path.unlink()
    manifest, released = tmp_path / "actor/input/transforms.json", {"source": "~/clips/walk.mov"}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"origin": released}))
    actor.origin = Origin(**released)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert flex4d.render(actor, tmp_path / "own.mp4", size=16, fps=2).has_sound
    write_video(video, pictures[..., [2, 0, 1, 3]], 10, sound=tone)
    result = flex4d.render(actor, tmp_path / "other.mp4", size=16, fps=2)
    assert not result.has_sound and "no sound" in result.notes[0]


@pytest.mark.slow
def test_two_processes_fit_the_same_actor_as_one(tmp_path, monkeypatch):
    views = flex4d.matte(capture(24, count=6, size=32), tmp_path / "views")
    script = tmp_path / "fit.py"
    script.write_text(
        "from flex4d import cli\nfrom flex4d.fitting import stage\nfrom flex4d.fitting.plan import PLANS, Plan\n"
        f"PLANS['draft'] = {SMALL!r}\nstage.write_preview = lambda *_: None\ncli.main()\n"
    )
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = subprocess.run(
        [*launch, script, "fit", tmp_path / "views", "--quality=draft", "--device=cpu", "--out", tmp_path / "two"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and done.stdout.count("Wrote") == 1, done.stderr
    monkeypatch.setitem(plan.PLANS, "draft", SMALL)
    monkeypatch.setattr(stage, "write_preview", lambda *_: None)
    flex4d.fit(views, tmp_path / "one", quality="draft", device="cpu")
    assert stored(tmp_path / "one") == stored(tmp_path / "two")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lift missing.mp4", "does not exist"),
        ("lift in --rig ring7", "no rig 'ring7'"),
        ("lift in --start 9", "No frames"),
        ("lift in --device tpu", "no device"),
        ("lift in --height 180", "metres"),
        ("lift in --prompt cat", "belongs to the diffusion generator"),
        ("lift in --generator diffusion", "checkpoint"),
        ("lift in --generator proxy --checkpoint tiny", "belongs to the diffusion generator"),
        ("fit in", "two or more"),
    ],
)
def test_a_mistake_exits_2_with_one_message(tmp_path, monkeypatch, capsys, arguments, message):
    cut_outs(tmp_path / "in", 1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["flex4d", *arguments.split(), "--out", "actor"])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == 2 and message in capsys.readouterr().err and not (tmp_path / "actor").exists()


def test_help_loads_nothing_heavy():
    check = "import sys, flex4d.cli; print(sorted({'torch', 'numpy', 'pydantic', 'av'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "[]\n"
