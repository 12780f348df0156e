"""Working on pictures with every core, ahead of the loop that needs them or behind the one that makes them."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST = 16  # beyond this, threads only wait for the GIL
_PIXELS = 70e6  # in hand at once: eight pictures at 4K


def thread_count(pixels: int = 1) -> int:
    """One for each core that this process may use, or fewer if each holds a picture of many pixels."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, _MOST, int(_PIXELS / pixels)), 1)


def prefetched(
    function: Callable[[T], R], items: Iterable[T], threads: int, lead: int = 1
) -> closing[Generator[R, None, None]]:
    """A context that gives the results in order, while threads work on the next few. Leaving it waits for those.

    The items are taken on the caller's thread, at most `threads + lead` before their results.
    """

    def results() -> Generator[R, None, None]:
        waiting: deque[Future[R]] = deque()
        pool = ThreadPoolExecutor(threads)
        try:
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) >= threads + lead:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    return closing(results())


@contextmanager
def write_behind(workers: int | None = None) -> Iterator[Callable[..., Future[Any]]]:
    """Gives `submit(function, *arguments)`, which runs calls on threads and blocks while too many are waiting."""
    workers = workers or min(thread_count(), 8)
    waiting: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(workers) as pool:

        def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
            waiting.append(future := pool.submit(function, *arguments))
            if len(waiting) > workers + 1:
                waiting.popleft().result()
            return future

        yield submit
        for future in waiting:
            future.result()
