"""The commands that look into a model: explain, search and audit, and the index that search needs."""

import json
from collections.abc import Callable, Mapping, Sequence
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
    Overwrite,
    Scheduler,
    Workers,
    require_scheduler,
    submitted,
    with_settings,
)
from dpatch.cli.predict import DECIDING, READING
from dpatch.errors import InputError
from dpatch.settings import READ_WITH

if TYPE_CHECKING:
    from dpatch.data.sources import Source
    from dpatch.model.model import Model
    from dpatch.verbs.output import Output

Shown = Annotated[list[str], typer.Argument(metavar="IMAGE...", help="Image files, or a folder of them.")]
Picture = Annotated[
    str | None, typer.Option("--output", "-o", metavar="FILE", help="Draw it, as .png, .html, .pdf or .svg.")
]

_FORMATS = ("png", "html", "pdf", "svg")
_INDEXING = (
    "network",
    "depths",
    "size",
    "colour",
    "patch_size",
    "stride",
    "patches",
    "index",
    "recall",
    "shard_size",
    "seed",
)
_MOST_LISTED = 20


def _format(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _target(output: str | None, model: "Model", source: "Source | None", results: int = 1) -> "Output | None":
    from dpatch.verbs.output import Output

    if output is None:
        return None
    if _format(output) not in _FORMATS:
        raise InputError(f"cannot draw into {output}; end the name with .png, .html, .pdf or .svg")
    from dpatch.report.figures import require_room

    require_room(results, _format(output))
    return Output.at(output, inputs=[model.store.url, *(source.paths if source else ())])


def _images(paths: list[str]) -> tuple["Source", bool]:
    """And whether they may be several, so that the result is a list."""
    from dpatch.data.given import open_source
    from dpatch.data.regions import checked_count, shown_images
    from dpatch.data.selection import joined

    return (
        shown_images(paths[0])
        if len(paths) == 1
        else (checked_count(joined([open_source(path) for path in paths])), True)
    )


def _present(
    result: Any,
    tables_of: Callable[[Any], Mapping[str, Any]],
    as_json: bool,
    target: "Output | None",
    names: Sequence[str] = (),
) -> None:
    """`result` may be a list, with a result for each of `names`."""
    from dpatch.report.text import shown, table

    if target:
        from dpatch.report.figures import as_file

        target.write(as_file(result, _format(target.name)))
    several = isinstance(result, list)
    if as_json:
        return print(json.dumps([one.summary() for one in result] if several else result.summary()))
    blocks = []
    for name, one in zip(names, result, strict=True) if several else [("", result)]:
        blocks += [f"== {shown(name)}"] * several
        blocks += [f"{title}\n{table(rows)}" if rows else title for title, rows in tables_of(one).items()]
    print("\n\n".join(blocks))


@with_settings(DECIDING)
def explain(
    model: ModelPath,
    images: Shown,
    output: Picture = None,
    rival: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Compare with this class, not with the runner-up.")
    ] = None,
    box: Annotated[
        str | None, typer.Option(metavar="X,Y,W,H", help="Explain this part of a large image.")
    ] = None,
    as_json: Json = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Show which patches of an image spoke for its predicted class and its rival, or are strange."""
    from dpatch.cli.console import working
    from dpatch.model.model import Model
    from dpatch.report.tables import explanation_tables, inspection_tables
    from dpatch.verbs import explain as explaining
    from dpatch.verbs.decisive import to_explain
    from dpatch.verbs.inspect import inspect

    opened, (source, several) = Model.open(model).reading(options), _images(images)
    target = _target(output, opened, source, len(source))
    with working(options, scheduler, workers) as job:
        found: Sequence[Any]
        samples, rows = to_explain(job, opened, source, box)
        if opened.detects and rival is None:
            found = inspect(job, opened, samples, rows)
        else:
            found = explaining.explain(job, opened, samples, rows, [rival] * len(source))
    tables_of: Any = inspection_tables if opened.detects else explanation_tables
    _present(found if several else found[0], tables_of, as_json, target, source.paths)


@with_settings((*_INDEXING, *READ_WITH, *TABLE, *RUN))
def index(
    images: Images,
    model: ModelPath,
    overwrite: Overwrite = False,
    detach: Detach = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Index images for search and audit. They need no labels."""
    from dpatch.cli.console import is_large, read_for_training, say_unreadable, working
    from dpatch.data.given import open_source
    from dpatch.report.text import shown
    from dpatch.store.files import Store
    from dpatch.verbs.control import detach_writer
    from dpatch.verbs.index import Indexing, index_images

    require_scheduler(detach, scheduler)
    source = read_for_training(open_source(images, options=options), options, scheduler)
    indexing, store = Indexing.of(source, options), Store.at(model)
    work = partial(index_images, indexing=indexing, store=store, overwrite=overwrite)
    with working(options, scheduler, workers, is_large(len(indexing.source))) as job:
        if detach:
            job.runner.reach(indexing.source.places())
            detach_writer(job, store, "index", work, indexing.key, overwrite)
            return submitted(store)
        indexed = work(job)
    say_unreadable(indexed.manifest.failures, "left out; `dpatch info --json` lists them")
    print(shown(f"Indexed {indexed.manifest.image_count:,} {indexed.samples}: {store}"))


@with_settings(READING)
def search(
    model: ModelPath,
    images: Shown,
    box: Annotated[
        list[str] | None,
        typer.Option(metavar="X,Y,W,H", help="Look for this part of the image, in its pixels."),
    ] = None,
    kind: Annotated[
        bool,
        typer.Option("--kind", help="Find the same kind of thing. All images and boxes are its examples."),
    ] = False,
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many regions to list.")] = 10,
    output: Picture = None,
    as_json: Json = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """Find an image, or a box in it, among the model's images; or find regions of its kind."""
    from dpatch.cli.console import working
    from dpatch.model.model import Model
    from dpatch.model.searchable import searchable
    from dpatch.report.tables import match_tables
    from dpatch.verbs import search as searching
    from dpatch.verbs.search_kind import examples_of, search_kind

    opened, (source, several) = Model.open(model).reading(options), _images(images)
    target, boxes = _target(output, opened, source, 1 if kind else len(source)), [*(box or ())] or [None]
    if kind:
        with working(options, scheduler, workers) as job:
            examples = examples_of(job, opened, source, boxes, k)
            matches = search_kind(job, searchable(job, opened, kinds=True), examples, k)
        return _present(matches, match_tables, as_json, target)
    if len(boxes) > 1:
        raise InputError("the same thing is searched for by one box; give --kind to take several as examples")
    queries = searching.queries_of(source, opened, boxes[0], k)
    with working(options, scheduler, workers) as job:
        index = searchable(job, opened)
        found = [searching.search(job, index, query) for query in queries]
    _present(found if several else found[0], match_tables, as_json, target, source.paths)


@with_settings((*TABLE, *READING))
def audit(
    model: ModelPath,
    images: Annotated[
        str | None, typer.Argument(metavar="[IMAGES]", help="Other images to compare, such as a test set.")
    ] = None,
    similarity: Annotated[
        float | None, typer.Option(metavar="S", help="The least similarity of near-duplicates, up to 1.")
    ] = None,
    output: Picture = None,
    as_json: Json = False,
    scheduler: Scheduler = None,
    workers: Workers = None,
    *,
    options: dict[str, Any],
) -> None:
    """List near-duplicate images, and training images whose patches vote for another class."""
    from dpatch.cli.console import is_large, say_unreadable, working
    from dpatch.data.given import open_source
    from dpatch.model.model import Model
    from dpatch.model.searchable import searchable
    from dpatch.report.tables import audit_tables
    from dpatch.verbs import audit as auditing

    opened = Model.open(model).reading(options)
    others = None if images is None else open_source(images, options=options)
    target, least = _target(output, opened, others), auditing.threshold_for(opened, similarity)
    with working(options, scheduler, workers, is_large(opened.manifest.image_count)) as job:
        result = auditing.audit(job, searchable(job, opened), least, others)
    say_unreadable(result.unreadable, "left out")
    _present(result, lambda found: audit_tables(found, _MOST_LISTED), as_json, target)
