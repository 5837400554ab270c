"""The recipes behind each preset, scaled to the images. docs/methods.md gives the reasons."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dpatch.data.survey import Survey
from dpatch.features.planes import VIEWS
from dpatch.heads import head_type
from dpatch.settings import Settings

Options = Mapping[str, Any]

_AUTO_SIDE = 192

# Patches for search are cut from images with at most this shorter side.
SEARCH_SIDE = 96

# Fisher vectors see an image at no more than this side, through at most this many patches in all their views.
_FISHER_SIDE, _FISHER_PATCHES = 160, 14_000
_FISHER_SCALES = (1, 1.6, 2.6, 4.2, 6.5)

_FISHER_RULE = {"rule": "fisher", "squeeze": 1.0, "prior_variance": 20.0, "calibrate": True}

# Up to this side an image is tiny. Histograms on a grid are then tried too, and a network gets it at half its size.
_TINY_SIDE = 32

NETWORK_SIDE = 224

# A network's tokens as vectors of the usual length, for any rule.
TOKENS = {"descriptor": "network", "normalise": True, "dimensions": 96, "distance": "euclidean"}

# With more clusters than these, of pixels or of tokens, `auto` counts histograms.
_MOST_GAUSSIANS, _MOST_TOKEN_GAUSSIANS = 256, 8

# Settings that only histograms have.
_OF_HISTOGRAMS = {"assignment", "pooling", "square_root", "solver", "sobel", "partner"}


def _side(seen: Survey, options: Options, most: int) -> int:
    """The shorter side of a typical working image."""
    return options.get("height") or options.get("size", min(seen.shorter_side, most)) or seen.shorter_side


def _auto_side(seen: Survey, options: Options) -> int:
    return _side(seen, options, NETWORK_SIDE if "network" in options else _AUTO_SIDE)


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
    side = _auto_side(seen, options)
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


def fisher_vectors(seen: Survey, options: Options, views: str) -> dict[str, Any]:
    """Small whitened patches at up to five scales, which keep their appearance and their place."""
    side = _auto_side(seen, options)
    patch = options.get("patch_size", int(np.clip(side // 2, 2, 6)))
    # A size that was asked for is used in full.
    shrink = 1 if {"size", "height"} & set(options) else max(side / _FISHER_SIDE, 1)
    factors = [factor for factor in _FISHER_SCALES if factor == 1 or 2 * patch * factor <= side]
    area = seen.working_area(Settings(size=side)) / shrink**2 * len(VIEWS[views])

    def patches(stride: int) -> float:
        return sum(area / (factor * max(round(stride / factor**0.5), 1)) ** 2 for factor in factors)

    return {
        "size": side,
        "points": ("even" if "patches" in options else "tapered",),
        "patch_size": patch,
        "scales": tuple(round(patch * factor * shrink) for factor in factors),
        "margin": 2 if side <= _TINY_SIDE else 0,
        "stride": next(stride for stride in itertools.count(1) if patches(stride) <= _FISHER_PATCHES),
        "normalise": True,
        "appearance": True,
        "dimensions": 20,
        "whiten": True,
        "position": 0.6,
        "views": views,
        "clusters": 64,
        **_FISHER_RULE,
    }


def network_vectors(seen: Survey, options: Options) -> dict[str, Any]:
    """The mean and the spread of all that the tokens hold."""
    side = _auto_side(seen, options)
    return {
        "size": side,
        "descriptor": "network",
        "network_size": NETWORK_SIDE // 2
        if side <= _TINY_SIDE
        else min(max(side, NETWORK_SIDE), 4 * NETWORK_SIDE),
        "reduction": "none",
        "clusters": 1,
    }


def robust_voting(seen: Survey, options: Options) -> dict[str, Any]:
    """Patches that ignore light and know their place, for the kernel rule.

    They lie evenly, since a budget for the points of most variance would go to whatever covers an object.
    Clean images favour a wide kernel, under which a few strange patches outvote the rest; so λ is fixed.
    """
    side = _auto_side(seen, options)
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


def search_recipe(side: int, fine: bool = False) -> dict[str, Any]:
    """For working images with this shorter side: patches from all over them, whatever their light.

    They are cut as if that side were at most `SEARCH_SIDE`, or with `fine` from the image as it is.
    """
    recipe: dict[str, Any] = {"rule": "kernel", "distance": "euclidean", "normalise": True, "threshold": 1e-4}
    if side <= 20:
        return _variance_patches(side, {}) | recipe
    patch, zoom = 9 if side <= 40 else 11, max(side / SEARCH_SIDE, 1)
    return recipe | {
        "patch_size": patch,
        "scales": (round(patch * side / SEARCH_SIDE),) if zoom > 1 and not fine else (),
        "stride": 2 if side <= 64 else 3,
        "patches": min(round(1500 * zoom**2), 1_000_000) if fine else 1500,
        "dimensions": 32,
    }


def _of_network(seen: Survey, options: Options) -> dict[str, Any]:
    few = options.get("clusters", 1) <= _MOST_TOKEN_GAUSSIANS
    pooled, rule = network_vectors(seen, options), options.get("rule", "fisher" if few else "loglinear")
    if rule == "fisher":
        return pooled | _FISHER_RULE
    histograms = {"clusters": 512, "assignment": "soft", "square_root": True}
    return (
        pooled
        | TOKENS
        | {"rule": rule, "reduction": "pca", "calibrate": True}
        | ({} if head_type(rule).votes else histograms)
    )


def with_views(name: str, views: str) -> str:
    return name + f" of {len(VIEWS[views])} views" * (views != "none")


def _in_tones(
    seen: Survey, options: Options, recipes: dict[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    if not seen.colour or "colour" in options:
        return recipes
    tones = {"in colour": True, "in grey": False}
    return {
        f"{name} {tone}": recipe | {"colour": tones[tone]}
        for name, recipe in recipes.items()
        for tone in tones
    }


def _of_pixels(seen: Survey, classes: int, options: Options) -> dict[str, dict[str, Any]]:
    voting = {"voting": robust_voting(seen, options)}
    histograms = {"histograms": dense_histograms(seen, classes, options)}
    every = ["none"] if {"augment", "sobel"} & set(options) else ["none", "mirror", "rotate"]
    fisher = {
        with_views("Fisher vectors", views): fisher_vectors(seen, options, views)
        for views in ([options["views"]] if "views" in options else every)
    }
    if rule := options.get("rule"):
        return (
            fisher
            if rule == "fisher"
            else _in_tones(seen, options, voting if head_type(rule).votes else histograms)
        )
    if "distance" in options:
        return _in_tones(seen, options, voting)
    if _OF_HISTOGRAMS & set(options) or options.get("clusters", 0) > _MOST_GAUSSIANS:
        return _in_tones(seen, options, histograms if "partner" in options else histograms | voting)
    # Fisher vectors see the colour, so voting can ignore it.
    voting["voting"]["colour"] = False
    return fisher | (histograms if _auto_side(seen, options) <= _TINY_SIDE else {}) | voting


def recipes_of(seen: Survey, classes: int, options: Options) -> dict[str, Settings]:
    """The preset's candidates by name, each with the user's options. The first is taken if nothing can be held out."""
    descriptor = options.get("descriptor", "network" if "network" in options else "pixels")
    if (preset := options.get("preset", "auto")) != "auto":
        recipe = {"koelsch2004": koelsch2004, "deselaers2005": deselaers2005}[preset](seen, options)
        return {preset: Settings.of({**recipe, **(TOKENS if descriptor == "network" else {}), **options})}
    recipes = {"network": _of_network(seen, options)} if descriptor == "network" else {}
    if not recipes or not {"rule", "descriptor", "partner"} & set(options):
        recipes |= _of_pixels(seen, classes, options)
    return {
        name: Settings.of({"colour": seen.colour} | recipe | dict(options))
        for name, recipe in recipes.items()
    }
