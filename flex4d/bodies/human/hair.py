"""A shell of hair that hangs from the skull: round the back from cheek to cheek, and open at the face."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from flex4d.bodies.human.model import Body
from flex4d.bodies.human.skeleton import JOINT
from flex4d.meshes import tube_faces, unit

_SKULL_ROWS, _NECK_ROWS, _TRUNK_ROWS = 8, 6, 6
ROWS = _SKULL_ROWS + _NECK_ROWS + _TRUNK_ROWS
STRANDS = 27
_CENTRE = np.array([0, -0.04, 1.59])  # of the template's skull
_SHOULDERS = 1.435  # metres: the height at which hair meets them
_BEHIND, _IN_FRONT = np.radians([66, 92])  # from the back: strands between these end on the shoulders
_NEIGHBOURS = 14  # how many of the body's vertices each of the shell's must clear
_ROUNDING = 0.07  # metres over which it thins to its ends
_CLEARANCE = 0.004  # metres


@dataclass(frozen=True)
class Cut:
    """Heights are on the template, in metres."""

    end: float
    locks_end: float = _SHOULDERS  # of the strands beside the face, which may fall in front of the shoulders
    volume: float = 0.015  # metres from the inner sheet to the outer
    flare: float = 0  # metres by which it widens for each metre that it falls to the shoulders
    reach: float = 122  # degrees from the back of the head to the edge beside the face


class Hair:
    """An outer sheet and an inner one, each of `ROWS` by `STRANDS` vertices, joined all round their edges."""

    faces = tube_faces(ROWS, 2 * STRANDS)
    is_outer = np.pad(np.ones((ROWS, STRANDS), bool), ((0, 0), (0, STRANDS))).ravel()
    is_on_scalp = np.pad(
        np.ones((_SKULL_ROWS - 1, STRANDS - 6), bool), ((0, ROWS - _SKULL_ROWS + 1), (STRANDS + 3, 3))
    ).ravel()
    """The part of the inner sheet that nobody can see."""

    def __init__(self, body: Body, cut: Cut) -> None:
        self.cut = cut
        self._template = body.vertices
        self._head = np.flatnonzero(body.share("head") > 0.9)
        self._trunk = np.flatnonzero(np.abs(body.vertices[:, 2] - _SHOULDERS + 0.03) < 0.03)
        self._ribs = np.flatnonzero(
            (np.abs(body.vertices[:, 2] - 1.15) < 0.03) & (body.share("shoulder", "elbow", "wrist") < 0.1)
        )
        polar = np.linspace(0.01, np.pi / 2, _SKULL_ROWS)
        spans = np.radians(np.interp(np.arange(ROWS), (3, _SKULL_ROWS - 1), (180, cut.reach)))
        self._angles = spans[:, None] * np.linspace(-1, 1, STRANDS)
        self._outward = np.stack([-np.sin(self._angles), np.cos(self._angles), 0 * self._angles], -1)
        self._outward[:_SKULL_ROWS] *= np.sin(polar)[:, None, None]
        self._outward[:_SKULL_ROWS, :, 2] = np.cos(polar)[:, None]
        directions = KDTree(unit(body.vertices[self._head] - _CENTRE))
        self._scalp = self._head[directions.query(self._outward[:_SKULL_ROWS], _NEIGHBOURS // 2)[1]]

        around = np.abs(self._angles[-1])
        ends = np.interp(
            around,
            (_BEHIND - 0.3, _BEHIND, _IN_FRONT, _IN_FRONT + 0.15),
            (cut.end, *[max(cut.end, _SHOULDERS)] * 2, max(cut.end, cut.locks_end)),
        )
        bend = max(_SHOULDERS, cut.end) + 0.015
        neck = np.linspace(np.full(STRANDS, _CENTRE[2]), bend, _NECK_ROWS + 1)[1:]
        self._heights = np.concatenate([neck, np.linspace(neck[-1], ends, _TRUNK_ROWS + 1)[1:]])
        self._sides = np.where(around < _BEHIND, 1, np.where(around > _IN_FRONT, -1, 0))
        across = self._skull(body.vertices)[-1, :, 0]
        places = np.stack([np.broadcast_to(across, self._heights.shape), self._heights], -1)
        trunk = np.flatnonzero(body.share("head", "shoulder", "elbow", "wrist") < 0.5)
        self._under = trunk[KDTree(body.vertices[trunk][:, [0, 2]]).query(places, _NEIGHBOURS)[1]]

        self.rest = self.drape(body.vertices)
        """(V, 3) where each vertex lies on the template."""
        on_head = np.interp(self.rest[:, 2], (_SHOULDERS - 0.04, _CENTRE[2] - 0.05), (0, 1))
        self.weights = np.zeros((len(self.rest), body.weights.shape[1]), np.float32)
        """(V, J) for skinning: from the head down to the chest."""
        self.weights[:, JOINT["head"]] = on_head
        self.weights[:, JOINT["chest"]] = 1 - on_head

    def drape(self, vertices: np.ndarray) -> np.ndarray:
        """The shell's vertices (V, 3) on a body at rest, clear of its neck, back and chest."""
        cut = self.cut
        skull = self._skull(vertices)
        groups = self._ribs, self._trunk
        template, own = ([points[group, 2].mean() for group in groups] for points in (self._template, vertices))
        falling = np.repeat(skull[-1:], len(self._heights), 0)
        template.append(_CENTRE[2])
        own.append(skull[-1, 0, 2])
        falling[..., 2] = self._heights + np.interp(self._heights, template, np.subtract(own, template))
        drop = _CENTRE[2] - self._heights.clip(_SHOULDERS)
        falling += cut.flare * drop[..., None] * self._outward[_SKULL_ROWS:]
        obstacles = (self._sides[:, None] * vertices[self._under, 1]).max(-1) + _CLEARANCE
        gaps = (obstacles - self._sides * falling[..., 1]).clip(0) * (self._heights < _SHOULDERS + 0.04)
        gaps = np.maximum.accumulate(gaps)
        falling[..., 1] += self._sides * np.maximum(gaps, gaussian_filter(gaps, 1, mode="nearest"))
        inner = np.concatenate([skull, falling])
        heights = np.r_[np.full((_SKULL_ROWS, STRANDS), _CENTRE[2]), self._heights]
        rounding = min(_ROUNDING, _CENTRE[2] - cut.end)
        rows = np.sqrt(1 - (1 - ((heights - heights[-1]) / rounding).clip(0, 1)) ** 2)
        edges = np.minimum(np.arange(STRANDS), np.arange(STRANDS)[::-1])
        is_closed = np.abs(self._angles[:, :1]) > 3.1
        thickness = cut.volume * rows * np.where(is_closed, 1, np.interp(edges, (0, 1, 3), (0.5, 0.85, 1)))
        outer = inner + thickness[..., None] * self._outward
        inner[0] = outer[0]
        return np.concatenate([outer, inner[:, ::-1]], 1).reshape(-1, 3).astype(np.float32)

    def _skull(self, vertices: np.ndarray) -> np.ndarray:
        """The inner sheet's rows that lie on the scalp."""
        template, head = self._template[self._head], vertices[self._head]
        centre = head.mean(0) + (_CENTRE - template.mean(0)) * head.std(0) / template.std(0)
        outward = self._outward[:_SKULL_ROWS]
        radii = np.einsum("rskc,rsc->rsk", vertices[self._scalp] - centre, outward).max(-1)
        return centre + (gaussian_filter(radii, 1, mode="nearest") + _CLEARANCE)[..., None] * outward
