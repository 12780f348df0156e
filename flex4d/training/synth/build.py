"""A synthetic person's body: its shape, its size and the look on its face."""

from functools import cache

import numpy as np

from flex4d.bodies.human import STATURE, TRAITS, load_body
from flex4d.bodies.human.model import BUILD, CHILD, EXPRESSIONS, FACE, HEAD_SIZE, PROPORTIONS, TEN_YEARS
from flex4d.training.synth.wardrobe import Look

# How childlike the shape is, with 1 at ten years, and the share of an adult's height that goes with that.
_GROWTH = (0, 1, 2.5), (1, 0.8, 0.52)
_STATURES = (1.5, 1.88)  # metres, of adults


def random_body(rng: np.random.Generator, look: Look) -> tuple[np.ndarray, np.ndarray, float]:
    """The bare vertices and the joints at rest, standing on z = 0, and the scale that they have."""
    body = load_body()
    is_cartoon = look.figure == "cartoon"
    shape = np.zeros(body.shape_count)
    shape[BUILD] = body.people_shapes[look.person]
    shape[PROPORTIONS] = rng.normal(0, 1.7 if is_cartoon else 0.75, len(_stoutness()))
    shape[PROPORTIONS] += rng.normal(-0.9, 1.2) * _stoutness()
    shape[FACE] = rng.normal(0, 1.5 if is_cartoon else 1, FACE.stop - FACE.start)
    if is_cartoon:
        shape[HEAD_SIZE] = rng.gamma(2, 2.2)
    if look.figure == "child":
        shape[BUILD] *= 0.4
        shape[CHILD] = TEN_YEARS * rng.uniform(0.6, 2.2)
    stature = np.clip(body.people_traits[look.person, TRAITS.index("stature")], *_STATURES)
    scale = float(stature / STATURE * np.interp(shape[CHILD] / TEN_YEARS, *_GROWTH))
    vertices, joints = body.shaped(shape, scale)
    expression = rng.random(len(EXPRESSIONS)) ** 2 * (rng.random(len(EXPRESSIONS)) < 0.3)
    vertices = vertices + (scale * expression).astype(np.float32) @ body.expressions
    floor = np.array([0, 0, vertices[:, 2].min()], np.float32)
    return vertices - floor, joints - floor, scale


@cache
def _stoutness() -> np.ndarray:
    """The unit step among the body's proportions that thickens it most."""
    body = load_body()
    outward = body.normals * (1 - body.share("head", "wrist"))[:, None]
    gain = np.einsum("vkc,vc->k", body.vertex_basis[:, PROPORTIONS], outward)
    return gain / np.linalg.norm(gain)
