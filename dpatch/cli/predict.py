"""The commands that apply a model."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpatch.cli.options import (
    RUN,
    TABLE,
    Detach,
    Images,
    ModelPath,
    Scheduler,
    Workers,
    require_scheduler,
    with_settings,
)
from dpatch.errors import InputError
from dpatch.settings import READ_WITH

if TYPE_CHECKING:
    from dpatch.data.sources import Source
    from dpatch.model.model import Model
    from dpatch.runtime.job import Job
    from dpatch.store.files import Store
    from dpatch.verbs.output import Output

# A model fixes its recipe. Only how the files are read may differ from one run to the next.
READING = (*READ_WITH, *RUN)
DECIDING = (*READING, "false_alarms")


def is_large_for(model: "Model", source: "Source") -> bool:
    from dpatch.cli.console import is_large

    searched = sum(member.patches for member in model.members if member.head.lookup)
    return is_large(len(source), len(source) * searched)


def _print_now(text: str) -> None:
    print(text, end="", flush=True)


def _submit(
    job: "Job", model: "Model", source: "Source", verb: str, write: Any, target: "Output | Store"
) -> None:
    from dpatch.cli.console import say
    from dpatch.verbs.control import detach_reader

    job.runner.reach(source.places())
    detach_reader(job, model.store, verb, target, partial(write, output=target))
    say(f"Submitted. `dpatch status` follows it, and the result goes to {target}")


@with_settings((*TABLE, *DECIDING))
def predict(
    model: ModelPath,
    images: Images,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE.csv", help="Write here.")
    ] = None,
    all_classes: Annotated[
        bool, typer.Option("--all-classes", help="Also write each class's probability.")
    ] = False,
    maps: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Write maps: of anomalies, or of tiled images' classes."),
    ] = None,
    detach: Detach = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Classify images, or flag anomalous ones, as CSV."""
    from dpatch.cli.console import read_for, say_unreadable, working
    from dpatch.data.given import open_source
    from dpatch.model.model import Model
    from dpatch.verbs.output import Output
    from dpatch.verbs.predict_csv import Predicting, stream_csv, write_csv

    require_scheduler(detach, scheduler)
    if detach and not output:
        raise InputError("a detached job cannot print; give -o FILE.csv")
    opened, source = Model.open(model).reading(options), open_source(images, options=options)
    target = Output.at(output, inputs=[source.root, *source.paths, opened.store.url]) if output else None
    source = read_for(opened, source, options, scheduler)
    # On a terminal, rows would run into the progress bars.
    waiting: list[str] = []
    with working(options, scheduler, workers, is_large_for(opened, source)) as job:
        asked = Predicting.of(job, opened, source, all_classes, maps)
        if detach and target:
            return _submit(job, opened, source, "predict", partial(write_csv, asked=asked), target)
        if target:
            failures = write_csv(job, asked, target)
        else:
            write = waiting.append if sys.stdout.isatty() else _print_now
            failures = stream_csv(job, asked, write, terminal=True)
    _print_now("".join(waiting))
    if failures:
        say_unreadable(failures, "got no prediction; see the column `error`")
        raise typer.Exit(1)


@with_settings((*TABLE, *READING))
def embed(
    model: ModelPath,
    images: Images,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="Write this .zarr or .npz.")],
    pooled: Annotated[
        bool, typer.Option("--pooled", help="Pool the mirrored or turned views that the model pools.")
    ] = False,
    detach: Detach = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Write a vector for each image, as the arrays embedding, path and error."""
    from dpatch.cli.console import is_large, read_for, say_unreadable, working
    from dpatch.data.given import open_source
    from dpatch.model.model import Model
    from dpatch.verbs.embed import target_at, write_embeddings

    require_scheduler(detach, scheduler)
    opened, source = Model.open(model).reading(options), open_source(images, options=options)
    target = target_at(output, [source.root, *source.paths, opened.store.url])
    source = read_for(opened, source, options, scheduler)
    write = partial(write_embeddings, model=opened, source=source, pooled=pooled)
    with working(options, scheduler, workers, is_large(len(source))) as job:
        if detach:
            return _submit(job, opened, source, "embed", write, target)
        failures = write(job, output=target)
    if failures:
        say_unreadable(failures, "got NaN; see the array `error`")
        raise typer.Exit(1)
