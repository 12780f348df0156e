"""One capture, and writers that lay it out as each tool's own writer does."""

import csv
import json
from dataclasses import dataclass, replace

import av
import cv2
import numpy as np
from PIL import Image

from flex4d.cameras import orbit_camera

Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
Y_DOWN = Y_UP.T
WIDTH, HEIGHT = 48, 64


@dataclass
class Capture:
    cameras: list
    pictures: np.ndarray
    """[cameras, frames, height, width, 4]."""

    def poses(self, world):
        return [(camera, world @ camera.camera_to_world) for camera in self.cameras]


def capture(cameras=4, frames=3, seed=0):
    random = np.random.default_rng(seed)
    rig = [
        orbit_camera(360 * i / cameras + 7, random.uniform(-10, 30), 3, width=WIDTH, height=HEIGHT)
        for i in range(cameras)
    ]
    rig = [replace(camera, fx=camera.fx + random.normal(), cx=camera.cx + random.normal()) for camera in rig]
    pictures = np.zeros((cameras, frames, HEIGHT, WIDTH, 4), np.uint8)
    pictures[..., :3] = random.integers(20, 170, (cameras, frames, 1, 1, 3)) + np.arange(HEIGHT)[:, None, None]
    for frame in range(frames):
        pictures[:, frame, 10 + frame : 50, 12:30, 3] = 255
    return Capture(rig, pictures)


def save(picture, path, mask_path=None):
    for pixels, target in ((picture[..., :3], path), (picture[..., 3], mask_path)):
        if target:
            target.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(target, quality=98)


def save_video(pictures, path, rate=25):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate, width=WIDTH, height=HEIGHT, options={"crf": "4"})
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgba")))
        file.mux(stream.encode())


def nerfstudio_entry(camera, pose, name):
    lens = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy, "w": WIDTH, "h": HEIGHT}
    return {"file_path": name, "transform_matrix": (pose * [1, -1, -1, 1]).tolist(), **lens}


def nerfstudio(take, folder, world=Y_DOWN):
    entries = [nerfstudio_entry(*pair, f"./images/frame_{i + 1:05d}.jpg") for i, pair in enumerate(take.poses(world))]
    for entry, pictures in zip(entries, take.pictures, strict=True):
        save(pictures[0], folder / entry["file_path"])
    (folder / "transforms.json").write_text(json.dumps({"camera_model": "OPENCV", "frames": entries}, indent=4))
    return folder


def diffuman4d(take, folder):
    entries = []
    for view, (camera, pose) in enumerate(take.poses(Y_DOWN)):
        entries.append(
            nerfstudio_entry(camera, pose, f"images/{view:02d}/000000.webp") | {"camera_label": f"{view:02d}"}
        )
        for frame, picture in enumerate(take.pictures[view]):
            save(picture, folder / f"images/{view:02d}/{frame:06d}.webp", folder / f"fmasks/{view:02d}/{frame:06d}.png")
    (folder / "transforms.json").write_text(json.dumps({"frames": entries}, indent=4))
    return folder


def fourdanyone(take, folder):
    records = []
    for view, (camera, pose) in enumerate(take.poses(Y_UP)):
        record = {"camera_id": view, "pitch": 15, "K": camera.K.tolist(), "camera_to_world": pose.tolist()}
        records.append(record | {"image_width": WIDTH, "image_height": HEIGHT, "video": f"videos/dense/{view:02d}.mp4"})
        save_video(take.pictures[view], folder / records[-1]["video"])
    (folder / "cameras.json").write_text(json.dumps({"camera_model": "OPENCV", "cameras": records}))
    (folder / "metadata.json").write_text(json.dumps({"output": {"fps": "25/1"}}))
    return folder


def actorshq(take, folder):
    rows = [["name", "w", "h", "rx", "ry", "rz", "tx", "ty", "tz", "fx", "fy", "px", "py"]]
    for view, (camera, pose) in enumerate(take.poses(Y_UP)):
        name, lens = (
            f"Cam{view + 1:03d}",
            np.array([camera.fx, camera.fy, camera.cx, camera.cy]) / ([WIDTH, HEIGHT] * 2),
        )
        rows.append([name, WIDTH, HEIGHT, *cv2.Rodrigues(pose[:3, :3])[0].ravel(), *pose[:3, 3], *lens])
        for frame, picture in enumerate(take.pictures[view], 460):
            save(
                picture,
                folder / f"rgbs/{name}/{name}_rgb{frame:06d}.jpg",
                folder / f"masks/{name}/{name}_mask{frame:06d}.png",
            )
    with (folder / "calibration.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


def dfa(take, folder):
    poses, lenses = [], ""
    for view, (camera, pose) in enumerate(take.poses(np.eye(4))):
        poses.append(np.concatenate([pose[:3, 2], pose[:3, 0], pose[:3, 1], pose[:3, 3]]))
        lenses += f"{view}\n" + "".join(f"{a} {b} {c}\n" for a, b, c in camera.K) + "\n"
        for frame, picture in enumerate(take.pictures[view], 9):
            save(picture, *(folder / f"img/run/{frame}/img_{view:04d}{end}" for end in (".jpg", "_alpha.png")))
    np.savetxt(folder / "CamPose.inf", poses)
    (folder / "Intrinsic.inf").write_text(lenses)
    return folder / "img/run"


def _matrices(take, keys, distortion):
    lenses, poses = {}, {}
    for view, camera in enumerate(take.cameras):
        rotation, shift = camera.world_to_camera[:3, :3].copy(), camera.world_to_camera[:3, 3:].copy()
        lenses |= {f"K_{view:02d}": camera.K, f"{keys[0]}_{view:02d}": np.array(distortion, float)[:, None]}
        poses |= {f"{keys[1]}_{view:02d}": rotation if keys[1] == "Rot" else cv2.Rodrigues(rotation)[0]}
        poses |= {f"T_{view:02d}": shift}
    return [f"{view:02d}" for view in range(len(take.cameras))], {"intri.yml": lenses, "extri.yml": poses}


def easyvolcap(take, folder, distortion=(0,) * 5):
    names, files = _matrices(take, ("D", "R"), distortion)
    for name, pictures in zip(names, take.pictures, strict=True):
        for frame, picture in enumerate(pictures):
            save(picture, folder / f"images/{name}/{frame:06d}.jpg", folder / f"masks/{name}/{frame:06d}.png")
    for file, matrices in files.items():
        lines = ["%YAML:1.0", "---", "names:", *(f'  - "{name}"' for name in names)]
        for key, matrix in matrices.items():
            lines += [f"{key}: !!opencv-matrix", f"  rows: {len(matrix)}", f"  cols: {matrix.shape[1]}", "  dt: d"]
            lines += [f"  data: [{', '.join(f'{value:.10f}' for value in matrix.ravel())}]"]
        lines += [f"{side}_{name}: {size:.10f}" for name in names for side, size in (("H", HEIGHT), ("W", WIDTH))]
        (folder / file).write_bytes("\r\n".join(lines).encode())
    return folder


def easymocap(take, folder):
    """Videos, and cameras written by OpenCV itself."""
    names, files = _matrices(take, ("dist", "Rot"), (0,) * 5)
    for name, pictures in zip(names, take.pictures, strict=True):
        save_video(pictures, folder / f"videos/{name}.mp4")
    for file, matrices in files.items():
        storage = cv2.FileStorage(str(folder / file), cv2.FILE_STORAGE_WRITE)
        for key, value in {"names": names, **matrices}.items():
            storage.write(key, value)
        storage.release()
    return folder
