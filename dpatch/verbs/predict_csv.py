"""Predictions as CSV. Rows leave as they come, and those on their way to a file outlast an interruption."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import dpatch
from dpatch.data.sources import Source
from dpatch.errors import InputError
from dpatch.model.model import Model
from dpatch.report.text import DETECTION_COLUMNS, as_csv, prediction_columns, prediction_rows
from dpatch.results import Detections, Predictions
from dpatch.runtime.job import Job
from dpatch.runtime.journal import checkpoint_seconds
from dpatch.store.files import Store, as_json, digest
from dpatch.verbs.maps import MapFolder, detect_and_map
from dpatch.verbs.output import Output
from dpatch.verbs.predict import predict_in_parts

Failures = list[tuple[str, str]]


@dataclass(frozen=True)
class Predicting:
    model: Model
    source: Source
    all_classes: bool = False
    maps: MapFolder | None = None

    def __post_init__(self) -> None:
        if self.all_classes:
            self.model.require_classifier()

    @property
    def key(self) -> str:
        manifest, maps = self.model.manifest, self.maps and self.maps.folder.url
        model = manifest.key, manifest.generation, dict(self.model.overrides)
        return digest(dpatch.__version__, model, self.source.key, self.all_classes, maps)

    @property
    def header(self) -> str:
        model = self.model
        return as_csv(
            [DETECTION_COLUMNS if model.detects else prediction_columns(model.classes, self.all_classes)]
        )

    def parts(self, job: Job, first: int = 0) -> Iterator[Predictions | Detections]:
        if self.model.detects:
            return detect_and_map(job, self.model, self.source, first, self.maps)
        return predict_in_parts(job, self.model, self.source, first)


def stream_csv(
    job: Job, asked: Predicting, write: Callable[[str], object], terminal: bool = False
) -> Failures:
    """Returns the unreadable images."""
    header, failures = asked.header, Failures()
    for part in asked.parts(job):
        write(header + as_csv(prediction_rows(part, asked.all_classes), terminal=terminal))
        header = ""
        failures += part.failures
    return failures


class _Unfinished:
    """Finished rows in a folder beside the output, in files that are named by their first row."""

    def __init__(self, output: Output, key: str) -> None:
        self._folder, self._key = Store(f"{output}.dpatch-unfinished"), key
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
    if output.is_stream:
        with output.opened() as file:
            return stream_csv(job, asked, lambda text: file.write(text.encode()))
    saved, saved_at = _Unfinished(output, asked.key), time.monotonic()
    if saved.rows:
        job.runner.note(f"Going on after {saved.rows:,} rows.")
    texts, rows, failures = list[str](), 0, Failures()
    for part in asked.parts(job, saved.rows):
        texts.append(as_csv(prediction_rows(part, asked.all_classes)))
        rows, failures = rows + len(part.paths), failures + part.failures
        if time.monotonic() - saved_at >= checkpoint_seconds():
            saved.save("".join(texts), rows, failures)
            texts, rows, failures, saved_at = [], 0, [], time.monotonic()
    with output.opened() as file:
        file.write(asked.header.encode())
        for text in itertools.chain(saved.texts(), texts):
            file.write(text.encode())
    saved.delete()
    return saved.failures + failures


def write_csv_or_fail(job: Job, asked: Predicting, output: Output) -> None:
    """For a job that has no exit code."""
    if failures := write_csv(job, asked, output):
        raise InputError(f"{len(failures)} images were unreadable; their rows in the output give the causes")
