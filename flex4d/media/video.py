"""Decoding a video file into the pictures that a player would show, one at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import dropwhile
from pathlib import Path
from typing import Any

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from flex4d.errors import InputError
from flex4d.media.hdr import HLG, PQ, tone_map
from flex4d.media.pictures import check_size, resize

# Only containers that hold their own pictures: a playlist could send the decoder to other files or to a URL.
_CONTAINERS = "mov,matroska,avi,gif,apng,mpegts,mpeg,mpegvideo,mxf,flv,asf,ogg,nut,ivf,dv,yuv4mpegpipe,h264,hevc,m4v"
_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": f"{_CONTAINERS},flac"}  # FLAC holds our sound
# Tags that are not UTF-8 must not stop a video from opening. PyAV 19 allows them, and has no such option.
_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_SEEK_BEYOND = 120  # frames; nearer ones are reached by decoding
_ROUNDING = 0.0011  # seconds; Matroska rounds times to milliseconds
_MISSING_SHARE = 0.1  # of a steady rate's frames; a cut loses the B-frames that were stored after it
_MAX_SHORTFALL = 0.25  # seconds by which a whole file may end before its header says


def open_container(path: Path) -> Any:
    """A PyAV container on a local file, whatever its name looks like."""
    return av.open(f"file:{path.resolve()}", options=_OPTIONS, **_TAGS)


def picture_stream(container: Any) -> Any | None:
    """The first video stream that can be decoded and is not cover art."""
    for stream in container.streams.video:
        if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic:
            return stream
    return None


class Video:
    """Random access to a video's frames, fastest when they are read in order."""

    start: float
    """Seconds on the file's own clock, which its sound shares, at the first frame."""
    times: np.ndarray
    """Each frame's seconds after the first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._frame: Any = None
        self._lock = threading.Lock()
        self._reformatter = VideoReformatter()
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. Copy or export the video again.")
        with self._decoding():
            self._index()
            self._frames = self._decode_from(0)
            self._at, self._frame = next(self._frames, (0, None))
            if self._frame is None:
                raise self._damaged("no frame decodes")
            self._orientation = _orientation(self._frame)
            self._size = round(self._frame.width * self._pixel_aspect), self._frame.height
        self.width, self.height = self._size[::-1] if self._orientation[0] else self._size
        check_size(self.width, self.height, path)

    def __len__(self) -> int:
        return len(self.times)

    def read(self, index: int) -> np.ndarray:
        """uint8 [height, width, 4]."""
        with self._lock, self._decoding():
            if index < self._at or (self._can_seek and index > self._at + _SEEK_BEYOND):
                self._frames, self._at = self._decode_from(index), -1
                self._advance(index)
                if self._at != index:  # under an edit list, FFmpeg's seek can land on a later keyframe
                    self._frames, self._at = self._decode_from(0), -1
            self._advance(index)
            if self._at != index or self._frame is None or self._frame.is_corrupt:
                raise self._damaged(f"the frame at {self.times[index]:.2f} s does not decode")
            return self._picture(self._frame)

    def _advance(self, index: int) -> None:
        while self._at < index:
            self._at, self._frame = next(self._frames, (len(self), None))

    def _damaged(self, cause: object) -> InputError:
        return InputError(f"{self.path} is cut off, damaged or not a video ({cause}). Copy or export it again.")

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise self._damaged(error.strerror) from error

    def _stream(self, container: Any) -> Any:
        if (stream := picture_stream(container)) is None:
            raise InputError(f"{self.path} has no video stream that can be decoded. Export it as H.264.")
        return stream

    def _index(self) -> None:
        """Find every frame's time, from the packets where they tell it, and check that the file is whole."""
        with open_container(self.path) as container:
            stream = self._stream(container)
            check_size(stream.codec_context.width, stream.codec_context.height, self.path)
            timestamps: list[Any] = []
            decode_timestamps: list[int] = []
            count = 0
            end = 0.0
            has_keyframe = False
            for packet in container.demux():
                if packet.size and packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.size and packet.stream is stream:
                    count += 1
                    if packet.is_corrupt:
                        raise self._damaged("a frame is incomplete")
                    if packet.dts is not None:
                        decode_timestamps.append(packet.dts)
                    has_keyframe |= packet.is_keyframe
                    if has_keyframe and not packet.is_discard:  # an edit list hides frames, keyframes among them
                        timestamps.append(packet.pts)
            is_indexed = container.format.name.split(",")[0] in ("mov", "matroska") and None not in timestamps
            promised = (container.duration or 0) / av.time_base
            if not timestamps or (is_indexed and count < (stream.frames or np.inf) and end < promised - _MAX_SHORTFALL):
                raise self._damaged(f"it holds {end:.1f} s of {promised:.1f} s")
            rate = float(stream.guessed_rate or stream.average_rate or 30)
            tick = float(stream.time_base)
            self.start = (stream.start_time or 0) * tick
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        has_joins = bool((np.diff(decode_timestamps) < 0).any())
        if has_joins:  # of several stretches; only the decoder knows which frames survive a join
            self._timestamps = self._decoded_timestamps()
        else:
            self._timestamps = (timestamps if None in timestamps else sorted(timestamps))[self._skipped_frames() :]
        if not self._timestamps:
            raise self._damaged("no frame decodes")
        has_times = None not in self._timestamps and bool(
            (np.diff(self._timestamps) > 0).all()
        )  # bare streams have none
        self._can_seek = is_indexed and has_times and not has_joins
        if has_times:
            self.start = self._timestamps[0] * tick
            self.times, self.fps = _regularised(np.subtract(self._timestamps, self._timestamps[0]) * tick, rate)
        else:
            self.times, self.fps = np.arange(len(self._timestamps)) / rate, rate

    def _decoded_timestamps(self) -> list[Any]:
        with open_container(self.path) as container:
            return [frame.pts for frame in _decoded(container, self._stream(container))]

    def _skipped_frames(self) -> int:
        """How many frames at the start give no picture: those of an open GOP whose references were cut away."""
        with open_container(self.path) as container:
            stream = self._stream(container)
            shown = 0
            for packet in _packets(container, stream):
                shown += bool(packet.size) and not packet.is_discard
                if frames := stream.codec_context.decode(packet):
                    held_back = stream.codec_context.decode(None) if packet.size else []
                    return max(shown - len(frames) - len(held_back), 0)
        raise self._damaged("no frame decodes")

    def _decode_from(self, index: int) -> Iterator[tuple[int, Any]]:
        """Frames with their indices, from `index` or earlier."""
        with open_container(self.path) as container:
            stream = self._stream(container)
            if self._can_seek and index:  # a second early, so that an open group of pictures has its references
                container.seek(self._timestamps[max(index - round(self.fps), 0)], stream=stream)
            indices = {stamp: i for i, stamp in enumerate(self._timestamps)} if self._can_seek else {}
            for count, frame in enumerate(_decoded(container, stream)):
                at = indices.get(frame.pts) if self._can_seek else count
                if at is not None:
                    yield at, frame

    def _picture(self, frame: Any) -> np.ndarray:
        if frame.interlaced_frame:
            frame = _deinterlaced(frame)
        is_hdr = frame.color_trc in (PQ, HLG)
        # FFmpeg makes planes three times faster than packed pixels, and PyAV packs them as RGBA.
        frame_rgb = self._reformatter.reformat(frame, format="rgb48le" if is_hdr else "gbrap", interpolation=_EXACT)
        picture = frame_rgb.to_ndarray()
        if is_hdr:
            picture = cv2.cvtColor(tone_map(picture, frame.color_trc), cv2.COLOR_RGB2RGBA)
        if picture.shape[1::-1] != self._size:
            picture = resize(picture, *self._size)
        transposed, x_step, y_step = self._orientation
        picture = cv2.transpose(picture) if transposed else picture
        return np.ascontiguousarray(picture[::y_step, ::x_step])


