"""Each frame's own shape: a smooth displacement that takes the skinned surface the rest of the way."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from flex4d.avatar.refinement.bundle import conjugate_gradients, factorised, vertex_jacobian
from flex4d.avatar.refinement.matching import Comparison, Matches, Reference, joined
from flex4d.avatar.refinement.pressing import pressure_matches
from flex4d.avatar.refinement.template import Template
from flex4d.avatar.salience import face_and_hands
from flex4d.bodies.skinning import Bones
from flex4d.meshes import Painted
from flex4d.meshes.geometry import cotangent_laplacian, matern_precision

_SIGMA, _LENGTH = 0.02, 0.12  # metres: a displacement's expected size, and the length over which it varies
_STIFF_SIGMA = 0.003  # metres by which one part of the face, or of a hand, moves against another
# Each round's expected miss in metres, and whether colours are matched as well as outlines.
_ROUNDS = ((0.012, False), (0.005, True), (0.002, False))
_ROUGH_ROUNDS = ((0.008, False), (0.002, False))
_USUAL_WEIGHT = 1e7  # of the matches on a square metre, for the preconditioner
_DROP = 3e-4  # which halves the preconditioner's time, and changes its answers by 1%
_ITERATIONS = 5


class Deformer:
    def __init__(self, template: Template, painted: Painted, *, is_rough: bool = False) -> None:
        self._rounds = _ROUGH_ROUNDS if is_rough else _ROUNDS
        self._template = template
        self._painted = painted
        vertices, faces = template.bare, template.topology.faces
        is_stiff = np.add(*face_and_hands(template.skeleton, vertices, template.topology.weights)) > 0.5
        stiffness = cotangent_laplacian(vertices, faces[is_stiff[faces].all(1)]) / _STIFF_SIGMA**2
        self._precision = matern_precision(vertices, faces, _LENGTH) / _SIGMA**2 + stiffness
        self._solve = factorised(self._precision + sparse.diags_array(template.topology.areas * _USUAL_WEIGHT), _DROP)

    def __call__(self, bones: Bones, references: Sequence[Reference]) -> np.ndarray:
        """Displacements (V, 3) of the template at rest, which also hold the hang of its skirt."""
        topology = self._template.topology
        posed, maps = self._template.posed(bones)
        moves = np.zeros_like(posed)
        for number, (sigma, with_colours) in enumerate(self._rounds if references else ()):
            rng = np.random.default_rng(number)
            comparisons = [Comparison(posed + moves, topology, reference) for reference in references]
            parts = [comparison.outline_matches(comparison.unoccluded()) for comparison in comparisons]
            parts.append(pressure_matches(posed + moves, topology))
            if with_colours:
                parts += [comparison.colour_matches(self._painted, rng) for comparison in comparisons]
            moves += self._step(joined(parts), sigma, moves)
        away = posed + moves - bones.skin(self._template.vertices, topology.weights)
        # Where blended joints nearly cancel, their map cannot be undone exactly.
        squares = maps.mT @ maps + np.float32(1e-3) * np.eye(3, dtype=np.float32)
        return np.linalg.solve(squares, maps.mT @ away[..., None])[..., 0]

    def _step(self, matches: Matches, sigma: float, moves: np.ndarray) -> np.ndarray:
        scale = np.sqrt(matches.weights(sigma))
        jacobian = vertex_jacobian(matches.directions * scale[:, None], matches.vertices, len(moves))
        transposed = jacobian.T

        def multiply(x: np.ndarray) -> np.ndarray:
            return transposed @ (jacobian @ x) + (self._precision @ x.reshape(-1, 3)).ravel()

        def precondition(x: np.ndarray) -> np.ndarray:
            return self._solve(x.reshape(-1, 3)).ravel()

        gradient = transposed @ (matches.errors * scale) + (self._precision @ moves).ravel()
        return -conjugate_gradients(multiply, precondition, gradient, _ITERATIONS).reshape(-1, 3)
