import struct

import numpy as np
import pytest
from clips import damaged

from flex4d.media.lens import stated_focal


def atom(kind, *parts):
    contents = b"".join(parts)
    return struct.pack(">I4s", 8 + len(contents), kind) + contents


def movie(form, value):
    """With the key in the track's metadata, as Apple's QuickTime File Format lays it out."""
    names = b"camera.lens_model", b"camera.focal_length.35mm_equivalent"
    keys = atom(b"keys", struct.pack(">II", 0, 2), *(atom(b"mdta", b"com.apple.quicktime." + name) for name in names))
    items = [
        atom(struct.pack(">I", number), atom(b"data", struct.pack(">II", kind, 0), data))
        for number, kind, data in ((1, 1, b"50"), (2, form, value))
    ]
    meta = atom(b"meta", atom(b"hdlr", bytes(8), b"mdta", bytes(14)), keys, atom(b"ilst", *items))
    pictures = struct.pack(">I4sQ", 1, b"mdat", 24) + bytes(8)
    return atom(b"ftyp", b"qt  ") + pictures + atom(b"moov", atom(b"trak", atom(b"tkhd", bytes(84)), meta))


@pytest.mark.parametrize(
    ("form", "value", "focal"), [(1, b"27", 0.75), (21, b"\0\0\0\x1b", 0.75), (1, b"wide", None), (22, b"\0", None)]
)
def test_a_tracks_own_focal_length_is_read(tmp_path, form, value, focal):
    (tmp_path / "a.mov").write_bytes(movie(form, value))
    assert stated_focal(tmp_path / "a.mov", 1920, 1080) == focal


def test_damaged_metadata_gives_a_likely_length_or_none(tmp_path):
    rng = np.random.default_rng(0)
    found = set()
    for _ in range(200):
        (tmp_path / "a.mov").write_bytes(damaged(movie(1, b"27"), rng))
        found.add(stated_focal(tmp_path / "a.mov", 1920, 1080))
    assert None in found and all(0.2 < focal < 56 for focal in found - {None})
