"""Auditing a collection with its patch index: near-duplicates, and labels that the patches contradict."""

from dataclasses import replace

import numpy as np

from dpatch.data.batches import TrainingImages
from dpatch.data.channels import with_chosen_channels
from dpatch.data.folds import Folds
from dpatch.data.regions import entries_of, region_of
from dpatch.data.sources import Source
from dpatch.errors import InputError
from dpatch.features.alignment import TEMPLATE_AREA
from dpatch.heads.scoring import score as score_images
from dpatch.model.model import Model
from dpatch.model.searchable import Searchable
from dpatch.results import Audit, Suspect
from dpatch.results.thumbnails import Thumbnails, thumbnail_of
from dpatch.runtime.job import Job
from dpatch.verbs.copy_groups import Copies, Node
from dpatch.verbs.twins import twins_of

# Of a duplicate. Two shots of one scene, or two things of one make, mostly stay below it.
_LEAST_SIMILARITY = 0.935

# Suspects that come with pictures.
_PICTURED = 12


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
    if model.settings.tile:
        raise InputError(
            f"audit compares whole images, and {model.store} holds tiles; index the images with --tile 0"
        )
    if similarity is not None and not 0 < similarity <= 1:
        raise InputError(f"similarity cannot be {similarity}; give a number above 0, up to 1")
    return similarity or round(max(1 - 0.1 * model.images.area / TEMPLATE_AREA, _LEAST_SIMILARITY), 3)


def audit(
    job: Job,
    index: Searchable,
    threshold: float,
    others: Source | None = None,
) -> Audit:
    """`others`, such as a test set, are compared with the model's images, and not with each other."""
    model, stored = index.model, index.model.images
    paths, classes = stored.paths(), model.manifest.classes
    least, unreadable = threshold - 1e-5, []
    copies = Copies(least)
    if others is not None:
        others = with_chosen_channels(others, model.tiling.channels)
        job.runner.reach(others.places())
    for source in [None] if others is None else [others, None]:
        names = paths if source is None else source.paths
        for row, twins in enumerate(twins_of(job, index, least, source)):
            if isinstance(twins, str):
                unreadable.append((names[row], twins))
                continue
            for twin in twins:
                at = int(stored.ids.searchsorted(twin.id))
                copies.link(Node(source is None, names[row], row), Node(True, paths[at], at), twin)
    unreadable += [] if others is None else others.failures
    shared, groups = copies.drop_repeated_files(), copies.groups()
    pictures = {(node.path, node.held): look.thumbnail for node, look in copies.looks.items()}

    suspects = None
    if len(model.classes) > 1 and stored.labels.min() >= 0:
        doubts = _doubts(job, index)
        suspects = [
            Suspect(paths[at], classes[stored.labels[at]], classes[k], *votes) for at, k, *votes in doubts
        ]
        for entry in entries_of(stored, stored.ids[[doubt[0] for doubt in doubts[:_PICTURED]]]):
            pictures[entry.sample.path, True] = thumbnail_of(region_of(entry, classes).picture)
    return Audit(
        len(stored),
        len(others or ()),
        threshold,
        groups,
        suspects,
        unreadable,
        Thumbnails(pictures),
        model.classes,
        shared,
    )
