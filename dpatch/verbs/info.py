"""What a store holds, as plain data."""

import json
from typing import Any

from dpatch.store.files import Store
from dpatch.store.manifest import FACTS, ROOT, Manifest, image_count, read_manifest, read_root


def _own_facts(store: Store, kind: str, plain: Manifest) -> dict[str, Any]:
    if FACTS in plain:
        return json.loads(plain[FACTS])
    from dpatch.model.facts import model_facts
    from dpatch.model.model import Model
    from dpatch.model.vector_index import VectorIndex

    return VectorIndex.of(store, plain).facts() if kind == "index" else model_facts(Model.of(store, plain))


def describe(store: Store) -> dict[str, Any]:
    kind, plain = read_root(store)[0], read_manifest(store)
    facts = {
        "path": store.url,
        "kind": kind,
        "format": store.read_json(ROOT)["attributes"]["dpatch"]["format"],
    }
    facts |= {"generation": plain["generation"], "bytes": store.size()}
    if kind != "index":
        facts |= {
            "images": image_count(plain["images"], plain.get("removed", ())),
            "image_shards": len(plain["images"]),
            "classes": plain["classes"],
            "value_ranges": plain["ranges"],
            "unreadable": plain["failures"],
        }
    return facts | _own_facts(store, kind, plain) if kind in ("index", "model") else facts
