"""Predictions as CSV. Rows leave as they come, and those on their way to a file outlast an interruption."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dpatch
from dpatch.data.sources import Source
from dpatch.data.tiles import Tiles
from dpatch.errors import InputError
from dpatch.model.model import Model
from dpatch.model.scale import samples_for
from dpatch.report.text import DETECTION_COLUMNS, as_csv, prediction_columns, prediction_rows
from dpatch.runtime.job import Job
from dpatch.runtime.journal import checkpoint_seconds
from dpatch.store.files import Location, Store, as_json, digest
from dpatch.verbs.maps import MapFolder, detect_and_map, folder_for_pictures
from dpatch.verbs.output import Output
from dpatch.verbs.predict import predict_in_parts
from dpatch.verbs.predict_tiles import tile_columns, tile_rows

Failures = list[tuple[str, str]]

_UNFINISHED = ".dpatch-unfinished"


@dataclass(frozen=True)
class Predicting:
    model: Model
    source: Source
    all_classes: bool = False
    maps: MapFolder | None = None

    @staticmethod
    def of(
        job: Job, model: Model, source: Source, all_classes: bool = False, maps: Location | None = None
    ) -> "Predicting":
        if all_classes or not model.detects:
            model.require_classifier()
        samples = samples_for(job, model, source, allow_none=True)
        if maps and not (model.detects or isinstance(samples, Tiles)):
            raise InputError(
                "a classifier maps only tiled images; give --tile N, or see each image's evidence with `explain`"
            )
        mapped = samples.base if isinstance(samples, Tiles) else samples
        if maps and mapped.regions:
            raise InputError("maps are of whole images; give those, and not their regions")
        return Predicting(
            model,
            samples,
            all_classes,
            MapFolder(folder_for_pictures(maps, source, model), mapped) if maps else None,
        )

    @property
    def key(self) -> str:
        manifest, maps = self.model.manifest, self.maps and self.maps.folder.url
        model = manifest.key, manifest.generation, dict(self.model.overrides)
        return digest(dpatch.__version__, model, self.source.key, self.all_classes, maps)

    @property
    def header(self) -> str:
        model = self.model
        if isinstance(self.source, Tiles):
            return as_csv([tile_columns(model, self.all_classes)])
        return as_csv(
            [DETECTION_COLUMNS if model.detects else prediction_columns(model.classes, self.all_classes)]
        )

    def parts(
        self, job: Job, first: int = 0, unfinished: Store | None = None
    ) -> Iterator[tuple[list[Any], Failures]]:
        """Rows and failures: from the row `first` on or, of tiles, with the help of what is in `unfinished`."""
        model, source = self.model, self.source
        if isinstance(source, Tiles):
            return tile_rows(job, model, source, self.all_classes, self.maps, unfinished)
        found = (
            detect_and_map(job, model, source, first, self.maps)
            if model.detects
            else predict_in_parts(job, model, source, first)
        )
        return ((list(prediction_rows(part, self.all_classes)), part.failures) for part in found)


def stream_csv(
    job: Job,
    asked: Predicting,
    write: Callable[[str], object],
    terminal: bool = False,
    unfinished: Store | None = None,
) -> Failures:
    """Returns the unreadable images. The work on tiles stays in `unfinished`, or among their maps, until it is done."""
    header, failures = asked.header, Failures()
    unfinished = unfinished or (Store(asked.maps.folder.path(_UNFINISHED)) if asked.maps else None)
    for rows, failed in asked.parts(job, unfinished=unfinished):
        write(header + as_csv(rows, terminal=terminal))
        header = ""
        failures += failed
    if unfinished:
        unfinished.delete()
    return failures


class _Unfinished:
    """Finished rows in a folder beside the output, in files that are named by their first row."""

    def __init__(self, output: Output, key: str) -> None:
        self._folder, self._key = Store(f"{output}{_UNFINISHED}"), key
        self.rows, self.failures, self._names = 0, Failures(), list[str]()
        while saved := self._folder.read_json(self._next):
            self._count(saved["rows"], [(path, cause) for path, cause in saved["failures"]])

    @property
    def _next(self) -> str:
        return f"{self._key}-{self.rows}.json"

    def _count(self, rows: int, failures: Failures) -> None:
        self._names.append(self._next)
        self.rows += rows
        self.failures += failures

    def save(self, text: str, rows: int, failures: Failures) -> None:
        self._folder.replace(self._next, as_json({"text": text, "rows": rows, "failures": failures}))
        self._count(rows, failures)

    def texts(self) -> Iterator[str]:
        return (self._folder.read_json(name)["text"] for name in self._names)

    def delete(self) -> None:
        self._folder.delete()


def write_csv(job: Job, asked: Predicting, output: Output) -> Failures:
    """The file appears whole or not at all, and the same call resumes. Returns the unreadable images."""
    if output.is_stream or isinstance(asked.source, Tiles):
        unfinished = None if output.is_stream else Store(f"{output}{_UNFINISHED}")
        with output.opened() as file:
            return stream_csv(job, asked, lambda text: file.write(text.encode()), unfinished=unfinished)
    saved, saved_at = _Unfinished(output, asked.key), time.monotonic()
    if saved.rows:
        job.runner.note(f"Going on after {saved.rows:,} rows.")
    texts, rows, failures = list[str](), 0, Failures()
    for some, failed in asked.parts(job, saved.rows):
        texts.append(as_csv(some))
        rows, failures = rows + len(some), failures + failed
        if time.monotonic() - saved_at >= checkpoint_seconds():
            saved.save("".join(texts), rows, failures)
            texts, rows, failures, saved_at = [], 0, [], time.monotonic()
    with output.opened() as file:
        file.write(asked.header.encode())
        for text in itertools.chain(saved.texts(), texts):
            file.write(text.encode())
    saved.delete()
    return saved.failures + failures
