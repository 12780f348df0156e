import numpy as np
import pytest

from flex4d.bodies.human import load_body
from flex4d.bodies.human.bvh import bvh_files, read_bvh
from flex4d.bodies.human.skeleton import JOINT
from flex4d.errors import InputError
from flex4d.training.synth.motion import random_motion


def chain(*bones):
    (name, offset), *rest = bones
    below = chain(*rest) if rest else "End Site\n{\nOFFSET 0 0 0\n}"
    return f"JOINT {name}\n{{\nOFFSET {offset}\nCHANNELS 3 Zrotation Xrotation Yrotation\n{below}\n}}"


def bvh(prefix=""):
    """Y up, facing +Z. In the second frame the left arm points up and the right thigh forwards."""
    arms, legs = [], []
    for side, x in ((f"{prefix}Left", 1), (f"{prefix}Right", -1)):
        arms += [
            chain(*((side + n, f"{x * d} 0 0") for n, d in (("Shoulder", 1), ("Arm", 2), ("ForeArm", 5), ("Hand", 4))))
        ]
        legs += [chain((side + "UpLeg", f"{x} 0 0"), (side + "Leg", "0 -7 0"), (side + "Foot", "0 -7 0"))]
    top = "\n".join([chain((prefix + "Neck", "0 2 0"), (prefix + "Head", "0 2 0")), *arms])
    spine = f"JOINT Spine\n{{\nOFFSET 0 6 0\nCHANNELS 3 Zrotation Xrotation Yrotation\n{top}\n}}"
    root = "ROOT Hips\n{\nOFFSET 0 0 0\nCHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation"
    frames = np.zeros((2, 19, 3))  # position, Hips, Spine, Neck, Head, two arms of four, two legs of three
    frames[1, 6], frames[1, 16] = (90, 0, 0), (0, -90, 0)
    rows = [" ".join(map(str, frame.ravel())) for frame in frames]
    return "\n".join(["HIERARCHY", root, spine, *legs, "}", "MOTION", "Frames: 2", "Frame Time: 0.5", *rows, ""])


@pytest.mark.parametrize("text", [bvh(), bvh("mixamorig:"), "\ufeff" + bvh().replace("\n", "\r\n")])
def test_limbs_point_where_the_file_points_them(tmp_path, text):
    (tmp_path / "a.BVH").write_bytes(text.encode())
    capture, body = read_bvh(*bvh_files(tmp_path)), load_body()
    joints = body.pose(body.joints, capture.rotations, np.zeros(3)).joints

    def direction(frame, start, end):
        bone = joints[frame, JOINT[end]] - joints[frame, JOINT[start]]
        return pytest.approx(bone / np.linalg.norm(bone), abs=1e-4)

    assert capture.fps == 2
    assert direction(0, "left_shoulder", "left_wrist") == (1, 0, 0)
    assert direction(1, "left_shoulder", "left_wrist") == (0, 0, 1)
    assert direction(1, "right_hip", "right_ankle") == (0, -1, 0)
    assert direction(1, "left_hip", "left_ankle") == (0, 0, -1)


def test_a_short_capture_fills_a_long_clip_without_a_jump(tmp_path):
    (tmp_path / "a.bvh").write_text(bvh())
    rotations = random_motion(np.random.default_rng(0), np.arange(40) / 10, [read_bvh(tmp_path / "a.bvh")])
    steps = np.abs(np.diff(rotations, axis=0)).max((1, 2, 3))
    assert steps.min() > 0.2 and steps.max() < 0.35  # 18° a frame


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "HIERARCHY"),
        (bvh()[:-30], "promises 2 frames"),
        (bvh().replace("LeftHand", "Paw"), "left hand"),
        (bvh().replace("Xrotation", "Xrotate"), "unknown channel"),
        (bvh().replace("90.0", "nan"), "out of range"),
        (bvh().replace("Time: 0.5", "Time: 0"), "out of range"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / "bad.bvh").write_text(text)
    with pytest.raises(InputError, match=f"bad.bvh.*{cause}"):
        read_bvh(tmp_path / "bad.bvh")


def test_an_elbow_with_a_slanted_hinge_bends_about_the_bodys_own(tmp_path):
    header = bvh().rstrip().rsplit("\n", 1)[0]
    frame = np.zeros((19, 3))
    frame[7] = 0, 30, -90  # the left forearm points forwards and 30° down
    (tmp_path / "a.bvh").write_text(f"{header}\n{' '.join(map(str, frame.ravel()))}")
    rotations = read_bvh(tmp_path / "a.bvh").rotations[1]
    shoulder, elbow = rotations[[JOINT["left_shoulder"], JOINT["left_elbow"]]]
    assert shoulder @ elbow @ (1, 0, 0) == pytest.approx((0, -np.sqrt(0.75), -0.5), abs=1e-6)
    assert elbow @ (1, 0, 0) == pytest.approx((0, -1, 0), abs=0.02)
