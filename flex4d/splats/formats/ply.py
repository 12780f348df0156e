"""The PLY layout of 3D Gaussian splatting."""

import io
from collections.abc import Sequence

import numpy as np
from plyfile import PlyData, PlyElement
from scipy.special import expit

from flex4d.splats.formats.fields import arrays, from_arrays, log_scales, logit_opacities
from flex4d.splats.splats import Splats


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def element(name: str, properties: Sequence[str], table: np.ndarray) -> PlyElement:
    """A table [rows, properties] of one type."""
    rows = np.ascontiguousarray(table).view([(key, table.dtype) for key in properties])
    return PlyElement.describe(rows[:, 0], name)


def ply_bytes(elements: Sequence[PlyElement]) -> bytes:
    PlyData(elements, byte_order="<").write(stream := io.BytesIO())
    return stream.getvalue()


def columns(source: PlyElement, properties: Sequence[str]) -> np.ndarray:
    """float32 [rows, properties]."""
    if missing := [key for key in properties if key not in source]:
        raise ValueError(f"it has no {missing[0]}, so it may be a mesh or a point cloud")
    table = np.empty((source.count, len(properties)), np.float32)
    for index, key in enumerate(properties):
        table[:, index] = source[key]
    return table


def rest_table(sh: np.ndarray) -> np.ndarray:
    """[N, 3 × (K − 1)]: the higher coefficients, all of red's first."""
    return sh[:, 1:].transpose(0, 2, 1).reshape(len(sh), 3 * (sh.shape[1] - 1))


def read_rest(source: PlyElement) -> np.ndarray:
    """[N, K − 1, 3]: the inverse of `rest_table`."""
    count = sum(prop.name.startswith("f_rest_") for prop in source.properties)
    if count not in (0, 9, 24, 45):
        raise ValueError(f"its {count} f_rest properties are not those of degree 0 to 3")
    return columns(source, numbered("f_rest", count)).reshape(source.count, 3, count // 3).transpose(0, 2, 1)


def encode(splats: Splats) -> bytes:
    means, quats, scales, opacities, sh = arrays(splats)
    rest = rest_table(sh)
    names = [*"xyz", *numbered("f_dc", 3), *numbered("f_rest", rest.shape[1]), "opacity"]
    table = np.hstack([means, sh[:, 0], rest, logit_opacities(opacities)[:, None], log_scales(scales), quats])
    return ply_bytes([element("vertex", [*names, *numbered("scale", 3), *numbered("rot", 4)], table)])


def decode(ply: PlyData) -> Splats:
    vertex = ply["vertex"]
    return from_arrays(
        columns(vertex, "xyz"),
        columns(vertex, numbered("rot", 4)),
        np.exp(columns(vertex, numbered("scale", 3))),
        expit(columns(vertex, ["opacity"])[:, 0]),
        np.concatenate([columns(vertex, numbered("f_dc", 3))[:, None], read_rest(vertex)], 1),
    )
