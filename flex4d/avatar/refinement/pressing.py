"""Clothes give way to the arms that lie on them.

No outline shows where a skirt ends if an arm hangs beside it, so it would otherwise swallow the arm.
"""

import numpy as np
from scipy.spatial import KDTree

from flex4d.avatar.refinement.matching import Matches
from flex4d.avatar.refinement.template import Topology
from flex4d.meshes import vertex_normals

_ARMS = [f"{side}_{part}" for side in ("left", "right") for part in ("forearm", "hand")]
_CLOTHES = ["torso", "left_thigh", "right_thigh", "skirt"]
_PROBE_AREA = 0.025**2  # square metres of arm for each point that is tested
_REACH = 0.08  # metres
_SLACK = 0.012  # metres by which an arm may sink in
_SIGMA = 0.005  # metres
_WORTH = 0.5  # independent measurements for each point


def pressure_matches(vertices: np.ndarray, topology: Topology) -> Matches:
    """The posed vertices of the clothes that an arm lies under, each too far along its normal."""
    arm_areas = topology.areas * topology.is_of(*_ARMS)
    probes = vertices[np.flatnonzero(np.diff(arm_areas.cumsum() // _PROBE_AREA, prepend=0))]
    cloth = np.flatnonzero(topology.is_of(*_CLOTHES) & topology.exposed)
    gaps, nearest = KDTree(vertices[cloth], balanced_tree=False).query(probes, distance_upper_bound=_REACH)
    is_near = np.isfinite(gaps)
    pressed = cloth[nearest[is_near]]
    normals = vertex_normals(vertices, topology.faces)[pressed].astype(float)
    depths = ((vertices[pressed] - probes[is_near]) * normals).sum(1) - _SLACK
    is_sunk = depths > 0
    ones = np.ones(is_sunk.sum())
    return Matches(pressed[is_sunk], normals[is_sunk], depths[is_sunk], _SIGMA**2 * ones, _WORTH * ones, ones < 0)
