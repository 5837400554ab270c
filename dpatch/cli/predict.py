"""The commands that apply a model."""

import json
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpatch.cli.options import (
    RUN,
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
    from dpatch.results import Predictions
    from dpatch.runtime.runner import Runner
    from dpatch.verbs.output import Output

# A model fixes its recipe. Only how the files are read may differ from one run to the next.
READING = ("value_range", "frames", *RUN)


def _is_large(model: "Model", source: "Source") -> bool:
    from dpatch.cli.console import is_large

    return is_large(
        len(source), len(source) * sum(member["patches"] for member in model.members if "tiers" in member)
    )


def _predict(
    runner: "Runner", model: "Model", source: "Source", output: "Output | None", workdir: str | None
) -> "Predictions":
    from dpatch.report.text import as_csv, prediction_rows
    from dpatch.verbs.predict import predict

    predictions = predict(runner, model, source, workdir)
    if output:
        output.write(as_csv(prediction_rows(predictions)).encode())
    return predictions


def _predict_detached(runner: "Runner", **job: Any) -> None:
    if failures := _predict(runner, **job).failures:
        raise InputError(f"{len(failures)} images were unreadable; their rows in the output give the causes")


@with_settings(READING)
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
    from dpatch.report.text import as_csv, prediction_rows
    from dpatch.verbs.output import Output

    require_scheduler(detach, scheduler)
    if detach and not output:
        raise InputError("a detached job cannot print; give -o FILE.csv")
    opened, source = Model.open(model).reading(options), open_source(images)
    target = Output.at(output, inputs=[source.root, *source.paths, opened.store.url]) if output else None
    job: dict[str, Any] = {
        "model": opened,
        "source": source,
        "output": target,
        "workdir": options.get("workdir"),
    }
    with working(options, scheduler, workers, _is_large(opened, source)) as runner:
        if detach and target:
            from dpatch.verbs.control import detach_reader

            runner.reach(source.places())
            runner.reach([target.folder.url], writable=True)
            detach_reader(runner, opened.store, "predict", str(target), partial(_predict_detached, **job))
            return say(f"Submitted. `dpatch status` follows it, and the result goes to {target}")
        predictions = _predict(runner, **job)
    if not target:
        print(as_csv(prediction_rows(predictions), terminal=True), end="")
    if predictions.failures:
        say_unreadable(predictions.failures, "got no prediction; see the column `error`")
        raise typer.Exit(1)


@with_settings(READING)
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

    opened, source = Model.open(model).reading(options), open_source(images, need_labels=True)
    target = Output.at(report, inputs=[source.root, *source.paths, opened.store.url]) if report else None
    with working(options, scheduler, workers, _is_large(opened, source)) as runner:
        evaluation = predicting.evaluate(runner, opened, source, options.get("workdir"))
        if target:
            from dpatch.report.pages import report_page
            from dpatch.verbs.review import review

            target.write(report_page(review(runner, opened, source, evaluation, options.get("workdir"))))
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
