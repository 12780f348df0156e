"""Telling the faults that are the user's to fix from flex4d's own."""

import errno
import re

from flex4d.errors import InputError


def advice_for(error: Exception) -> str | None:
    """The cause and the fix. None for a fault of flex4d's."""
    match error:
        case InputError():
            return str(error)
        case MemoryError() | RuntimeError() if _is_out_of_memory(error):
            return "Out of memory. Close other programs or use --quality draft; the same command goes on from here."
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return "The disk is full. Free some space; the same command goes on from where it stopped."
        case OSError() if error.filename is not None:
            return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return None


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(re.search("out of memory|allocate memory", str(error)))  # torch's
