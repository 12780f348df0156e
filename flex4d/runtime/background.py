"""Work in another process that nobody waits for. It prints nothing, and ends when its parent does."""

import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from flex4d.runtime.cache import cache_folder


@contextmanager
def in_background(function: str, *arguments: str) -> Iterator[subprocess.Popen[bytes] | None]:
    """Call a function, named as "module:function", beside the block. It is killed when the block ends.

    It has one thread and this run's cache folder. Its failure goes unnoticed, so the block must be able to do without.
    """
    environment = os.environ | {"FLEX4D_CACHE": str(cache_folder()), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", __name__, function, *arguments]
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
        )
    except OSError:
        process = None
    if process is None:
        yield None
        return
    with process:
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def _exit_with_parent(pipe: int) -> None:
    """The system closes the parent's end of the pipe however the parent dies."""
    os.read(pipe, 1)
    os._exit(1)


if __name__ == "__main__":
    # On Windows, loading a library hangs while another thread reads standard input, so the pipe is moved off it.
    threading.Thread(target=_exit_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:])
