"""What the surface network, the body fit and the refinement need of a body model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from flex4d.bodies.anatomy import Anatomy
from flex4d.bodies.skinning import Skeleton
from flex4d.meshes import neighbour_mean, vertex_normals

_SHAPE_SIGMA = 1.7


@dataclass(frozen=True, eq=False)
class BodyModel(ABC):
    """A skinned template at rest, with its feet on z = 0, and how it varies, in standard deviations.

    Its skeleton starts with the anatomy's joints. Any others, such as fingers, are not posed by the body fit.
    """

    name: ClassVar[str]
    anatomy: ClassVar[Anatomy]
    soles: ClassVar[tuple[str, ...]]
    """The landmarks that touch the floor, those of the left side first."""
    is_dressed: ClassVar[bool] = False
    """It may have clothes, hanging hair and things that it carries."""
    agility: ClassVar[float] = 1
    """How many times as fast as a person's its joints may turn."""
    twin_limbs: ClassVar[tuple[str, ...]] = ()
    """The joints from which limbs hang that look so like their twins that the network may exchange them."""
    supports: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Two groups of soles, if the lowest of each is nearly always on the floor."""
    relief_sigma: ClassVar[float] = 0
    """The share by which the network may stretch all of a picture's depths at once."""
    middle: ClassVar[str]
    """The joint that stands for where the subject is."""
    balance: ClassVar[dict[str, float]]
    """The mix of keypoints that leads from the middle of the feet to about the centre of mass."""

    vertices: np.ndarray  # (V, 3)
    vertex_basis: np.ndarray  # (V, K, 3)
    joints: np.ndarray  # (J, 3) of the whole skeleton
    joint_basis: np.ndarray  # (J, K, 3)
    weights: np.ndarray  # (V, J)
    faces: np.ndarray  # (F, 3), closed

    @abstractmethod
    def skeleton(self, rest_joints: np.ndarray) -> Skeleton: ...

    @property
    @abstractmethod
    def landmarks(self) -> dict[str, int]:
        """Vertices that show what the joints cannot, such as which way the head, the trunk and the feet turn."""

    @property
    def details(self) -> dict[str, int]:
        """The vertices that only a close-up can place."""
        return {}

    @property
    def owners(self) -> np.ndarray:
        """For each of the skeleton's joints, the one of the anatomy's that it is or hangs from."""
        return np.arange(len(self.joints))

    @cached_property
    def ancestors(self) -> np.ndarray:
        """1 where the row's joint, of the skeleton, is the column's, of the anatomy, or hangs from it."""
        return self.anatomy.ancestors[self.owners]

    def with_fingers(self, local: np.ndarray, hands: np.ndarray) -> np.ndarray:
        """The whole skeleton's rotations, from those of the anatomy's joints and the poses of any hands."""
        return local

    @property
    def shape_sigmas(self) -> np.ndarray:
        """(K,) how far the body fit lets each component go."""
        return np.full(self.shape_count, _SHAPE_SIGMA)

    @property
    def t_pose(self) -> np.ndarray:
        """The template's vertices when no joint is turned."""
        return self.vertices

    @property
    def pose_size(self) -> int:
        """The numbers in a step of one frame: the pelvis's move and turn, then the other joints' angles."""
        return 3 + 3 * len(self.anatomy.joints)

    @property
    def shape_count(self) -> int:
        return self.vertex_basis.shape[1]

    def shaped(self, shape: np.ndarray, scale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The vertices and joints of one individual at rest."""
        shape = shape.astype(np.float32)
        size = np.float32(scale)
        return size * (self.vertices + shape @ self.vertex_basis), size * (self.joints + shape @ self.joint_basis)

    @cached_property
    def parts(self) -> np.ndarray:
        """(V,) each vertex's index in the anatomy's parts."""
        return (self.weights @ np.eye(len(self.anatomy.parts))[self.anatomy.part_of_joint[self.owners]]).argmax(1)

    @cached_property
    def normals(self) -> np.ndarray:
        return vertex_normals(self.vertices, self.faces)

    @cached_property
    def neighbour_mean(self) -> sparse.csr_array:
        return neighbour_mean(self.faces, len(self.vertices))

    def share(self, *names: str) -> np.ndarray:
        """(V,) how much each vertex follows the named joints and those that they own. No side means both."""
        is_named = np.array([name in names or name.split("_")[-1] in names for name in self.anatomy.joints])
        return self.weights[:, is_named[self.owners]].sum(1)

    @cached_property
    def mirror_vertices(self) -> np.ndarray:
        """For each vertex, the nearest to its mirror image."""
        return KDTree(self.vertices).query(self.vertices * (-1, 1, 1))[1]

    @cached_property
    def keypoint_names(self) -> list[str]:
        """Of the detailed keypoints."""
        return [*self.anatomy.joints, *self.landmarks, *self.details]

    def keypoint_indices(self, *names: str) -> list[int]:
        return [self.keypoint_names.index(name) for name in names]

    def keypoints_below(self, joint: str) -> np.ndarray:
        """The indices of the keypoints that hang from a joint."""
        follows = self.keypoints(self.weights, np.eye(len(self.joints))) @ self.ancestors[:, self.anatomy.joint[joint]]
        return np.flatnonzero(follows > 0.5)

    def keypoints(self, vertices: np.ndarray, joints: np.ndarray, *, detailed: bool = False) -> np.ndarray:
        """The anatomy's joints, the landmarks and perhaps the details, of any per-vertex and per-joint values."""
        chosen = self.landmarks | self.details if detailed else self.landmarks
        return np.concatenate([joints[: len(self.anatomy.joints)], vertices[list(chosen.values())]])
