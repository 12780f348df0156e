"""Thread pools that prefetch a loop's input, or write its output behind it."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

_MAX_THREADS = 16  # beyond this, threads only wait for the GIL
_PIXEL_BUDGET = 70e6  # in memory at once: eight pictures at 4K
_MAX_WRITERS = 8  # threads


def thread_count(pixels: int = 1) -> int:
    """One for each core that this process may use, or fewer if each holds a picture of many pixels."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores, _MAX_THREADS, int(_PIXEL_BUDGET / pixels)), 1)


def prefetched[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int, lead: int = 1
) -> closing[Generator[R]]:
    """A context that gives the results in order, while threads work on the next few. Leaving it waits for those.

    The items are taken on the caller's thread, at most `threads + lead` before their results.
    """

    def results() -> Generator[R]:
        pending: deque[Future[R]] = deque()
        pool = ThreadPoolExecutor(threads)
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) >= threads + lead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    return closing(results())


def mapped[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """All the results, in order, from every core."""
    with prefetched(function, items, thread_count()) as results:
        return list(results)


@contextmanager
def write_behind(workers: int | None = None) -> Iterator[Callable[..., Future[Any]]]:
    """Gives `submit(function, *arguments)`, which runs calls on threads and blocks while too many are pending."""
    workers = workers or min(thread_count(), _MAX_WRITERS)
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(workers) as pool:

        def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
            future = pool.submit(function, *arguments)
            pending.append(future)
            if len(pending) > workers + 1:
                pending.popleft().result()
            return future

        yield submit
        for future in pending:
            future.result()
