"""Auditing a collection with its patch index: near-duplicates, and labels that the patches contradict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpatch.ann.lookup import Request, look_up
from dpatch.data.batches import Batch, Batches, TrainingImages, UsersImages, cut
from dpatch.data.image_shards import Collection, as_image, read_images
from dpatch.data.regions import UsersImage, entries_of, region_of
from dpatch.data.sources import Source
from dpatch.describe.patches import encoder_of
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.alignment import TEMPLATE_AREA, align, template_of
from dpatch.features.boxes import relative_boxes
from dpatch.features.planes import planes_of
from dpatch.features.points import find_points
from dpatch.heads.voting import vote
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.model import Model
from dpatch.results import Audit, Duplicate, Suspect
from dpatch.runtime.runner import Runner
from dpatch.settings import Settings
from dpatch.store.files import Store
from dpatch.store.segments import Ref
from dpatch.verbs.matching import Proposal, proposals
from dpatch.verbs.search_index import Searchable

# Of each image: the patches that are looked up, their neighbours, and the images whose pixels are compared.
_PATCHES, _NEIGHBOURS, _CANDIDATES = 160, 4, 3

# A candidate needs this many votes for each patch.
_LEAST_VOTES = 0.06

# Pixels of one task's images, and the scores that the coordinator holds at a time.
_TASK_PIXELS, _SCORES = 2**21, 2**23

# Duplicates and suspects that come with pictures.
_PICTURED = 12


@dataclass(frozen=True)
class _Candidates:
    store: Store
    projection: Ref
    settings: Settings
    batch: Batch

    def load(self) -> tuple[Queries, Any]:
        settings, encoder = self.settings, encoder_of(self.store, self.projection, self.settings)
        vectors, skips = [np.zeros((0, settings.vector_size), np.float32)], []
        each: list[np.ndarray | str] = []
        for image, skip in self.batch.images():
            if isinstance(image, UnreadableImage):
                each.append(str(image))
                continue
            planes = planes_of(image, settings)
            # A resized copy has the same points. A trimmed one has them between those of the index.
            kinds = [settings] + [replace(settings, stride=1)] * (settings.stride > 1)
            rng, found = np.random.default_rng(0), (find_points(planes, kind) for kind in kinds)
            points = np.concatenate([rng.permutation(own)[: _PATCHES // len(kinds)] for own in found])
            vectors.append(encoder.vectors(planes, points))
            each.append(relative_boxes(points, image.shape, settings))
            skips += [skip] * len(points)
        return Queries.of(np.concatenate(vectors), np.array(skips)), each

    def finish(self, found: Neighbours, context: Any) -> list[list[Proposal] | str]:
        """Each image's candidates, or why it is unreadable."""
        results, stop = list(context), 0
        for row, boxes in enumerate(context):
            if not isinstance(boxes, str):
                start, stop = stop, stop + len(boxes)
                own = proposals(
                    Neighbours(*(part[start:stop] for part in found)), boxes, self.settings, _CANDIDATES
                )
                results[row] = [one for one in own if one.votes >= _LEAST_VOTES * len(boxes)]
        return results


def _confirm(
    store: Store, batch: Batch, candidates: Sequence[Sequence[Proposal]], places: list[tuple[Ref, np.ndarray]]
) -> list[list[tuple[int, float]]]:
    """For each image of the batch: its candidates' ids and similarities."""
    held = {entry.id: entry.picture for place in places for entry in read_images(store, *place)}
    results: list[list[tuple[int, float]]] = []
    for (image, _), own in zip(batch.images(), candidates, strict=True):
        results.append([])
        if own and not isinstance(image, UnreadableImage):
            template = template_of(image)
            results[-1] += [
                (one.image, align(template, as_image(held[one.image]), one.place)[0]) for one in own
            ]
    return results


