"""The text of a cell, as it is kept and as it is compared."""

import re
import unicodedata
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?(\d+[.,]?|\d*[.,]\d+)(e[+-]\d\d?)?")
_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
_MOST_LISTED = 12


def clean(cell: str) -> str:
    """Without the spaces and invisible marks that pasting and joining files leave at the ends."""
    return cell.strip().strip("\ufeff\u200b").strip()


def composed(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\xa0", " ")


def canonical(cell: str) -> str:
    """The same for cells that differ only in case, spacing or number form: 1, 01, 1.0, 1,0 and 1e+00."""
    text = " ".join(composed(cell).casefold().split())
    if not _NUMBER.fullmatch(text):
        return text
    number = f"{Decimal(text.replace(',', '.')):f}"
    return number.rstrip("0").removesuffix(".") if "." in number else number


def bare(heading: str) -> str:
    """Only the letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", composed(heading).casefold())


def truth(cell: str) -> bool | None:
    """None for a cell that says neither yes nor no."""
    return _TRUTHS.get(canonical(cell))


def listed(names: list[str]) -> str:
    """As in "'a', 'b' and 'c'"."""
    shown = list(map(repr, names[:_MOST_LISTED]))
    if len(names) > _MOST_LISTED:
        shown.append(f"{len(names) - _MOST_LISTED:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
