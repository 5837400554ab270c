"""Lengths as microns."""

from typing import Any

_SPELLINGS = {
    1e-4: "å angstrom",
    1e-3: "nm nanometer",
    1.0: "µm μm um \\u00b5m micron microns micrometer",
    1e3: "mm millimeter",
    1e4: "cm centimeter",
    1e6: "m meter",
}
_MICRONS = {name: size for size, names in _SPELLINGS.items() for name in names.split()}


def microns(length: Any, unit: Any) -> float | None:
    """None unless both make sense."""
    try:
        return plausible(float(length) * _MICRONS[str(unit).lower().replace("metre", "meter")])
    except (KeyError, TypeError, ValueError):
        return None


def plausible(mpp: float) -> float | None:
    return float(f"{mpp:.7g}") if 1e-6 < mpp < 1e9 else None
