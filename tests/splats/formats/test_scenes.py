"""Scenes and camera paths as other tools write them."""

import json
import subprocess
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import torch
from format_samples import as_a_viewer_reads, assert_same, plain_splats
from numpy.lib.recfunctions import append_fields, drop_fields
from PIL import Image
from plyfile import PlyData, PlyElement
from pydantic import ValidationError
from scipy.spatial.transform import Rotation
from tool_samples import damaged, figure, on_white, program, psnr

from flex4d import export
from flex4d.cameras import orbit_camera
from flex4d.cameras.paths import CameraPath
from flex4d.errors import InputError
from flex4d.rendering.scene import Scene
from flex4d.splats.formats import read_splats, write_splats
from flex4d.splats.harmonics import DC
from flex4d.splats.raster import draw


def transform(source, target):
    subprocess.run(
        [program("splat-transform"), "-g", "cpu", "-i", "1", source, target], check=True, capture_output=True
    )


def assert_read_as_splat_transform_does(path, tmp_path):
    transform(path, tmp_path / "decoded.ply")
    theirs = as_a_viewer_reads(tmp_path / "decoded.ply")
    assert_same(read_splats(path, up="z"), theirs, "ply")


def rewrite(path, element, change):
    ply = PlyData.read(path, mmap=False)
    PlyData([PlyElement.describe(change(e.data), e.name) if e.name == element else e for e in ply]).write(path)


def random_sog(folder, version, count=70):
    """A loose SOG of degree 1 whose pictures are noise. Gives its meta.json."""
    random = np.random.default_rng(version)
    folder.mkdir()
    names = ("means_l", "means_u", "quats", "scales", "sh0", "labels")
    pictures = {name: random.integers(0, 256, (8, 12, 4), np.uint8) for name in names}
    pictures["centroids"] = random.integers(0, 256, (8, 192, 4), np.uint8)
    pictures["quats"][..., :3] = pictures["quats"][..., :3] // 2 + 64
    pictures["quats"][..., 3] |= 252
    pictures["labels"][..., 1] %= 2
    if version == 3:  # a label has three bytes, and an opacity passes 1 at 204
        pictures["labels"][..., 2] = 0
        pictures["sh0"][..., 3] %= 204
    pictures["sh0"][0, 0, 3] = 0  # a decoder that premultiplies would lose this colour
    for name, picture in pictures.items():
        Image.fromarray(picture).save(folder / f"{name}.webp", lossless=True, exact=True)

    def field(names, low, high, width=None):
        files = {"files": [f"{name}.webp" for name in names]}
        if version > 1:
            return files | {"codebook": np.sort(random.uniform(low, high, 256)).tolist()}
        return files | ({"mins": [low] * width, "maxs": [high] * width} if width else {"mins": low, "maxs": high})

    meta = {
        "means": {"files": ["means_l.webp", "means_u.webp"], "mins": [-1, -0.5, 0], "maxs": [1, 0.7, 0.9]},
        "quats": {"files": ["quats.webp"]},
        "scales": field(["scales"], -5, -2, 3),
        "sh0": field(["sh0"], -1.5, 2, 4),
        "shN": field(["centroids", "labels"], -0.3, 0.4),
    }
    if version > 1:
        meta |= {"version": version, "count": count}
        meta["shN"] |= {"bands": 1, "count": 512}
    else:
        meta["means"]["shape"] = [count, 3]
        meta["shN"]["shape"] = [count, 9]
    (folder / "meta.json").write_text(json.dumps(meta))
    return folder / "meta.json"


def zipped(folder, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.iterdir()):
            archive.write(file, file.name)
    return path


@pytest.mark.parametrize("version", [1, 2, 3])
def test_sog_is_decoded_as_splat_transform_does(tmp_path, version):
    assert_read_as_splat_transform_does(random_sog(tmp_path / "loose", version), tmp_path)


def test_a_sog_from_splat_transform_stands_as_its_ply_does(tmp_path):
    splats = plain_splats(60, 0)
    write_splats(tmp_path / "plain.ply", splats, "ply", 0)
    transform(tmp_path / "plain.ply", tmp_path / "scene.sog")
    assert_same(read_splats(tmp_path / "scene.sog"), splats, "sog")


