"""Stalls a writer at one of its writes or deletes, so that its lease runs out."""

import asyncio
import builtins
import contextlib
import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from dpatch.runtime import heartbeat, runner
from dpatch.store import files, lock


class Stall:
    """Holds back the first write that `chooses` picks. If `resent`, that lands both before the stall and after."""

    def __init__(self, patch, chooses, resent=False):
        self.chooses, self.resent, self.write = chooses, resent, None
        self._halted, self._resumed = threading.Event(), threading.Event()
        patch.setattr(lock, "LEASE_SECONDS", 0)
        patch.setattr(heartbeat, "_SECONDS", 3600)
        patch.setattr(runner, "_pool", lambda *_: ThreadPoolExecutor(1))

    def catches(self, write):
        if self._halted.is_set() or self.write or not self.chooses(write):
            return False
        self.write = write
        return True

    def wait(self):
        self._halted.set()
        self._resumed.wait()

    def resume(self):
        """Returns once the stalled writer has ended."""
        self._resumed.set()
        self._future.exception()

    @contextlib.contextmanager
    def running(self, job):
        """Yields the job's future once the job has stalled, or has ended without."""
        with ThreadPoolExecutor(1) as pool:
            self._future = pool.submit(job)
            self._future.add_done_callback(lambda _: self._halted.set())
            self._halted.wait()
            try:
                yield self._future
            finally:
                self.resume()


def s3_writes(patch, stall):
    from aiobotocore.client import AioBaseClient

    async def stalling(client, operation, arguments):
        if operation.startswith(("Put", "Delete")):
            key = arguments.get("Key") or arguments["Delete"]["Objects"][0]["Key"]
            if stall.catches(f"{operation} {key}"):
                if stall.resent:
                    await send(client, operation, dict(arguments))
                await asyncio.to_thread(stall.wait)
        return await send(client, operation, arguments)

    send = AioBaseClient._make_api_call
    patch.setattr(AioBaseClient, "_make_api_call", stalling)


def disk_writes(patch, stall):
    """On a disk without flock."""

    def stalling(call):
        def stalled(*arguments, **options):
            if stall.catches(f"{call.__name__} {arguments[-1 if call is replace else 0]}"):
                if stall.resent and call is replace:
                    call(*arguments)
                stall.wait()
            return call(*arguments, **options)

        return stalled

    replace = os.replace
    patch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    patch.setattr(os, "fsync", lambda _: None)
    patch.setattr(files, "open", stalling(builtins.open), raising=False)
    for module, name in ((os, "replace"), (os, "rename"), (os, "unlink"), (shutil, "rmtree")):
        patch.setattr(module, name, stalling(getattr(module, name)))
