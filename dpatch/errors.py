"""What dpatch raises. Each message is one line that names the cause and the mend."""

from collections.abc import Iterable, Sequence


class DpatchError(Exception):
    """A failure that the user can act on."""


class InputError(DpatchError, ValueError):
    """Images, labels, vectors or settings that cannot be used."""


class UnreadableImage(InputError):
    """One image cannot be used. The message is the cause alone, without the path."""


class StoreError(DpatchError):
    """A store or model that is missing, damaged, busy or in the way."""


class ClusterError(DpatchError):
    """A cluster that cannot be reached or cannot do the job."""


class Cancelled(DpatchError):
    """The job was stopped by `dpatch cancel`."""


class DpatchWarning(UserWarning):
    """The job finished, with something that the user should know."""


ONE_CLASS_HINT = "or find defects from good images alone with --task anomaly"


def require_readable(failures: Iterable[Sequence[str]]) -> None:
    """Refuse the first of these pairs of a path and a cause, if there is one."""
    for failure in failures:
        raise InputError(": ".join(failure))
