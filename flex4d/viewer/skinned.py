"""An avatar as tables of actor.f4d: its Gaussians at rest, its poses and its residuals. player/avatar.js reads them."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.avatar.binding import BoundGaussians
from flex4d.avatar.model import Avatar
from flex4d.meshes import unit
from flex4d.runtime.progress import Progress
from flex4d.splats.formats.fields import log_scales, spatial_order
from flex4d.splats.harmonics import DC
from flex4d.splats.splats import Splats
from flex4d.storage.tables import dequantise, header, quantise, table
from flex4d.viewer.freetime import by_largest
from flex4d.viewer.series import Block, low_rank

OPPONENT = unit(np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]], np.float32))
"""Its rows are brightness, orange and green, as orthonormal RGB. Colours' errors are far less correlated in them."""

_BLOCK = 32  # frames that share their principal components
_STEPS_PER_SIZE = 3000  # of quantised position
_TURN_STEP = 1 / 4096  # of a joint's quaternion
_COLOUR_STEP = 5 / 255
_FINEST_COLOUR_STEP = 12 / 255  # of a principal component, whose error is spread over a block's frames
_FINEST_DISPLACEMENT_STEP = 1 / 1500  # likewise, of the subject's size
_COLOUR_RATE, _DISPLACEMENT_RATE = 80e3, 40e3  # bytes a second, at most
_RIDGE = 1e-5  # where a blend of bones is singular, a displacement stays finite


