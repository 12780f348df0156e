"""lift as a whole: what it writes, what it redoes, and that no interruption changes the actor."""

import errno
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from figures import capture, psnr, trace
from PIL import Image
from plyfile import PlyData

import flex4d
from flex4d import InputError, MatteSettings, Rig, cli, lift, resources
from flex4d.cameras import orbit_camera
from flex4d.splats.fit import plan, stage
from flex4d.splats.raster import draw
from flex4d.views import Origin
from flex4d.views.encode import write_video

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
    folder.mkdir(exist_ok=True)
    for frame in range(frames):
        Image.fromarray(trace(orbit_camera(0, 0, 3, width=64), frame / 30)).save(folder / f"{frame}.png")
    return folder


def stored(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and not {".flex4d", "actor.json"} & set(path.parts)]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def flex4d_command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "flex4d", *map(str, arguments)], capture_output=True, text=True, **options
    )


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


def test_the_python_example_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.setitem(plan.PLANS, "draft", SMALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1], {})
    assert list(tmp_path.glob("spz/*.spz")) and (tmp_path / "orbit.mp4").stat().st_size


def test_interruptions_at_random_moments_end_in_the_same_actor(tmp_path, quick):
    source, reports = cut_outs(tmp_path / "in", 10), []
    quick(source, tmp_path / "whole", progress=lambda *report: reports.append(report))
    assert len(plan.windows(10, SMALL.window)) == 2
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
        quick(source, out, progress=lambda name, *_: names.add(name), **options)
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


def test_no_file_names_the_home_folder_and_the_source_is_still_found(quick, tmp_path, monkeypatch):
    video = tmp_path / "a-users-name" / "clips" / "walk.mov"
    video.parent.mkdir(parents=True)
    write_video(video, [trace(orbit_camera(0, 0, 3, width=64), frame / 30) for frame in range(2)], 30)
    monkeypatch.setattr(Path, "home", lambda: video.parents[1])
    actor = quick(video, tmp_path / "actor")
    files = [path for path in actor.path.parent.rglob("*") if path.is_file()]
    assert [path for path in files if b"a-users-name" in path.read_bytes()] == []
    assert actor.origin.source == flex4d.open_views(tmp_path / "actor/views").origin.source == str(video)
    assert Origin.model_validate({"source": str(video)}).source == str(video)  # as 0.1.0 stored it


def test_two_processes_fit_the_same_actor_as_one(tmp_path, monkeypatch):
    views = flex4d.matte(capture(24, count=6, size=32), tmp_path / "views")
    script = tmp_path / "fit.py"
    script.write_text(
        "from flex4d import cli\nfrom flex4d.splats.fit import stage\nfrom flex4d.splats.fit.plan import PLANS, Plan\n"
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
