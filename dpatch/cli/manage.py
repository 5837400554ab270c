"""The commands that look after a model and its jobs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpatch.cli.options import (
    RUN,
    TABLE,
    Detach,
    Json,
    ModelPath,
    Overwrite,
    Scheduler,
    Workers,
    require_scheduler,
    submitted,
    with_settings,
)
from dpatch.errors import StoreError
from dpatch.settings import READ_WITH

if TYPE_CHECKING:
    from dpatch.model.model import Model

SeveralImages = Annotated[
    list[str], typer.Argument(metavar="IMAGES...", help="Folders, CSVs of path,label, images or stores.")
]

_MOST_LISTED = 20
_ADVICE = {
    "waiting": "queued on the cluster; if that is gone, run its command again",
    "stopped": "run its command again to resume",
    "cancelled": "run its command again to resume",
}


def _report(verb: str, before: "Model", model: "Model") -> None:
    from dpatch.cli.console import say_threshold
    from dpatch.report.text import shown

    verb = "Nothing to do" if model.manifest.generation == before.manifest.generation else verb
    count = model.manifest.image_count
    if model.detects:
        print(shown(f"{verb}. {model.store} now holds {count:,} good {model.samples}."))
        return say_threshold(model)
    print(
        shown(f"{verb}. {model.store} now holds {count:,} {model.samples} of {len(model.classes):,} classes.")
    )


@with_settings((*READ_WITH, *TABLE, *RUN))
def add(
    model: ModelPath,
    images: SeveralImages,
    label: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Give all these images this label.")
    ] = None,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Take images that the model holds anew, with their present labels."),
    ] = False,
    detach: Detach = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Add the images that are new, and perhaps new classes, to a model without rebuilding it."""
    from dpatch.cli.console import is_large, say_unreadable, working
    from dpatch.data.selection import open_sources
    from dpatch.model.model import Model
    from dpatch.verbs import add as adding
    from dpatch.verbs.control import detach_writer

    require_scheduler(detach, scheduler)
    before = Model.open(model)
    source = open_sources(
        images,
        label,
        need_labels=before.classifies,
        classes=before.classes,
        options=options,
        detector=before.detects,
    )
    work = partial(adding.add, store=before.store, source=source, options=options, replacing=replace)
    with working(options, scheduler, workers, is_large(len(source))) as job:
        if detach:
            adding.wanted(before, source, replace)
            job.runner.reach(source.places())
            detach_writer(job, before.store, "add", work)
            return submitted(before.store)
        after = work(job)
    tried = {*source.paths, *(path for path, _ in source.failures)}
    say_unreadable([failure for failure in after.manifest.failures if failure[0] in tried], "left out")
    _report("Added", before, after)


