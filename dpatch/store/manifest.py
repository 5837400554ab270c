"""The root of a store: its format, and the manifest that picks the segments of the current generation."""

import json
import os
from typing import Any

from dpatch.errors import StoreError
from dpatch.store.files import Store, as_json
from dpatch.store.format1 import migrated
from dpatch.store.segments import NAME, checksum, group_metadata, refs_in

FORMAT = 2
ROOT = "zarr.json"

# Folders that exist only while a job is unfinished.
WORK, JOBS, LOCK = "work", "jobs", "lock"

Manifest = dict[str, Any]


def _root_metadata(kind: str, manifest: Manifest | None, format: int = FORMAT) -> bytes:
    content = {"format": format, "kind": kind, "manifest": manifest}
    return group_metadata({"dpatch": content | {"checksum": checksum(as_json(content))}})


def is_store(store: Store) -> bool:
    """Whether dpatch wrote this folder, even if it is damaged or unfinished."""
    return b'"dpatch"' in (store.read(ROOT) or b"") or any(map(NAME.fullmatch, store.names()))


def read_root(store: Store) -> tuple[str, Manifest | None]:
    """The kind of store, and its manifest unless it is unfinished."""
    data = store.read(ROOT)
    try:
        content = json.loads(data or b"")["attributes"]["dpatch"]
        if content["format"] > FORMAT:
            raise StoreError(
                f"{store} has format {content['format']}, and this dpatch reads up to {FORMAT}; upgrade dpatch"
            )
        kind, manifest = content["kind"], content["manifest"]
        if data == _root_metadata(kind, manifest, content["format"]):
            return kind, migrated(kind, manifest) if manifest and content["format"] < FORMAT else manifest
    except (ValueError, KeyError, TypeError):
        pass
    if is_store(store):
        how = "missing" if data is None else "damaged"
        raise StoreError(
            f"{store.path(ROOT)} is {how}; restore it from a copy, or fit again with --overwrite"
        )
    if store.exists():
        raise StoreError(f"{store} is not a dpatch model or store; give a folder that fit or ingest wrote")
    raise StoreError(f"{store} does not exist; check the path")


def read_manifest(store: Store, kind: str | None = None) -> Manifest:
    found, manifest = read_root(store)
    if kind not in (None, found):
        raise StoreError(f"{store} is a store of the kind {found!r}; give one of the kind {kind!r}")
    if manifest is None:
        raise StoreError(f"{store} is unfinished; see `dpatch status`, or run its command again to resume")
    return manifest


def refuse_foreign(store: Store) -> None:
    """Never write into a file, or into a folder that holds somebody's files."""
    if store.is_local and os.path.isfile(store.url):
        raise StoreError(f"{store} is a file; choose another path")
    if not is_store(store) and any(name != LOCK and not name.endswith(".draft") for name in store.names()):
        raise StoreError(f"{store} holds files and is not a dpatch store; choose a new or empty folder")


def begin(store: Store, kind: str) -> None:
    """Mark a new folder as an unfinished store."""
    store.replace(ROOT, _root_metadata(kind, None))


def commit(store: Store, kind: str, manifest: Manifest, known: Manifest | None = None) -> None:
    """Make `manifest` the current generation, in one step. The segments in `known` are on disk already."""
    new = segment_names(manifest) - segment_names(known)
    if lost := new.difference(store.names()):
        raise StoreError(
            f"{store.path(min(lost))} was written but is not there; "
            "check that all workers share this storage, and run again"
        )
    store.flush(new)
    store.replace(ROOT, _root_metadata(kind, manifest), durable=True)


def segment_names(record: Any) -> set[str]:
    return {ref["segment"] for ref in refs_in(record)}


def sweep(store: Store, manifest: Manifest | None) -> None:
    """Delete the work of jobs, and every segment that `manifest` does not name."""
    kept = segment_names(manifest)
    for name in store.names():
        if (NAME.fullmatch(name) and name not in kept) or (name.startswith(ROOT) and name.endswith(".draft")):
            store.delete(name)
    store.delete(WORK)  # Last, since it is the sign that there is something to sweep.
