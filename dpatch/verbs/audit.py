"""Auditing a collection with its patch index: near-duplicates, and labels that the patches contradict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpatch.ann.index import Request
from dpatch.ann.lookup import look_up
from dpatch.data.batches import Batch, Batches, TrainingImages, UsersImages, cut
from dpatch.data.folds import Folds
from dpatch.data.image_shards import as_image, read_images
from dpatch.data.regions import UsersImage, entries_of, region_of
from dpatch.data.sources import Source
from dpatch.describe.base import Descriptor, PatchSet
from dpatch.errors import InputError, UnreadableImage
from dpatch.features.alignment import TEMPLATE_AREA, align, template_of
from dpatch.heads.scoring import score as score_images
from dpatch.kernels.scores import Queries
from dpatch.kernels.shortlist import Neighbours
from dpatch.model.model import Model
from dpatch.model.searchable import Searchable
from dpatch.results import Audit, Duplicate, Suspect
from dpatch.runtime.job import Job
from dpatch.store.files import Store
from dpatch.store.segments import Ref
from dpatch.verbs.matching import Proposal, proposals

# Of each image: the patches that are looked up, their neighbours, and the images whose pixels are compared.
_PATCHES, _NEIGHBOURS, _CANDIDATES = 160, 4, 3

# A candidate needs this many votes for each patch.
_LEAST_VOTES = 0.06

# Pixels of one task's images.
_TASK_PIXELS = 2**21

# Duplicates and suspects that come with pictures.
_PICTURED = 12


@dataclass(frozen=True)
class _Proposing:
    descriptor: Descriptor

    def load(self, batch: Batch) -> tuple[list[Queries], Any]:
        descriptor = self.descriptor.with_settings(distance="euclidean")
        # A resized copy has the same points. A trimmed one has them between those of the index.
        finders = [descriptor] + [descriptor.with_settings(stride=1)] * (descriptor.settings.stride > 1)
        sets, errors = [], []
        for image, id, *_ in batch.images():
            errors.append(str(image) if isinstance(image, UnreadableImage) else "")
            if isinstance(image, UnreadableImage):
                sets.append(descriptor.blank())
                continue
            rng, found = np.random.default_rng(0), (finder.points(image) for finder in finders)
            points = np.concatenate([rng.permutation(some)[: _PATCHES // len(finders)] for some in found])
            sets.append(descriptor.describe(image, id, points))
        patches = PatchSet.joined(sets)
        return [patches.queries()], (patches.spans(), patches.boxes, errors)

    def finish(self, found: list[Neighbours], context: Any) -> list[list[Proposal] | str]:
        """Each image's candidates, or why it is unreadable."""
        spans, boxes, errors = context

        def candidates(span: slice) -> list[Proposal]:
            matches = Neighbours(*(part[span] for part in found[0]))
            proposed = proposals(matches, boxes[span], self.descriptor, _CANDIDATES)
            return [one for one in proposed if one.votes >= _LEAST_VOTES * len(matches.ids)]

        return [error or candidates(span) for span, error in zip(spans, errors, strict=True)]


def _confirm(
    store: Store, batch: Batch, candidates: Sequence[Sequence[Proposal]], places: list[tuple[Ref, np.ndarray]]
) -> list[list[tuple[int, float]]]:
    """For each image of the batch: its candidates' ids and similarities."""
    pictures = {entry.sample.id: entry.picture for place in places for entry in read_images(store, *place)}
    results: list[list[tuple[int, float]]] = []
    for (image, *_), some in zip(batch.images(), candidates, strict=True):
        results.append([])
        if some and not isinstance(image, UnreadableImage):
            template = template_of(image)
            results[-1] += [
                (one.image, align(template, as_image(pictures[one.image]), one.place)[0]) for one in some
            ]
    return results


