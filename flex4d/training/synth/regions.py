"""Where things are on one animal's bare body, found from its joints, landmarks and skinning weights."""

from functools import cache

import numpy as np

from flex4d.bodies.quadruped import load_quadruped
from flex4d.meshes import smooth, unit, vertex_normals
from flex4d.training.synth.paint import ramp


@cache
def share(*joints: str) -> np.ndarray:
    """(V,) how much each vertex follows the joints."""
    return load_quadruped().share(*joints).astype(np.float32)


class Regions:
    """Values (V,) at the vertices. Lengths are in metres, and shares run from 0 to 1."""

    def __init__(self, vertices: np.ndarray, joints: np.ndarray) -> None:
        body = load_quadruped()
        self.vertices = vertices
        self.at = dict(zip(body.keypoint_names, body.keypoints(vertices, joints, detailed=True), strict=True))
        """Each joint's and landmark's place."""
        at = self.at
        self.normals = unit(smooth(vertex_normals(vertices, body.faces), body.neighbour_mean, 1))
        self.x, self.y, self.z = vertices.T
        self.side = np.abs(self.x)
        self.upward = self.normals[:, 2]
        self.outward = self.normals[:, 0] * np.sign(self.x)
        self.ear = share("ear")
        self.head = share("head") + self.ear
        self.neck = share("neck", "nape")
        self.tail = share("tail1", "tail2", "tail3", "tail4")
        self.foot = share("wrist", "forepaw", "ankle", "hindpaw")
        self.leg = self.foot + share("elbow", "knee")
        self.trunk = (1 - self.head - self.neck - self.tail - self.leg).clip(0)

        self.along_tail = self.distance(at["tail1"]) / np.linalg.norm(at["tail_tip"] - at["tail1"])
        self.along_trunk = (self.y - at["left_shoulder"][1]) / (at["left_hip"][1] - at["left_shoulder"][1])
        """0 at the shoulders and 1 at the hips."""
        self.head_length = float(np.linalg.norm(at["nose"] - at["head"]))
        self.head_width = float(2 * at["left_eye"][0])
        """Between the eyes."""
        self.forward = unit(at["nose"] - at["head"])
        self.up = np.cross(self.forward, np.array([1, 0, 0], np.float32))
        self.face = self.head * ramp((vertices - at["left_eye"]) @ self.forward / self.head_length, -0.45, -0.1)
        neck = unit(at["head"] - at["neck"])
        self.along_neck = (vertices - at["nape"]) @ neck
        """From the middle of the neck towards the head."""
        self.dorsal = self.normals @ np.cross(neck, np.array([1, 0, 0], np.float32))
        """1 on the crest of the neck and -1 on the throat."""
        front = self.neck + self.head
        ridge = self.upward + front * (self.dorsal - self.upward)
        self.topside = ridge + self.face * (self.normals @ self.up - ridge)
        """1 along the back, neck and brow, and -1 underneath."""

        spine = self.y + front * (at["nape"][1] - self.along_neck - self.y)
        descent = (at["left_elbow"][2] + 0.1 - self.z) * np.where(self.along_trunk > 0.5, 1, -1)
        hip = np.where(self.along_trunk > 0.5, at["left_hip"][1], at["left_shoulder"][1])
        self.lengthwise = smooth(spine + self.leg * (hip + descent - spine), body.neighbour_mean, 3)
        """Grows along the spine and the legs, so that stripes follow its contours."""
        self.lie = unit(np.stack([0 * self.x, 1 - self.leg, -0.25 - self.leg], 1) - np.outer(self.neck, neck))
        """(V, 3) the way that the hair points."""

    def distance(self, start: np.ndarray, end: np.ndarray | None = None) -> np.ndarray:
        """To a point or a segment, or to its mirror image."""
        offsets = np.stack([self.side, self.y, self.z], 1) - start
        if end is not None:
            span = end - start
            offsets -= np.outer((offsets @ span / (span @ span)).clip(0, 1), span)
        return np.linalg.norm(offsets, axis=1)


@cache
def inner_ears() -> np.ndarray:
    """(V,) near 1 in the hollows of the ears, and about a half at their rims."""
    body = load_quadruped()
    return smooth(share("ear") * (body.normals[:, 1] < -0.3), body.neighbour_mean, 2)


def inside(amount: np.ndarray) -> np.ndarray:
    """A share as a shape to paint."""
    return 0.15 * (amount - 0.5)
