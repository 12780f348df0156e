"""Colours for what no picture showed, and for what the pictures showed wrongly."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from flex4d.avatar.completion.atlas import COLUMNS, ROWS, Atlas, local_mean, mirrored
from flex4d.avatar.completion.coat import complete_coat
from flex4d.avatar.completion.fabric import matching_texels, with_fabric
from flex4d.avatar.completion.network import SKIN_LAYERS, draw_texels, guess_colours, load_network
from flex4d.avatar.refinement.template import Topology
from flex4d.avatar.surface.photo import ramp
from flex4d.bodies.human.model import BODY, FIRST_PROP
from flex4d.meshes import Lattice

_KEYS = 1024  # seen texels that the others choose their colours from
_ZOOM = (2, 4)  # of the atlas that detail is copied in: about 6 mm a texel
_TRUST = (0.3, 0.7)  # the probabilities over which a seen colour comes to be kept
_SEAM_SIGMA = (2.5, 1.2)  # rows and columns over which the tone of what was seen carries on
_SEAM_LEVELS = 40  # a larger step at the edge of what was seen is another garment, and not the light
_KNOWN = 0.5  # from which a prop's point counts as seen


class _Texels(NamedTuple):
    """Atlases of what the network says."""

    colours: np.ndarray
    spreads: np.ndarray
    trust: np.ndarray
    is_skin: np.ndarray
    queries: np.ndarray
    keys: np.ndarray
    affinities: np.ndarray


def fill_unseen(
    topology: Topology, lattice: Lattice, seen: np.ndarray, known: np.ndarray, hair: np.ndarray
) -> np.ndarray:
    """Colours (N, 3) for the whole lattice, from those `seen`, which are `known` (N,) from 0 to 1.

    `hair` (N,) is how surely a seen point was taken for hair.
    """
    places = lattice.spread(topology.places)
    pieces = lattice.spread(topology.pieces).round().astype(int)
    is_prop = pieces >= FIRST_PROP
    is_covered = lattice.spread(~topology.exposed) > 0.5
    own = ~is_prop & ~is_covered
    filled = seen.astype(np.float32)
    if topology.body.is_dressed:
        filled[own] = complete(places[own], pieces[own], seen[own], known[own], hair[own])
    else:
        filled[own] = complete_coat(topology, lattice, seen, known)[own]
    if is_covered.any():  # a leg that pokes through the skirt, or a scalp through the hair, must not show
        outer = own & (pieces != BODY)
        filled[is_covered] = filled[outer][KDTree(places[outer]).query(places[is_covered], eps=1)[1]]
    for piece in np.unique(pieces[is_prop]):
        own = pieces == piece
        filled[own] = _complete_prop(places[own], seen[own], known[own])
    return filled


def complete(
    places: np.ndarray, pieces: np.ndarray, seen: np.ndarray, known: np.ndarray, hair: np.ndarray
) -> np.ndarray:
    """`fill_unseen` for any points (N, 3) on the T-posed template, each on one of the atlas's `pieces` (N,)."""
    everywhere = np.ones(len(places), np.float32)
    atlas = Atlas(places, pieces)
    observed = atlas.observed(seen, known, hair, everywhere).astype(np.float32)
    texels = _predict(observed)
    trust = ramp(texels.trust, *_TRUST)
    known = known * atlas.sample(trust)[:, 0]
    texel_known = observed[..., 3] / 255 * trust

    # The guess takes on the tone of what was seen beside it, so that no seam shows.
    steps = observed[..., :3] - texels.colours
    weights = texel_known / (1 + np.square(steps / _SEAM_LEVELS).sum(-1)) ** 2
    plain = texels.colours + local_mean(steps, weights, _SEAM_SIGMA, 0.15)

    fine = Atlas(places, pieces, _ZOOM)
    picture = np.dstack([fine.mean(seen, known)[0], fine.mean(known[:, None], everywhere)[0]])
    rows, columns, suits = matching_texels(texels.queries, texels.keys, texels.affinities, texel_known)
    # Skin has no weave, and what it has is ears and creases, which belong where they are.
    guess = with_fabric(plain, texels.spreads, picture, rows, columns, suits * (1 - texels.is_skin) ** 2)
    # People are nearly symmetric, so what the other side showed is better than any guess.
    other_side = mirrored(picture)
    guess = _lerp(guess, other_side[..., :3], other_side[..., 3] ** 2)
    return _lerp(fine.sample(guess), seen, known).clip(0, 255)


@torch.no_grad()
def _predict(observed: np.ndarray) -> _Texels:
    network = load_network()
    inputs = torch.from_numpy(observed / 255)[None]
    found = network(inputs, torch.arange(ROWS * COLUMNS)[None])
    flat = inputs[0].flatten(0, 1)
    known = flat[:, 3]
    keys = draw_texels(known[None], min(_KEYS, int(known.count_nonzero())), torch.Generator().manual_seed(0))[0]
    is_used = flat[:, 5] > 0
    guess = guess_colours(network, found.queries[0, is_used], found.keys[0, keys], flat[keys, :3])
    # A texel that no point lies on takes the guess of one that does, or it would darken its neighbours.
    is_unused = ~is_used.numpy().reshape(ROWS, COLUMNS)
    nearest = ndimage.distance_transform_edt(is_unused, return_distances=False, return_indices=True)
    order = (is_used.cumsum(0) - 1).reshape(ROWS, COLUMNS).numpy()[tuple(nearest)]
    colours, spreads, affinities = (values.numpy()[order] for values in guess)
    is_skin = found.layers.softmax(-1)[..., SKIN_LAYERS].sum(-1)
    trust, is_skin, queries, all_keys = (
        v[0].unflatten(0, (ROWS, COLUMNS)).numpy() for v in (found.trust.sigmoid(), is_skin, found.queries, found.keys)
    )
    return _Texels(255 * colours, 255 * spreads, trust, is_skin, queries, all_keys, affinities)


def _complete_prop(places: np.ndarray, seen: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A prop is convex, so the far side of each unseen point is likely to have been seen."""
    sources = known >= _KNOWN * known.max()
    opposite = KDTree(places[sources]).query(2 * places.mean(0) - places, eps=0.5)[1]
    return _lerp(seen[sources][opposite], seen, known)


def _lerp(under: np.ndarray, over: np.ndarray, share: np.ndarray) -> np.ndarray:
    return under + (over - under) * share[..., None]