def test_a_sog_is_one_scene_zipped_or_loose_and_is_known_by_its_pictures(tmp_path):
    meta = random_sog(folder := tmp_path / "loose", 2)
    wanted = read_splats(meta)
    for path in (folder, zipped(folder, tmp_path / "a.sog")):
        assert all(map(torch.equal, Scene(path).splats(), wanted, strict=True))
    export(figure(tmp_path / "actor", frames=1), tmp_path / "web", format="web", scene=folder)
    assert_same(read_splats(tmp_path / "web/scene.compressed.ply"), wanted, "compressed-ply")
    key = Scene(meta).key()
    (folder / "scales.webp").write_bytes((folder / "sh0.webp").read_bytes())
    assert Scene(meta).key() != key
    (folder / "quats.webp").unlink()
    with pytest.raises(InputError, match=r"quats\.webp"):
        read_splats(folder)
    with pytest.raises(InputError, match="not a splat file"):
        read_splats(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_sog_gives_splats_or_a_clear_error(tmp_path, version):
    meta = random_sog(folder := tmp_path / "loose", version)
    archive = zipped(folder, tmp_path / "a.sog")
    for file, scene in ((archive, archive), (meta, meta), (folder / "means_u.webp", meta)):
        whole = file.read_bytes()
        for copy in damaged(whole, 80):
            file.write_bytes(copy)
            with suppress(InputError):
                assert all(field.isfinite().all() for field in read_splats(scene))
        file.write_bytes(whole)


def test_compressed_ply_without_colour_ranges(tmp_path):
    write_splats(path := tmp_path / "old.compressed.ply", plain_splats(300, 0), "compressed-ply")
    rewrite(path, "chunk", lambda rows: drop_fields(rows, rows.dtype.names[12:], usemask=False))
    assert_read_as_splat_transform_does(path, tmp_path)


def test_2dgs_discs_are_flat_along_their_third_axis(tmp_path):
    splats = plain_splats(200, 1)
    write_splats(path := tmp_path / "a.ply", splats, "ply")
    rewrite(path, "vertex", lambda rows: drop_fields(rows, "scale_2", usemask=False))
    flat = splats._replace(scales=splats.scales * torch.tensor([1, 1, 0]))
    camera = orbit_camera(20, 10, 3, width=64)
    found, wanted, thick = (on_white(draw(each, camera)) for each in (read_splats(path), flat, splats))
    assert psnr(found, wanted) > 60 > psnr(thick, wanted)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_red_green_and_blue_stand_in_for_harmonics(tmp_path, dtype, white):
    write_splats(path := tmp_path / "a.ply", plain_splats(5, 0), "ply", 0)
    columns = [np.full(5, share * white, dtype) for share in (1, 0.2, 0)]
    rewrite(path, "vertex", lambda rows: drop_fields(rows, ["f_dc_0", "f_dc_1", "f_dc_2"], usemask=False))
    rewrite(path, "vertex", lambda rows: append_fields(rows, ["red", "green", "blue"], columns, usemask=False))
    assert (0.5 + DC * read_splats(path).sh).numpy() == pytest.approx(np.tile([1, 0.2, 0], (5, 1, 1)), abs=1e-5)


def path_camera(pose):
    entry = {"camera_to_world": pose.ravel().tolist(), "fov": 45}
    return CameraPath(render_width=64, render_height=48, camera_path=[entry]).camera(0)


@pytest.mark.parametrize("scale", [0.001, 0.5, 1, 1.005, 100])
def test_a_uniformly_scaled_camera_path_is_the_unscaled_one(scale):
    pose = np.eye(4)
    pose[:3] = np.column_stack([Rotation.random(random_state=1).as_matrix(), (1, -3.5, 0.9)])
    assert path_camera(pose @ np.diag([scale, scale, scale, 1])).opengl_to_world == pytest.approx(pose)
    for stretch in ((1, 1, 1.2), (-1, -1, -1), (0, 0, 0)):
        with pytest.raises(ValidationError, match="singular, scaled or mirrored"):
            path_camera(pose @ np.diag([*np.multiply(stretch, scale), 1]))
