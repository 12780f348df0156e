"""A four-legged body model: the mean and the principal components of a population of drawn animals."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.spatial import KDTree

from flex4d.bodies.model import BodyModel
from flex4d.bodies.quadruped.cage import FLIP, Cage, gather, ring_weights, stitch
from flex4d.bodies.quadruped.rings import draw_parts
from flex4d.bodies.quadruped.skeleton import ANATOMY
from flex4d.bodies.quadruped.species import BREEDS, DEVIATES, SPECIES, Proportions, typical, vary
from flex4d.bodies.quadruped.subdivision import subdivide, triangulate
from flex4d.bodies.skinning import Skeleton

_COMPONENTS = 40
_SPREADS = (0.5, 1, 1, 1, 1, 1.5, 2, 2) * 2  # of the individuals of each kind in the population
_COMMON = ("cat", "dog", "dog", "fox", "wolf", "horse")  # kinds that count again in it
_BULK = 0.8  # metres: the geometric mean of the height at the withers and the length from the hip to the shoulder
_GIRTH_WEIGHT = 0.08  # metres of position that count as much as a change of a ring by its whole radius
_BREED_CHANCE = 0.6
_LANDMARKS = (
    "nose", "chin", "crown", "left_eye", "right_eye", "left_ear_tip", "right_ear_tip", "tail_tip", "breast", "back",
    "belly", "seat", "left_flank", "right_flank", "left_fore_sole", "left_hind_sole", "right_fore_sole",
    "right_hind_sole",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Quadruped(BodyModel):
    """Every kind has about the same bulk: its true size is a separate scale."""

    name = "quadruped"
    anatomy = ANATOMY
    soles = ("left_fore_sole", "left_hind_sole", "right_fore_sole", "right_hind_sole")
    agility = 2
    twin_limbs = ("elbow", "knee")
    supports = (soles[0::2], soles[1::2])
    relief_sigma = 0.25
    middle = "ribs"
    balance = {"pelvis": 0.45, "chest": 0.55} | dict.fromkeys(soles, -0.25)

    marks: dict[str, int]
    mean_points: np.ndarray  # (P * 3,) of the rings
    points_to_shape: np.ndarray  # (P * 3, K)

    def skeleton(self, rest_joints: np.ndarray) -> Skeleton:
        return Skeleton(ANATOMY.joints, ANATOMY.parents, rest_joints, self.to_t_pose)

    @cached_property
    def to_t_pose(self) -> np.ndarray:
        return np.tile(np.eye(3), (len(ANATOMY.joints), 1, 1))

    @property
    def landmarks(self) -> dict[str, int]:
        return self.marks

    def species_shape(self, name: str) -> np.ndarray:
        """(K,) a typical adult."""
        return self._shape(vary(typical(SPECIES[name])[None], np.zeros((1, DEVIATES))))

    def random_shape(self, rng: np.random.Generator, name: str, spread: float = 1.0) -> np.ndarray:
        """(K,) an individual: young or old, fat or thin, of any breed. A spread of 2 makes a cartoon."""
        row = typical(SPECIES[name])
        if name == "dog" and rng.random() < _BREED_CHANCE:
            breed = list(BREEDS.values())[rng.integers(len(BREEDS))]
            row += (typical(breed) - row) * rng.uniform(0.3, 1) * min(spread, 1)
        return self._shape(vary(row[None], rng.standard_normal((1, DEVIATES)), spread))

    def _shape(self, proportions: Proportions) -> np.ndarray:
        return ((_individuals(proportions)[0].ravel() - self.mean_points) @ self.points_to_shape).astype(np.float32)


def _individuals(proportions: Proportions) -> tuple[np.ndarray, np.ndarray]:
    """The rings' points (N, P, 3) and the joints (N, J, 3) in metres, with the origin amid the hips and shoulders."""
    points, joints = gather(draw_parts(proportions))
    hip, shoulder = (joints[:, ANATOMY.joint[name], 1] for name in ("left_hip", "left_shoulder"))
    middle = ((hip + shoulder) / 2)[:, None, None] * [0, 1, 0]
    scale = (_BULK / np.sqrt(100 * (hip - shoulder)))[:, None, None]
    return (points - middle) * scale, (joints - middle) * scale


def _population() -> Proportions:
    kinds = [*SPECIES.values(), *BREEDS.values(), *(SPECIES[name] for name in _COMMON)]
    rows = np.repeat([typical(kind) for kind in kinds], len(_SPREADS), 0)
    # Unlike a Generator, a RandomState gives the same numbers in every version of NumPy.
    deviates = np.random.RandomState(0).standard_normal((len(rows), DEVIATES))
    return vary(rows, deviates, np.tile(_SPREADS, len(kinds))[:, None])


