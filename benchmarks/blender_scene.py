"""The part of blender_check.py that runs inside Blender. Its last argument is the job, as JSON."""

import json
import math
import sys
from pathlib import Path

import bpy

# isort: split
from mathutils import Vector  # bpy's module brings it

job = json.loads(sys.argv[-1])


def set_up():
    scene.render.fps = max(round(job["fps"]), 1)
    scene.render.fps_base = scene.render.fps / job["fps"]
    scene.render.resolution_x, scene.render.resolution_y = job["size"]
    scene.render.film_transparent = True
    scene.render.engine = "CYCLES"
    scene.cycles.samples = 4
    scene.cycles.use_denoising = False
    scene.view_settings.view_transform = "Standard"


def render(name):
    scene.render.filepath = str(Path(job["pictures"], name))
    bpy.ops.render.render(write_still=True)


def joints(armature, frame):
    scene.frame_set(frame)
    return [armature.matrix_world @ armature.pose.bones[bone.name].head for bone in rig.pose.bones]


def compare_with_bvh():
    try:
        bpy.ops.import_anim.bvh(filepath=job["bvh"], global_scale=0.01)
    except RuntimeError as error:
        return {"error": str(error)}
    motion = bpy.context.object  # it starts at frame 1, and the GLB at 0
    pairs = [zip(joints(rig, frame), joints(motion, frame + 1), strict=True) for frame in job["frames"]]
    return {"gap": max((ours - theirs).length for frame in pairs for ours, theirs in frame)}


def render_around(name, azimuths):
    bpy.context.view_layer.update()
    mesh = rig.children[0].evaluated_get(bpy.context.evaluated_depsgraph_get())
    low, high = (mesh.matrix_world @ Vector(mesh.bound_box[corner]) for corner in (0, 6))
    scene.camera = bpy.data.objects.new("around", bpy.data.cameras.new("around"))
    scene.collection.objects.link(scene.camera)
    scene.render.resolution_x = scene.render.resolution_y = 512
    for azimuth in azimuths:
        scene.camera.rotation_euler = math.pi / 2, 0, math.radians(azimuth)
        back = scene.camera.rotation_euler.to_matrix().col[2]
        scene.camera.location = (low + high) / 2 + 1.7 * max(high - low) * back
        render(f"{name}_{azimuth}.png")


bpy.ops.wm.read_factory_settings(use_empty=True)
scene = bpy.context.scene
set_up()
# The default shading fails in Debian's Blender 3.4, whose NumPy is too new for it.
bpy.ops.import_scene.gltf(filepath=job["glb"], import_shading="SMOOTH")
rig = min((item for item in scene.objects if item.type == "ARMATURE"), key=lambda item: item.name)
comparison = compare_with_bvh()
(scene.camera,) = (item for item in scene.objects if item.type == "CAMERA" and item.name.startswith(job["camera"]))
for frame in job["frames"]:
    scene.frame_set(frame)
    render(f"frame_{frame}.png")
if job["around"]:
    render_around("posed", (0, 90, 180))
    rig.data.pose_position = "REST"
    render_around("rest", (0,))
Path(job["report"]).write_text(json.dumps({"version": bpy.app.version_string, **comparison}))