class PackedAvatar:
    """An avatar, quantised, at some of its `times`."""

    def __init__(self, avatar: Avatar, times: np.ndarray, fps: float, progress: Progress) -> None:
        self.size = float(np.ptp(avatar.gaussians.origins, axis=0).max())
        """Metres."""
        self.count = len(avatar.gaussians.means)
        skeleton = avatar.skeleton
        self.chunks = [header(parents=skeleton.parents.tolist(), joints=skeleton.joints.tolist())]
        self.extras: list[np.ndarray] = []
        """For each frame, the places (E, 3) of the avatar's extras. They are not in the chunks."""
        self._avatar = avatar
        self._times = times
        ordered, self._vertex_order, self._order = _in_spatial_order(avatar.gaussians)
        self._pack_motion()
        self._rest = self._pack_rest(self._pack_surface(ordered), ordered.origins + ordered.means)
        self._blocks: list[tuple[Block, Block]] = []
        self._pack_residuals(fps, progress)

    def at(self, frame: int) -> Splats:
        """What the player shows of the avatar's own Gaussians."""
        block, index = divmod(frame, _BLOCK)
        displacements, colours = (part.frame(index).reshape(3, -1).T for part in self._blocks[block])
        return self._rest.posed(self._bones[frame], displacements, colours @ OPPONENT)

    def _add_table(self, *fields: tuple[np.ndarray, float, bool]) -> list[np.ndarray]:
        """From (values, step, is_delta). Returns the values that the player reads."""
        groups = [quantise(*field) for field in fields]
        self.chunks += table([column for group in groups for column in group])
        return list(map(dequantise, groups))

    def _pack_surface(self, rest: BoundGaussians) -> BoundGaussians:
        (vertices,) = self._add_table((rest.vertices, self.size / _STEPS_PER_SIZE, True))
        self._add_table((rest.faces[:, 0], 1, True), (np.diff(rest.faces), 1, False))
        weights = np.rint(255 * rest.weights).astype(np.float32)
        rows, joints = np.nonzero(weights)
        self._add_table((rows, 1, True), (joints, 1, False), (weights[rows, joints], 1, False))
        return replace(rest, vertices=vertices, weights=weights / weights.sum(1, keepdims=True))

    def _pack_rest(self, rest: BoundGaussians, centres: np.ndarray) -> BoundGaussians:
        step = self.size / _STEPS_PER_SIZE
        _, pairs = self._add_table((rest.anchors, 1, True), (rest.barycentrics[:, 1:], 1 / 8, False))
        rest = replace(rest, barycentrics=np.c_[1 - pairs.sum(1), pairs])
        means, quats, scales, colours, opacities = self._add_table(
            (centres - rest.origins, step, False),
            (by_largest(np.roll(rest.quats, -1, 1)), 1 / 31, False),
            (log_scales(rest.scales.clip(step / 4)), 1 / 12, False),
            (rest.colours @ OPPONENT.T, _COLOUR_STEP, True),
            (rest.opacities, 1 / 100, False),
        )
        looks = {"scales": np.exp(scales), "colours": colours @ OPPONENT, "opacities": opacities[:, 0]}
        return replace(rest, means=means, quats=unit(np.roll(quats, 1, 1)), **looks)

    def _pack_motion(self) -> None:
        """Rotations are stored away from rest, so the player needs no T-pose."""
        skeleton = self._avatar.skeleton
        turns, pelvis = map(np.array, zip(*map(self._avatar.pose, self._times), strict=True))
        local = turns @ skeleton.to_t_pose
        local[:, 1:] = skeleton.to_t_pose[skeleton.parents[1:]].mT @ local[:, 1:]
        quats = Rotation.from_matrix(local.swapaxes(0, 1).reshape(-1, 3, 3)).as_quat(canonical=True)
        (pelvis,) = self._add_table((pelvis, self.size * _TURN_STEP / 4, True))
        (quats,) = self._add_table((quats, _TURN_STEP, True))
        local = Rotation.from_quat(quats).as_matrix().reshape(-1, len(pelvis), 3, 3).swapaxes(0, 1)
        at_rest = replace(skeleton, to_t_pose=np.broadcast_to(np.eye(3), skeleton.to_t_pose.shape))
        self._bones = at_rest.pose(local, pelvis)

    def _pack_residuals(self, fps: float, progress: Progress) -> None:
        for first in range(0, len(self._times), _BLOCK):
            residuals = []
            for time in self._times[first : first + _BLOCK]:
                splats = self._avatar.at(time)
                colours = splats.sh[: self.count, 0].numpy() * DC + 0.5 - self._avatar.gaussians.colours
                residuals.append((self._displacements(time).T.ravel(), (OPPONENT @ colours[self._order].T).ravel()))
                self.extras.append(splats.means[self.count :].numpy().copy())
                progress("Pack the avatar", len(self.extras), len(self._times))
            displacements, colours = map(np.stack, zip(*residuals, strict=True))
            seconds = len(residuals) / fps
            shapes = low_rank(displacements, _FINEST_DISPLACEMENT_STEP * self.size, _DISPLACEMENT_RATE * seconds)
            self._blocks.append((shapes, low_rank(colours, _FINEST_COLOUR_STEP, _COLOUR_RATE * seconds)))
        for series in zip(*self._blocks, strict=True):
            self.chunks += [chunk for block in series for chunk in block.chunks()]

    def _displacements(self, time: float) -> np.ndarray:
        """(V, 3) at rest."""
        rest = self._avatar.gaussians
        bones = self._avatar.bones(time)
        blends = bones.blend(rest.weights)[..., :3]
        moves = self._avatar.vertices(time) - bones.skin(rest.vertices, rest.weights)
        solved = np.linalg.solve(blends.mT @ blends + _RIDGE * np.eye(3), blends.mT @ moves[..., None])
        return solved[self._vertex_order, :, 0].astype(np.float32)


def _in_spatial_order(gaussians: BoundGaussians) -> tuple[BoundGaussians, np.ndarray, np.ndarray]:
    """Renumbered so that neighbours are near in each list; and where its vertices and its Gaussians were before."""
    vertex_order = spatial_order(gaussians.vertices)
    faces = vertex_order.argsort()[gaussians.faces]
    corner_order = faces.argsort(1)
    faces.sort(1)
    face_order = np.lexsort(faces.T[::-1])
    renumbered = replace(
        gaussians,
        vertices=gaussians.vertices[vertex_order],
        weights=gaussians.weights[vertex_order],
        faces=faces[face_order],
        anchors=face_order.argsort()[gaussians.anchors],
        barycentrics=np.take_along_axis(gaussians.barycentrics, corner_order[gaussians.anchors], 1),
    )
    order = renumbered.anchors.argsort(stable=True)
    return renumbered.select(order), vertex_order, order
