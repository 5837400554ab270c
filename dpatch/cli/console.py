"""Progress and messages, on standard error."""

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dpatch.report.text import shown
from dpatch.settings import STAGE, Settings

if TYPE_CHECKING:
    from dpatch.data.sources import Source
    from dpatch.model.model import Model
    from dpatch.runtime.job import Job

# From here on, worker processes gain more than the seconds that they take to start.
_LARGE_IMAGES, _LARGE_PATCHES = 20_000, 5_000_000

_MOST_NAMED = 20


def say(text: str) -> None:
    print(shown(text), file=sys.stderr, flush=True)


def say_unreadable(failures: Sequence[Sequence[str]], outcome: str) -> None:
    for path, cause in failures[:_MOST_NAMED]:
        say(f"Unreadable: {path}: {cause}")
    if failures:
        say(f"{len(failures):,} unreadable image{'s' * (len(failures) > 1)} {outcome}.")


def say_threshold(model: "Model") -> None:
    from dpatch.model.facts import threshold_facts
    from dpatch.report.detector_text import threshold_lines

    print("\n".join(threshold_lines(threshold_facts(model))))


def is_large(images: int, patches: float = 0) -> bool:
    return images >= _LARGE_IMAGES or patches >= _LARGE_PATCHES


class _Lines:
    """For a log: a line when a stage starts, and one now and then while it lasts."""

    def __init__(self) -> None:
        self._stage, self._said = "", 0.0

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage or time.monotonic() - self._said > 15:
            say(f"{stage}: {done}/{total or '?'}" if done else stage)
            self._stage, self._said = stage, time.monotonic()

    def note(self, text: str) -> None:
        say(text)

    def check(self) -> None:
        pass


class _Bars(_Lines):
    """For a terminal: a bar for each stage."""

    def __init__(self) -> None:
        from rich import console, progress

        columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
        self.bars = progress.Progress(
            "{task.description}",
            *columns,
            console=console.Console(stderr=True),
            redirect_stdout=False,
            transient=True,
        )
        self._tasks: dict[str, Any] = {}

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage not in self._tasks:
            self._tasks[stage] = self.bars.add_task(stage, total=total or None)
        elif not done:
            self.bars.remove_task(self._tasks.pop(stage))
            return self.progress(stage, done, total)
        self.bars.update(self._tasks[stage], completed=done, total=total or None)


@contextlib.contextmanager
def working(
    options: Mapping[str, Any], scheduler: str | None, workers: int | None, large: bool = False
) -> Iterator["Job"]:
    """A job whose progress the user sees. Print results after it has closed."""
    from dpatch.runtime.session import session

    run = Settings.of({name: value for name, value in options.items() if STAGE[name] == "run"})
    watcher: Any = _Bars() if sys.stderr.isatty() else _Lines()
    with (
        getattr(watcher, "bars", contextlib.nullcontext()),
        session(run, scheduler, workers, large=large, watchers=[watcher]) as job,
    ):
        yield job


def read_for_training(source: "Source", options: Mapping[str, Any], scheduler: str | None) -> "Source":
    """A short job of its own, since the tiles decide whether the next is large."""
    from dpatch.data.tiles import may_be_tiled
    from dpatch.data.tiling import Tiling
    from dpatch.model.training import training_samples

    with working(
        options, scheduler if may_be_tiled(source, Tiling(options.get("tile"))) else None, None
    ) as job:
        return training_samples(job, source, options)


def read_for(model: "Model", source: "Source", options: Mapping[str, Any], scheduler: str | None) -> "Source":
    """Likewise, for a model."""
    from dpatch.data.tiles import may_be_tiled
    from dpatch.model.scale import samples_for

    if not may_be_tiled(source, model.tiling):
        return source
    with working(options, scheduler, None) as job:
        return samples_for(job, model, source, allow_none=True)
