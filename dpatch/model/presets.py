"""The recipes behind each preset, scaled to the images. docs/methods.md gives the reasons."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dpatch.data.survey import Survey
from dpatch.heads import head_type
from dpatch.settings import Settings

Options = Mapping[str, Any]

_AUTO_SIDE = 192

# Patches for search are cut from images with at most this shorter side.
SEARCH_SIDE = 96


def _side(seen: Survey, options: Options, most: int) -> int:
    """The shorter side of a typical working image."""
    return options.get("height") or options.get("size", min(seen.shorter_side, most)) or seen.shorter_side


def _variance_patches(side: int, options: Options) -> dict[str, Any]:
    patch = options.get("patch_size", min(15 if side <= 20 else 13 if side <= 40 else 11, max(side - 1, 3)))
    # A small image is padded until a patch has ten places along each axis.
    margin = options.get("margin", min(max(math.ceil((patch + 9 - side) / 2), 0), patch // 2))
    places = max(side + 2 * margin - patch + 1, 1) ** 2
    return {
        "size": side,
        "patch_size": patch,
        "margin": margin,
        "patches": min(max(places // 2, 16) if side <= 20 else 2 * places, 2000),
        "least_patches": 1 if "threshold" in options else min(max(places // 2, 1), 500),
    }


def koelsch2004(seen: Survey, options: Options) -> dict[str, Any]:
    distance = "tangent" if head_type(options.get("rule", "kernel")).votes else "euclidean"
    return _variance_patches(_side(seen, options, 64), options) | {"rule": "kernel", "distance": distance}


def deselaers2005(seen: Survey, options: Options) -> dict[str, Any]:
    return {
        "height": 0 if "size" in options else 225,
        "points": ("salient", "grid"),
        "padding": "zero",
        "rule": "loglinear",
    }


def dense_histograms(seen: Survey, classes: int, options: Options) -> dict[str, Any]:
    """Soft, pooled histograms of small whitened patches, for the log-linear model."""
    side = _side(seen, options, _AUTO_SIDE)
    patch = options.get("patch_size", 8 if side > 80 else 6 if side > 20 else int(np.clip(side // 2, 2, 7)))
    return {
        "size": side,
        "points": ("even" if "patches" in options else "dense",),
        "patch_size": patch,
        "scales": tuple(patch * factor for factor in (1, 2, 4) if factor == 1 or 3 * patch * factor <= side),
        "margin": 2,
        "stride": 1 if side <= 40 else 2 if side <= 100 else 3,
        "normalise": True,
        "whiten": True,
        "rule": "loglinear",
        "clusters": 512,
        "assignment": "soft",
        "pooling": (1, 2, 4) if classes <= 200 else (1, 2),
        "square_root": True,
        "calibrate": True,
    }


def robust_voting(seen: Survey, options: Options) -> dict[str, Any]:
    """Patches that ignore light and know their place, for the kernel rule.

    They lie evenly, since a budget for the points of most variance would go to whatever covers an object.
    Clean images favour a wide kernel, under which a few strange patches outvote the rest; so λ is fixed.
    """
    side = _side(seen, options, _AUTO_SIDE)
    small = _variance_patches(min(side, 64), options)
    patch = small["patch_size"] if side <= 20 else options.get("patch_size", 9)
    return {
        "size": side,
        "points": ("even" if "patches" in options else "dense",),
        "patch_size": patch,
        "scales": (round(patch * side / 64),) if side > 64 else (),
        "margin": small["margin"],
        "stride": 1 if side <= 32 else 2,
        "normalise": True,
        "position": 1.0,
        "rule": "kernel",
        "kernel_width": 0.6,
        # Tiny images have few patches, and so can afford the tangents.
        "distance": "tangent" if side <= 20 else "euclidean",
        "calibrate": True,
    }


def search_recipe(side: int) -> dict[str, Any]:
    """For working images with this shorter side: patches from all over them, whatever their light."""
    recipe: dict[str, Any] = {"rule": "kernel", "distance": "euclidean", "normalise": True, "threshold": 1e-4}
    if side <= 20:
        return _variance_patches(side, {}) | recipe
    patch = 9 if side <= 40 else 11
    return recipe | {
        "patch_size": patch,
        "scales": (round(patch * side / SEARCH_SIDE),) if side > SEARCH_SIDE else (),
        "stride": 2 if side <= 64 else 3,
        "patches": 1500,
        "dimensions": 32,
    }


def recipes_of(seen: Survey, classes: int, options: Options) -> dict[str, Settings]:
    """The preset's candidates by name, each with the user's options. The first is taken if nothing can be held out."""
    if (preset := options.get("preset", "auto")) != "auto":
        recipe = {"koelsch2004": koelsch2004, "deselaers2005": deselaers2005}[preset]
        return {preset: Settings.of({**recipe(seen, options), **options})}
    families = {
        "histograms": dense_histograms(seen, classes, options),
        "voting": robust_voting(seen, options),
    }
    if head_type(options["rule"]).votes if "rule" in options else "distance" in options:
        del families["histograms"]
    elif "rule" in options or "partner" in options:
        del families["voting"]
    open_colour = seen.colour and "colour" not in options
    tones = {" in colour": {"colour": True}, " in grey": {"colour": False}} if open_colour else {"": {}}
    return {
        family + tone: Settings.of(recipe | colour | dict(options))
        for family, recipe in families.items()
        for tone, colour in tones.items()
    }
