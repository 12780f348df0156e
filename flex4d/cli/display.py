"""Progress bars and summaries."""

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from flex4d.runtime.progress import Progress

_STEPS_PER_STAGE = 4  # each gets a plain line


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A callback that draws one bar for each stage on standard error, or writes plain lines if that is no terminal."""
    from rich import progress as bar
    from rich.console import Console

    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield _progress_lines()
        return
    columns = (
        bar.TextColumn("{task.description}", markup=False),
        bar.BarColumn(),
        bar.TaskProgressColumn(),
        bar.TimeElapsedColumn(),
        bar.TimeRemainingColumn(),
    )
    with bar.Progress(*columns, console=console, refresh_per_second=4, speed_estimate_period=120) as bars:
        tasks: dict[str, bar.TaskID] = {}

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=None)
            bars.update(tasks[stage], completed=done, total=total or None)

        yield report


def _progress_lines() -> Progress:
    started: dict[str, float] = {}
    shown: dict[str, int] = {}
    lock = threading.Lock()

    def report(stage: str, done: int, total: int) -> None:
        step = _STEPS_PER_STAGE * done // total if total else 0
        with lock:
            if stage not in shown or (done == 0 and shown[stage] > 0):  # a stage may run again
                started[stage] = time.monotonic()
            elif step <= shown[stage]:
                return
            shown[stage] = step
            minutes, seconds = divmod(round(time.monotonic() - started[stage]), 60)
            state = f"{100 * done // total}% after {minutes}:{seconds:02}" if step else "started"
            sys.stderr.write(f"{stage}: {state}\n")
            sys.stderr.flush()

    return report


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(f"{record.getMessage()}\n")  # looked up each time, as the bars replace it


@contextmanager
def notices() -> Iterator[None]:
    """Show on standard error what the library has to tell during a run."""
    logger = logging.getLogger("flex4d")
    handler = _NoticeHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def say(*lines: str) -> None:
    """Print lines as they are: a user's file name is never read as markup."""
    import typer

    typer.echo("\n".join(lines))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headings, box=None, header_style="bold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console().print(table)