def _similar(
    job: Job, index: Searchable, images: Batches, least: float
) -> tuple[list[tuple[int, int, float]], dict[int, str]]:
    """Rows of `images`, each with the position of a model's image and their similarity; and the unreadable rows."""
    stored, asker = index.model.images, _Proposing(index.member.descriptor)
    spans = cut(len(images), min(_TASK_PIXELS / stored.area, 512), job.runner.threads)
    pairs, errors, row = [], dict[int, str](), 0
    for start in range(0, len(spans), wave := 64 * job.runner.threads):
        batches = [images.batch(*span) for span in spans[start : start + wave]]
        searches = [(index.index, Request(_NEIGHBOURS))]
        proposed, tasks = list(look_up(job, "match-patches", searches, asker, batches, len(batches))), []
        for batch, each in zip(batches, proposed, strict=True):
            candidates: list[list[Proposal]] = [[] if isinstance(some, str) else some for some in each]
            ids = np.unique([one.image for some in candidates for one in some])
            tasks.append(
                partial(
                    _confirm, stored.store, batch, candidates, stored.locate(stored.ids.searchsorted(ids))
                )
            )
        for each, confirmed in zip(proposed, job.runner.map("align-pixels", tasks), strict=True):
            for some, scores in zip(each, confirmed, strict=True):
                errors |= {row: some} if isinstance(some, str) else {}
                pairs += [
                    (row, int(stored.ids.searchsorted(id)), score) for id, score in scores if score >= least
                ]
                row += 1
    return sorted(pairs, key=lambda pair: -pair[2]), errors


def _doubts(job: Job, index: Searchable) -> list[tuple[int, int, float, float]]:
    """Position, class voted for, its votes and the label's, of each image that is outvoted; the worst first."""
    model, images, doubts, done = index.model, index.model.images, [], 0
    member = next((member for member in model.members if member.head.votes), index.member)
    member = replace(member, head=member.head.apart(Folds.of_groups(images)))
    # A class of one group has no images that could vote for it.
    groups = np.bincount(np.unique(np.c_[images.labels, images.groups.numbers], axis=0)[:, 0])
    positions = np.flatnonzero(groups[images.labels] > 1)
    for (votes,), *_ in score_images(job, [member], TrainingImages(images, positions)):
        some, done = positions[done : done + len(votes)], done + len(votes)
        given, most = votes[np.arange(len(some)), images.labels[some]], votes.max(axis=1)
        doubts += [
            (int(some[r]), int(votes[r].argmax()), float(most[r]), float(given[r]))
            for r in np.flatnonzero(most > given)
        ]
    return sorted(doubts, key=lambda doubt: (doubt[3] + 0.01) / (doubt[2] + 0.01))


def threshold_for(model: Model, similarity: float | None) -> float:
    """The least similarity of a duplicate. Tiny images are alike by chance, so they must agree more closely."""
    if similarity is not None and not 0 < similarity <= 1:
        raise InputError(f"similarity cannot be {similarity}; give a number above 0, up to 1")
    return similarity or round(1 - 0.1 * min(model.images.area / TEMPLATE_AREA, 1), 3)


def audit(
    job: Job,
    index: Searchable,
    threshold: float,
    others: Source | None = None,
) -> Audit:
    """`others`, such as a test set, are compared with the model's images, and not with each other."""
    model, stored = index.model, index.model.images
    paths, classes = stored.paths(), model.manifest.classes
    similar = partial(_similar, job, index, least=threshold - 1e-5)
    duplicates, unreadable, pictures, pictured = [], [], {}, []
    if others is not None:
        job.runner.reach(others.places())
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
    for row, twin, score in similar(TrainingImages(stored, np.arange(len(stored))))[0]:
        within.setdefault((max(row, twin), min(row, twin)), score)
    duplicates += [Duplicate(paths[row], paths[twin], score, True) for (row, twin), score in within.items()]
    pictured += [position for pair in list(within)[:_PICTURED] for position in pair]

    suspects = None
    if len(model.classes) > 1 and stored.labels.min() >= 0:
        doubts = _doubts(job, index)
        suspects = [
            Suspect(paths[at], classes[stored.labels[at]], classes[k], *votes) for at, k, *votes in doubts
        ]
        pictured += [doubt[0] for doubt in doubts[:_PICTURED]]
    pictures |= {
        (e.sample.path, True): region_of(e, classes).picture for e in entries_of(stored, stored.ids[pictured])
    }
    return Audit(
        len(stored), len(others or ()), threshold, duplicates, suspects, unreadable, pictures, model.classes
    )
