"""Lift the example, and list the kernels that it calls, so that a first lift can compile them ahead.

Run it after adding a kernel, or changing the name or the arguments of one.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

import flex4d
from flex4d.runtime.precompile import MANIFEST, write_manifest

EXAMPLE = Path(__file__).parents[1] / "examples/dance.mp4"


def main():
    calls = []
    compile_kernel = Dispatcher.compile

    def recorded(kernel, arguments):
        is_from_python = not global_compiler_lock.is_locked()
        if is_from_python and kernel.py_func.__module__.startswith("flex4d.") and (kernel, arguments) not in calls:
            calls.append((kernel, arguments))
        return compile_kernel(kernel, arguments)

    with TemporaryDirectory() as folder, patch.object(Dispatcher, "compile", recorded):
        flex4d.lift(flex4d.open_views(EXAMPLE, end=0.5), Path(folder, "actor"), device="cpu")
    write_manifest(calls)
    print(f"Wrote {len(calls)} kernels to {MANIFEST}.")


if __name__ == "__main__":
    main()
