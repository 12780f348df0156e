"""The GLB export, played back by the format's own rules."""

import json
import logging
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from glb_samples import FPS, FRAMES, RADIUS, Glb, colours_at, post_actor, to_gltf, write_post
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from splat_samples import random_gaussians, save_actor
from tool_samples import missing, program, run

from flex4d import InputError, export
from flex4d.cameras import orbit_camera
from flex4d.views import ViewsWriter

VALIDATE = """
require("gltf-validator").validateBytes(new Uint8Array(require("fs").readFileSync(process.argv[1])))
  .then((report) => console.log(JSON.stringify(report.issues)));
"""


def add_input(folder, **cameras):
    writer = ViewsWriter(folder / "input", cameras, np.arange(FRAMES) / FPS, FPS)
    for label, track in cameras.items():
        for frame, camera in enumerate(track):
            writer.write(label, frame, np.zeros((camera.height, camera.width, 4), np.uint8))
    writer.finish()


def exported(actor, **options):
    out = actor.path.parent.with_name("out")
    export(actor, out, format="glb", **options)
    return Glb(out / "actor.glb")


def gap(points, others):
    return max(KDTree(points).query(others)[0].max(), KDTree(others).query(points)[0].max())


CAMERAS = {
    "zooming": [orbit_camera(60 + 50 * f, 10, 4, width=320, height=240, focal=300 + 50 * f) for f in range(FRAMES)],
    "cropped": [replace(orbit_camera(0, 0, 4, width=320, height=240), cx=130, cy=135, fx=330)] * FRAMES,
}


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    folder = tmp_path_factory.mktemp("post")
    (folder / "actor").mkdir()
    _, avatar = post_actor(folder / "actor", bulge=0.04)
    add_input(folder / "actor", **CAMERAS)
    assert "actor.glb" in run("export", folder / "actor", "--format", "glb", "--out", folder / "out")
    return folder, avatar, Glb(folder / "out/actor.glb")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "actor").mkdir()
    return tmp_path / "actor"


