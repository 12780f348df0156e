"""Learn the avatar's prior over clothed shapes from the synthetic people, by principal components."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from flex4d.avatar.refinement.clothing import WEIGHTS, Clothing
from flex4d.bodies.human import load_body, prepare_body
from flex4d.bodies.human.model import BUILD, PROPORTIONS
from flex4d.errors import InputError
from flex4d.meshes import smooth, unit, vertex_normals
from flex4d.meshes.geometry import vertex_areas
from flex4d.runtime.progress import Progress, silent, track
from flex4d.storage.files import atomic
from flex4d.training.synth.build import random_body
from flex4d.training.synth.drape import dress
from flex4d.training.synth.hairdo import Hairdo
from flex4d.training.synth.outfit import Outfit
from flex4d.training.synth.wardrobe import random_look

_MODES = 16
_MOST_PEOPLE = 5000
_BARE_SIGMA = 0.002  # metres, where nothing is ever worn
_UNMODELLED_SIGMA = 0.015  # metres, elsewhere: the fit's own error, and the garments that no synthetic person has
_WORN = 0.001  # metres of offset from which a vertex has something on it
_OFTEN_WORN = 0.3  # the share of people from which a place may have anything on it
# The body fit, as far as it mistakes clothes for flesh:
_OUTLINE_SIGMA = 0.012  # metres
_OUTLINE_POINTS = 60  # independent ones
_JOINT_SIGMA = 0.01  # metres
_CONTOUR_COSINE = 0.25
_AZIMUTH_SIGMA = 0.6  # radians from the front


def train_clothing(out: str | Path, *, people: int = 1500, seed: int = 0, progress: Progress = silent) -> Path:
    """Write the prior into the folder `out`, and return its file."""
    if not 2 * _MODES <= people <= _MOST_PEOPLE:
        raise InputError(f"--people is {people}. Give a value from {2 * _MODES} to {_MOST_PEOPLE}.")
    prepare_body(progress)
    body = load_body()
    rng = np.random.default_rng(seed)
    offsets = np.array([random_offsets(rng) for _ in track(range(people), "Dressing people", progress)])
    is_left = body.vertices[:, 0] > -1e-4
    table = {name: values[is_left].astype(np.float16) for name, values in _learn(rng, offsets)._asdict().items()}
    path = Path(out, WEIGHTS.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as partial:
        save_file(table | {"places": body.vertices[is_left]}, partial)
    return path


def random_offsets(rng: np.random.Generator) -> np.ndarray:
    """(V,) how far one person's clothes and hair stand off their skin."""
    body = load_body()
    look = random_look(rng)
    bare = random_body(rng, look)[0]
    outfit = Outfit(rng, look)
    dressed = dress(rng, outfit, bare, Hairdo(rng, outfit).thickness(body.t_pose))
    normals = unit(smooth(vertex_normals(bare, body.faces), body.neighbour_mean, 4))
    return ((dressed - bare) * normals).sum(1)


def _learn(rng: np.random.Generator, offsets: np.ndarray) -> Clothing:
    body = load_body()
    areas = vertex_areas(body.vertices, body.faces)
    worn = smooth((offsets > _WORN).mean(0), body.neighbour_mean, 1)
    is_free = (worn / _OFTEN_WORN).clip(max=1)
    left_over = smooth((offsets - is_free * _taken_for_flesh(rng, offsets, areas)).T, body.neighbour_mean, 1).T
    mean = left_over.mean(0)
    deviations = (left_over - mean) / np.sqrt(len(offsets))
    weighted = deviations * np.sqrt(areas)
    mixes = np.linalg.eigh(weighted @ weighted.T)[1][:, : -_MODES - 1 : -1]
    modes = deviations.T @ mixes
    variances = np.square(deviations - mixes @ modes.T).sum(0)
    return Clothing(mean, np.sqrt(variances + _BARE_SIGMA**2 + (is_free * _UNMODELLED_SIGMA) ** 2), modes)


def _taken_for_flesh(rng: np.random.Generator, offsets: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """(N, V) how far a body swells when it is fitted to the outline of each person's clothes, from one side."""
    body = load_body()
    components = np.r_[BUILD, PROPORTIONS]
    growth = np.einsum("vkc,vc->vk", body.vertex_basis[:, components], body.normals)
    moves = body.joint_basis[:, components].transpose(0, 2, 1).reshape(-1, len(components))
    prior = np.eye(len(components)) + moves.T @ moves / _JOINT_SIGMA**2
    swellings = np.empty_like(offsets)
    for person, azimuth in enumerate(rng.normal(0, _AZIMUTH_SIGMA, len(offsets))):
        contour = np.abs(body.normals[:, :2] @ (np.sin(azimuth), np.cos(azimuth))) < _CONTOUR_COSINE
        weighted = growth[contour].T * (areas[contour] / areas[contour].sum() * _OUTLINE_POINTS / _OUTLINE_SIGMA**2)
        swellings[person] = growth @ np.linalg.solve(
            prior + weighted @ growth[contour], weighted @ offsets[person, contour]
        )
    return swellings
