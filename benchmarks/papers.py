"""Reproduce the tables of both papers, and write docs/papers.md with its plot.

python benchmarks/papers.py DATA
"""

import argparse
from dataclasses import replace
from functools import partial

import matplotlib.figure
import numpy as np
from common import CALTECH_TASKS, DOCS, markdown, split_of

from dpatch.data.given import open_source
from dpatch.model.training import Training
from dpatch.runtime.session import session
from dpatch.settings import TANGENTS, Settings
from dpatch.verbs.compare import WHOLE_IMAGE, compare, methods

VOTING, KERNEL = "direct voting", "kernel density"
TANGENT_VOTING, TANGENT_KERNEL = "tangent distance, direct voting", "tangent distance, kernel density"
TWO_BINS = "two-bin normalisation, direct voting"

# For each of our sets: the paper's, its protocol, and the errors in % that Kölsch et al. give.
KOELSCH = {
    "mednist": (
        "IRMA",
        {"size": 32},
        {
            WHOLE_IMAGE: 15.8,
            VOTING: 10.3,
            KERNEL: 9.7,
            "multi-scale, direct voting": 10.0,
            "multi-scale, kernel density": 9.4,
            "DCT, direct voting": 11.0,
            "Sobel, direct voting": 8.9,
            "Sobel, tangent distance, direct voting": 7.8,
            TANGENT_VOTING: 7.7,
            TANGENT_KERNEL: 7.4,
            TWO_BINS: 10.3,
        },
    ),
    "coil-occluded": ("Erlangen", {}, {VOTING: 1.2, KERNEL: 0.6}),
    "bloodcells": (
        "Bloodcells",
        {"size": 32, "tangents": TANGENTS},
        {WHOLE_IMAGE: 24.4, VOTING: 17.7, KERNEL: 17.2, TANGENT_VOTING: 13.5, TWO_BINS: 17.7},
    ),
}

# The errors in % that Deselaers et al. give for airplanes, faces and motorbikes.
SEARCH, NEAREST, BAYES, GAUSSIAN, LOGLINEAR = (
    "patch search, direct voting",
    "nearest neighbour",
    "naive Bayes",
    "Gaussian",
    "log-linear",
)
SERIES = {
    "Height 225, 11×11, 4,096 clusters": (
        {},
        {
            NEAREST: (11.6, 19.9, 14.5),
            BAYES: (5.6, 11.3, 7.5),
            GAUSSIAN: (37.4, 48.2, 49.9),
            LOGLINEAR: (2.6, 5.8, 1.5),
        },
    ),
    "Height 225, 11×11, 512 clusters": (
        {"clusters": 512},
        {
            SEARCH: (4.8, 8.5, 21.5),
            NEAREST: (9.4, 18.7, 5.5),
            BAYES: (8.5, 17.1, 9.9),
            GAUSSIAN: (5.8, 17.5, 7.6),
            LOGLINEAR: (3.8, 7.1, 2.5),
        },
    ),
    "Sizes as given, 61×61, 512 clusters": (
        {"clusters": 512, "height": 0, "patch_size": 61},
        {
            SEARCH: (7.8, 18.4, 15.8),
            NEAREST: (6.1, 6.2, 9.6),
            BAYES: (4.6, 5.8, 6.9),
            GAUSSIAN: (15.4, 30.0, 19.0),
            LOGLINEAR: (1.4, 1.8, 2.4),
        },
    ),
}
LARGE, SMALL, UNSCALED = SERIES
PATCH_SIZES = (7, 11, 21, 31, 45)

PAGE = """# The papers' tables

`python benchmarks/papers.py DATA` writes this page; [benchmarks.md](benchmarks.md) describes the data.
Figures are test errors in %, from one run with the index `scan`. The papers' are in brackets.

## Kölsch, Keysers, Ney and Paredes (ICPR 2004)

None of the paper's sets is public, so only the order of the methods can be compared. mednist has 60
training images where IRMA has 1,617. coil-occluded has 20 objects where Erlangen has 5, was relit and
covered by a script, and is used at 64 pixels, not 128. bloodcells has 1,800 cells, split by smear,
where the paper has 5,062. As in the paper, mednist and bloodcells are shrunk to 32 pixels, and
bloodcells has the tangent for line thickness. The paper also normalises their histograms, in a way that
it does not define. Our reading of that harms both sets, so only the last row has it.

{koelsch}

## Deselaers, Keysers and Ney (CVPR 2005)

Each task has 450 training and 450 test images, so one image is 0.22%. The paper's split differs, and
trains on 800 images for airplanes and motorbikes. Our images were already shrunk to a height of at
most 225, so the series without scaling only approximates the paper's Table 1. Its radiographs are not public.

{deselaers}

The paper's most discriminative patches show eyes and wheels. Ours lie mostly on the image's border,
where the periodic wavelet pyramid finds salient points and the zero padding shows how a photograph was
framed. These figures owe much to that: with salient points kept 15 pixels from the border, as in the
authors' program, the errors for faces and motorbikes about doubled.

![Error of the log-linear model against patch size](pictures/patch-size.png)

## Which findings held

A difference of under one point is within the noise of these test sets, and counts as a tie.

{findings}
"""


