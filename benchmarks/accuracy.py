"""The preset `auto` on every set, with and without a network, and what each ingredient adds.

python benchmarks/accuracy.py DATA [SET ...] [network] [rare] [koelsch] [ingredients]
"""

import sys
import time
from dataclasses import replace

import numpy as np
from common import CALTECH_TASKS, fashion, machine, markdown, split_of

from dpatch import PatchClassifier
from dpatch.data.given import open_source
from dpatch.model.calibration import Trainee
from dpatch.model.training import Training
from dpatch.runtime.session import session
from dpatch.settings import Settings

SETS = (
    "bloodcells",
    "coil-occluded",
    "plankton",
    "kth-tips",
    "rsscn7",
    "flowers17",
    *CALTECH_TASKS,
    "orl",
    "mednist",
    "usps",
    "fashion",
)

# What is taken away from the recipe of Fisher vectors, and the sets with their views.
WITHOUT = {
    "nothing": {},
    "views": {"views": "none", "stride": 2},
    "appearance": {"appearance": False, "colour": False},
    "position": {"position": 0.0},
    "several scales": {"scales": ()},
    "squeeze": {"squeeze": 0.0, "prior_variance": 1000.0},
}
VIEWS = {"plankton": "rotate", "rsscn7": "rotate", "flowers17": "mirror"}


def load(data, name):
    """The arguments of `fit`, and those of `evaluate`."""
    return (
        (fashion("train"), fashion("t10k"))
        if name == "fashion"
        else [(path,) for path in split_of(data, name)]
    )


def measure(data, name, network):
    (train, test), started = load(data, name), time.process_time()
    classifier = PatchClassifier(network=network).fit(*train)
    fitted = time.process_time()
    summary = classifier.evaluate(*test).summary()
    print(
        f"{name}: error {summary['error_rate']:.2%}, calibration error {summary['calibration_error']:.3f}, "
        f"fit {fitted - started:.0f} CPU-seconds, "
        f"{summary['images'] / (time.process_time() - fitted):.0f} images a CPU-second"
    )
    print(*(f"  {line}" for line in classifier.info()["choice"]), sep="\n", flush=True)


def rare_classes(data):
    """Two USPS digits, of which one has two or three training images. Means of five draws."""
    train, test = split_of(data, "usps")
    for common, rare, many, few in (("7", "9", 400, 2), ("4", "9", 600, 3)):
        tests = [sorted((test / digit).iterdir()) for digit in (common, rare)]
        for count in (few, many):
            figures = []
            for rng in map(np.random.default_rng, range(5)):
                first, second = (
                    rng.permutation(sorted((train / digit).iterdir())) for digit in (common, rare)
                )
                classifier = PatchClassifier().fit([*first[:count], *second[:few]], [0] * count + [1] * few)
                right = np.concatenate(
                    [classifier.predict_proba(paths)[:, k] for k, paths in enumerate(tests)]
                )
                recalls = [some.mean() for some in np.split(right > 0.5, [len(tests[0])])]
                figures.append([*recalls, 1 - right[right < 0.5].mean()])
            recall, rare_recall, confidence = np.nanmean(figures, axis=0)
            print(
                f"{common} and {rare} at {count}:{few}: recalls {recall:.2f} and {rare_recall:.2f}, "
                f"confidence when wrong {confidence:.2f}",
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
    rows = {ingredient: [] for ingredient in WITHOUT}
    for name, views in VIEWS.items():
        training = Training.of(open_source(*load(data, name)[0]), {"rule": "fisher", "views": views})
        with session(Settings()) as job, job.scratch() as folder:
            job = job.within(folder)
            stored = training.ingest(job, training.first).collection
            for ingredient, changes in WITHOUT.items():
                trainee = Trainee(job, stored, len(training.classes), replace(training.first, **changes))
                rows[ingredient].append(
                    f"{100 * trainee.held_out(trainee.patches.folds.positions).error():.1f}"
                )
    print(markdown(("Without", *VIEWS), [(ingredient, *errors) for ingredient, errors in rows.items()]))


if __name__ == "__main__":
    print(machine())
    network = "dinov2-small" if "network" in sys.argv[2:] else None
    others = {"rare": rare_classes, "koelsch": koelsch, "ingredients": ingredients}
    for part in [word for word in sys.argv[2:] if word != "network"] or [*SETS, *([] if network else others)]:
        if part in SETS:
            measure(sys.argv[1], part, network)
        else:
            others[part](sys.argv[1])
