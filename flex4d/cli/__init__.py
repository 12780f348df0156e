"""The command line: parse, call, print."""

import errno
import importlib
import pkgutil
import sys

import typer

from flex4d.cli import commands
from flex4d.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def _flex4d() -> None:
    """Turn a video of a person or animal into a 4D Gaussian-splat actor. Start with `flex4d lift`."""


for _module in pkgutil.iter_modules(commands.__path__):
    app.command()(getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name))


def main() -> None:
    try:
        app()
    except InputError as error:
        _refuse(str(error))
    except MemoryError:
        _refuse("Out of memory. Close other programs or use --quality draft; the same command goes on from here.")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _refuse("The disk is full. Free some space; the same command goes on from where it stopped.")
        if error.filename is None:
            raise
        _refuse(f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions.")


def _refuse(message: str) -> None:
    typer.echo(f"Error: {message}", err=True)
    sys.exit(2)
