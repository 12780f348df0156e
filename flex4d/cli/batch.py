"""Running one command on several inputs, each into a folder of its own."""

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import typer

from flex4d.cli.faults import advice_for
from flex4d.errors import InputError


def run_each(sources: Sequence[Path], out: Path, run: Callable[[Path, Path], None]) -> None:
    """Call `run(source, folder)` for every source, whatever befalls the others."""
    from flex4d.storage.records import read_record

    if out.is_file() or read_record(out):
        raise InputError(f"{out} is in use. For several inputs, give as --out a folder to hold one actor for each.")
    failed = []
    has_crashed = False
    for number, (source, name) in enumerate(zip(sources, _names(sources), strict=True), 1):
        typer.echo(f"{source} ({number} of {len(sources)})", err=True)
        try:
            run(source, out / name)
        except Exception as error:
            advice = advice_for(error)
            typer.echo(f"Skipped {source}: {advice or traceback.format_exc()}", err=True)
            failed.append(str(source))
            has_crashed |= advice is None
    summary = f"{len(failed)} of {len(sources)} inputs failed, for the reasons above: {', '.join(failed)}."
    if failed:
        raise RuntimeError(summary) if has_crashed else InputError(f"{summary} The same command tries them again.")


def _names(sources: Sequence[Path]) -> list[str]:
    """Their stems, numbered where they would be one name on a file system that ignores case."""
    names: dict[str, str] = {}
    for source in sources:
        stem = name = source.resolve().name if source.is_dir() else source.stem
        number = 1
        while name.casefold() in names:
            number += 1
            name = f"{stem}-{number}"
        names[name.casefold()] = name
    return list(names.values())
