"""Telling a mistyped key in a camera file from the extra keys that other tools write."""

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from functools import lru_cache

_SIMILARITY = 0.85  # difflib's ratio: one wrong letter in seven
_SYNONYMS = {
    "camera_label": ("camera", "cam", "label", "camera_name", "cam_name", "cam_label", "view"),
    "frame": ("frame_id", "frame_index", "frame_idx", "frame_number", "frame_num", "frame_no"),
    "time": ("t", "timestamp", "time_s", "time_ms", "time_sec", "seconds"),
    "fps": ("frame_rate", "rate", "frames_per_second"),
    "file_path": ("file", "path", "file_name", "image", "image_path"),
    "transform_matrix": ("transform", "pose", "c2w", "camera_to_world"),
    "w": ("width",),
    "h": ("height",),
    "fl_x": ("fx", "focal", "focal_length"),
    "fl_y": ("fy",),
    "cx": ("px", "ppx"),
    "cy": ("py", "ppy"),
}


def check_keys(given: Collection[object], known: Collection[str], ignored: Collection[str] = ()) -> None:
    """Raise ValueError if an unknown key stands where a known one is missing, unless that one is `ignored`."""
    missing = tuple(key for key in known if key not in given and key not in ignored)
    for key in given:
        if key not in known and (meant := _meant(str(key), missing)):
            raise ValueError(f'"{key}" is not a key that flex4d reads; write "{meant}" if that is meant, or remove it')


@lru_cache(1024)  # every entry of a file has the same keys
def _meant(key: str, candidates: tuple[str, ...]) -> str | None:
    typed = _letters(key)
    for name in candidates:
        word = _letters(name)
        is_shuffled = len(word) > 3 and sorted(word) == sorted(typed)
        is_similar = SequenceMatcher(None, word, typed).ratio() >= _SIMILARITY
        if is_shuffled or is_similar or typed in map(_letters, _SYNONYMS.get(name, ())):
            return name
    return None


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key.casefold())
