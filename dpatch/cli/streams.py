"""Standard output, which may be full, closed, or unable to encode the user's text."""

import os
import sys
from typing import Any, TextIO

from dpatch.errors import DpatchError

# What a shell reports for a program whose reader has gone: 128 + SIGPIPE.
_PIPE_CLOSED = 141


def leave_ascii_locale() -> None:
    """In an ASCII locale Python can neither open nor print other names, so start again in its UTF-8 mode."""
    if sys.getfilesystemencoding() == "ascii":
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


class CheckedOutput:
    """Writes at once, so that a failure is the command's and not one of Python's exit."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        pass

    def write(self, text: str) -> int:
        if self._stream is None:
            raise DpatchError("standard output is closed; send it to a file or a terminal")
        try:
            written = self._stream.write(text)
            self._stream.flush()
            return written
        except UnicodeEncodeError as error:
            raise DpatchError(
                f"standard output is in {self._stream.encoding}, which has no "
                f"{error.object[error.start : error.end]!a}; set PYTHONIOENCODING=utf-8"
            ) from None
        except OSError as error:
            # At its exit, Python would try to write what is left in the buffer.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise SystemExit(_PIPE_CLOSED) from None
            raise DpatchError(
                f"cannot write to standard output ({error.strerror}); make room, or send it elsewhere"
            ) from None
