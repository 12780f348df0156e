"""Writing pictures as a video, one at a time."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import av
import cv2
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image, ImageColor

from flex4d.errors import InputError
from flex4d.media.pictures import premultiplied
from flex4d.media.sound import RATE
from flex4d.runtime.threads import write_behind
from flex4d.storage.files import atomic, write_bytes

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)
MAX_GIF_RATE = 50
"""A GIF counts in hundredths of a second, and browsers slow down any frame shorter than two."""

_BT709, _SRGB, _LIMITED = 1, 13, 1  # FFmpeg's codes
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND


class Audible(Protocol):
    def chunks(self) -> Iterator[np.ndarray]:
        """float32 [2, samples] at `RATE`."""


@dataclass(frozen=True)
class _Encoder:
    codec: str
    pixel_format: str
    options: dict[str, str]
    sound: str | None


_ENCODERS = {
    ".mp4": _Encoder("libx264", "yuv420p", {"crf": "18", "preset": "veryfast"}, "aac"),
    ".webm": _Encoder(
        "libvpx-vp9", "yuva420p", {"crf": "20", "b": "0", "cpu-used": "6", "deadline": "realtime"}, "libopus"
    ),
    # FFmpeg's 118 is the finest quantiser. Left to choose, the encoder spends most of its time arriving at that one.
    ".mov": _Encoder(
        "prores_ks", "yuva444p10le", {"profile": "4444", "global_quality": "118", "alpha_bits": "8"}, "pcm_s16le"
    ),
    ".gif": _Encoder("gif", "pal8", {"gifflags": "0"}, None),  # its frame differences assume a single palette
}
VIDEO_ENDINGS = tuple(_ENCODERS)


def check_rate(fps: float | None) -> None:
    if fps is not None and not 0.01 <= fps <= 1000:
        raise InputError(f"--fps {fps:g} is not a frame rate. Give one from 0.01 to 1000.")


def parse_colour(colour: str) -> Colour:
    try:
        red, green, blue = ImageColor.getrgb(colour)[:3]
    except ValueError:
        raise InputError(f"{colour!r} is not a colour. Give a name such as white, or a code such as #20242a.") from None
    return min(red, 255), min(green, 255), min(blue, 255)


def over(picture: np.ndarray, colour: Colour) -> np.ndarray:
    """The picture on a plain backdrop, so opaque throughout."""
    backdrop = np.rint(np.outer(1 - np.arange(256) / 255, (*colour, 255))).astype(np.uint8)
    behind = backdrop.view(np.uint32)[:, 0].take(picture[..., 3]).view(np.uint8).reshape(picture.shape)
    return cv2.add(premultiplied(picture), behind)


def write_video(
    path: Path,
    pictures: Iterable[np.ndarray],
    fps: float,
    *,
    backdrop: Colour | None = None,
    sound: Audible | None = None,
) -> None:
    """Encode RGBA pictures as the path's ending says: H.264, VP9, ProRes 4444 or GIF.

    VP9 and ProRes keep alpha unless there is a `backdrop`; the others are on white. H.264 grows by a pixel where a
    side is odd.
    """
    ending = path.suffix.lower()
    encoder = _ENCODERS[ending]
    rest = iter(pictures)
    first = next(rest)
    rate = Fraction(fps).limit_denominator(1001)
    backdrop = backdrop or (None if encoder.pixel_format.startswith("yuva") else WHITE)
    height, width = (side + side % 2 * (ending == ".mp4") for side in first.shape[:2])
    flags = {"movflags": "+faststart"} if ending == ".mp4" else {}
    with atomic(path) as partial, av.open(f"file:{partial.resolve()}", "w", options=flags) as file:
        stream: Any = file.add_stream(encoder.codec, rate, options=encoder.options)
        codec = stream.codec_context
        codec.width, codec.height = width, height
        codec.pix_fmt = encoder.pixel_format
        codec.thread_type = "AUTO"
        convert = _to_palette if ending == ".gif" else _to_yuv(codec)
        audio: Iterator[Any] = iter(())
        if sound and encoder.sound:
            audio = sound_packets(file.add_stream(encoder.sound, RATE, layout="stereo"), sound)

        def prepare(picture: np.ndarray) -> Any:
            picture = over(picture, backdrop) if backdrop else picture
            if picture.shape[:2] != (height, width):
                picture = np.pad(picture, ((0, height - len(picture)), (0, width - picture.shape[1]), (0, 0)), "edge")
            return convert(picture)

        def encode(index: int, prepared: Future[Any]) -> None:
            frame = prepared.result()
            frame.pts, frame.time_base = index, 1 / rate
            file.mux(stream.encode(frame))
            for packet in audio:
                time = packet.pts * packet.time_base
                file.mux(packet)
                if time > index / rate:
                    break

        with write_behind(3) as in_any_order, write_behind(1) as in_order:
            for index, picture in enumerate(chain([first], rest)):
                in_order(encode, index, in_any_order(prepare, picture))
        file.mux(stream.encode())
        file.mux(list(audio))


def write_exr(path: Path, values: np.ndarray) -> None:
    """Store float32 [height, width] as OpenEXR's one channel, Y, without loss."""
    codec: Any = av.CodecContext.create("exr", "w")
    codec.height, codec.width = values.shape
    codec.pix_fmt = "grayf32le"
    codec.time_base = Fraction(1)
    codec.thread_count = 1
    codec.options = {"compression": "zip16", "format": "float"}
    packets = [*codec.encode(av.VideoFrame.from_ndarray(values, "grayf32le")), *codec.encode()]
    write_bytes(path, b"".join(map(bytes, packets)))


