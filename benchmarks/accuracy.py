"""The preset `auto` on every set, what it costs, and what each ingredient adds.

python benchmarks/accuracy.py DATA [SET ...] [rare] [koelsch] [cost] [ingredients]
"""

import sys
from dataclasses import replace
from pathlib import Path

import dask
import numpy as np
from common import CALTECH_TASKS, fashion, machine, markdown, split_of, timed

from dpatch import PatchClassifier
from dpatch.data.folds import even_sample
from dpatch.data.sources import open_source
from dpatch.model.calibration import Trainee
from dpatch.model.training import Training
from dpatch.runtime.session import session
from dpatch.settings import Settings

SETS = (*CALTECH_TASKS, "orl", "coil-occluded", "bloodcells", "mednist", "usps", "fashion")

# What is taken away from each of the two recipes.
WITHOUT = {
    "histograms": {
        "nothing": {},
        "patch normalisation": {"normalise": False},
        "whitening": {"whiten": False},
        "several scales": {"scales": ()},
        "soft assignment": {"assignment": "hard"},
        "spatial pooling": {"pooling": (1,)},
        "square roots": {"square_root": False},
    },
    "voting": {"nothing": {}, "patch normalisation": {"normalise": False}, "position": {"position": 0.0}},
}


def load(data, name):
    """The arguments of `fit`, and those of `evaluate`."""
    return (
        (fashion("train"), fashion("t10k"))
        if name == "fashion"
        else [(path,) for path in split_of(data, name)]
    )


def measure(data, name, cost):
    train, test = load(data, name)
    classifier, seconds = timed(PatchClassifier().fit, *train)
    with dask.config.set(num_workers=1 if name in CALTECH_TASKS else None):
        evaluation, predicting = timed(classifier.evaluate, *test)
    summary = evaluation.summary()
    print(
        f"{name}: error {summary['error_rate']:.2%}, "
        f"calibration error {summary['calibration_error']:.3f}, fit {seconds:.0f} s"
    )
    if name in CALTECH_TASKS:
        print(f"  {summary['images'] / predicting:.0f} images per second on one core")
    if cost:
        print(
            f"  the chosen recipe alone: {timed(PatchClassifier(**classifier.settings_.stored()).fit, *train)[1]:.0f} s"
        )
    print(*(f"  {line}" for line in classifier.info()["choice"]), sep="\n", flush=True)


def rare_classes(data):
    """USPS with the digits 3, 5 and 8 cut to a twentieth."""
    train, test = split_of(data, "usps")
    paths = [
        path
        for folder in sorted(train.iterdir())
        for path in sorted(folder.iterdir())[:: 20 if folder.name in "358" else 1]
    ]
    summary = PatchClassifier().fit(paths, [path.parent.name for path in paths]).evaluate(test).summary()
    errors = {
        name: f"{own['errors'] / own['images']:.1%}"
        for name, own in summary["classes"].items()
        if name in "358"
    }
    print(
        f"rare classes: balanced error {summary['balanced_error_rate']:.1%}; errors of the rare ones {errors}",
        flush=True,
    )


def koelsch(data):
    """The paper's preset, and how often the approximate index gives the label of the exact one."""
    for name, distance in (("orl", "euclidean"), ("usps", "euclidean"), ("usps", "tangent")):
        train, test = split_of(data, name)
        classifier = PatchClassifier("koelsch2004", distance=distance).fit(train)
        evaluation = classifier.evaluate(test)
        print(f"koelsch2004, {name}, {distance}: error {evaluation.summary()['error_rate']:.2%}", flush=True)
    width = classifier.info()["members"][0]["kernel_width"]
    exact = PatchClassifier("koelsch2004", index="exact", kernel_width=width).fit(train).predict(test)
    print(
        f"  the same label as exact search: {(exact == evaluation.predictions.predicted).mean():.2%}",
        flush=True,
    )


def ingredients(data):
    """Errors on held-out training images, with one ingredient taken away at a time."""
    columns = {
        ("histograms", "caltech"): 400,
        ("histograms", "fashion"): 3000,
        ("voting", "coil-occluded"): 360,
    }
    rows = {}
    for (family, name), count in columns.items():
        source = open_source(*load(data, name)[0])
        chosen = even_sample(np.unique(source.labels, return_inverse=True)[1], count, 0)
        images = (
            fashion("train")[0][chosen] if name == "fashion" else [Path(source.paths[row]) for row in chosen]
        )
        training = Training.of(open_source(images, [source.labels[row] for row in chosen]), {"index": "scan"})
        with session(Settings()) as job, job.scratch() as folder:
            job, recipe = job.within(folder), training.recipes[family]
            stored = training.ingest(job, recipe).collection
            for ingredient, changes in WITHOUT[family].items():
                trainee = Trainee(job, stored, len(training.classes), replace(recipe, **changes))
                change = "disturbed" if family == "voting" else 0
                error = trainee.held_out(trainee.patches.folds.positions, change).error()
                rows.setdefault(ingredient, {})[family, name] = f"{100 * error:.1f}"
    head = ("Without", *(f"{family}, {name}" for family, name in columns))
    print(
        markdown(
            head,
            [(ingredient, *(own.get(column, "") for column in columns)) for ingredient, own in rows.items()],
        )
    )


if __name__ == "__main__":
    print(machine())
    wanted = sys.argv[2:] or [*SETS, "rare", "koelsch", "cost", "ingredients"]
    for part in wanted:
        if part in SETS:
            measure(sys.argv[1], part, "cost" in wanted)
        elif part != "cost":
            {"rare": rare_classes, "koelsch": koelsch, "ingredients": ingredients}[part](sys.argv[1])
