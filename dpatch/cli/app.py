"""The commands, and the one place where a failure becomes a line of text and an exit code."""

import atexit
import contextlib
import gc
import logging
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer

import dpatch
from dpatch.cli import manage, measure, predict, show, train
from dpatch.cli.streams import CheckedOutput, leave_ascii_locale
from dpatch.errors import DpatchError, DpatchWarning

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)

COMMANDS: tuple[Any, ...] = (
    train.demo,
    train.ingest,
    train.tiles,
    train.fit,
    predict.predict,
    predict.embed,
    measure.evaluate,
    measure.validate,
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


def _fail(message: str) -> NoReturn:
    from dpatch.cli.console import say

    say(f"Error: {message}")
    sys.exit(1)


def main() -> None:
    leave_ascii_locale()
    # Python would look through all of Numba's and Dask's objects for garbage, only to end.
    atexit.register(gc.freeze)
    # It would also do so many times while it imports them.
    gc.set_threshold(100_000)
    warnings.showwarning = _show_warning
    warnings.simplefilter("always", DpatchWarning)
    # With no folder for its cache, matplotlib takes a temporary one, and says so at length.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    try:
        with contextlib.redirect_stdout(CheckedOutput(sys.stdout)):
            app()
    except DpatchError as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"out of memory{f' ({error})' if str(error) else ''}; free some, or set a lower --memory")
    except OSError as error:
        _fail(f"the system reports {error}; put that right, and run the command again")
