"""Checking a store."""

from functools import partial

from dpatch.runtime.job import Job
from dpatch.store.files import Store
from dpatch.store.manifest import read_manifest
from dpatch.store.segments import distinct_refs, faults_of


def verify(job: Job, store: Store) -> list[str]:
    """Read every file of a store, and say what is wrong with any."""
    tasks = [partial(faults_of, store, ref) for ref in distinct_refs(read_manifest(store))]
    job.runner.reach([store.url])
    return [fault for faults in job.runner.map("verify-segments", tasks) for fault in faults]
