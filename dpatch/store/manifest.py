"""The root of a store: its format, and the manifest that picks the segments of the current generation.

Any request of a writer may land long after that writer has lost its lock. Three rules make this harmless:

1. The root is only swapped for the very version that the writer read, and no version ever comes again.
2. A writer deletes only segments that it listed before it began a new *epoch* by such a swap.
3. A manifest names only segments of the manifest before it, and segments written in that one's epoch.

So a segment that anybody has set out to delete is in no later manifest.
"""

import json
import os
import secrets
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any

from dpatch.errors import StoreError
from dpatch.store.backend import Version
from dpatch.store.files import Store, as_json
from dpatch.store.format1 import migrated
from dpatch.store.segments import NAME, checksum, group_metadata, refs_in

FORMAT = 2
ROOT = "zarr.json"

# These exist only while a job is unfinished.
WORK, JOBS, LOCK, LEASE = "work", "jobs", "lock", "lease"

# In a manifest: what `info` says of it, as JSON text, which keeps its order.
FACTS = "facts"

# A writer that never heard whether its commit landed looks for its epoch among this many.
_EPOCHS_KEPT = 16

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Root:
    """As a writer read or wrote it."""

    version: Version
    kind: str | None = None  # None if the root is missing or damaged
    manifest: Manifest | None = None
    epochs: tuple[str, ...] = ()  # the newest first

    @property
    def epoch(self) -> str:
        return self.epochs[0] if self.epochs else checksum(self.version.data or b"")


def _sealed(content: dict[str, Any]) -> bytes:
    return group_metadata({"dpatch": content | {"checksum": checksum(as_json(content))}})


def is_store(store: Store) -> bool:
    """Whether dpatch wrote this folder, even if it is damaged or unfinished."""
    return b'"dpatch"' in (store.read(ROOT) or b"") or any(map(NAME.fullmatch, store.names()))


def parse_root(store: Store, version: Version) -> Root:
    try:
        content = json.loads(version.data or b"")["attributes"]["dpatch"]
        if content["format"] > FORMAT:
            raise StoreError(
                f"{store} has format {content['format']}, and this dpatch reads up to {FORMAT}; upgrade dpatch"
            )
        del content["checksum"]
        kind, manifest = content["kind"], content["manifest"]
        if version.data == _sealed(content):
            manifest = migrated(kind, manifest) if manifest and content["format"] < FORMAT else manifest
            return Root(version, kind, manifest, tuple(content.get("epochs", ())))
    except (ValueError, KeyError, TypeError):
        pass
    if is_store(store):
        how = "missing" if version.data is None else "damaged"
        raise StoreError(
            f"{store.path(ROOT)} is {how}; restore it from a copy, or fit again with --overwrite"
        )
    if store.exists():
        raise StoreError(f"{store} is not a dpatch model or store; give a folder that fit or ingest wrote")
    raise StoreError(f"{store} does not exist; check the path")


def read_root(store: Store) -> tuple[str, Manifest | None]:
    """The kind of store, and its manifest unless it is unfinished."""
    root = parse_root(store, Version(store.read(ROOT)))
    assert root.kind is not None
    return root.kind, root.manifest


def read_manifest(store: Store, kind: str | None = None) -> Manifest:
    return finished(store, parse_root(store, Version(store.read(ROOT))), kind)


def finished(store: Store, root: Root, kind: str | None) -> Manifest:
    if kind not in (None, root.kind):
        raise StoreError(f"{store} is a store of the kind {root.kind!r}; give one of the kind {kind!r}")
    if root.manifest is None:
        raise StoreError(f"{store} is unfinished; see `dpatch status`, or run its command again to resume")
    return root.manifest


def refuse_foreign(store: Store) -> None:
    """Never write into a file, or into a folder that holds somebody's files."""
    if store.is_local and os.path.isfile(store.url):
        raise StoreError(f"{store} is a file; choose another path")
    if is_store(store):
        return
    if any(name not in (LOCK, LEASE) and not name.endswith(".draft") for name in store.names()):
        raise StoreError(f"{store} holds files and is not a dpatch store; choose a new or empty folder")


def _swap(store: Store, root: Root) -> Root | None:
    content = {
        "format": FORMAT,
        "kind": root.kind,
        "manifest": root.manifest,
        "epochs": root.epochs,
        "nonce": secrets.token_hex(8),
    }
    version = store.swap(ROOT, root.version, _sealed(content), durable=True)
    return replace(root, version=version) if version else None


def begin(store: Store, root: Root, kind: str) -> Root | None:
    """Mark a new folder as an unfinished store. None if the root has changed."""
    return _swap(store, Root(root.version, kind, None, (secrets.token_hex(8),)))


def fence(store: Store, root: Root) -> Root | None:
    """Make every commit fail that is still on its way, but keep its work. None if the root has changed."""
    return _swap(store, replace(root, epochs=root.epochs or (root.epoch,)))


def commit(store: Store, root: Root, kind: str, manifest: Manifest | None) -> Root | None:
    """Make `manifest` the current generation and begin an epoch, in one step. None if the root has changed."""
    new = Root(root.version, kind, manifest, (secrets.token_hex(8), *root.epochs)[:_EPOCHS_KEPT])
    if committed := _swap(store, new):
        return committed
    # A first attempt may have landed, and another writer may have gone on from it.
    version = store.version(ROOT)
    return new if version.data and new.epoch in parse_root(store, version).epochs else None


def image_count(shards: Iterable[Mapping[str, Any]], removed: Sized) -> int:
    return sum(shard["count"] for shard in shards) - len(removed)


def segment_names(record: Any) -> set[str]:
    return {ref["segment"] for ref in refs_in(record)}
