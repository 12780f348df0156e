"""A video with a known sound, and measuring what a file sounds like."""

from fractions import Fraction

import av
import numpy as np


def with_tone(path, delay=0):
    """A video whose sound is 440 Hz until 1.5 s, and 1760 Hz until it ends at 1.8."""
    with av.open(path, "w") as file:
        video, audio = file.add_stream("libx264", 10, width=16, height=16), file.add_stream("aac", 44100, layout="mono")
        for index in range(30):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
            frame.pts, frame.time_base = 10 * delay + index, Fraction(1, 10)
            file.mux(video.encode(frame))
        clock = np.arange(int(1.8 * 44100)) / 44100
        samples = np.float32([np.sin(2 * np.pi * clock * np.where(clock < 1.5, 440, 1760)) / 2])
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
        frame.sample_rate, frame.pts, frame.time_base = 44100, 44100 * delay, Fraction(1, 44100)
        file.mux([*audio.encode(frame), *audio.encode(), *video.encode()])
    return path


def samples_of(path):
    with av.open(path) as file:
        mono = av.AudioResampler("flt", "mono", 8000)
        return np.concatenate([part.to_ndarray()[0] for f in file.decode(audio=0) for part in mono.resample(f)])


def pitches(path, times):
    """Hertz at each time, or None for silence."""
    sound = samples_of(path)
    pieces = [sound[round(time * 8000) :][:400] for time in times]
    return [20 * np.abs(np.fft.rfft(piece)).argmax() if piece.std() > 0.05 else None for piece in pieces]
