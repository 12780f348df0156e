"""The PLY layout of 3D Gaussian splatting."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from plyfile import PlyData, PlyElement
from scipy.special import expit

from flex4d.splats.formats.fields import arrays, check_room, from_arrays, log_scales, logit_opacities, side_by_side
from flex4d.splats.harmonics import DC
from flex4d.splats.splats import Splats

_SURFEL_THICKNESS = 1e-3  # of a 2DGS disc, as a share of its shorter axis
_RGB = ("red", "green", "blue")


def rest_table(sh: np.ndarray) -> np.ndarray:
    """[N, 3 × (K − 1)]: the higher coefficients, all of red's first."""
    return sh.reshape(len(sh), -1).take(np.arange(3, 3 * sh.shape[1]).reshape(-1, 3).T.ravel(), 1)


def write(path: Path, splats: Splats) -> None:
    means, quats, scales, opacities, sh = arrays(splats)
    rest = rest_table(sh)
    normals = np.zeros_like(means)  # unused, but some readers take a fixed record that holds them
    names = [*"xyz", "nx", "ny", "nz", *_numbered("f_dc", 3), *_numbered("f_rest", rest.shape[1]), "opacity"]
    names += [*_numbered("scale", 3), *_numbered("rot", 4)]
    table = side_by_side(means, normals, sh[:, 0], rest, logit_opacities(opacities), log_scales(scales), quats)
    rows = table.view([(name, np.float32) for name in names])
    PlyData([PlyElement.describe(rows, "vertex")], byte_order="<").write(str(path))


def parse(path: Path) -> PlyData:
    with path.open("rb") as file:
        header = file.read(1 << 16).partition(b"end_header")[0]
    counts = [int(count) for count in re.findall(rb"element\s+\S+\s+\+?(\d+)", header)]
    if max(counts, default=0) > path.stat().st_size:  # plyfile would reserve memory for them all
        raise ValueError("it is shorter than its header says")
    check_room(max(counts, default=0), 1 + header.count(b"f_rest_") // 3)
    try:
        return PlyData.read(str(path))
    except OverflowError as error:
        raise ValueError(error) from error


def decode(ply: PlyData) -> Splats:
    vertex = ply["vertex"]
    return from_arrays(
        _columns(vertex, "xyz"),
        _columns(vertex, _numbered("rot", 4)),
        _scales(vertex),
        expit(_columns(vertex, ["opacity"])[:, 0]),
        _harmonics(vertex),
    )


def _scales(vertex: PlyElement) -> np.ndarray:
    if "scale_2" in vertex:
        return np.exp(_columns(vertex, _numbered("scale", 3)))
    disc = np.exp(_columns(vertex, _numbered("scale", 2)))
    return np.column_stack([disc, _SURFEL_THICKNESS * disc.min(1)])


def _harmonics(vertex: PlyElement) -> np.ndarray:
    if "f_dc_0" not in vertex and "red" in vertex:  # nerfstudio's rgb mode
        colours = _columns(vertex, _RGB)
        dtype = vertex["red"].dtype
        white = np.iinfo(dtype).max if dtype.kind == "u" else 1
        return (colours[:, None] / white - 0.5) / DC
    count = sum(prop.name.startswith("f_rest_") for prop in vertex.properties) // 3
    names = [name for k in range(count) for name in _numbered("f_rest", 3 * count)[k::count]]
    return _columns(vertex, _numbered("f_dc", 3) + names).reshape(vertex.count, count + 1, 3)


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def _columns(source: PlyElement, names: Sequence[str]) -> np.ndarray:
    """float32 [rows, names]."""
    if missing := [name for name in names if name not in source or source[name].dtype == object]:
        raise ValueError(f"it has no {missing[0]}, so it may be a mesh or a point cloud")
    return structured_to_unstructured(source.data[list(names)], np.float32, copy=True)