@with_settings((*TABLE, *RUN))
def remove(
    model: ModelPath,
    images: SeveralImages,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Take images out of every answer at once. Their data stay until `compact`."""
    from dpatch.cli.console import working
    from dpatch.model.model import Model
    from dpatch.verbs import remove as removing

    before = Model.open(model)
    with working(options, scheduler, workers) as job:
        after = removing.remove(job, before.store, images, options)
    _report("Removed", before, after)


@with_settings(RUN)
def compact(
    model: ModelPath,
    detach: Detach = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Fold added images into one index, and delete removed images and earlier generations."""
    from dpatch.cli.console import is_large, working
    from dpatch.model.model import Model
    from dpatch.verbs import compact as compacting
    from dpatch.verbs.control import detach_writer

    require_scheduler(detach, scheduler)
    before = Model.open(model)
    before.require_images()
    work = partial(compacting.compact, store=before.store)
    with working(options, scheduler, workers, is_large(before.manifest.image_count)) as job:
        if detach:
            detach_writer(job, before.store, "compact", work)
            return submitted(before.store)
        after = work(job)
    _report("Compacted", before, after)


@with_settings(RUN)
def export(
    model: ModelPath,
    target: Annotated[str, typer.Argument(metavar="TARGET", help="Where the copy goes.")],
    include_patches: Annotated[
        bool,
        typer.Option("--include-patches", help="Accept a copy from which training images can be rebuilt."),
    ] = False,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Write a model for prediction alone, without the training images."""
    from dpatch.cli.console import working
    from dpatch.model.model import Model
    from dpatch.report.text import shown
    from dpatch.store.files import Store
    from dpatch.verbs import export as exporting

    opened, store = Model.open(model), Store.at(target)
    with working(options, scheduler, workers) as job:
        exporting.export(job, opened, store, overwrite, include_patches)
    print(shown(f"Exported to {store}"))


def _lines(facts: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in facts.items():
        title = f"{indent}{name.replace('_', ' ')}:"
        if value in ([], {}):
            continue
        if isinstance(value, dict) or name == "members":
            for part in value if isinstance(value, list) else [value]:
                yield title.replace("members", "member")
                yield from _lines(part, indent + "  ")
        elif name == "strangest":
            yield title
            yield from (f"{indent}  {one['score']:.4f}  {one['path']}" for one in value[:_MOST_LISTED])
        elif name in ("choice", "unreadable"):
            yield title if name == "choice" else f"{title} {len(value)}"
            yield from (f"  {item if name == 'choice' else ': '.join(item)}" for item in value[:_MOST_LISTED])
        elif isinstance(value, list):
            more = f" and {len(value) - _MOST_LISTED:,} more" if len(value) > _MOST_LISTED else ""
            yield f"{title} {', '.join(map(str, value[:_MOST_LISTED]))}{more}"
        else:
            yield f"{title} {value:g}" if isinstance(value, float) else f"{title} {value}"


def info(
    model: ModelPath,
    as_json: Json = False,
    settings: Annotated[
        bool, typer.Option("--settings", help="Print only the settings, as TOML for --config.")
    ] = False,
) -> None:
    """Show what a model, an index or an image store holds."""
    import tomli_w

    from dpatch.report.text import shown
    from dpatch.store.files import Store
    from dpatch.store.manifest import read_manifest
    from dpatch.verbs.info import describe

    if settings:
        return print(tomli_w.dumps(read_manifest(Store.at(model), "model")["settings"]), end="")
    facts = describe(Store.at(model))
    print(json.dumps(facts) if as_json else "\n".join(map(shown, _lines(facts))))


@with_settings(RUN)
def verify(
    model: ModelPath, scheduler: Scheduler = None, workers: Workers = None, *, options: dict[str, Any]
) -> None:
    """Read a whole model or store, and name every file that is missing or damaged."""
    from dpatch.cli.console import say, working
    from dpatch.report.text import shown
    from dpatch.store.files import Store
    from dpatch.verbs import verify as verifying

    store = Store.at(model)
    with working(options, scheduler, workers) as job:
        faults = verifying.verify(job, store)
    for fault in faults[:-1]:
        say(f"Error: {fault}")
    if faults:
        raise StoreError(faults[-1])
    print(shown(f"{store} is whole."))


def status(model: ModelPath, as_json: Json = False) -> None:
    """Show the stage and progress of a model's jobs. Exits with 1 if one failed or died."""
    from dpatch.report.text import shown
    from dpatch.store.files import Store
    from dpatch.verbs.control import job_states

    finished, jobs = job_states(Store.at(model))
    state = next(
        (job.state for job in sorted(jobs, key=lambda job: (not job.alive, job.state == "cancelled"))),
        "finished" if finished else "stopped",
    )
    if as_json:
        print(json.dumps({"state": state, "usable": finished, "jobs": [asdict(job) for job in jobs]}))
    else:
        for job in jobs:
            stage = f" in {job.stage}, at {job.done}/{job.total or '?'}" if job.stage else ""
            message = _ADVICE.get(job.state, job.message)
            print(shown(f"{job.verb}: {job.state}{stage}{': ' + message if message else ''}"))
        if not jobs:
            print("finished" if finished else "stopped; run its command again to resume")
    if state in ("failed", "stopped"):
        raise typer.Exit(1)


def cancel(model: ModelPath) -> None:
    """Stop a model's jobs. What they finished is kept, and the same command resumes them."""
    from dpatch.report.text import shown
    from dpatch.store.files import Store
    from dpatch.verbs import control

    asked, left = control.cancel(Store.at(model))
    for job in asked:
        waiting = any(other.name == job.name for other in left)
        print(shown(f"{job.verb}: {'will stop when it next looks at the store' if waiting else 'cancelled'}"))
    if not asked:
        print("No job is running.")
