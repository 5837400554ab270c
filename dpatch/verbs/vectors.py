"""Building and changing an index of the user's own vectors. Each change is a commit, so it is all or nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpatch.ann.build import Space, build_tier, needs_retuning, tuned
from dpatch.ann.metrics import METRICS, Metric, lengths
from dpatch.ann.stored import stored_parts
from dpatch.ann.vectors import ArrayVectors, Frame, Vectors
from dpatch.data.rows import Rows, checked_ids, finite_vectors
from dpatch.errors import InputError
from dpatch.model.generations import with_retired
from dpatch.model.vector_index import IndexManifest, VectorIndex
from dpatch.runtime.arrays import fingerprint
from dpatch.runtime.job import Job
from dpatch.runtime.writer import Writer
from dpatch.settings import Settings
from dpatch.store.files import Store, digest
from dpatch.store.segments import Ref, write_segment

# The numbers of neighbours for which the recall is tuned.
KS = (1, 10)

# Under `dot`, a later vector may be this much longer than all before it, or else the index is built again.
_HEADROOM = 1.05


def _longest(values: Any) -> float:
    return float(lengths(finite_vectors(values, "vectors")).max())


def _spans(rows: Rows) -> list[slice]:
    step = max(Space(rows.dimensions).run_rows // 4, 1)
    return [slice(start, start + step) for start in range(0, len(rows.tags), step)]


def _reach(job: Job, rows: Rows) -> float:
    return max(
        job.runner.map("measure-vectors", [partial(_longest, rows.vectors[span]) for span in _spans(rows)])
    )


def _frame(rows: Rows, metric: Metric) -> Frame:
    sample = finite_vectors(rows.vectors[:: math.ceil(len(rows.tags) / 4096)], "vectors")
    return Frame.of(metric.vectors(sample)).but(metric=metric)


def _parts(rows: Rows, frame: Frame) -> list[Vectors]:
    return [ArrayVectors(rows.vectors[span], rows.tags[span], frame) for span in _spans(rows)]


def _tables(store: Store, rows: Rows) -> dict[str, list[Ref]]:
    ids = (
        [] if rows.ids is None else [write_segment(store, "ids", {"rows": rows.tags[:, 0], "ids": rows.ids})]
    )
    groups = [write_segment(store, "groups", {}, {"names": rows.new_groups})] if rows.new_groups else []
    return {"ids": ids, "groups": groups}


def build_index(
    job: Job, rows: Rows, store: Store, metric: str, settings: Settings, overwrite: bool
) -> VectorIndex:
    if metric not in METRICS:
        raise InputError(f"metric cannot be {metric!r}; give one of {', '.join(METRICS)}")
    options = settings.effective("job", "index")
    key = digest("index", rows.key, metric, options)
    with job.writing(store, "index", "build", key, overwrite) as (job, writer):
        if overwrite or not writer.manifest:
            frame = _frame(
                rows, Metric(name=metric, reach=(metric == "dot" and _HEADROOM * _reach(job, rows)) or 1.0)
            )
            tier = build_tier(job, key, _parts(rows, frame), Space(len(frame.centre)), settings, KS)
            manifest = IndexManifest(
                key=key, options=options, classes=rows.classes, frame=frame, tiers=[tier]
            )
            _commit(writer, manifest.but(next_row=tier.count, **_tables(store, rows)))
        return VectorIndex.of(store, writer.manifest)


def _commit(writer: Writer, manifest: IndexManifest) -> None:
    writer.commit(manifest.with_facts(VectorIndex(writer.store, manifest).facts()))


def _committed(writer: Writer, manifest: IndexManifest, keep_old: bool = True) -> VectorIndex:
    _commit(writer, with_retired(writer, manifest, keep_old))
    return VectorIndex.of(writer.store, writer.manifest)


def _rebuilt(
    job: Job, old: VectorIndex, key: str, frame: Frame, more: Sequence[Vectors] = ()
) -> IndexManifest:
    """With one tier, and nothing of the removed rows."""
    parts = [*stored_parts(job.runner, old.index, old.manifest.frame, into=frame), *more]
    tier = build_tier(job, key, parts, Space(len(frame.centre)), old.settings, KS)
    manifest = old.manifest.but(key=key, frame=frame, tiers=[tier], removed=None, next_row=old.next_row)
    if manifest.ids:
        return manifest.but(
            ids=[write_segment(old.store, "ids", dict(zip(("rows", "ids"), old.living(), strict=True)))]
        )
    gone = np.union1d(old.rows_in(manifest.gone), old.index.hidden)
    return manifest.but(gone=write_segment(old.store, "rows", {"rows": gone}) if len(gone) else None)


def add_vectors(job: Job, store: Store, vectors: Any, ids: Any, labels: Any, groups: Any) -> VectorIndex:
    with job.writing(store, "index", "add") as (job, writer):
        old = VectorIndex.of(store, writer.manifest)
        before = old.manifest
        for name, given, has in (
            ("ids", ids, before.ids),
            ("labels", labels, before.classes),
            ("groups", groups, before.groups),
        ):
            if (given is None) == bool(has):
                raise InputError(
                    f"the index was built {'with' if has else 'without'} {name}; add its vectors likewise"
                )
        rows = Rows.of(
            vectors, ids, labels, groups, old.next_row, before.classes or (), old.group_names or ()
        )
        if rows.dimensions != old.dimensions:
            raise InputError(
                f"the vectors have {rows.dimensions} dimensions and the index {old.dimensions}; make them match"
            )
        change = (
            digest("add", rows.content, fingerprint(rows.tags[:, 1 : 3 if before.groups else 2]))
            if before.ids
            else ""
        )
        if change and change == before.change:
            writer.clear_up()
            return old
        if rows.ids is not None and len(taken := np.intersect1d(rows.ids, old.living()[1])):
            raise InputError(f"the index holds the id {taken[0]} already; remove it first")

        key, frame = digest("add", before.key, rows.key), before.frame
        if frame.metric.extra and (reach := _reach(job, rows)) > frame.metric.reach:
            frame = _frame(rows, frame.metric.but(reach=2 * reach))
            grown = _rebuilt(job, old, key, frame, _parts(rows, frame))
        else:
            tier = build_tier(job, key, _parts(rows, frame), Space(len(frame.centre)), old.settings, KS)
            grown = before.but(key=key, tiers=[*before.tiers, tier])
        tables = {name: [*getattr(grown, name), *refs] for name, refs in _tables(store, rows).items()}
        return _committed(
            writer,
            grown.but(classes=rows.classes, next_row=old.next_row + len(rows.tags), change=change, **tables),
        )


def remove_vectors(job: Job, store: Store, ids: Any) -> VectorIndex:
    wanted = np.unique(checked_ids(np.atleast_1d(ids)))
    with job.writing(store, "index", "remove") as (job, writer):
        old, change = VectorIndex.of(store, writer.manifest), digest("remove", wanted.tolist())
        if not len(wanted) or change == old.manifest.change:
            writer.clear_up()
            return old
        rows, held = old.living()
        if len(unknown := np.setdiff1d(wanted, held)):
            raise InputError(f"the index holds no id {unknown[0]}; nothing was removed")
        if len(wanted) == len(held):
            raise InputError("no vector would be left; add others first, or delete the index")
        hidden, tiers = np.union1d(old.index.hidden, rows[np.isin(held, wanted)]), list(old.manifest.tiers)
        if needs_retuning(len(old.index.hidden), len(hidden), len(old) + len(old.index.hidden)):
            asking = stored_parts(job.runner, replace(old.index, hidden=hidden), old.manifest.frame)
            views = [replace(old.index, tiers=[tier], hidden=hidden) for tier in tiers]
            tiers = [
                tuned(job, view, asking, old.settings, KS) if view.tiers[0].router else view.tiers[0]
                for view in views
            ]
        removed = write_segment(store, "rows", {"rows": hidden})
        return _committed(
            writer,
            old.manifest.but(
                key=digest(old.manifest.key, change), tiers=tiers, removed=removed, change=change
            ),
        )


def compact_vectors(job: Job, store: Store) -> VectorIndex:
    with job.writing(store, "index", "compact") as (job, writer):
        old = VectorIndex.of(store, writer.manifest)
        manifest = old.manifest
        if len(manifest.tiers) > 1 or manifest.removed:
            manifest = _rebuilt(job, old, digest("compact", manifest.key), manifest.frame)
        return _committed(writer, manifest, keep_old=False)
