"""Writing test videos as cameras and editors do, with PyAV alone."""

from fractions import Fraction

import av
import cv2
import numpy as np


def numbered(index, width=96, height=64):
    """A smooth RGB picture with no symmetry, and a grey patch that tells its number (up to 59)."""
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    picture = np.stack([40 + 160 * x, 40 + 160 * y, 180 - 130 * x * y], -1).astype(np.uint8)
    picture[: height // 2, : width // 3] = 10 + 4 * index
    return cv2.GaussianBlur(picture, (0, 0), 1.5)


def number_of(picture):
    return round((picture[4:10, 4:10, :3].mean() - 10) / 4)


def write_clip(
    path,
    pictures,
    rate=30,
    *,
    codec="libx264",
    pixels="yuv420p",
    times=None,
    options=None,
    muxer=None,
    prepare=None,
    **colour,
):
    """`times` are in seconds; `prepare(stream)` sets metadata; `colour` goes to the conversion from RGB."""
    tick = Fraction(1, 30000) if times is not None else 1 / Fraction(rate)
    with av.open(str(path), "w", options=muxer or {}) as file:
        stream = file.add_stream(codec, rate=rate, options={"crf": "8"} if options is None else options)
        codec = stream.codec_context
        codec.height, codec.width = pictures[0].shape[:2]
        codec.pix_fmt, codec.time_base = pixels, tick
        for index, picture in enumerate(pictures):
            layout = "rgb48le" if picture.dtype == np.uint16 else "rgba" if picture.shape[2] == 4 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), layout).reformat(format=pixels, **colour)
            if index == 0:
                if colour:
                    stream.codec_context.colorspace, stream.codec_context.color_range = (
                        frame.colorspace,
                        frame.color_range,
                    )
                if prepare:
                    prepare(stream)
            frame.pts, frame.time_base = index if times is None else round(times[index] / tick), tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def damaged(data, rng):
    """Bytes cut short, or with some overwritten."""
    data = bytearray(data)
    if rng.random() < 0.25:
        return bytes(data[: rng.integers(len(data))])
    for at in rng.integers(len(data), size=rng.integers(1, 12)):
        data[at] = rng.integers(256)
    return bytes(data)


def mutated(value, rng):
    """A JSON value with one member dropped or replaced by something hostile."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        value = value.copy()
        key = list(value)[rng.integers(len(value))] if isinstance(value, dict) else int(rng.integers(len(value)))
        if rng.random() < 0.15:
            del value[key]
        else:
            value[key] = mutated(value[key], rng)
        return value
    hostile = [
        None,
        -1,
        0,
        1e300,
        10**40,
        float("nan"),
        "",
        "..",
        "a\0b",
        "x" * 400,
        "http://127.0.0.1/a.mp4",
        [],
        {},
        True,
    ]
    return hostile[rng.integers(len(hostile))]