def errors(job, data, name, options, recipes):
    """Error in % by method. `recipes` picks or changes the preset's methods."""
    train, test = (open_source(path, need_labels=True) for path in split_of(data, name))
    training = Training.of(train, {"index": "scan"} | options)
    found = {}
    for row in compare(job, training, test, recipes(methods(training))):
        found[row.method] = 100 * row.evaluation.summary()["error_rate"]
        print(name, row.method, f"{found[row.method]:.1f}% in {row.seconds:.0f} s", flush=True)
    return found


def koelsch_recipes(rows, preset):
    preset = preset | {TWO_BINS: replace(preset[VOTING], two_bin=True)}
    return {row: preset[row] for row in rows}


def caltech_recipes(preset):
    recipes = {
        (series, method): replace(preset[method], **changes)
        for series, (changes, published) in SERIES.items()
        for method in published
    }
    return recipes | {size: replace(preset[LOGLINEAR], clusters=512, patch_size=size) for size in PATCH_SIZES}


def plot(caltech):
    figure = matplotlib.figure.Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for task, colour, marker in zip(CALTECH_TASKS, ("#0072B2", "#D55E00", "#009E73"), "os^", strict=True):
        axes.plot(
            PATCH_SIZES,
            [caltech[task][size] for size in PATCH_SIZES],
            marker=marker,
            color=colour,
            label=task,
        )
    axes.set(xlabel="Patch size in pixels", ylabel="Test error in %", xticks=PATCH_SIZES, ylim=(0, None))
    axes.set_title("Log-linear model, height 225, 512 clusters")
    axes.legend()
    figure.savefig(DOCS / "pictures/patch-size.png", dpi=110)


def findings(voting, caltech):
    def mean(key):
        return np.mean([caltech[task][key] for task in CALTECH_TASKS])

    claims = [
        (f"Kernel densities beat direct voting on {name}", own[KERNEL], own[VOTING])
        for name, own in voting.items()
    ]
    for name in ("mednist", "bloodcells"):
        claims.append(
            (f"Patches beat the whole image on {name}", voting[name][VOTING], voting[name][WHOLE_IMAGE])
        )
        claims.append(
            (f"Tangent distance helps on {name}", voting[name][TANGENT_VOTING], voting[name][VOTING])
        )
    own = voting["mednist"]
    claims += [
        ("Several scales help on mednist", own["multi-scale, kernel density"], own[KERNEL]),
        ("Sobel patches help on mednist", own["Sobel, direct voting"], own[VOTING]),
        ("PCA beats the DCT on mednist", own[VOTING], own["DCT, direct voting"]),
    ]
    for series, (_, published) in SERIES.items():
        rival = min(mean((series, method)) for method in published if method != LOGLINEAR)
        claims.append((f"Log-linear is best on average ({series})", mean((series, LOGLINEAR)), rival))
    claims += [
        ("Log-linear gains from 4,096 clusters", mean((LARGE, LOGLINEAR)), mean((SMALL, LOGLINEAR))),
        ("The Gaussian suffers from 4,096 clusters", mean((SMALL, GAUSSIAN)), mean((LARGE, GAUSSIAN))),
        (
            "At one height, 11×11 beats larger patches",
            mean(11),
            min(mean(size) for size in PATCH_SIZES if size > 11),
        ),
    ]
    rows = [
        (
            claim,
            f"{ours:.1f} against {rival:.1f}",
            "a tie" if abs(ours - rival) < 1 else "yes" if ours < rival else "**no**",
        )
        for claim, ours, rival in claims
    ]
    return markdown(("The paper finds", "Here", "Held"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = parser.parse_args().data
    with session(Settings()) as job:
        voting = {
            name: errors(
                job,
                data,
                name,
                {"preset": "koelsch2004"} | options,
                partial(koelsch_recipes, rows),
            )
            for name, (_, options, rows) in KOELSCH.items()
        }
        caltech = {
            task: errors(job, data, task, {"preset": "deselaers2005"}, caltech_recipes)
            for task in CALTECH_TASKS
        }
    koelsch = markdown(
        ("Method", *(f"{name} ({theirs})" for name, (theirs, _, _) in KOELSCH.items())),
        [
            (
                method,
                *(
                    f"{voting[name][method]:.1f} ({rows[method]})" if method in rows else ""
                    for name, (_, _, rows) in KOELSCH.items()
                ),
            )
            for method in KOELSCH["mednist"][2]
        ],
    )
    deselaers = "\n\n".join(
        markdown(
            (series, *CALTECH_TASKS),
            [
                (
                    method,
                    *(
                        f"{caltech[task][series, method]:.1f} ({their})"
                        for task, their in zip(CALTECH_TASKS, theirs, strict=True)
                    ),
                )
                for method, theirs in published.items()
            ],
        )
        for series, (_, published) in SERIES.items()
    )
    (DOCS / "pictures").mkdir(exist_ok=True)
    plot(caltech)
    (DOCS / "papers.md").write_text(
        PAGE.format(koelsch=koelsch, deselaers=deselaers, findings=findings(voting, caltech))
    )


if __name__ == "__main__":
    main()