def _features(cage: Cage, mean: np.ndarray) -> sparse.csr_array:
    """The matrix that gives what the components must preserve: where each point is, and how it lies in its ring.

    Without the second, dropping the last components would turn a thin tail or ear inside out.
    """
    blocks = []
    for rings in cage.rings.values():
        for ring in rings:
            centred = np.eye(len(ring)) - 1 / len(ring)
            radius = np.linalg.norm(centred @ mean[ring], axis=1).mean()
            blocks.append(sparse.coo_array(np.eye(len(ring)) + _GIRTH_WEIGHT / radius * centred))
    return sparse.csr_array(
        sparse.kron(sparse.block_diag([sparse.coo_array(block) for block in blocks]), sparse.eye_array(3))
    )


def _principal_scores(offsets: np.ndarray, features: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each individual's coefficients (N, K), of unit variance, and the matrix that gives them from offsets (N, D)."""
    count = len(offsets)
    rows = offsets @ features
    variances, scores = linalg.eigh(rows @ rows.T, subset_by_index=(count - _COMPONENTS, count - 1))
    variances, scores = variances[::-1], scores[:, ::-1] * np.sqrt(count)
    scores *= np.sign(scores[np.abs(scores).argmax(0), np.arange(_COMPONENTS)])  # LAPACK's signs are arbitrary
    return scores, features @ (rows.T @ scores) / variances


def _landmarks(cage: Cage, points: np.ndarray, vertices: np.ndarray) -> dict[str, int]:
    """The vertices nearest to the middles of some of the rings' points."""
    body = cage.rings["body"]
    middle = {
        "nose": body[-1, [0, 1, -1, 4, -4]],
        "chin": body[-3, 8],
        "crown": body[22, 0],
        "tail_tip": cage.rings["tail"][-1],
    }
    middle |= {"breast": body[14:16, 8], "back": body[11, 0], "belly": body[7, 8], "seat": body[3, 0]}
    left = {"eye": body[24, 2:4], "ear_tip": cage.rings["left_ear"][-1], "flank": body[7, 4]}
    left |= {f"{leg}_sole": cage.rings[f"left_{leg}"][-1] for leg in ("fore", "hind")}
    places = {name: points[np.ravel(ring)].mean(0) for name, ring in (middle | left).items()}
    on_middle = np.flatnonzero(vertices[:, 0] == 0)
    marks = {name: on_middle[KDTree(vertices[on_middle]).query(places[name])[1]] for name in middle}
    tree = KDTree(vertices)
    for name in left:
        marks |= {f"left_{name}": tree.query(places[name])[1], f"right_{name}": tree.query(places[name] * FLIP)[1]}
    return {name: int(marks[name]) for name in _LANDMARKS}


@cache
def load_quadruped() -> Quadruped:
    """Build the model. It needs no files."""
    points, joints = _individuals(_population())
    mean = points.mean(0)
    cage = stitch(draw_parts(vary(typical(SPECIES["dog"])[None], np.zeros((1, DEVIATES)))))
    scores, points_to_shape = _principal_scores((points - mean).reshape(len(points), -1), _features(cage, mean))
    # The mean is the first of these fields, and the components follow it.
    regression = np.vstack([np.ones(len(scores)), scores.T]) / len(scores)
    point_fields, joint_fields = (np.tensordot(regression, values, 1).swapaxes(0, 1) for values in (points, joints))
    refine, quads = subdivide(cage.quads)
    skin = refine @ cage.points
    fields = (skin @ point_fields.reshape(len(mean), -1)).reshape(-1, _COMPONENTS + 1, 3)
    mirror = KDTree(fields[:, 0]).query(fields[:, 0] * FLIP)[1]
    fields = ((fields + fields[mirror] * FLIP) / 2).astype(np.float32)
    weights = (skin @ ring_weights(cage)).clip(0)
    vertices = fields[:, 0].copy()
    return Quadruped(
        vertices=vertices,
        vertex_basis=fields[:, 1:].copy(),
        joints=joint_fields[:, 0].astype(np.float32),
        joint_basis=joint_fields[:, 1:].astype(np.float32, order="C"),
        weights=(weights / weights.sum(1, keepdims=True)).astype(np.float32),
        faces=triangulate(quads, vertices),
        marks=_landmarks(cage, mean, vertices),
        mean_points=mean.ravel(),
        points_to_shape=points_to_shape,
    )
