"""The command line: parse, call, print."""

import atexit
import errno
import gc
import io
import re
import sys
from typing import Annotated

import typer

from flex4d.cli.commands import (
    caption,
    doctor,
    eval,
    export,
    fit,
    generate,
    lift,
    matte,
    render,
    rig,
    synth,
    train,
    train_surface,
    view,
)
from flex4d.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"flex4d {version('flex4d')}")
        raise typer.Exit


@app.callback()
def _flex4d(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn a video of a person or animal into a 4D Gaussian-splat actor. Start with `flex4d lift`."""


for _command in (
    *(lift.lift, view.view, render.render, export.export, matte.matte, generate.generate, fit.fit, rig.rig),
    *(doctor.doctor, eval.eval, synth.synth, caption.caption, train.train, train_surface.train_surface),
):
    app.command()(_command)


def main() -> None:
    # Importing torch makes a million lasting objects. Sweeping them over and over, and again on exit, frees nothing.
    gc.set_threshold(20_000, 10, 100)
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())  # Triton would list the rest as leaks
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not fail a finished run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        _refuse(str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):  # torch's
            raise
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
