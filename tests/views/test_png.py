"""Our PNG codec, against Pillow and zlib."""

import io
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from flex4d import InputError
from flex4d.views import png
from flex4d.views.pictures import read_picture, write_picture


def sample(seed, width, height):
    """Blocks of nothing, flat colour and noise, whose values are very unequally common."""
    rng = np.random.default_rng(seed)
    picture = np.zeros((height, width, 4), np.uint8)
    for _ in range(rng.integers(4)):
        block = picture[slice(*np.sort(rng.integers(0, height + 1, 2))), slice(*np.sort(rng.integers(0, width + 1, 2)))]
        block[:] = rng.geometric(rng.choice([0.001, 0.5]), block.shape if rng.random() < 0.7 else 4) % 256
    return picture


@given(st.integers(0, 10_000), st.integers(1, 300), st.integers(1, 150))
def test_every_reader_gets_the_same_picture(seed, width, height):
    picture = sample(seed, width, height)
    file = png.encode(picture)
    np.testing.assert_array_equal(Image.open(io.BytesIO(file)), picture)
    np.testing.assert_array_equal(png.decode(file), picture)
    assert len(zlib.decompress(file[41:-16])) == picture.size + height  # which checks the stream's own sum


def test_runs_of_every_length():
    picture = np.zeros((140, 140, 4), np.uint8)
    picture[np.triu_indices(140)] = 7
    np.testing.assert_array_equal(Image.open(io.BytesIO(png.encode(picture))), picture)
    np.testing.assert_array_equal(png.decode(png.encode(picture)), picture)


def test_an_empty_picture_is_small_and_noise_does_not_grow():
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 4), np.uint8)
    assert len(png.encode(np.zeros((512, 512, 4), np.uint8))) < 3000 and len(png.encode(noise)) < 1.01 * noise.size


@pytest.mark.parametrize("length", [0, 45, 56, 300, -40])
def test_a_cut_off_file_is_refused(tmp_path, length):
    write_picture(path := tmp_path / "a.png", np.random.default_rng(0).integers(0, 256, (30, 30, 4), np.uint8))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="Cannot read"):
        read_picture(path)


def test_a_file_that_another_program_has_tagged_is_read_as_that_says(tmp_path):
    picture, exif = sample(3, 20, 10), Image.Exif()
    exif[0x0112] = 3  # upside down
    file = png.encode(picture)
    (tmp_path / "a.png").write_bytes(file[:-12] + png._chunk(b"eXIf", exif.tobytes()[6:]) + file[-12:])
    assert picture.any()
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), picture[::-1, ::-1])


@given(st.integers(0, 10_000))
def test_a_flipped_bit_is_noticed(seed):
    rng, file = np.random.default_rng(seed), bytearray(png.encode(sample(seed, 90, 20)))
    file[rng.integers(len(file))] ^= 1 << rng.integers(8)
    assert png.decode(bytes(file)) is None
