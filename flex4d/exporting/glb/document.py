"""A glTF 2.0 document, and its binary container."""

import json
import struct
from collections import defaultdict
from typing import Any

import numpy as np

VERTICES, INDICES = 34962, 34963
"""What a buffer view is bound as."""
_COMPONENT_TYPES = {"uint8": 5121, "uint16": 5123, "uint32": 5125, "float32": 5126}
_TYPES = {(): "SCALAR", (2,): "VEC2", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}


class Document:
    """One scene with one animation, whose keys are at `times` (T,) in seconds."""

    def __init__(self, times: np.ndarray) -> None:
        self._lists: dict[str, list[Any]] = defaultdict(list)
        self._buffer = bytearray()
        self._roots: list[int] = []
        self._animation: dict[str, Any] = {"name": "motion", "channels": [], "samplers": []}
        self._extensions: set[str] = set()
        self._times = self.accessor(times)

    def add(self, kind: str, **item: Any) -> int:
        """Put an item in a top-level list, such as "nodes". Gives its index."""
        self._lists[kind].append(item)
        self._extensions.update(item.get("extensions", ()))
        return len(self._lists[kind]) - 1

    def count(self, kind: str) -> int:
        return len(self._lists[kind])

    def add_root(self, **node: Any) -> int:
        self._roots.append(self.add("nodes", **node))
        return self._roots[-1]

    def view(self, data: bytes, **properties: Any) -> int:
        start = len(self._buffer)
        self._buffer += data + bytes(-len(data) % 4)
        return self.add("bufferViews", buffer=0, byteOffset=start, byteLength=len(data), **properties)

    def accessor(self, values: np.ndarray, target: int | None = None) -> int:
        """Real numbers are stored as float32."""
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        rows = values.reshape(len(values), -1)
        return self.add(
            "accessors",
            bufferView=self.view(values.tobytes(), **({"target": target} if target else {})),
            componentType=_COMPONENT_TYPES[values.dtype.name],
            type=_TYPES[values.shape[1:]],
            count=len(values),
            min=rows.min(0).tolist(),
            max=rows.max(0).tolist(),
        )

    def animate(self, values: np.ndarray, **target: Any) -> None:
        """`values` has a row for each time."""
        if target["path"] == "rotation":  # q and −q are one rotation, but some programs would blend the long way round
            flips = np.r_[False, np.vecdot(values[1:], values[:-1]) < 0].cumsum() % 2
            values = np.where(flips[:, None], -values, values)
        self._extensions.update(target.get("extensions", ()))
        samplers = self._animation["samplers"]
        self._animation["channels"].append({"sampler": len(samplers), "target": target})
        samplers.append({"input": self._times, "output": self.accessor(values)})

    def to_bytes(self, **extras: Any) -> bytes:
        """As GLB. `extras` are the scene's own properties."""
        content = {
            "asset": {"version": "2.0", "generator": "flex4d"},
            "extensionsUsed": sorted(self._extensions),
            "scene": 0,
            "scenes": [{"nodes": self._roots, "extras": extras}],
            "animations": [self._animation],
            "buffers": [{"byteLength": len(self._buffer)}],
            **self._lists,
        }
        text = json.dumps(content, separators=(",", ":"), allow_nan=False).encode()
        text += b" " * (-len(text) % 4)
        chunks = b"".join(
            struct.pack("<I4s", len(data), kind) + data for kind, data in ((b"JSON", text), (b"BIN", self._buffer))
        )
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
