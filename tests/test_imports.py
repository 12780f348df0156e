"""Importing flex4d changes nothing in the process."""

import json
import os
import subprocess
import sys

PROBE = """
import ast, importlib, importlib.util, json, os, pathlib

package = pathlib.Path(importlib.util.find_spec("flex4d").origin).parent
sources = [path for path in sorted(package.rglob("*.py")) if path.stem != "__main__"]

# Libraries have import effects of their own, so those that a module imports at its top level load first.
for source in sources:
    for statement in ast.parse(source.read_bytes()).body:
        if isinstance(statement, ast.Import | ast.ImportFrom) and "flex4d" not in ast.unparse(statement):
            exec(ast.unparse(statement), {})

import cv2, numba, threadpoolctl, torch

def state():
    return {
        "environment": dict(os.environ),
        "torch": [torch.get_num_threads(), torch.get_num_interop_threads()],
        "opencv": cv2.getNumThreads(),
        "pools": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "numba": numba.get_num_threads(),
    }

numba.get_num_threads()  # starts numba's pool, which resets OpenMP's count
torch.set_num_threads(1)  # unlike numba's, so that matching one to the other shows
before = state()
for source in sources:
    parts = source.relative_to(package.parent).with_suffix("").parts
    importlib.import_module(".".join(parts).removesuffix(".__init__"))
print(json.dumps([before, state()]))
"""


def test_importing_every_module_leaves_the_environment_and_thread_counts_alone():
    # This process has run commands, and a variable that the child inherited would hide its being set again.
    kept = ("PATH", "HOME", "USERPROFILE", "SYSTEMROOT", "LD_LIBRARY_PATH", "PYTHONPATH", "FLEX4D_CACHE")
    environment = {name: os.environ[name] for name in kept if name in os.environ} | {"NUMBA_NUM_THREADS": "2"}
    result = subprocess.run([sys.executable, "-c", PROBE], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    before, after = json.loads(result.stdout.splitlines()[-1])
    assert after == before
