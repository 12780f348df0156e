"""The clip's sound, which views folders and actors keep beside their pictures."""

from dataclasses import dataclass
from pathlib import Path

import av

from flex4d.media.encode import sound_packets
from flex4d.media.sound import RATE, Sound, has_sound
from flex4d.storage.files import atomic

SOUND_FILE = "sound.flac"


@dataclass(frozen=True)
class Soundtrack:
    path: Path
    """The source video, or a stretch of its sound."""
    start: float = 0
    """The source's time, in seconds, at which the file starts."""

    @classmethod
    def kept_in(cls, folder: Path, start: float) -> Soundtrack | None:
        return cls(folder / SOUND_FILE, start) if (folder / SOUND_FILE).is_file() else None

    def stretch(self, start: float, seconds: float, total: float | None = None) -> Sound | None:
        """From a time of the source's, repeated to fill `total` seconds. None if the file is silent."""
        return Sound(self.path, start - self.start, seconds, total or seconds) if has_sound(self.path) else None

    def keep(self, folder: Path, start: float, seconds: float) -> None:
        """Store a stretch in a folder, without the source's tags."""
        sound = self.stretch(start, seconds)
        if not sound:
            return
        with atomic(folder / SOUND_FILE) as partial, av.open(f"file:{partial.resolve()}", "w") as file:
            stream = file.add_stream("flac", RATE, layout="stereo")
            for packet in sound_packets(stream, sound):
                file.mux(packet)
