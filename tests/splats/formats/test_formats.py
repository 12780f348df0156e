import gzip
import json
import re
import struct
import subprocess
import zipfile
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from format_samples import as_a_viewer_reads, assert_same, plain_splats
from hypothesis import given, settings
from hypothesis import strategies as st
from plyfile import PlyData, PlyElement
from splat_samples import random_gaussians, random_splats, save_actor
from tool_samples import damaged, figure, program, psnr, run

from flex4d import export
from flex4d.cameras import orbit_camera
from flex4d.errors import InputError
from flex4d.splats.formats import FORMATS, read_splats, sequence_bytes_per_splat, write_splats
from flex4d.splats.raster import draw, rasterise


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=12)
@given(count=st.sampled_from([1, 2, 255, 256, 257]), degree=st.integers(0, 3), seed=st.integers(0, 99))
def test_what_is_written_reads_back(tmp_path_factory, format, count, degree, seed):
    path, splats = tmp_path_factory.mktemp("file") / f"a{FORMATS[format].ending}", plain_splats(count, degree, seed)
    write_splats(path, splats, format)
    assert_same(read_splats(path), splats, format)


@pytest.mark.parametrize("format", FORMATS)
def test_splat_transform_reads_the_same_splats(tmp_path, format):
    tool, splats = program("splat-transform"), plain_splats(600, 3)
    write_splats(tmp_path / "plain.ply", splats, "ply")
    write_splats(ours := tmp_path / f"ours{FORMATS[format].ending}", splats, format)
    turn = ["--rotate", "180,0,0"] * (format == "spz")  # it takes SPZ to have the PLY's axes
    subprocess.run([tool, ours, *turn, tmp_path / "theirs.ply"], check=True, capture_output=True)
    assert_same(as_a_viewer_reads(tmp_path / "theirs.ply"), as_a_viewer_reads(tmp_path / "plain.ply"), format)


@pytest.mark.parametrize("name", ["theirs.compressed.ply", "theirs.spz"])
def test_files_from_splat_transform_are_read(tmp_path, name):
    tool, splats = program("splat-transform"), plain_splats(600, 0)
    write_splats(tmp_path / "plain.ply", splats, "ply", 0)
    subprocess.run([tool, tmp_path / "plain.ply", tmp_path / name], check=True, capture_output=True)
    assert_same(read_splats(tmp_path / name, up="-y"), splats, name)


@pytest.mark.parametrize("degree", [0, 3])
@pytest.mark.parametrize(("theirs", "ours"), [("ply", "ply"), ("ply_compressed", "compressed-ply")])
def test_files_from_gsplat_are_read(tmp_path, theirs, ours, degree):
    from gsplat.exporter import export_splats

    splats = plain_splats(300, degree)
    means, quats, scales, opacities, sh = splats = splats._replace(opacities=splats.opacities.clamp(0.1, 0.9))
    export_splats(means, scales.log(), quats, opacities.logit(), sh[:, :1], sh[:, 1:], theirs, tmp_path / "a.ply")
    assert_same(read_splats(tmp_path / "a.ply", up="z"), splats, ours)


@pytest.mark.parametrize("degree", [0, 3])
def test_exported_plys_give_the_models_pictures(tmp_path, degree):
    actor = save_actor(tmp_path, random_gaussians(degree=degree))
    run("export", tmp_path, "--format", "ply", "--out", tmp_path / "out")
    to_file = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    for frame, time in enumerate(actor.times):
        camera = orbit_camera(70 * frame, 20, 3, width=64)
        exported = as_a_viewer_reads(tmp_path / "out" / f"frame_{frame:06d}.ply")
        model = rasterise(actor.gaussians().pose(time), camera)
        assert model[3].mean() > 0.1 and psnr(255 * rasterise(exported, camera.moved(to_file)), 255 * model) > 60
        assert exported.opacities.min() > 0.99 / 255 and len(exported.means) < actor.count


