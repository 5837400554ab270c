"""The recipes of the task `anomaly`, scaled to the images. docs/anomalies.md gives the reasons."""

import itertools
from typing import Any

import numpy as np

from dpatch.data.survey import Survey
from dpatch.errors import InputError
from dpatch.features.points import LATTICES
from dpatch.model.presets import NETWORK_SIDE, Options
from dpatch.settings import Settings

DEFAULT_NETWORK = "dinov2-small"

# The network sees an image enlarged by half, within these sides. Where the image has the detail, a larger one is tried.
_LEAST_SIDE, _USUAL_SIDE, _LARGER = NETWORK_SIDE, 2 * NETWORK_SIDE, 1.25

_PIXEL_SIDE, _PIXEL_PATCHES = 256, 3000

# Up to so many images, vectors are longer.
_FEW = 32

_RULE = {"task": "anomaly", "rule": "novelty"}

Recipes = dict[str, dict[str, Any]]


def _of_network(seen: Survey, options: Options) -> Recipes:
    side = options.get("height") or options.get("size") or float(np.median(seen.shapes.prod(axis=1))) ** 0.5
    usual = int(side if {"size", "height"} & set(options) else np.clip(1.5 * side, _LEAST_SIDE, _USUAL_SIDE))
    largest = round(_LARGER * _USUAL_SIDE)
    recipe = {
        "size": largest if seen.shorter_side > _LARGER * largest else 0,
        "descriptor": "network",
        "network_size": min(usual, 4 * _USUAL_SIDE),
        "blend": True,
        "reduction": "sketch",
        "dimensions": 192 if seen.count <= _FEW else 128,
    }
    sizes = {"a smaller size": usual / _LARGER**2} | (
        {"a larger size": usual * _LARGER} if side > usual else {}
    )
    return {"the usual recipe": recipe} | {
        name: recipe | {"network_size": round(size)}
        for name, size in sizes.items()
        if size >= _LEAST_SIDE / 2
    }


def _of_pixels(seen: Survey, options: Options) -> Recipes:
    side = (
        options.get("height") or options.get("size", min(seen.shorter_side, _PIXEL_SIDE)) or seen.shorter_side
    )
    patch, area = (
        options.get("patch_size", int(np.clip(side // 3, 2, 9))),
        seen.working_area(Settings(size=side)),
    )

    def recipe(factor: int) -> dict[str, Any]:
        strides = (stride for stride in itertools.count(1) if area / (factor * stride) ** 2 <= _PIXEL_PATCHES)
        return {
            "size": side,
            "points": ("even" if "patches" in options else "dense",),
            "patch_size": patch,
            "scales": (patch * factor,),
            "stride": min(next(strides), max(patch // 2, 1)),
            "reduction": "sketch",
            "dimensions": 48,
        }

    usual = 2 if side >= 16 * patch else 1
    recipes = {"the usual recipe": recipe(usual)}
    recipes["patches that ignore light"] = recipe(usual) | {"normalise": True, "appearance": True}
    if usual > 1:
        recipes |= {"smaller patches": recipe(1), "larger patches": recipe(4)}
    return recipes


def anomaly_recipes(seen: Survey, options: Options) -> dict[str, Settings]:
    """By name, each with the user's options. Each differs from the first in one respect."""
    if options.get("preset", "auto") != "auto":
        raise InputError(f"the preset {options['preset']} is for classifying; leave it out")
    with_network = options.get("descriptor", "network" if "network" in options else "pixels") == "network"
    recipes = (_of_network if with_network else _of_pixels)(seen, options)
    recipes["position"] = next(iter(recipes.values())) | {"position": 1.0}
    distinct: dict[str, Settings] = {}
    for name, recipe in recipes.items():
        if (
            settings := Settings.of({"colour": seen.colour} | _RULE | recipe | dict(options))
        ) not in distinct.values():
            distinct[name] = settings
    return distinct


def check_anomaly_recipe(settings: Settings) -> None:
    if settings.partner or settings.calibrate or settings.views != "none":
        raise InputError("the task anomaly has no partner, calibrate or views; leave that setting out")
    one_lattice = len(settings.points) == 1 and settings.points[0] in LATTICES and len(settings.scales) < 2
    if settings.descriptor == "pixels" and not one_lattice:
        raise InputError(
            "a map needs patches of one size all over the image; give dense points, and one scale"
        )
