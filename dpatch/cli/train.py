"""The commands that learn from images."""

import json
from functools import partial
from typing import Annotated, Any

import typer

from dpatch.cli.options import (
    ALL,
    RUN,
    TABLE,
    Detach,
    Images,
    Json,
    ModelPath,
    Overwrite,
    Scheduler,
    Workers,
    require_scheduler,
    submitted,
    with_settings,
)
from dpatch.settings import READ_WITH, Settings


@with_settings(RUN)
def demo(scheduler: Scheduler = None, workers: Workers = None, *, options: dict[str, Any]) -> None:
    """Train and test on scikit-learn's handwritten digits, on a local cluster."""
    from sklearn.datasets import load_digits

    from dpatch.cli.console import working
    from dpatch.data.given import open_source
    from dpatch.model.training import Training
    from dpatch.report.text import percent
    from dpatch.verbs import fit as fitting
    from dpatch.verbs.evaluate import evaluate

    digits, split = load_digits(), 1200
    train = open_source(digits.images[:split], digits.target[:split])
    test = open_source(digits.images[split:], digits.target[split:])
    training = Training.of(train, options | {"preset": "koelsch2004", "size": 16, "patches": 25})
    with working(options, scheduler, 2 if scheduler is None and workers is None else workers) as job:
        folder = job.temporary()
        summary = evaluate(job, fitting.fit(job, training, folder.store), test).summary()
    print(f"Trained on {len(train):,} handwritten digits, and tested on {len(test):,} others.")
    print(f"Error rate: {percent(summary['error_rate'])}")


@with_settings(("value_range", "frames", *TABLE, *RUN))
def ingest(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A folder, a label table, or a zip archive.")
    ],
    store: Annotated[str, typer.Argument(metavar="STORE", help="Where the Zarr store goes.")],
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Decode images once, into a Zarr store that any command takes as IMAGES."""
    from dpatch.cli.console import is_large, say, say_unreadable, working
    from dpatch.data.given import open_source
    from dpatch.report.text import shown
    from dpatch.store.files import Store
    from dpatch.verbs import ingest as ingesting

    images, target = open_source(source, options=options), Store.at(store)
    if images.held_out:
        say(f"`fit` will refuse this store: {images.held_out}")
    with working(options, scheduler, workers, is_large(len(images))) as job:
        stored = ingesting.ingest(job, images, target, Settings.of(options), overwrite)
    say_unreadable(stored.failures, "left out; `dpatch info --json` lists them")
    print(shown(f"Stored {stored.image_count:,} images of {len(stored.classes):,} classes in {target}"))


@with_settings((*READ_WITH, *TABLE, *RUN))
def tiles(
    images: Images,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where the pictures go.")],
    labelled: Annotated[
        bool, typer.Option("--labelled", help="Take the annotated regions, as `fit` does.")
    ] = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """List the tiles of large images as CSV, and draw which were kept."""
    from dpatch.cli.console import say_unreadable, working
    from dpatch.data.given import open_source
    from dpatch.report.text import as_csv
    from dpatch.verbs.tiles import list_tiles

    source = open_source(images, need_labels=labelled, options=options)
    with working(options, scheduler, workers) as job:
        rows, failures = list_tiles(job, source, folder, options)
    print(as_csv(rows, terminal=True), end="")
    say_unreadable(failures, "left out")


@with_settings(ALL)
def fit(
    images: Images,
    model: ModelPath,
    overwrite: Overwrite = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and stop.")] = False,
    detach: Detach = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Train a model. The same command resumes one that was interrupted."""

    from dpatch.cli.console import is_large, read_for_training, say, say_threshold, say_unreadable, working
    from dpatch.data.given import open_source
    from dpatch.model.auto import NETWORK_HINT
    from dpatch.model.training import Training
    from dpatch.report.text import shown
    from dpatch.store.files import Store
    from dpatch.verbs import control
    from dpatch.verbs import fit as fitting

    require_scheduler(detach, scheduler)
    source = open_source(
        images, need_labels=options.get("task") != "anomaly", training=True, options=options, annotated=True
    )
    store, training = Store.at(model), Training.of(read_for_training(source, options, scheduler), options)
    if not dry_run and fitting.is_done(training, store, overwrite):
        return print(shown(f"{store} already holds this model; nothing to do."))
    plan, work = training.plan(), partial(fitting.fit, training=training, store=store, overwrite=overwrite)
    with working(options, scheduler, workers, not dry_run and is_large(plan.images, plan.patches)) as job:
        training.announce(job)
        if dry_run:
            for name, recipe in training.recipes.items():
                prefix = f"If auto picks {name}. " if len(training.recipes) > 1 else ""
                print(prefix + training.plan(recipe).describe(job.runner))
            return plan.refuse_if_too_large(store, job.runner)
        if detach:
            job.runner.reach(training.source.places())
            plan.refuse_if_too_large(store, job.runner)
            control.detach_writer(job, store, "fit", work, training.key, overwrite)
            return submitted(store)
        fitted = work(job)
    manifest = fitted.manifest
    say_unreadable(manifest.failures, "left out; `dpatch info --json` lists them")
    if fitted.detects:
        print(shown(f"Trained on {manifest.image_count:,} good {fitted.samples}: {store}"))
        return say_threshold(fitted)
    print(
        shown(
            f"Trained on {manifest.image_count:,} {fitted.samples} of {len(fitted.classes):,} classes: {store}"
        )
    )
    if NETWORK_HINT in manifest.choice:
        say(NETWORK_HINT)


@with_settings(ALL)
def compare(
    train: Annotated[str, typer.Argument(metavar="TRAIN", help="Labelled images to train on.")],
    test: Annotated[str, typer.Argument(metavar="TEST", help="Labelled images to test on.")],
    test_where: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="For TEST, in place of --where.")
    ] = None,
    as_json: Json = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Print the error of each of a preset's methods, as the papers' tables do."""
    from dpatch.cli.console import is_large, read_for_training, say_unreadable, working
    from dpatch.data.given import open_source
    from dpatch.errors import InputError
    from dpatch.model.training import Training, refuse_anomalies
    from dpatch.report.text import interval, percent, table
    from dpatch.verbs import compare as comparing

    refuse_anomalies(options, "compare")
    if fixed := [name for name in ("rule", "distance") if name in options]:
        raise InputError(f"compare tries each {fixed[0]} of the preset; leave --{fixed[0]} out")
    source = open_source(train, need_labels=True, training=True, options=options)
    training = Training.of(source := read_for_training(source, options, scheduler), options)
    test_options = options | ({"where": test_where} if test_where else {})
    tests = open_source(test, need_labels=True, classes=training.classes, options=test_options)
    tests = read_for_training(tests, {**source.options, **options}, scheduler)
    plan = training.plan()
    with working(options, scheduler, workers, is_large(plan.images, plan.patches)) as job:
        rows = list(comparing.compare(job, training, tests))
    say_unreadable(rows[0].evaluation.predictions.failures, "left out of the test")
    results = [
        {"method": row.method, "seconds": round(row.seconds, 1), **row.evaluation.summary()} for row in rows
    ]
    if as_json:
        return print(json.dumps(results))
    lines = [
        (own["method"], percent(own["error_rate"]), interval(own["interval"]), f"{own['seconds']} s")
        for own in results
    ]
    print(table([("Method", "Error", "95% interval", "Time"), *lines]))
