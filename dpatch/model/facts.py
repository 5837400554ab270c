"""What `info` says of a model. A commit stores it, so that `info` need not load the code behind it."""

from typing import Any

import numpy as np

from dpatch.heads.scoring import Member
from dpatch.model.model import Model
from dpatch.rules.novelty import groups_for
from dpatch.store.manifest import Manifest

_STRANGEST, _MOST_SUSPECTS = 5, 1000


def _member_facts(member: Member) -> dict[str, Any]:
    facts = {"rule": member.head.settings.rule, "patches_per_image": round(member.patches, 1)}
    return (
        facts
        | member.descriptor.facts()
        | member.head.facts()
        | ({} if member.gain is None else {"gain": member.gain})
    )


def _holds(model: Model) -> str:
    if model.manifest.images:
        return "the training images at working size, with their file names; `dpatch export` leaves those out"
    disclosed = [member.head.discloses(np.array(model.manifest.class_sizes)) for member in model.members]
    return ", but ".join(
        ["only what prediction needs: no pixels and no file names", *filter(None, disclosed)]
    )


def threshold_facts(model: Model) -> dict[str, Any]:
    """What the threshold promises, and the strangest of the good images."""
    good, asked, suspects = model.good_scores, model.false_alarms, model.members[0].head.suspects()
    # The tiles of one image are too alike to vouch for another image's.
    several = good.groups > 1 and not (
        model.settings.tile and model.manifest.images and len(set(model.images.paths())) < 2
    )
    facts = {
        "threshold": model.whole_scores.threshold(asked),
        "false_alarms": asked,
        "promised": good.rate(asked) if several else None,
        "groups": good.groups,
        "groups_needed": groups_for(asked),
        "suspects": len(suspects),
    }
    if not model.manifest.images or good.groups < 2:
        return facts | {"strangest": []}
    left_out = np.count_nonzero(good.weights == 0)
    rows = np.argsort(-good.scores, kind="stable")[: min(max(_STRANGEST, left_out), _MOST_SUSPECTS)]
    places = list(zip(model.images.paths(), model.images.boxes(), strict=True))
    strangest = [
        {
            **dict(
                zip(("path", "box"), places[np.searchsorted(model.images.ids, good.ids[row])], strict=True)
            ),
            "score": float(good.scores[row]),
            "sets_threshold": bool(good.weights[row]),
            "matches": int(good.ids[row]) not in suspects,
        }
        for row in rows
    ]
    return facts | {"strangest": strangest}


def model_facts(model: Model) -> dict[str, Any]:
    facts = {
        "classes": model.classes,
        "holds": _holds(model),
        "removed_until_compacted": len(model.manifest.removed),
        "choice": model.manifest.choice,
        "members": list(map(_member_facts, model.members)),
        "settings": model.manifest.settings,
    }
    if model.detects:
        facts["detector"] = threshold_facts(model)
    if model.manifest.search:
        search = model.member(model.manifest.search)
        facts["search_index"] = search.descriptor.facts() | search.head.facts()
    return facts


def with_facts(model: Model) -> Manifest:
    return model.manifest.with_facts(model_facts(model))