def _regularised(times: np.ndarray, rate: float) -> tuple[np.ndarray, float]:
    """The times and their rate: exact multiples if they keep to the stated rate, or else as they are, with the mean."""
    ticks = np.round(times * rate)
    is_regular = np.abs(times - ticks / rate).max() <= _ROUNDING and np.diff(ticks).all()
    if is_regular and len(ticks) >= (1 - _MISSING_SHARE) * (ticks[-1] + 1):
        return ticks / rate, rate
    return times, float((len(times) - 1) / times[-1])


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    """From the next keyframe on. Some decoders would paint what comes before it over grey."""
    return dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream))


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    codec = stream.codec_context
    codec.thread_type = "AUTO"
    if codec.name in ("vp8", "vp9") and {k.lower(): v for k, v in stream.metadata.items()}.get("alpha_mode") == "1":
        # FFmpeg's own decoder drops alpha.
        codec = av.CodecContext.create("libvpx" if codec.name == "vp8" else "libvpx-vp9", "r")
    for packet in _packets(container, stream):
        yield from codec.decode(packet)


def _deinterlaced(frame: Any) -> Any:
    """The frame's first field, with the lines between filled along its edges."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000))
    graph.link_nodes(source, graph.add("estdif", "mode=frame"), graph.add("buffersink")).configure()
    graph.push(frame)
    graph.push(None)
    return graph.pull()


def _orientation(frame: Any) -> tuple[bool, int, int]:
    """The display matrix as: whether to transpose, then the step along x and along y (−1 mirrors)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()  # x' = a x + c y, y' = b x + d y
    transposed = abs(b) > abs(a)
    x, y = (c, b) if transposed else (a, d)
    return transposed, -1 if x < 0 else 1, -1 if y < 0 else 1