def test_the_head_is_at_minus_y_in_a_splat_file_and_spz_is_version_2(tmp_path):
    actor = figure(tmp_path / "actor", frames=1)
    export(actor, tmp_path / "splat", format="splat")
    rows = list(struct.iter_unpack("<6f8B", (tmp_path / "splat/frame_000000.splat").read_bytes()))
    assert np.mean([row[:3] for row in rows if row[6:9] == (255, 0, 0)], 0) == pytest.approx((0, -1.6, 0), abs=0.03)
    export(actor, tmp_path / "spz", format="spz")
    assert struct.unpack_from("<4sII", gzip.decompress((tmp_path / "spz/frame_000000.spz").read_bytes())) == (
        b"NGSP",
        2,
        600,
    )


@pytest.mark.parametrize("held", [0, 1, 3])
@pytest.mark.parametrize("asked", [None, 0, 1, 2, 3])
def test_a_ply_is_inrias_fixed_record(tmp_path, held, asked):
    actor = save_actor(tmp_path, random_gaussians(degree=held))
    option = [] if asked is None else ["--sh-degree", asked]
    run("export", tmp_path, "--end", 0.01, *option, "--out", tmp_path / "out")
    header, _, body = (tmp_path / "out/frame_000000.ply").read_bytes().partition(b"end_header\n")
    rest = 0 if asked == 0 else 45
    names = [*"xyz", "nx", "ny", "nz", "f_dc_0", "f_dc_1", "f_dc_2", *(f"f_rest_{i}" for i in range(rest)), "opacity"]
    names += ["scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"]
    assert re.findall(r"property (.*)", header.decode()) == [f"float {name}" for name in names]
    wanted = actor.at(0).transformed(np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])).sh.numpy()
    assert len(body) == len(wanted) * sequence_bytes_per_splat("ply", held, asked)
    channels = np.frombuffer(body, "<f4").reshape(len(wanted), -1)[:, 9 : 9 + rest].reshape(len(wanted), 3, rest // 3)
    kept = (min(held, 3 if asked is None else asked) + 1) ** 2 - 1
    assert channels[..., :kept] == pytest.approx(wanted[:, 1 : 1 + kept].transpose(0, 2, 1), abs=1e-5)
    assert not channels[..., kept:].any()


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_spz_holds_the_15_harmonics_that_unity_reads(tmp_path, degree):
    write_splats(path := tmp_path / "a.spz", plain_splats(4000, degree), "spz")
    data = gzip.decompress(path.read_bytes())
    assert data[12] == 3 and len(data) == 16 + 4000 * (19 + 45)
    assert path.stat().st_size / 4000 == pytest.approx(sequence_bytes_per_splat("spz", degree), rel=0.3)


def test_sh_degree_limits_the_other_formats(tmp_path):
    actor, out = save_actor(tmp_path, random_gaussians(degree=3)), tmp_path / "out"
    for format in ("spz", "compressed-ply"):
        for degree in (0, 2):
            export(actor, out, format=format, end=0.01, sh_degree=degree)
            assert read_splats(next(out.glob("frame_*"))).sh.shape[1] == (degree + 1) ** 2
    export(actor, out, format="web", sh_degree=1)
    assert b'"coefficients":4}' in gzip.decompress((out / "actor.f4d").read_bytes())
    for format, degree in (("splat", 1), ("ply", 4), ("ply", -1)):
        with pytest.raises(InputError, match="--sh-degree"):
            export(actor, out, format=format, sh_degree=degree)


def test_another_rate_or_format_leaves_no_stale_frames(tmp_path):
    actor, out = figure(tmp_path / "actor", frames=10), tmp_path / "out"
    assert export(actor, out, fps=20).frames == len(list(out.glob("*.ply"))) == 20
    hand = read_splats(out / "frame_000001.ply").means[-150:] - actor.at(0).means[-150:]
    assert hand.mean(0).tolist() == pytest.approx([0.5 / 20, 0, 0], abs=1e-5)
    export(actor, out, format="compressed-ply", start=0.2, end=0.5)
    names = [f"frame_00000{i}.compressed.ply" for i in range(3)]
    assert sorted(path.name for path in out.glob("[!.]*")) == [*names, "sequence.json"]
    stated = json.loads((out / "sequence.json").read_bytes())
    assert stated["fps"] == 10 and [stated["files"] % frame for frame in range(stated["frame_count"])] == names


def test_splats_with_like_harmonics_share_an_entry_of_a_full_sog_palette(tmp_path, monkeypatch):
    monkeypatch.setattr("flex4d.splats.formats.sog._MAX_PALETTE", 64)
    splats = plain_splats(256, 1)
    splats.sh[:, 1:] = splats.sh[:64, 1:].repeat(4, 1, 1)
    write_splats(path := tmp_path / "a.sog", splats, "sog")
    assert json.loads(zipfile.ZipFile(path).read("meta.json"))["shN"]["count"] == 64
    assert_same(read_splats(path), splats, "sog")


@pytest.mark.parametrize("format", FORMATS)
def test_a_frame_without_the_subject_is_a_valid_empty_picture(tmp_path, format):
    write_splats(path := tmp_path / f"a{FORMATS[format].ending}", random_splats(0), format)
    assert not draw(read_splats(path), orbit_camera(0, 0, 2, (0, 0, 0), width=16)).any()


def test_export_never_writes_over_the_actor_or_other_files(tmp_path):
    actor = figure(tmp_path / "actor", frames=1)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/frame_000000.ply").write_text("mine")
    for out in (tmp_path / "actor", tmp_path, tmp_path / "mine"):
        with pytest.raises(InputError, match="another --out"):
            export(actor, out)
    assert (tmp_path / "mine/frame_000000.ply").read_text() == "mine"


def test_plys_as_other_tools_write_them(tmp_path):
    splats = plain_splats(50, 1)
    write_splats(tmp_path / "plain.ply", splats, "ply")
    rows = PlyData.read(tmp_path / "plain.ply")["vertex"].data
    odd = np.zeros(51, [(name, "f8") for name in ("extra", *reversed(rows.dtype.names))])
    for name in rows.dtype.names:
        odd[name] = [*rows[name], np.nan]
    for options in ({"text": True}, {"byte_order": ">"}):
        PlyData([PlyElement.describe(odd, "vertex")], comments=["a scan"], **options).write(tmp_path / "é b.PLY")
        assert_same(read_splats(tmp_path / "é b.PLY"), splats, "ply")
    PlyData([PlyElement.describe(np.zeros(3, [(axis, "f4") for axis in "xyz"]), "vertex")]).write(tmp_path / "a.ply")
    with pytest.raises(InputError, match="mesh or a point cloud"):
        read_splats(tmp_path / "a.ply")


@pytest.mark.parametrize("format", ["ply", "compressed-ply"])
def test_a_header_that_promises_too_much_is_refused(tmp_path, format):
    write_splats(path := tmp_path / "a.ply", plain_splats(10, 0), format)
    path.write_bytes(re.sub(rb"vertex 10", b"vertex 99999999999", path.read_bytes()))
    with pytest.raises(InputError, match="shorter"):
        read_splats(path)


@pytest.mark.parametrize("format", FORMATS)
def test_damaged_files_give_splats_or_a_clear_error(tmp_path, format):
    write_splats(path := tmp_path / f"a{FORMATS[format].ending}", plain_splats(6, 1), format)
    data, refused = path.read_bytes(), 0
    copies = list(damaged(data, 250))
    if format == "spz":
        copies += map(gzip.compress, damaged(gzip.decompress(data), 100))
    for copy in copies:
        path.write_bytes(copy)
        refused += 1
        with suppress(InputError):
            assert all(field.isfinite().all() for field in read_splats(path))
            refused -= 1
    assert refused > 50


@pytest.mark.parametrize("format", FORMATS)
def test_too_little_memory_or_disk_is_refused_up_front(tmp_path, monkeypatch, format):
    actor = figure(tmp_path / "actor")
    size = export(actor, tmp_path / "out", format=format).bytes
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=size // 2))
    with pytest.raises(InputError, match="Free some space"):
        export(actor, tmp_path / "more", format=format)
    monkeypatch.setattr("flex4d.splats.formats.fields.free_host_memory", lambda: 10_000)
    with pytest.raises(InputError, match="600 splats need"):
        read_splats(next((tmp_path / "out").glob("frame_*")))