def _similar(
    runner: Runner, index: Searchable, held: Collection, images: Batches, least: float, workdir: str | None
) -> tuple[list[tuple[int, int, float]], dict[int, str]]:
    """Rows of `images`, each with the position of a held image and their similarity; and the unreadable rows."""
    model, member = index.model, index.member
    batches = cut(images, min(_TASK_PIXELS / _area(held), 512), runner.threads)
    pairs, errors, row = [], dict[int, str](), 0
    for start in range(0, len(batches), wave := 64 * runner.threads):
        some, settings = batches[start : start + wave], Settings.of(member["settings"])
        lookups = [_Candidates(model.store, member["projection"], settings, batch) for batch in some]
        proposed = look_up(
            runner, "match-patches", model.index(member), lookups, Request(_NEIGHBOURS), workdir
        )
        tasks = []
        for batch, each in zip(some, proposed, strict=True):
            candidates: list[list[Proposal]] = [[] if isinstance(own, str) else own for own in each]
            ids = np.unique([one.image for own in candidates for one in own])
            tasks.append(
                partial(_confirm, model.store, batch, candidates, held.locate(held.ids.searchsorted(ids)))
            )
        for each, confirmed in zip(proposed, runner.map("align-pixels", tasks), strict=True):
            for own, scores in zip(each, confirmed, strict=True):
                errors |= {row: own} if isinstance(own, str) else {}
                pairs += [
                    (row, int(held.ids.searchsorted(id)), score) for id, score in scores if score >= least
                ]
                row += 1
    return sorted(pairs, key=lambda pair: -pair[2]), errors


def _area(held: Collection) -> float:
    return sum(shard["area"] for shard in held.shards) / sum(shard["count"] for shard in held.shards)


def _doubts(
    runner: Runner, index: Searchable, held: Collection, workdir: str | None
) -> list[tuple[int, int, float, float]]:
    """Position, class voted for, its votes and the label's, of each image that is outvoted; the worst first."""
    model, classes, doubts = index.model, len(index.model.record["classes"]), []
    member = next((member for member in model.members if "tiers" in member), index.member)
    # The only image of a class has none that could vote for it.
    positions = np.flatnonzero(np.array(model.record["class_sizes"])[held.labels] > 1)
    for start in range(0, len(positions), step := max(_SCORES // classes, 1)):
        some = positions[start : start + step]
        votes = vote(runner, model.index(member), member, classes, TrainingImages(held, some), workdir)[0][
            :, 0
        ]
        own, most = votes[np.arange(len(some)), held.labels[some]], votes.max(axis=1)
        doubts += [
            (int(some[r]), int(votes[r].argmax()), float(most[r]), float(own[r]))
            for r in np.flatnonzero(most > own)
        ]
    return sorted(doubts, key=lambda doubt: (doubt[3] + 0.01) / (doubt[2] + 0.01))


def threshold_for(model: Model, similarity: float | None) -> float:
    """The least similarity of a duplicate. Tiny images are alike by chance, so they must agree more closely."""
    if similarity is not None and not 0 < similarity <= 1:
        raise InputError(f"similarity cannot be {similarity}; give a number above 0, up to 1")
    return similarity or round(1 - 0.1 * min(_area(model.collection()) / TEMPLATE_AREA, 1), 3)


def audit(
    runner: Runner,
    index: Searchable,
    threshold: float,
    others: Source | None = None,
    workdir: str | None = None,
) -> Audit:
    """`others`, such as a test set, are compared with the model's images, and not with each other."""
    model, held = index.model, index.model.collection()
    paths, classes = held.paths(), model.record["classes"]
    similar = partial(_similar, runner, index, held, least=threshold - 1e-5, workdir=workdir)
    duplicates, unreadable, pictures, pictured = [], [], {}, []
    if others is not None:
        runner.reach(others.places())
        pairs, errors = similar(UsersImages(others, model.preparation))
        duplicates += [Duplicate(others.paths[row], paths[twin], score, False) for row, twin, score in pairs]
        unreadable = [(others.paths[row], error) for row, error in errors.items()] + others.failures
        for row, twin, _ in pairs[:_PICTURED]:
            pictures[others.paths[row], False] = (
                UsersImage.of(others, row, model.preparation).region().picture
            )
            pictured.append(twin)

    # A pair is often found from both ends.
    within: dict[tuple[int, int], float] = {}
    for row, twin, score in similar(TrainingImages(held, np.arange(len(held))))[0]:
        within.setdefault((max(row, twin), min(row, twin)), score)
    duplicates += [Duplicate(paths[row], paths[twin], score, True) for (row, twin), score in within.items()]
    pictured += [position for pair in list(within)[:_PICTURED] for position in pair]

    suspects = None
    if len(model.classes) > 1 and held.labels.min() >= 0:
        doubts = _doubts(runner, index, held, workdir)
        suspects = [
            Suspect(paths[at], classes[held.labels[at]], classes[k], *votes) for at, k, *votes in doubts
        ]
        pictured += [doubt[0] for doubt in doubts[:_PICTURED]]
    pictures |= {(e.path, True): region_of(e, classes).picture for e in entries_of(held, held.ids[pictured])}
    return Audit(len(held), len(others or ()), threshold, duplicates, suspects, unreadable, pictures)
