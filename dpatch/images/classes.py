"""Whether the folders under a root are classes, or the parts of a data set, or a wrapper around them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dpatch.errors import ONE_CLASS_HINT, InputError
from dpatch.images import locations

_PART = r"train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|eval(?:uation)?|dev"
_OTHER_PART = r"holdout|heldout|unlabell?ed|pred(?:ict(?:ion)?)?|inference|(?:fold|split)\d+"
_FILLER = r"images?|imgs?|data|sets?|files|samples|split|public|private|final|seg|\d"
_PART_WORD = re.compile(_PART)
_NAME_OF_PART = re.compile(rf"(?:{_FILLER})*(?:(?:{_PART}|{_OTHER_PART})(?:{_FILLER})*)+")
_MOST_PARTS = 3  # among more folders than these, a lone `train` is a vehicle


def top_folder(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def label_of(folder_name: str) -> str:
    return unicodedata.normalize("NFC", os.fsencode(folder_name).decode(errors="backslashreplace"))


def find_parts(names: Sequence[str]) -> list[str]:
    """The top folders, of images with these `names`, that are parts such as train and test."""
    inner = _subfolders(names)
    inner.pop("", None)
    tops = sorted(inner)
    if parts := _named_alike(tops):
        return parts
    named = [top for top in tops if _NAME_OF_PART.fullmatch(re.sub(r"[\W_]", "", top.lower()))]
    if len(named) > 1:
        return named
    training = [top for top in tops if "train" in top.lower() and _holds_classes(inner[top])]
    if len(tops) > 1 and training:
        alike = [top for top in tops if len(inner[top] & inner[training[0]]) > 1]
        if len(tops) <= _MOST_PARTS and (training[0] in named or len(alike) > 1):
            return tops
    return []


def parts_message(folder: str, parts: list[str]) -> str:
    return (
        f"{folder} holds {' and '.join(part + '/' for part in parts)}, which are parts of a data set "
        f"and not classes; give one of them, such as {locations.below(folder, training_part(parts))}"
    )


def check_classes(folder: str, names: Sequence[str], parts: list[str]) -> None:
    """Refuse a `folder` whose top folders do not label the images with these `names`."""
    if parts:
        raise InputError(parts_message(folder, parts))
    loose = [name for name in names if not top_folder(name)]
    if len(loose) == len(names):
        raise InputError(
            f"{folder} has no class folders; give each class a subfolder, or use a CSV of path,label, "
            + ONE_CLASS_HINT
        )
    if loose:
        more = f" and {len(loose) - 1} more" if len(loose) > 1 else ""
        raise InputError(
            f"{folder} holds {loose[0]}{more} beside the class folders; move each into a class, or away"
        )
    wrapper = os.path.commonprefix(list(names)).rpartition("/")[0]
    inside = {top_folder(name[len(wrapper) + 1 :]) for name in names}
    if wrapper and _holds_classes(inside):
        raise InputError(
            f"{folder} holds only {wrapper}/, whose folders look like the classes; "
            f"give {locations.below(folder, wrapper)}, or a CSV of path,label"
        )


def training_part(parts: list[str]) -> str:
    return next((part for part in parts if "train" in part.lower()), parts[0])


def _subfolders(names: Iterable[str]) -> dict[str, set[str]]:
    """For each top folder, the folders in it that hold images; "" stands for images directly in it."""
    inner = defaultdict(set)
    for name in names:
        inner[top_folder(name)].add(top_folder(name.partition("/")[2]))
    return inner


def _holds_classes(subfolders: set[str]) -> bool:
    return len(subfolders) > 1 and "" not in subfolders


def _named_alike(names: Iterable[str]) -> list[str]:
    """Names that differ only in a word such as train or test."""
    alike = defaultdict(list)
    for name in names:
        for word in _PART_WORD.finditer(name.lower()):
            alike[name.lower()[: word.start()], name.lower()[word.end() :]].append(name)
    return next((group for group in alike.values() if len(group) > 1), [])