def _to_yuv(context: Any) -> Callable[[np.ndarray], Any]:
    """BT.709 with sRGB's curve, and tagged so: untagged video is guessed at, and shifts in colour."""
    pixels = context.pix_fmt
    per_thread = threading.local()
    context.colorspace = _BT709
    context.color_primaries = _BT709
    context.color_trc = _SRGB
    context.color_range = _LIMITED
    tags: dict[str, Any] = {"dst_colorspace": "ITU709", "dst_color_range": "MPEG", "dst_color_trc": _SRGB}

    def convert(picture: np.ndarray) -> Any:
        frame = av.VideoFrame.from_ndarray(picture, "rgba")
        reformatter = vars(per_thread).setdefault("reformatter", VideoReformatter())
        return reformatter.reformat(
            frame, format=pixels, interpolation=_EXACT, threads=1, dst_color_primaries=_BT709, **tags
        )

    return convert


def _to_palette(picture: np.ndarray) -> Any:
    """Each frame gets its own palette, so that none waits for the whole clip. The backdrop stays exact."""
    image = Image.fromarray(picture[..., :3]).quantize(254, Image.Quantize.FASTOCTREE)
    listed = np.vstack([np.reshape(image.getpalette() or [], (-1, 3)), picture[0, 0, :3]])
    colours, inverse = np.unique(listed, axis=0, return_inverse=True)  # FFmpeg loses a colour that is listed twice
    pixels = picture.view(np.uint32)[..., 0]
    palette = np.full((256, 4), 255, np.uint8)
    indices = inverse.astype(np.uint8).take(np.where(pixels == pixels[0, 0], len(listed) - 1, np.asarray(image)))
    palette[: len(colours), 1:] = colours
    return av.VideoFrame.from_ndarray((indices, palette), "pal8")  # type: ignore[arg-type]


def sound_packets(stream: Any, sound: Audible) -> Iterator[Any]:
    at = 0
    for samples in sound.chunks():
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", "stereo")
        frame.sample_rate = RATE
        frame.pts = at
        frame.time_base = Fraction(1, RATE)
        at += frame.samples
        yield from stream.encode(frame)
    yield from stream.encode()
