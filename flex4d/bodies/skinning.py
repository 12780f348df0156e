"""Skeletons, forward kinematics and linear blend skinning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation


@dataclass(frozen=True)
class Bones:
    """A posed skeleton. A rest point x that follows joint j goes to `rotations[j] @ x + shifts[j]`."""

    world: np.ndarray  # (..., J, 3, 3) each joint's rotation away from the T-pose
    rotations: np.ndarray  # (..., J, 3, 3)
    shifts: np.ndarray  # (..., J, 3)
    joints: np.ndarray  # (..., J, 3)

    def __getitem__(self, index: int | slice | np.ndarray) -> Bones:
        return Bones(self.world[index], self.rotations[index], self.shifts[index], self.joints[index])

    def blend(self, weights: np.ndarray) -> np.ndarray:
        """The affine map (..., N, 3, 4) of each point with skinning weights (..., N, J)."""
        transforms = np.concatenate([self.rotations, self.shifts[..., None]], -1).astype(weights.dtype)
        blended = weights @ transforms.reshape(*transforms.shape[:-2], 12)
        return blended.reshape(*blended.shape[:-1], 3, 4)

    def skin(self, rest: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Linear blend skinning: rest points (..., N, 3) in this pose."""
        transforms = self.blend(weights)
        return np.einsum("...ab,...b->...a", transforms[..., :3], rest.astype(transforms.dtype)) + transforms[..., 3]


@dataclass(frozen=True, eq=False)
class Skeleton:
    names: Sequence[str]
    parents: np.ndarray  # (J,) each before its children; -1 for the first
    joints: np.ndarray  # (J, 3) at rest
    to_t_pose: np.ndarray  # (J, 3, 3) the world rotation that takes each bone from rest to the T-pose

    def pose(self, local: np.ndarray, root: np.ndarray) -> Bones:
        """Forward kinematics, from joint rotations `local` (..., J, 3, 3) and the first joint's position (..., 3)."""
        world = local.copy()
        joints = np.empty(world.shape[:-1])
        joints[..., 0, :] = root
        for joint, parent in enumerate(self.parents[1:], 1):
            world[..., joint, :, :] = world[..., parent, :, :] @ local[..., joint, :, :]
            bone = self.to_t_pose[parent] @ (self.joints[joint] - self.joints[parent])
            joints[..., joint, :] = joints[..., parent, :] + world[..., parent, :, :] @ bone
        rotations = world @ self.to_t_pose
        return Bones(world, rotations, joints - (rotations @ self.joints[..., None])[..., 0], joints)


def relative_to(parents: np.ndarray, world: np.ndarray) -> np.ndarray:
    """Joint rotations (T, J, 3, 3) from the bones' rotations in the world."""
    local = world[:, parents].mT @ world
    local[:, 0] = world[:, 0]
    return local


def turn_onto(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The least rotation (3, 3) that points `source` along `target`."""
    return Rotation.align_vectors(target, source)[0].as_matrix()
