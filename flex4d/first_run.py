"""What only the first lift on a machine has to do, started early and side by side."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from flex4d.bodies.human.model import table_path
from flex4d.runtime.background import in_background
from flex4d.runtime.distributed import rank
from flex4d.runtime.hub import DETECTOR, FEATURES, SEGMENTER, stored_model
from flex4d.runtime.precompile import MANIFEST, is_precompiled
from flex4d.runtime.resources import free_host_memory
from flex4d.runtime.threads import thread_count
from flex4d.views import Views

_MIN_FREE_BYTES = 4.5e9  # for matting, baking and compiling at once


@contextmanager
def warming_caches(views: Views) -> Iterator[None]:
    """Beside a block that lifts these views, download the models, bake the body and compile the kernels, if need be.

    The block still makes whatever it finds missing, and what is unfinished at its end is dropped.
    """
    with ExitStack() as jobs:
        for job in _jobs(views) if rank() == 0 else ():
            jobs.enter_context(in_background(*job))
        yield


def _jobs(views: Views) -> Iterator[tuple[str, str]]:
    models = [FEATURES]
    if not views.has_alpha:
        models += [SEGMENTER, DETECTOR]
    for name in models:
        if not stored_model(name):
            yield "flex4d.runtime.hub:model_folder", name
    if thread_count() == 1 or free_host_memory() < _MIN_FREE_BYTES:
        return
    if views.origin.subject in (None, "person") and not table_path().exists():
        yield "flex4d.bodies.human.bake:write_table", str(table_path())
    if not is_precompiled():
        yield "flex4d.runtime.precompile:precompile", str(MANIFEST)
