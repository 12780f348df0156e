"""An avatar whose surface and colours are known, and a GLB as the specification says to play it."""

import io
import json
import struct

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation
from splat_samples import random_gaussians, random_splats, save_actor

from flex4d import Avatar
from flex4d.avatar.binding import OPACITY, BoundGaussians, facing_quats
from flex4d.avatar.model import Residual
from flex4d.bodies.skinning import Skeleton
from flex4d.meshes import tube_faces, unit
from flex4d.meshes.geometry import face_areas

FRAMES, FPS = 4, 10
RADIUS = 0.15  # metres
WIDTH = 0.01  # metres, of a disc


def to_gltf(points):
    return np.stack([points[..., 0], points[..., 2], -points[..., 1]], -1)


def colours_at(points):
    """At rest, from 0 to 1."""
    return 0.5 + 0.4 * np.sin(points * (12, 12, 8))


def write_post(folder, bulge=0.0, lowest=0.0, offset=0.0):
    """A tube 1 m tall, which walks, spins and bends. It swells by up to `bulge`, and has no discs below `lowest`."""
    heights, angles = np.meshgrid(np.linspace(1, 0, 21), np.arange(24) * np.pi / 12, indexing="ij")
    outwards = np.stack([np.cos(angles), np.sin(angles), 0 * angles], -1).reshape(-1, 3)
    vertices = np.float32(RADIUS * outwards + np.outer(heights, (0, 0, 1)))
    faces = tube_faces(21, 24)
    bend = np.interp(vertices[:, 2], (0.3, 0.7), (0, 1))
    weights = np.float32(np.c_[1 - bend, bend])
    pattern = np.float32([(4, 1, 1), (1, 4, 1), (1, 1, 4)]) / 6
    anchors, barycentrics = np.arange(len(faces)).repeat(3), np.tile(pattern, (len(faces), 1))
    points = np.einsum("nk,nkc->nc", barycentrics, vertices[faces[anchors]])
    normals = unit(points * np.float32([1, 1, 0]))
    columns = (
        (offset - WIDTH) * normals,
        facing_quats(normals),
        np.tile((WIDTH, WIDTH, WIDTH / 10), (len(points), 1)),
        colours_at(points),
        np.full(len(points), OPACITY),
    )
    gaussians = BoundGaussians(vertices, faces, weights, anchors, barycentrics, *map(np.float32, columns))
    gaussians = gaussians.select(points[:, 2] > lowest)
    to_t_pose = Rotation.from_rotvec([(0, 0, 0), (0, 0.3, 0)]).as_matrix()
    skeleton = Skeleton(["pelvis", "waist"], np.array([-1, 0]), np.array([(0, 0, 0.1), (0, 0, 0.5)]), to_t_pose)
    times = np.arange(FRAMES) / FPS
    for frame in range(FRAMES):
        swelling = bulge * frame / (FRAMES - 1) * outwards
        Residual(swelling, 0 * gaussians.colours, random_splats(0, 0)).save(folder, frame)
    rotations = np.array([[(0, 0, 2 + 6 * time), (2 * time, 0, 0)] for time in times])
    Avatar(folder, skeleton, gaussians, times, np.c_[times, -2 * times, 0.1 + 0 * times], rotations).save()
    return Avatar.open(folder)


def post_actor(folder, **options):
    return save_actor(folder, random_gaussians(), FRAMES, FPS), write_post(folder / "avatar", **options)


class Glb:
    def __init__(self, path):
        data = path.read_bytes()
        (length,) = struct.unpack_from("<I", data, 12)
        self.json = json.loads(data[20 : 20 + length])
        self._buffer = data[28 + length :]

    def _view(self, index):
        view = self.json["bufferViews"][index]
        return self._buffer[view["byteOffset"] :][: view["byteLength"]]

    def array(self, index):
        accessor = self.json["accessors"][index]
        dtype = {5121: "u1", 5123: "<u2", 5125: "<u4", 5126: "<f4"}[accessor["componentType"]]
        return np.frombuffer(self._view(accessor["bufferView"]), dtype).reshape(accessor["count"], -1)

    def node(self, name):
        return [node["name"] for node in self.json["nodes"]].index(name)

    def keys(self, node, path):
        """The times and a row for each, or None."""
        (animation,) = self.json["animations"]
        for channel in animation["channels"]:
            if (channel["target"].get("node"), channel["target"]["path"]) == (node, path):
                sampler = animation["samplers"][channel["sampler"]]
                times = self.array(sampler["input"])[:, 0]
                return times, self.array(sampler["output"]).reshape(len(times), -1)
        return None

    def _value(self, node, path, key, default):
        keys = None if key is None else self.keys(node, path)
        return keys[1][key] if keys else self.json["nodes"][node].get(path, default)

    def matrix(self, node, key):
        """To the world, at a key of the animation, or at rest if that is None."""
        local = np.eye(4)
        local[:3, :3] = Rotation.from_quat(self._value(node, "rotation", key, (0, 0, 0, 1))).as_matrix()
        local[:3, 3] = self._value(node, "translation", key, (0, 0, 0))
        parents = [index for index, other in enumerate(self.json["nodes"]) if node in other.get("children", ())]
        return self.matrix(parents[0], key) @ local if parents else local

    def primitive(self, mesh=0):
        return self.json["meshes"][mesh]["primitives"][0]

    def attribute(self, name, mesh=0):
        return self.array(self.primitive(mesh)["attributes"][name])

    def faces(self):
        return self.array(self.primitive()["indices"]).reshape(-1, 3).astype(int)

    def area(self):
        return face_areas(self.attribute("POSITION"), self.faces()).sum()

    def vertices(self, key, name="subject_1_mesh"):
        node = self.node(name)
        mesh, skin = self.json["nodes"][node]["mesh"], self.json["skins"][self.json["nodes"][node]["skin"]]
        points = self.attribute("POSITION", mesh)
        targets = self.primitive(mesh).get("targets", ())
        for amount, target in zip(self._value(node, "weights", key, [0] * len(targets)), targets, strict=True):
            points = points + amount * self.array(target["POSITION"])
        binds = self.array(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT
        matrices = np.array([self.matrix(joint, key) for joint in skin["joints"]]) @ binds
        weights, joints = self.attribute("WEIGHTS_0", mesh), self.attribute("JOINTS_0", mesh)
        return np.einsum("vk,vkab,vb->va", weights, matrices[joints], np.c_[points, np.ones(len(points))])[:, :3]

    def texture(self):
        return np.array(Image.open(io.BytesIO(self._view(self.json["images"][0]["bufferView"]))))
