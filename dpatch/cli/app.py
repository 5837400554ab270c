"""The commands, and the one place where a failure becomes a line of text and an exit code."""

import atexit
import gc
import sys
import warnings
from typing import Annotated, Any

import typer

import dpatch
from dpatch.cli import manage, predict, show, train
from dpatch.errors import DpatchError, DpatchWarning

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)

COMMANDS: tuple[Any, ...] = (
    train.demo,
    train.ingest,
    train.fit,
    predict.predict,
    predict.evaluate,
    train.compare,
    show.explain,
    show.index,
    show.search,
    show.audit,
    manage.add,
    manage.remove,
    manage.compact,
    manage.export,
    manage.info,
    manage.verify,
    manage.status,
    manage.cancel,
)
for command in COMMANDS:
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"dpatch {dpatch.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Classify, index and search images by their small patches, on this machine or a Dask cluster."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from dpatch.cli.console import say

    say(f"Warning: {message}")


def main() -> None:
    # Python would look through all of Numba's and Dask's objects for garbage, only to end.
    atexit.register(gc.freeze)
    warnings.showwarning = _show_warning
    warnings.simplefilter("always", DpatchWarning)
    try:
        app()
    except DpatchError as error:
        from dpatch.cli.console import say

        say(f"Error: {error}")
        sys.exit(1)
