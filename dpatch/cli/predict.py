"""The commands that apply a model."""

import json
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpatch.cli.options import (
    RUN,
    TABLE,
    Detach,
    Images,
    Json,
    ModelPath,
    Scheduler,
    Workers,
    require_scheduler,
    with_settings,
)
from dpatch.errors import InputError

if TYPE_CHECKING:
    from dpatch.data.sources import Source
    from dpatch.model.model import Model

# A model fixes its recipe. Only how the files are read may differ from one run to the next.
READING = ("value_range", "frames", *RUN)


def _is_large(model: "Model", source: "Source") -> bool:
    from dpatch.cli.console import is_large

    searched = sum(member.patches for member in model.members if member.head.lookup)
    return is_large(len(source), len(source) * searched)


def _print_now(text: str) -> None:
    print(text, end="", flush=True)


@with_settings((*TABLE, *READING))
def predict(
    model: ModelPath,
    images: Images,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE.csv", help="Write here.")
    ] = None,
    detach: Detach = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Classify images, as CSV with the columns path, predicted, probability, error."""
    from dpatch.cli.console import say, say_unreadable, working
    from dpatch.data.sources import open_source
    from dpatch.model.model import Model
    from dpatch.verbs.output import Output
    from dpatch.verbs.predict_csv import stream_csv, write_csv, write_csv_or_fail

    require_scheduler(detach, scheduler)
    if detach and not output:
        raise InputError("a detached job cannot print; give -o FILE.csv")
    opened, source = Model.open(model).reading(options), open_source(images, options=options)
    target = Output.at(output, inputs=[source.root, *source.paths, opened.store.url]) if output else None
    # On a terminal, rows would run into the progress bars.
    waiting: list[str] = []
    with working(options, scheduler, workers, _is_large(opened, source)) as job:
        if detach and target:
            from dpatch.verbs.control import detach_reader

            job.runner.reach(source.places())
            work = partial(write_csv_or_fail, model=opened, source=source, output=target)
            detach_reader(job, opened.store, "predict", target, work)
            return say(f"Submitted. `dpatch status` follows it, and the result goes to {target}")
        if target:
            failures = write_csv(job, opened, source, target)
        else:
            write = waiting.append if sys.stdout.isatty() else _print_now
            failures = stream_csv(job, opened, source, write, terminal=True)
    _print_now("".join(waiting))
    if failures:
        say_unreadable(failures, "got no prediction; see the column `error`")
        raise typer.Exit(1)


@with_settings((*TABLE, *READING))
def evaluate(
    model: ModelPath,
    images: Images,
    as_json: Json = False,
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="Also write a report, with the worst mistakes explained."),
    ] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Measure a model's error on labelled images."""
    from dpatch.cli.console import say, say_unreadable, working
    from dpatch.data.sources import open_source
    from dpatch.model.model import Model
    from dpatch.report.text import interval, percent
    from dpatch.verbs import predict as predicting
    from dpatch.verbs.output import Output

    opened = Model.open(model).reading(options)
    source = open_source(images, need_labels=True, classes=opened.classes, options=options)
    target = Output.at(report, inputs=[source.root, *source.paths, opened.store.url]) if report else None
    with working(options, scheduler, workers, _is_large(opened, source)) as job:
        evaluation = predicting.evaluate(job, opened, source)
        if target:
            from dpatch.report.pages import report_page
            from dpatch.verbs.review import review

            target.write(report_page(review(job, opened, source, evaluation)))
    summary = evaluation.summary()
    say_unreadable(evaluation.predictions.failures, "left out")
    if summary["unknown_labels"]:
        say(
            "These labels were not in training, so their images count as errors: "
            + ", ".join(summary["unknown_labels"])
        )
    if as_json:
        return print(json.dumps(summary))
    print(
        f"Error rate: {percent(summary['error_rate'])} ({summary['errors']:,} of {summary['images']:,} images)"
    )
    print(f"95% interval: {interval(summary['interval'])}")
    print(f"Balanced error rate: {percent(summary['balanced_error_rate'])}")
    if summary["unreadable"]:
        print(f"Left out as unreadable: {summary['unreadable']:,}")
