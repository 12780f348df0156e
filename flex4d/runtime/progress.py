"""How library code reports its progress."""

import logging
from collections.abc import Callable, Collection, Iterator

Progress = Callable[[str, int, int], None]
"""Called with (stage, done, total). A total of 0 means that the length is not known."""


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def for_subject(progress: Progress, index: int, count: int) -> Progress:
    """Progress whose stages say which subject they are working on, if there are several."""
    return progress if count < 2 else lambda stage, done, total: progress(f"{stage} (subject {index + 1})", done, total)


def notify(line: str | None) -> None:
    """Tell the user something before or during a run, through the "flex4d" logger."""
    if line:
        logging.getLogger("flex4d").info("%s", line)


def track[T](items: Collection[T], stage: str, progress: Progress) -> Iterator[T]:
    """Yield the items, reporting each one as the caller finishes with it."""
    progress(stage, 0, len(items))
    for done, item in enumerate(items, 1):
        yield item
        progress(stage, done, len(items))
