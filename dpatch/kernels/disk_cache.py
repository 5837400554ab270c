"""Numba's cache of compiled code, with a complete key, and never a reason for a job to fail."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import stat
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, config
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from dpatch.errors import DpatchWarning

_PACKAGE = Path(__file__).parent.parent

# Kernels see only a module's globals. Parsing just these lines saves a twentieth of a second at every start.
_IMPORT = re.compile(rb"^(?:from [\w.]+ import (?:\([^)]*\)|.*)|import [\w.]+(?: as \w+)?)", re.MULTILINE)


@functools.cache
def compile_target() -> tuple[str, str, str]:
    """The triple, the CPU and the features that Numba compiles for, which need not be this machine's."""
    return cpu_target.target_context.codegen().magic_tuple()


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@functools.cache
def _file_of(module: str) -> Path | None:
    package, *parts = module.split(".")
    if package != _PACKAGE.name:
        return None
    stem = _PACKAGE.joinpath(*parts)
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


@functools.cache
def _read(path: Path) -> tuple[str, set[Path]]:
    """A digest of a source file, and the files of dpatch that it imports."""
    source, names = path.read_bytes(), []
    package = ".".join(path.parent.relative_to(_PACKAGE.parent).parts)
    for node in ast.parse(b"\n".join(_IMPORT.findall(source))).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(source).hexdigest(), set(filter(None, map(_file_of, names)))


@functools.cache
def _sources_key(module: str) -> str:
    """Numba looks at a kernel's file alone, but compiles in the functions and constants that this imports."""
    digests: dict[Path, str] = {}
    pending = set(filter(None, [_file_of(module), _file_of(__name__)]))
    while pending:
        path = pending.pop()
        digests[path], imported = _read(path)
        pending |= imported - digests.keys()
    return _digest([numba.__version__, *(digests[path] for path in sorted(digests))])


@functools.cache
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"the compiled kernels cannot be kept ({cause}), so every run compiles them again; "
        "set NUMBA_CACHE_DIR to a folder with room to write",
        DpatchWarning,
        stacklevel=1,
    )


class _KeyedFiles(caching.CompileResultCacheImpl):
    """The key is in the files' names. Numba numbers its files and writes their index first, so if two keys
    shared an index, a race or a failed write would give one the other's code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.sources = _sources_key(function.__module__)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        self.kernel = fullname
        return f"{super().get_filename_base(fullname, abiflags)}.{self.sources}.{_digest(compile_target())}"


class _KernelCache(caching.FunctionCache):
    _impl_class = _KeyedFiles

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import and register all that it can compile, which no compiled kernel needs."""
        try:
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # A file that was cut short fails to unpickle in many ways.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            for path in Path(self.cache_path).glob(f"{self._impl.kernel}-*.nb[ic]"):
                if self._impl.sources not in path.name:
                    with contextlib.suppress(OSError):
                        path.unlink()
            super().save_overload(sig, data)
        except Exception as error:
            _warn_once(getattr(error, "strerror", None) or type(error).__name__)


def _private_folder() -> Path:
    """Numba runs what it finds in its cache, so nobody else may be able to write there."""
    folder = Path(tempfile.gettempdir(), f"dpatch-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a private folder")
    return folder


def cache_of(function: Callable[..., Any]) -> Any:
    """Where Numba finds no folder to write in, it gets one among the temporary files, for all its users."""
    with contextlib.suppress(RuntimeError):
        return _KernelCache(function)
    try:
        os.environ["NUMBA_CACHE_DIR"] = str(_private_folder())
        config.reload_config()
        return _KernelCache(function)
    except (OSError, RuntimeError):
        _warn_once("there is no private folder to write in")
        return caching.NullCache()
