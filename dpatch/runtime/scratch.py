"""Folders for temporary files, which the workers share."""

import contextlib
import os
import secrets
import tempfile
import weakref
from collections.abc import Iterator

from dpatch.errors import ClusterError, StoreError
from dpatch.runtime.runner import Runner
from dpatch.store.files import Store


@contextlib.contextmanager
def scratch(runner: Runner, workdir: str | None, beside: Store | None = None) -> Iterator[Store]:
    """A new folder that the workers share, deleted afterwards."""
    folder = new_folder(runner, workdir, beside)
    try:
        yield folder
    finally:
        folder.delete()


def new_folder(runner: Runner, workdir: str | None, beside: Store | None = None) -> Store:
    """Under `workdir`; else in this machine's temporary folder if the workers see that; else `beside` a store."""
    parent = Store.at(workdir or tempfile.gettempdir())
    folder = Store(parent.path(f"dpatch-{secrets.token_hex(8)}"))
    if folder.is_local:
        try:
            os.makedirs(folder.url, mode=0o777 if workdir else 0o700)
        except OSError as error:
            raise StoreError(f"cannot write in {parent}: {error.strerror}; choose another workdir") from None
    try:
        runner.reach([folder.url], writable=True, mend="set workdir to storage that all workers share")
    except ClusterError:
        folder.delete()
        if workdir or beside is None:
            raise
        is_bucket = not beside.is_local and beside.url.count("/") == 2
        return new_folder(runner, beside.url if is_bucket else beside.url.rsplit("/", 1)[0] or "/")
    return folder


class Temporary:
    """A folder that the workers share. It goes when this object does, in the process that made it."""

    def __init__(self, runner: Runner, workdir: str | None) -> None:
        self.store = store = new_folder(runner, workdir)
        owner = os.getpid()
        weakref.finalize(self, lambda: store.delete() if os.getpid() == owner else None)
