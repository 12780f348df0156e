"""The pictures that a run keeps, against Pillow's reading of their files."""

import numpy as np
import pytest
from PIL import Image

from flex4d.cameras import orbit_camera
from flex4d.views import ViewsWriter, open_views, picture_cache


@pytest.fixture
def decoded(monkeypatch):
    paths, read = [], picture_cache.read_picture
    monkeypatch.setattr(picture_cache, "read_picture", lambda path: paths.append(path.name) or read(path))
    return paths


def write_mattes(folder):
    """An empty one, a full one, and some in which colour lies under no alpha."""
    rng = np.random.default_rng(0)
    writer = ViewsWriter(folder, {"a": [orbit_camera(0, 0, 3, width=24, height=16)] * 6}, range(6), 1, is_compact=True)
    for frame, share in enumerate((0, 1, 0.002, 0.004, 0.01, 0.1)):
        writer.write("a", frame, np.uint8(rng.integers(1, 256, (16, 24, 4)) * (rng.random((16, 24, 4)) < share)))
    writer.finish()


def is_as_stored(views):
    files = views.tracks["a"].files
    return all(np.array_equal(views.picture("a", frame), Image.open(path)) for frame, path in enumerate(files))


def test_a_matte_is_decoded_only_if_it_was_edited_though_its_folder_has_moved(tmp_path, decoded):
    with picture_cache.caching_pictures():
        write_mattes(tmp_path / "work")
        folder = (tmp_path / "work").rename(tmp_path / "input")
        Image.new("RGBA", (24, 16), (1, 2, 3, 4)).save(folder / "images/a/000003.png")
        views = open_views(folder)
        views.picture("a", 1)[:] = 0
        assert is_as_stored(views) and is_as_stored(views)
    assert decoded == ["000003.png"]
    assert is_as_stored(views) and len(decoded) == 1 + 6


def test_the_oldest_pictures_make_room(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(picture_cache, "_BYTES", 2 * 24 * 16 * 4)
    with picture_cache.caching_pictures():
        write_mattes(tmp_path)
        assert is_as_stored(open_views(tmp_path)) and "000001.png" in decoded
