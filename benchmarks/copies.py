"""How many planted copies `audit` finds, by kind: the figures of docs/explain.md.

python benchmarks/copies.py IMAGES OUT [--each 20] [--seed 0]
"""

import argparse
import json
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from common import markdown
from PIL import Image, ImageOps

import dpatch


def resized(image, rng):
    factor = 2 ** rng.uniform(-1.3, 1)
    return image.resize((round(image.width * factor), round(image.height * factor)))


def cropped(share, image, rng):
    width, height = round(share * image.width), round(share * image.height)
    x, y = rng.integers(image.width - width + 1), rng.integers(image.height - height + 1)
    return image.crop((x, y, x + width, y + height))


def tilted(image, rng):
    """With black corners, in its own frame or in one that holds all of it."""
    return image.rotate(rng.choice([-3, 3]), Image.Resampling.BILINEAR, expand=bool(rng.integers(2)))


def bordered(image, rng):
    width = round(rng.uniform(0.04, 0.2) * min(image.size))
    return ImageOps.expand(image, width, str(rng.choice(["black", "white", "grey"])))


KINDS = {
    "resized": resized,
    "recompressed": lambda image, rng: image,
    "cropped to 90%": partial(cropped, 0.9),
    "cropped to 70%": partial(cropped, 0.7),
    "cropped to 50%": partial(cropped, 0.5),
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "turned by 90°": lambda image, rng: image.rotate(rng.choice([90, 270]), expand=True),
    "turned by 3°": tilted,
    "with a border": bordered,
}


def plant(files, out, each, seed):
    """By the path of each copy: its kind and its source, which has no other copy."""
    rng, planted = np.random.default_rng(seed), {}
    kinds = [kind for kind in KINDS for _ in range(each)]
    for number, kind in zip(rng.choice(len(files), len(kinds), replace=False), kinds, strict=True):
        with Image.open(files[number]) as image:
            path = out / f"copy-{number}.jpg"
            KINDS[kind](image, rng).save(path, quality=30 if kind == "recompressed" else 75)
        planted[str(path)] = kind, files[number]
    return planted


def report(audit, planted):
    """A copy is found if it is in one group with its source."""
    kept = {pair.path: pair.original for pair in audit.duplicates}

    def keep_of(path):
        return keep_of(kept[path]) if path in kept else path

    def source_of(path):
        return planted[path][1] if path in planted else path

    found = Counter(kind for copy, (kind, source) in planted.items() if keep_of(copy) == keep_of(source))
    wrong = Counter(kind for copy, (kind, source) in planted.items() if keep_of(source) == copy)
    counts = Counter(kind for kind, _ in planted.values())
    rows = [(kind, f"{found[kind]} of {counts[kind]}", wrong[kind]) for kind in KINDS]
    others = sum(source_of(path) != source_of(original) for path, original in kept.items())
    table = markdown(("Copy", "Found", "Kept in place of its source"), rows)
    return f"{table}\n\n{found.total()} of {len(planted)} are found. Other pairs, to be looked at: {others}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--each", type=int, default=20, help="copies of each kind")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    given.out.mkdir(parents=True, exist_ok=True)
    files = sorted(str(file) for file in given.images.rglob("*") if file.suffix in (".jpg", ".jpeg", ".png"))
    planted = plant(files, given.out, given.each, given.seed)
    (given.out / "planted.json").write_text(json.dumps(planted))
    model = dpatch.index_images([*files, *planted], given.out / "index.zarr", overwrite=True)
    started = time.process_time()
    audit = model.audit()
    print(f"The audit of {audit.images:,} images took {time.process_time() - started:.1f} s of CPU time.\n")
    print(report(audit, planted))
    (given.out / "audit.json").write_text(json.dumps(audit.summary()))


if __name__ == "__main__":
    main()
