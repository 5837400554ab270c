"""What every verb and stage works with."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dpatch.runtime.jobs import writing
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner
from dpatch.runtime.scratch import Temporary, scratch
from dpatch.runtime.writer import Writer
from dpatch.store.files import Store


@dataclass(frozen=True)
class Job:
    """Where tasks run, where temporary files go and, for a job that writes, the journal in its store."""

    runner: Runner
    workdir: str | None = None
    _journal: Journal | None = None

    @property
    def journal(self) -> Journal:
        assert self._journal is not None, "this job only reads"
        return self._journal

    @property
    def store(self) -> Store:
        return self.journal.store

    def within(self, folder: Store) -> "Job":
        """The same job, keeping its stages in a folder that no other job knows."""
        return replace(self, _journal=Journal(folder, self.runner))

    @contextlib.contextmanager
    def writing(
        self, store: Store, kind: str, verb: str, key: str | None = None, overwrite: bool = False
    ) -> Iterator[tuple["Job", Writer]]:
        """The same job as the one writer of a store, and its means to commit."""
        with writing(store, kind, verb, self.runner, key, overwrite) as writer:
            yield replace(self, _journal=writer.journal), writer

    def scratch(self, beside: Store | None = None) -> contextlib.AbstractContextManager[Store]:
        return scratch(self.runner, self.workdir, beside)

    def temporary(self) -> Temporary:
        return Temporary(self.runner, self.workdir)
