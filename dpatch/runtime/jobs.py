"""A job's life in its store: the lock, the heartbeat that reports and listens, and the final commit."""

import contextlib
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from dpatch.errors import Cancelled, ClusterError, DpatchError, InputError, StoreError
from dpatch.runtime.journal import Journal
from dpatch.runtime.runner import Runner, Watcher, running
from dpatch.store import lock, manifest, status
from dpatch.store.files import Store
from dpatch.store.manifest import WORK, Manifest

_MARKER = f"{WORK}/key"


class Heartbeat(Watcher):
    """About once a second: renews the lock, writes the job's status, and looks for a request to stop."""

    def __init__(self, store: Store, first: status.Status, held: lock.Lock | None) -> None:
        self._store, self._status, self._lock = store, first, held
        self._stop: DpatchError | None = None
        self._ended, self._beating = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)

    def progress(self, stage: str, done: int, total: int) -> None:
        self._status = replace(self._status, stage=stage, done=done, total=total, message="")

    def note(self, text: str) -> None:
        self._status = replace(self._status, message=text)

    def check(self) -> None:
        if self._stop:
            raise self._stop

    def beat(self) -> None:
        with self._beating:
            if self._lock:
                try:
                    self._lock.renew()
                except StoreError as error:
                    self._stop = error
                    return
            if status.asked_to_stop(self._store, self._status.name):
                self._stop = Cancelled("the job was cancelled; run the same command to resume it")
            status.report(self._store, self._status)

    def _keep_beating(self) -> None:
        while not self._ended.wait(1):
            # A hiccup of the storage must not silence the job for good.
            with contextlib.suppress(Exception):
                self.beat()

    @contextlib.contextmanager
    def watching(self, runner: Runner) -> Iterator[None]:
        if not any(
            job.name == self._status.name and job.state == "waiting" for job in status.statuses(self._store)
        ):
            status.forget(self._store, self._status.name)
        self.beat()
        self._thread.start()
        runner.watchers.append(self)
        failure: BaseException | None = None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            runner.watchers.remove(self)
            self._ended.set()
            self._thread.join()
            if failure is None:
                status.forget(self._store, self._status.name)
            elif not isinstance(self._stop, StoreError):
                state = "cancelled" if isinstance(failure, Cancelled | KeyboardInterrupt) else "failed"
                with contextlib.suppress(StoreError):
                    status.report(self._store, replace(self._status, state=state, message=str(failure)))


class Writer:
    """The one job that may change a store."""

    def __init__(
        self, store: Store, kind: str, runner: Runner, heartbeat: Heartbeat, old: Manifest | None
    ) -> None:
        self.store, self.runner, self.journal = store, runner, Journal(store, runner)
        self.manifest = old  # the current generation
        self._kind, self._heartbeat = kind, heartbeat

    def commit(self, new: Manifest) -> None:
        """Switch to a new generation, and delete all that it does not name."""
        self._heartbeat.beat()
        self._heartbeat.check()
        manifest.commit(self.store, self._kind, new, self.manifest)
        self.manifest = new
        manifest.sweep(self.store, new)


def claim(store: Store, kind: str, key: str | None, overwrite: bool = False) -> Manifest | None:
    """Refuse to put the work with this key where other work lies. Returns the current generation, if any.

    With no key, the job changes the finished store that is there.
    """
    if key is None:
        return manifest.read_manifest(store, kind)
    manifest.refuse_foreign(store)
    if not manifest.is_store(store):
        return None
    try:
        found, current = manifest.read_root(store)
    except StoreError:
        if overwrite:
            return None
        raise
    held = current["key"] if current else store.read_json(_MARKER)
    if not overwrite and (found != kind or held not in (None, key)):
        if any(job.name == status.WRITER and job.alive for job in status.statuses(store)):
            lock.acquire(store).release()
        what = {"images": "an image store", "index": "an index", "model": "a model"}[found]
        raise StoreError(
            f"{store} holds {what if current else 'unfinished work'} from other inputs or settings; "
            "choose another path, or replace it with --overwrite"
        )
    return current


@contextlib.contextmanager
def writing(
    store: Store, kind: str, verb: str, runner: Runner, key: str | None = None, overwrite: bool = False
) -> Iterator[Writer]:
    """Hold a store for one job. Whatever happens short of `commit`, the current generation stays whole."""
    claim(store, kind, key, overwrite)
    is_new = not store.system.exists(store.url)
    held, discard = lock.acquire(store), False
    try:
        current = claim(store, kind, key, overwrite)
        if not manifest.is_store(store):
            manifest.begin(store, kind)
        if key is not None and store.read_json(_MARKER) != key:
            store.replace(_MARKER, f'"{key}"'.encode())
        heartbeat = Heartbeat(store, status.Status(status.WRITER, verb), held)
        writer = Writer(store, kind, runner, heartbeat, current)
        try:
            with heartbeat.watching(runner):
                runner.reach([store.url], writable=True)
                yield writer
        except (InputError, ClusterError) as error:
            # The user will change something and try again, which must not need --overwrite.
            if isinstance(error, InputError) or store.names(WORK) == ["key"]:
                discard = _drop_work(writer, is_new)
            raise
    finally:
        held.release()
        if discard:
            store.delete()


def _drop_work(writer: Writer, is_new: bool) -> bool:
    """Returns whether the folder itself should go."""
    with contextlib.suppress(StoreError):
        manifest.sweep(writer.store, manifest.read_root(writer.store)[1])
    if writer.manifest is not None:
        status.forget(writer.store, status.WRITER)
    return is_new and writer.manifest is None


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
        return new_folder(runner, beside.url.rsplit("/", 1)[0])
    return folder


def _drive(store: Store, waiting: status.Status, job: Callable[[Runner], Any], memory: int | None) -> None:
    """If its worker dies, this starts again on another, and the job resumes."""
    from distributed import worker_client

    try:
        with worker_client() as client, running(client, memory=memory) as runner:
            job(runner)
    except Exception as error:
        # Leave word of a failure that came before the job's first heartbeat, or that removed its status.
        others = [
            one for one in status.statuses(store) if one.name == waiting.name and one.state != "waiting"
        ]
        if not others:
            status.report(store, replace(waiting, state="failed", message=str(error)))


def detach(
    client: Any, store: Store, name: str, verb: str, job: Callable[[Runner], Any], memory: int | None = None
) -> None:
    """Hand a job to the cluster, where it outlives this process."""
    from distributed import fire_and_forget

    waiting = status.Status(name, verb, "waiting")
    status.forget(store, name)
    status.report(store, waiting)
    driver = client.submit(
        _drive, store, waiting, job, memory, key=f"dpatch-{verb}-0{secrets.token_hex(8)}", priority=10
    )
    fire_and_forget(driver)
    # Once the job runs it holds the lock, so a second writer is refused from then on.
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline and any(
        j.name == name and j.state == "waiting" for j in status.statuses(store)
    ):
        time.sleep(0.1)
