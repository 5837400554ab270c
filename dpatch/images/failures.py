"""Whose fault a failure is: the file's, or that of the storage, the network or this machine.

A fault of the file is an `UnreadableImage`, which a job records and does not try again. So only the
causes listed here count as one. Every other is a `ReadFailure`, which ends the job.
"""

import errno
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from dpatch.errors import DpatchError, UnreadableImage
from dpatch.images.locations import is_forbidden, is_remote

_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_NO_SUCH_OBJECT = ("404", "410", "NoSuchKey", "NoSuchVersion")

# C libraries say these in words. pydicom keeps only its plug-in's text, which a MemoryError may lack.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|not enough memory|insufficient memory|(unable to|can't|cannot|failed to) allocate"
    r"|bad_alloc|MEM_ERROR|allocation error(?!: Security)|can't start new thread|^ +\w+: $",
    re.IGNORECASE | re.MULTILINE,
)
_CODEC_MISSING = re.compile(r"support not installed|decoder \w+ not available")


class ReadFailure(DpatchError):
    """A file could not be read, for a cause that another run or another machine may not meet."""


class MissingFile(UnreadableImage):
    """The storage answered that there is no such file."""


class MissingPlugin(ImportError):
    """A decoder is not installed. The message says how to install it."""


def one_line(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error)
    return " ".join(text.split())[:200].rstrip(".") or type(error).__name__


def is_missing(error: BaseException, path: str) -> bool:
    """Whether `error` says that `path` does not exist, and not merely that it could not be found out."""
    if not is_remote(path):
        return isinstance(error, OSError) and error.errno in _NO_SUCH_FILE
    # fsspec also raises FileNotFoundError for a lost bucket, and from any failed HTTP request.
    if statuses := [status for cause in _causes(error) if (status := _status(cause))]:
        return statuses[0] in _NO_SUCH_OBJECT
    return (
        isinstance(error, FileNotFoundError)
        and isinstance(error.__cause__, FileNotFoundError | None)
        and str(error.filename or "") in path  # else it may be a file of credentials
    )


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Sorts the failures of fetching the bytes of `path`."""
    try:
        yield
    except DpatchError:
        raise
    except Exception as error:
        if is_missing(error, path):
            raise MissingFile("no such file") from error
        if _is_denied_by_mode(error, path):
            raise UnreadableImage("permission denied") from error
        raise read_failure(path, error) from error


@contextmanager
def decoding(path: str, format: str) -> Iterator[None]:
    """Sorts the failures of a decoder. It works on bytes in memory, and raises every type on damaged ones."""
    try:
        yield
    except DpatchError:
        raise
    except Exception as error:
        for cause in _causes(error):
            if remedy := _remedy_for_machine(cause):
                raise ReadFailure(f"cannot decode {path} on {socket.gethostname()}: {remedy}") from error
        raise UnreadableImage(f"damaged or unsupported {format}: {one_line(error)}") from error


def read_failure(path: str, error: BaseException) -> ReadFailure:
    if isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    check = "the connection and the credentials" if is_remote(path) else "the storage"
    remedy = _remedy_for_process(error) or f"{one_line(error)}; check {check}, and run again"
    return ReadFailure(f"cannot read {path}: {remedy}")


def _remedy_for_process(error: BaseException) -> str | None:
    if isinstance(error, MissingPlugin):
        return str(error)
    if isinstance(error, ImportError) or _CODEC_MISSING.search(str(error)):
        return f"{one_line(error)}; install the missing package, and run again"
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return "out of memory; run again with more memory or fewer workers, or without this file"
    return None


def _remedy_for_machine(error: BaseException) -> str | None:
    failed_call = isinstance(error, OSError) and error.errno is not None
    return _remedy_for_process(error) or (f"{one_line(error)}; run again" if failed_call else None)


def _is_denied_by_mode(error: Exception, path: str) -> bool:
    """An expired ticket or token denies access too, but to a file whose mode allows it."""
    try:
        return isinstance(error, PermissionError) and not is_remote(path) and is_forbidden(os.stat(path))
    except OSError:
        return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> str:
    """What a server answered, as botocore, aiohttp and Azure's client keep it."""
    if isinstance(response := getattr(error, "response", None), dict):
        return str(response.get("Error", {}).get("Code", ""))
    return str(getattr(error, "status", None) or getattr(error, "status_code", None) or "")
