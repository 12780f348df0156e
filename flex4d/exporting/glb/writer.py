"""An actor as GLB: +Y up, metres, and the same T-pose and joint names as its BVH."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from flex4d.avatar.model import Avatar
from flex4d.cameras.camera import WORLD_TO_Y_UP
from flex4d.exporting.bvh import joint_names
from flex4d.exporting.glb.cameras import add_cameras
from flex4d.exporting.glb.character import INFLUENCES, Character, character_of
from flex4d.exporting.glb.document import INDICES, VERTICES, Document
from flex4d.runtime.progress import Progress, for_subject
from flex4d.storage.files import write_bytes
from flex4d.views import Views

_MOST_TARGETS = 32  # morph targets, which the subjects share: each takes 0.1 MB
_JPEG = {"quality": 92, "subsampling": "4:4:4", "optimize": True}
_LINEAR, _LINEAR_MIPMAPS, _CLAMP = 9729, 9987, 33071


def write_glb(
    path: Path,
    avatars: Mapping[int, Avatar],
    filmed: Views | None,
    source_times: np.ndarray,
    fps: float,
    progress: Progress,
) -> None:
    """`avatars` are by their subjects' indices. `filmed` has the real cameras. Times are on the source's clock."""
    names = {index: joint_names(avatar) for index, avatar in avatars.items()}
    document = Document(np.arange(len(source_times)) / fps)
    for index, avatar in avatars.items():
        times = (source_times - avatar.start).tolist()
        report = for_subject(progress, index, len(avatars))
        character = character_of(avatar, times, _MOST_TARGETS // len(avatars), report)
        name = f"subject_{index + 1}"
        skin = _add_skeleton(document, character, name, names[index])
        node = document.add_root(name=f"{name}_mesh", mesh=_add_mesh(document, character, name), skin=skin)
        if len(character.targets):
            document.animate(character.target_weights.ravel(), node=node, path="weights")
    if filmed:
        add_cameras(document, filmed, source_times - filmed.origin.start)
    write_bytes(path, document.to_bytes(fps=fps))


def _add_skeleton(document: Document, character: Character, name: str, joint_names: Sequence[str]) -> int:
    """The joints and their animation. Gives the skin."""
    parents = character.skeleton.parents
    joints = character.skeleton.joints @ WORLD_TO_Y_UP.T
    nodes = document.count("nodes") + np.arange(len(joints))
    for joint, parent in enumerate(parents):
        offset = joints[joint] - (joints[parent] if parent >= 0 else 0)
        children = nodes[parents == joint].tolist()
        below = {"children": children} if children else {}
        node = document.add("nodes", name=joint_names[joint], translation=offset.tolist(), **below)
        quats = Rotation.from_rotvec(character.rotations[:, joint] @ WORLD_TO_Y_UP.T).as_quat()
        document.animate(quats, node=node, path="rotation")
    hips = int(nodes[0])
    document.animate(character.pelvis @ WORLD_TO_Y_UP.T, node=hips, path="translation")
    document.add_root(name=name, children=[hips])
    inverse_binds = np.tile(np.eye(4), (len(joints), 1, 1))
    inverse_binds[:, 3, :3] = -joints  # glTF stores a matrix by columns
    return document.add(
        "skins", name=name, joints=nodes.tolist(), skeleton=hips, inverseBindMatrices=document.accessor(inverse_binds)
    )


def _add_mesh(document: Document, character: Character, name: str) -> int:
    padded = np.pad(character.weights, ((0, 0), (0, INFLUENCES)))  # a skeleton may have fewer joints
    joints = np.argsort(-padded, 1)[:, :INFLUENCES]
    weights = np.take_along_axis(padded, joints, 1)
    attributes = {
        "POSITION": character.vertices @ WORLD_TO_Y_UP.T,
        "NORMAL": character.normals @ WORLD_TO_Y_UP.T,
        "TEXCOORD_0": character.unwrapped.uvs,
        "JOINTS_0": np.where(weights > 0, joints, 0).astype(np.uint8),
        "WEIGHTS_0": weights,
    }
    indices = character.unwrapped.faces.ravel()
    index_type = np.uint16 if len(character.vertices) < 1 << 16 else np.uint32
    primitive: dict[str, object] = {
        "attributes": {key: document.accessor(values, VERTICES) for key, values in attributes.items()},
        "indices": document.accessor(indices.astype(index_type), INDICES),
        "material": _add_material(document, character.texture, name),
    }
    targets = [{"POSITION": document.accessor(moves @ WORLD_TO_Y_UP.T, VERTICES)} for moves in character.targets]
    morphs: dict[str, object] = {}
    if targets:
        primitive["targets"] = targets
        names = [f"detail_{number + 1}" for number in range(len(targets))]
        morphs = {"weights": [0] * len(targets), "extras": {"targetNames": names}}
    return document.add("meshes", name=name, primitives=[primitive], **morphs)


def _add_material(document: Document, picture: np.ndarray, name: str) -> int:
    """Unlit, as the filmed light is in the texture. A program that lights it anyway finds it matt."""
    encoded = BytesIO()
    Image.fromarray(picture).save(encoded, "JPEG", **_JPEG)
    image = document.add("images", name=name, mimeType="image/jpeg", bufferView=document.view(encoded.getvalue()))
    sampler = document.add("samplers", magFilter=_LINEAR, minFilter=_LINEAR_MIPMAPS, wrapS=_CLAMP, wrapT=_CLAMP)
    texture = document.add("textures", source=image, sampler=sampler)
    return document.add(
        "materials",
        name=name,
        pbrMetallicRoughness={"baseColorTexture": {"index": texture}, "metallicFactor": 0},
        doubleSided=True,  # a skirt is one sheet
        extensions={"KHR_materials_unlit": {}},
    )
