"""Folders for temporary files, which the workers share. They hold users' images, so none outlasts its process."""

import contextlib
import os
import secrets
import tempfile
import warnings
import weakref
from collections.abc import Iterator

from dpatch.errors import ClusterError, DpatchWarning, StoreError
from dpatch.runtime import janitor
from dpatch.runtime.runner import Runner
from dpatch.store.files import Store

# In a workdir, a folder is opened to the group and then to all only if workers need that, and the umask agrees.
_MODES = (0o700, 0o770, 0o777)


@contextlib.contextmanager
def scratch(runner: Runner, workdir: str | None, beside: Store | None = None) -> Iterator[Store]:
    """A new folder that the workers share, deleted afterwards."""
    folder = new_folder(runner, workdir, beside)
    try:
        yield folder
    finally:
        _discard(folder)


def new_folder(runner: Runner, workdir: str | None, beside: Store | None = None) -> Store:
    """Under `workdir`; else in this machine's temporary folder if the workers see that; else `beside` a store."""
    parent = Store.at(workdir or tempfile.gettempdir())
    *narrower, widest = _MODES if workdir and parent.is_local else _MODES[:1]
    for mode in narrower:
        with contextlib.suppress(ClusterError):
            return _shared_folder(runner, parent, mode)
    try:
        return _shared_folder(runner, parent, widest)
    except ClusterError:
        if workdir or beside is None:
            raise
    is_bucket = not beside.is_local and beside.url.count("/") == 2
    return new_folder(runner, beside.url if is_bucket else beside.url.rsplit("/", 1)[0] or "/")


def _shared_folder(runner: Runner, parent: Store, mode: int) -> Store:
    folder = Store(parent.path(f"dpatch-{secrets.token_hex(8)}"))
    janitor.watch(folder.url)
    if folder.is_local:
        try:
            os.makedirs(folder.url, mode)
        except OSError as error:
            raise StoreError(f"cannot write in {parent}: {error.strerror}; choose another workdir") from None
    try:
        runner.reach([folder.url], writable=True, mend="set workdir to storage that all workers share")
    except ClusterError:
        _discard(folder)
        raise
    return folder


def _discard(folder: Store) -> None:
    """What cannot be deleted now is left to the janitor, and costs no job its result."""
    try:
        folder.delete()
    except StoreError as error:
        warnings.warn(f"a temporary folder may outlast this process: {error}", DpatchWarning, stacklevel=1)
        return
    if not (folder.is_local and folder.exists()):
        janitor.dismiss(folder.url)


class Temporary:
    """A folder that the workers share. It goes when this object does, in the process that made it."""

    def __init__(self, runner: Runner, workdir: str | None) -> None:
        self.store = store = new_folder(runner, workdir)
        owner = os.getpid()
        weakref.finalize(self, lambda: _discard(store) if os.getpid() == owner else None)
