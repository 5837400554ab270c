"""Copying a model's segments into another store."""

from typing import Any, NamedTuple

from dpatch.errors import StoreError
from dpatch.model.facts import with_facts
from dpatch.model.model import Model
from dpatch.runtime.job import Job
from dpatch.runtime.scratch import Temporary
from dpatch.store.files import Store
from dpatch.store.manifest import segment_names
from dpatch.store.records import as_plain
from dpatch.store.segments import distinct_refs, faults_of


def copy_model(job: Job, model: Model, target: Store, verb: str = "save", overwrite: bool = False) -> None:
    """The current generation alone."""
    if target.url.startswith(model.store.url + "/") or target == model.store:
        raise StoreError(f"{target} lies in the model itself; choose another path")
    manifest = with_facts(Model(model.store, model.manifest.but(retired=[])))
    with job.writing(target, "model", verb, model.manifest.key, overwrite) as (_, writer):
        job.runner.reach([model.store.url])
        writer.commit(writer.copy(model.store, manifest))


def temporary_copy(job: Job, model: Model) -> tuple[Model, Temporary]:
    folder = job.temporary()
    copy_model(job, model, folder.store)
    return Model.open(folder.store.url), folder


class Packed(NamedTuple):
    """A whole model in memory, for a pickle."""

    manifest: dict[str, Any]
    files: dict[str, bytes | None]

    @staticmethod
    def of(model: Model) -> "Packed":
        manifest, store = as_plain(model.manifest.but(retired=[])), model.store
        for ref in distinct_refs(manifest):
            if faults := faults_of(store, ref):
                raise StoreError(faults[0])
        names = segment_names(manifest)
        return Packed(
            manifest, {name: store.read(name) for name in store.files() if name.split("/")[0] in names}
        )

    def unpacked(self, job: Job) -> tuple[Model, Temporary]:
        folder = job.temporary()
        with job.writing(folder.store, "model", "unpack", self.manifest["key"]) as (_, writer):
            for name, data in self.files.items():
                folder.store.write(name, data)
            writer.commit(self.manifest)
        return Model.open(folder.store.url), folder
