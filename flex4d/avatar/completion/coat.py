"""An animal's unseen coat: that of its other side, or else the colours about it, so that no face is ever repeated."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from flex4d.avatar.refinement.template import Topology
from flex4d.meshes import Lattice

_FIRMNESS = 30  # with which a vertex keeps a colour that was seen, against its neighbours' pull


def complete_coat(topology: Topology, lattice: Lattice, seen: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Colours (N, 3) for the whole lattice, from those `seen`, which are `known` (N,) from 0 to 1."""
    places = lattice.spread(topology.places)
    twins = KDTree(places).query(places * (-1, 1, 1))[1]
    borrowed = (1 - known) * known[twins]
    sums = seen * known[:, None] + seen[twins] * borrowed[:, None]
    shares = known + borrowed
    # A membrane over the surface, held where there are colours.
    held = _FIRMNESS * lattice.gather(np.c_[sums, shares] * shares[:, None]) / lattice.points_about[:, None]
    held += 1e-6 * (held.mean(0) + 1e-6)
    system = sparse.diags_array(1 + held[:, 3]) - topology.mean
    plain = spsolve(sparse.csc_array(system), held[:, :3])
    return sums + (1 - shares[:, None]) * lattice.spread(plain)