def test_khronos_validator_finds_no_fault(post):
    arguments = [program("node"), "-e", VALIDATE, post[0] / "out/actor.glb"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    if "MODULE_NOT_FOUND" in result.stderr:
        missing("gltf-validator (from npm, on NODE_PATH)")
    issues = json.loads(result.stdout)
    assert issues["numErrors"] == issues["numWarnings"] == 0, issues["messages"]


def test_the_mesh_follows_the_avatar_with_its_residuals(post):
    _, avatar, glb = post
    for frame in range(FRAMES):
        assert gap(glb.vertices(frame), to_gltf(avatar.vertices(frame / FPS))) < 0.004
    assert len(glb.primitive()["targets"]) <= 6
    amounts = glb.keys(glb.node("subject_1_mesh"), "weights")[1]
    assert (amounts.min(), amounts.max()) == (0, 1)  # Blender clamps them
    quats = glb.keys(glb.node("Hips"), "rotation")[1]
    assert (np.vecdot(quats[1:], quats[:-1]) > 0).all()


def test_the_rest_pose_is_the_bvhs_and_the_bind_pose(post):
    folder, _, glb = post
    export(folder / "actor", folder / "bvh", format="bvh")
    offset = (folder / "bvh/motion.bvh").read_text().split("JOINT Spine")[1].split()[2:5]
    hips, spine = (glb.matrix(glb.node(name), None) for name in ("Hips", "Spine"))
    assert 100 * (spine - hips)[:3, 3] == pytest.approx(np.array(offset, float), abs=1e-3)
    assert spine[:3, :3] == pytest.approx(np.eye(3))
    assert glb.vertices(None) == pytest.approx(glb.attribute("POSITION"), abs=1e-5)


def test_the_texture_has_the_gaussians_colours_on_both_sides_of_each_seam(post):
    _, avatar, glb = post
    sources = KDTree(to_gltf(avatar.vertices(0))).query(glb.vertices(0))[1]
    texture = glb.texture() / 255
    x, y = (glb.attribute("TEXCOORD_0") * len(texture) - 0.5).T
    found = np.stack([map_coordinates(texture[..., channel], [y, x], order=1) for channel in range(3)], 1)
    misses = np.abs(found - colours_at(avatar.gaussians.vertices[sources]))
    assert misses.mean() < 0.015 and misses.max() < 0.08
    _, first, twins = np.unique(sources, return_index=True, return_inverse=True)
    jumps = np.abs(found - found[first[twins]])[first[twins] != np.arange(len(twins))]
    assert len(jumps) > 20 and jumps.mean() < 0.01


@pytest.mark.parametrize(("label", "tolerance"), [("zooming", 0.01), ("cropped", 1.5)])
def test_a_camera_sees_the_subject_where_the_real_one_did(post, label, tolerance):
    glb = post[2]
    node = glb.node(f"camera_{label}")
    lens = glb.json["cameras"][glb.json["nodes"][node]["camera"]]["perspective"]
    points = np.random.default_rng(0).uniform((-0.4, -0.4, 0.4), (0.4, 0.4, 1.4), (20, 3))
    for frame, camera in enumerate(CAMERAS[label]):
        fov = glb.keys(None, "pointer")[1][frame, 0] if label == "zooming" else lens["yfov"]
        x, y, z, _ = np.linalg.solve(glb.matrix(node, frame), np.c_[to_gltf(points), np.ones(20)].T)
        screen = np.c_[x / lens["aspectRatio"], -y] / (-z * np.tan(fov / 2))[:, None]
        assert (screen + 1) * (160, 120) == pytest.approx(camera.project(points)[:, :2], abs=tolerance)


def test_a_part_of_the_clip_at_another_rate_starts_at_zero(folder):
    actor, _ = post_actor(folder, lowest=0.8)
    add_input(folder, input=CAMERAS["zooming"])
    glb = exported(actor, fps=20, start=0.1, end=0.25)
    times, hips = glb.keys(glb.node("Hips"), "translation")
    assert times == pytest.approx([0, 0.05, 0.1]) and hips[:, 0] == pytest.approx([0.1, 0.15, 0.2])
    halfway = (CAMERAS["zooming"][1].position + CAMERAS["zooming"][2].position) / 2
    assert glb.matrix(glb.node("camera_input"), 1)[:3, 3] == pytest.approx(to_gltf(halfway), abs=1e-5)


def test_the_surface_lies_where_the_gaussians_do_and_is_closed_where_they_end(folder):
    actor, _ = post_actor(folder, lowest=0.72, offset=0.03)
    glb = exported(actor, end=0.01)
    assert "cameras" not in glb.json
    mesh = trimesh.Trimesh(glb.attribute("POSITION"), glb.faces())
    (rim,) = mesh.outline().discrete  # the tube's own top
    assert np.linalg.norm(rim - rim[1:].mean(0), axis=1) == pytest.approx(RADIUS + 0.03, abs=0.003)
    assert mesh.is_winding_consistent
    length = (glb.area() - np.pi * RADIUS**2) / (2 * np.pi * (RADIUS + 0.03))
    assert 0.28 < length < 0.38  # its rings are 5 cm apart


def test_each_avatar_gets_a_mesh_and_a_subject_without_one_is_named(folder, caplog):
    actor = save_actor(folder, random_gaussians(), FRAMES, FPS, subjects=[{}] * 3)
    with pytest.raises(InputError, match="no avatar"):
        exported(actor)
    assert not folder.with_name("out").exists()
    write_post(folder / "avatar", lowest=0.8)
    avatar = write_post(folder / "subjects/3/avatar")
    with caplog.at_level(logging.INFO, "flex4d"):
        glb = exported(actor)
    assert "Subject 2 has no avatar" in caplog.text and len(glb.json["meshes"]) == 2
    assert gap(glb.vertices(2, "subject_3_mesh"), to_gltf(avatar.vertices(2 / FPS))) < 0.004


@pytest.mark.parametrize("command", ["lift", "generate"])
def test_the_old_option_names_the_new_command(tmp_path, command):
    clip = Path(__file__).parents[2] / "examples/dance.mp4"
    with pytest.raises(InputError, match="export ACTOR --format glb"):
        run(command, clip, "--meshes", "--out", tmp_path / "out")


def test_a_changed_residual_makes_a_new_export(folder):
    actor, _ = post_actor(folder, lowest=0.8)
    before = exported(actor).area()
    write_post(folder / "avatar", lowest=0.8, bulge=0.06)
    assert exported(actor).area() > 1.1 * before
