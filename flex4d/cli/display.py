"""Progress bars and summaries."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from flex4d.progress import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A callback that draws one bar for each stage, on standard error."""
    from rich import progress as bar
    from rich.console import Console

    columns = (
        bar.TextColumn("{task.description}", markup=False),
        bar.BarColumn(),
        bar.TaskProgressColumn(),
        bar.TimeElapsedColumn(),
        bar.TimeRemainingColumn(),
    )
    with bar.Progress(*columns, console=Console(stderr=True), refresh_per_second=4, speed_estimate_period=120) as bars:
        tasks: dict[str, bar.TaskID] = {}

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=None)
            bars.update(tasks[stage], completed=done, total=total or None)

        yield report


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
