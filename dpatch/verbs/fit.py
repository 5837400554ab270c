"""Training a model."""

from dpatch.model import auto
from dpatch.model.facts import with_facts
from dpatch.model.model import Model
from dpatch.model.training import Training
from dpatch.runtime.job import Job
from dpatch.runtime.jobs import claim
from dpatch.store.files import Store
from dpatch.store.manifest import WORK


def is_done(training: Training, store: Store, overwrite: bool) -> bool:
    """Whether the store holds this very model. Raises if it holds something that must stay."""
    current = claim(store, "model", training.key, overwrite)
    return not overwrite and current is not None and WORK not in store.names()


def fit(job: Job, training: Training, store: Store, overwrite: bool = False) -> Model:
    """Resumes unfinished work with the same images and settings, and does nothing if it is finished."""
    if is_done(training, store, overwrite):
        return Model.open(store.url)
    with job.writing(store, "model", "fit", training.key, overwrite) as (job, writer):
        if overwrite or writer.manifest is None:
            settings, choice = auto.choose(job, training)
            planned = training.plan(settings)
            job.runner.note(planned.describe(job.runner))
            planned.refuse_if_too_large(store, job.runner)
            writer.commit(with_facts(Model(store, training.train(job, settings).manifest.but(choice=choice))))
    return Model.open(store.url)
