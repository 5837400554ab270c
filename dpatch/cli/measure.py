"""The commands that measure: a model on labelled images, or a recipe by cross-validation."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpatch.cli.options import ALL, TABLE, Images, Json, ModelPath, Scheduler, Workers, with_settings
from dpatch.cli.predict import DECIDING, is_large_for

if TYPE_CHECKING:
    from dpatch.results import DetectorEvaluation, Evaluation

Report = Annotated[str | None, typer.Option(metavar="FILE.html", help="Also write a report.")]
Positive = Annotated[
    str | None, typer.Option(metavar="LABEL", help="Of two classes, the one that is to be detected.")
]


def _present(evaluation: "Evaluation | DetectorEvaluation", as_json: bool) -> None:
    from dpatch.cli.console import say, say_unreadable
    from dpatch.report.detector_text import detector_cautions, detector_lines
    from dpatch.report.text import cautions, evaluation_lines

    summary = evaluation.summary()
    doubts, lines = (
        (detector_cautions, detector_lines) if "kinds" in summary else (cautions, evaluation_lines)
    )
    say_unreadable(evaluation.predictions.failures, "left out")
    if unknown := summary.get("unknown_labels"):
        say(f"These labels were not in training, so their images count as errors: {', '.join(unknown)}")
    for sentence in doubts(summary) if as_json else ():
        say(f"Warning: {sentence}")
    print(json.dumps(summary) if as_json else "\n".join(lines(summary)))


@with_settings((*TABLE, *DECIDING))
def evaluate(
    model: ModelPath,
    images: Images,
    as_json: Json = False,
    report: Report = None,
    positive: Positive = None,
    masks: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="For anomalies: the masks that mark the defects.")
    ] = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Measure a model on labelled images that it was not trained on."""
    from dpatch.cli.console import read_for, working
    from dpatch.data.given import open_source
    from dpatch.model.model import Model
    from dpatch.verbs import evaluate as evaluating
    from dpatch.verbs.evaluate_detector import evaluate_detector
    from dpatch.verbs.output import Output

    opened = Model.open(model).reading(options)
    source = open_source(images, need_labels=True, classes=opened.classes, options=options)
    target = Output.at(report, inputs=[source.root, *source.paths, opened.store.url]) if report else None
    source = read_for(opened, source, options, scheduler)
    with working(options, scheduler, workers, is_large_for(opened, source)) as job:
        evaluation: Evaluation | DetectorEvaluation
        if opened.detects or masks:
            evaluation = evaluate_detector(job, opened, source, positive, target, masks)
        else:
            evaluation = evaluating.evaluate(job, opened, source, positive, target)
    _present(evaluation, as_json)


@with_settings(ALL)
def validate(
    images: Images,
    folds: Annotated[int, typer.Option(metavar="N", help="How many folds.")] = 5,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE.csv", help="Write the out-of-fold predictions."),
    ] = None,
    as_json: Json = False,
    report: Report = None,
    positive: Positive = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Estimate how `fit` with these settings does on new groups, by cross-validation."""
    from dpatch.cli.console import is_large, read_for_training, working
    from dpatch.data.given import open_source
    from dpatch.model.training import Training, refuse_anomalies
    from dpatch.verbs import validate as validating
    from dpatch.verbs.output import Output

    refuse_anomalies(options, "validate")
    source = open_source(images, need_labels=True, training=True, options=options)
    rows, page = (
        Output.at(name, [source.root, *source.paths]) if name else None for name in (output, report)
    )
    training = Training.of(read_for_training(source, options, scheduler), options)
    plan = training.plan()
    with working(options, scheduler, workers, is_large(plan.images, plan.patches)) as job:
        evaluation = validating.validate(job, training, folds, positive, rows, page)
    _present(evaluation, as_json)
