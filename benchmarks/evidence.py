"""How far explanations, search and audit can be trusted: the figures of docs/explain.md.

python benchmarks/evidence.py DATA [occlusion] [clusters] [crops] [labels] [--out FOLDER]

DATA holds coil-occluded, caltech and usps, each with train/<class>/ and test/<class>/.
"""

import argparse
import csv
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import dpatch


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*/*"))


def occlusion(data: Path, out: Path) -> Iterator[str]:
    root = data / "coil-occluded"
    with open(root / "covers.csv", newline="") as file:
        covers = list(csv.DictReader(file))
    for preset in ("auto", "koelsch2004"):
        model, densities = dpatch.PatchClassifier(preset, rule="kernel", index="scan").fit(root / "train"), []
        for cover in covers:
            path, (x, y, width, height) = (
                root / cover["path"],
                (int(cover[n]) for n in ("x", "y", "width", "height")),
            )
            why, label = model.explain(path), path.parent.name
            maps = why.evidence(label), why.spread(why.contributions[:, why.classes.index(label)])
            inside = np.zeros(maps[0].shape, bool)
            inside[y : y + height, x : x + width] = True
            densities.append([(own[inside].mean(), own[~inside].mean()) for own in maps])
        for name, (covered, clear) in zip(("evidence", "votes"), np.moveaxis(densities, 0, 2), strict=True):
            yield (
                f"{preset}: {name} per pixel, under the cover / outside it: {covered.mean() / clear.mean():.2f}; "
                f"under half in {(covered < clear / 2).sum()} of {len(covers)} images"
            )


def clusters(data: Path, out: Path) -> Iterator[str]:
    for task in ("faces", "motorbikes"):
        model = dpatch.PatchClassifier("deselaers2005").fit(data / "caltech" / f"{task}-train.csv")
        dpatch.plot(model.top_clusters()).savefig(out / f"{task}.png", dpi=170)
        yield f"drew {out / task}.png"


def found_first(model: dpatch.PatchClassifier, files: list[Path], scratch: Path, tries: int = 200) -> int:
    """Crops of half the width and half the height, from anywhere in the image, saved as JPEG."""
    rng, hits = np.random.default_rng(0), 0
    for number in rng.choice(len(files), tries, replace=False):
        with Image.open(files[number]) as image:
            width, height = image.width // 2, image.height // 2
            x, y = rng.integers(width + 1), rng.integers(height + 1)
            image.crop((x, y, x + width, y + height)).save(scratch / "crop.jpg", quality=75)
        try:
            hits += [match.path for match in model.search(scratch / "crop.jpg", k=1)] == [str(files[number])]
        except dpatch.InputError:  # a blank crop, which counts as a miss
            continue
    return hits


def crops(data: Path, out: Path) -> Iterator[str]:
    train = data / "caltech" / "train"
    model = dpatch.index_images(train, out / "caltech.zarr", index="scan")
    yield f"dpatch index: the source is first for {found_first(model, files_in(train), out)} of 200 crops"
    for preset in ("auto", "koelsch2004"):
        model = dpatch.PatchClassifier(preset, index="scan").fit(train)
        yield f"{preset}: the source is first for {found_first(model, files_in(train), out)} of 200 crops"


def labels(data: Path, out: Path) -> Iterator[str]:
    rng, files = np.random.default_rng(0), files_in(data / "usps" / "train")
    names, numbers = np.unique([file.parent.name for file in files], return_inverse=True)
    changed = rng.choice(len(files), round(0.05 * len(files)), replace=False)
    numbers[changed] = (numbers[changed] + rng.integers(1, len(names), len(changed))) % len(names)
    for preset in ("auto", "koelsch2004"):
        suspects = (
            dpatch.PatchClassifier(preset, index="scan").fit(files, names[numbers]).audit().suspects or []
        )
        hits = {suspect.path for suspect in suspects[: len(changed)]} & {str(files[row]) for row in changed}
        yield f"{preset}: {len(hits)} of the first {len(changed)} suspects had their label changed"


PARTS = {part.__name__: part for part in (occlusion, clusters, crops, labels)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help="all of them if none is named")
    parser.add_argument(
        "--out", type=Path, help="for pictures and indexes; by default a new temporary folder"
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    folder = (given.out or Path(tempfile.mkdtemp(prefix="dpatch-evidence-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for name in given.parts or PARTS:
        for line in PARTS[name](given.data.resolve(), folder):
            print(f"{name}: {line}", flush=True)
