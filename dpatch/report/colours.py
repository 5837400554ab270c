"""A class has one colour in all pictures, by its place in the model's classes."""

from collections.abc import Sequence
from typing import Any

INK, GREY, RULE = "#1B1F24", "#5B6470", "#D5D9DE"

# Okabe and Ito's palette for colour-blind readers, less its yellow and black; then Tol's indigo and wine.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255")


def colour_at(column: int | None) -> str:
    return GREY if column is None else PALETTE[column % len(PALETTE)]


def class_colour(label: Any, classes: Sequence[Any]) -> str:
    """Grey for a label that is not among `classes`."""
    return colour_at(classes.index(label) if label in classes else None)


def side_colours(predicted: int, rival: int) -> tuple[str, str]:
    """Where the palette has come round to the same colour for both, the rival gives way to black."""
    first, second = colour_at(predicted), colour_at(rival)
    return first, INK if second == first else second
