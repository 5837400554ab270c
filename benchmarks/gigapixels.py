"""Pyramids made of the aerial scenes of rsscn7, in a known layout.

    python benchmarks/gigapixels.py DATA FOLDER [GIGAPIXELS ...]   index, map and search on two workers of 2 GB
    python benchmarks/gigapixels.py DATA FOLDER kinds              search for a kind, in a mosaic of the test images

Each tile of a pyramid is another crop of a test image, so that few patches are equal. FOLDER keeps what is made.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import imagecodecs
import numpy as np
import psutil
import tifffile
import zarr
from common import dpatch_command, machine, timed
from past_memory import Watch
from PIL import Image

import dpatch

TILE, FIELD = 256, 4  # A field of one class is so many tiles wide.
SMALL = 16  # pixels of a tile in the reduced level


def scenes(data, part="test"):
    folders = sorted((data / "rsscn7" / part).iterdir())
    return [[Image.open(path).convert("RGB") for path in sorted(folder.iterdir())] for folder in folders]


def write_pyramid(path, images, across):
    """Returns each tile's class."""
    rng = np.random.default_rng(0)
    layout = rng.integers(len(images), size=(across // FIELD + 1,) * 2).repeat(FIELD, 0).repeat(FIELD, 1)
    layout, small = layout[:across, :across], Image.new("RGB", (across * SMALL,) * 2)

    def tiles():
        for (row, column), label in np.ndenumerate(layout):
            image = images[label][rng.integers(len(images[label]))]
            side = image.width * rng.uniform(0.9, 1)
            x, y = rng.uniform(0, image.width - side, 2)
            tile = image.resize((TILE, TILE), Image.Resampling.BILINEAR, (x, y, x + side, y + side))
            small.paste(tile.reduce(TILE // SMALL), (column * SMALL, row * SMALL))
            yield imagecodecs.jpeg8_encode(np.asarray(tile), 90)

    if not path.exists():
        options = {"tile": (TILE, TILE), "compression": "jpeg", "photometric": "ycbcr", "metadata": None}
        with tifffile.TiffWriter(path, bigtiff=True) as file:
            file.write(tiles(), shape=(across * TILE, across * TILE, 3), dtype="u1", subifds=1, **options)
            file.write(np.asarray(small), subfiletype=1, **options | {"photometric": "rgb"})
    return layout


def used(watch):
    """CPU-seconds of this process and its workers."""
    return sum(sum(process.cpu_times()[:2]) for process in watch.processes)


def measured(name, watch, work, *arguments, **options):
    before, watch.peaks = used(watch), [0] * len(watch.peaks)
    result, seconds = timed(work, *arguments, **options)
    peaks = f"client {watch.peaks[0] / 1e9:.2f} GB, workers {max(watch.peaks[1:]) / 1e9:.2f} GB"
    print(f"  {name}: {seconds:.1f} s, {used(watch) - before:.0f} CPU-s, {peaks}", flush=True)
    return result


def predict_with_maps(model, slide, folder):
    from dpatch.data.given import open_source
    from dpatch.model.model import Model
    from dpatch.runtime.session import session
    from dpatch.settings import Settings
    from dpatch.verbs.output import Output
    from dpatch.verbs.predict_csv import Predicting, write_csv

    with session(Settings()) as job:
        opened = Model.open(model).reading({"downsample": TILE / Model.open(model).sides[1]})
        write_csv(job, Predicting.of(job, opened, open_source(slide), maps=folder), Output.at(f"{slide}.csv"))


def pyramid(data, folder, gigapixels):
    across, model = round((gigapixels * 1e9) ** 0.5 / TILE), folder / "scenes.zarr"
    slide = folder / f"{gigapixels:g}.tif"
    layout = write_pyramid(slide, scenes(data), across)
    dpatch_command(
        "fit", data / "rsscn7/train", model, "--rule", "fisher", "--views", "none", "--position", 0
    )
    print(f"{across * TILE:,} pixels square, {layout.size:,} tiles")
    with dpatch.local_cluster(2, 2 * 10**9) as client:
        watch = Watch(client.run(lambda: psutil.Process().pid).values())
        index = measured("index", watch, dpatch.index_images, slide, folder / f"{gigapixels:g}.zarr")
        for number, (x, y) in enumerate(np.random.default_rng(1).integers(across - 1, size=(3, 2)) * TILE):
            box = (x + 60, y + 40, 128, 128)
            same = measured(f"search {number}", watch, index.search, slide, box)
            kind = measured(f"search {number} for the kind", watch, index.search, slide, box, kind=True)
            classes = [layout[one.region.pixels[1] // TILE, one.region.pixels[0] // TILE] for one in kind]
            alike = classes.count(layout[y // TILE, x // TILE])
            print(f"    asked {tuple(map(int, box))}, found {same[0].region.pixels}; {alike} of its class")
        measured("map", watch, predict_with_maps, model, slide, folder / "maps")
    names = sorted(path.name for path in (data / "rsscn7/test").iterdir())
    rows = np.loadtxt(f"{slide}.csv", str, delimiter=",", skiprows=1, usecols=1)
    predicted = np.searchsorted(names, rows).reshape(layout.shape)
    values = zarr.open_array(folder / f"maps/{slide.name}.map.ome.zarr/0", mode="r")[:]
    mapped = values.reshape(len(names), across, 4, across, 4).mean(axis=(2, 4)).argmax(axis=0)
    print(
        f"  tiles right {np.mean(predicted == layout):.1%}, map right {np.mean(mapped == layout):.1%}, "
        f"map as the tiles {np.mean(mapped == predicted):.1%}; index {index.info()['bytes'] / 1e9:.2f} GB"
    )


def kinds(data, folder, part):
    """With tiles that line up with the scenes, and tiles that do not. A region is of the class at its centre."""
    images = [(label, image) for label, some in enumerate(scenes(data, part)) for image in some]
    rng, side = np.random.default_rng(0), images[0][1].width
    order = rng.permutation(len(images)).reshape(-1, 20)
    layout = np.array([label for label, _ in images])[order]
    Image.fromarray(np.vstack([np.hstack([images[n][1] for n in row]) for row in order])).save(
        mosaic := folder / f"{part}.png"
    )
    for network, tile in itertools.product(("none", "dinov2-small"), (side, TILE)):
        index = dpatch.index_images(
            mosaic, folder / f"{part}-{network}.zarr", tile=tile, network=network, overwrite=True
        )
        hits, started = [], time.process_time()
        for row, column in np.argwhere(order < len(images))[rng.permutation(order.size)[:70]]:
            found = index.search(mosaic, (column * side, row * side, side, side), kind=True)
            centres = [
                (np.add(one.region.box[:2], np.divide(one.region.box[2:], 2)) // side).astype(int)
                for one in found
            ]
            hits.append(sum(layout[y, x] == layout[row, column] for x, y in centres))
        print(
            json.dumps(
                {
                    "network": network,
                    "tile": tile,
                    "of 10": np.mean(hits),
                    "CPU-s": (time.process_time() - started) / 70,
                }
            )
        )


if __name__ == "__main__":
    print(machine())
    data, folder = map(Path, sys.argv[1:3])
    folder.mkdir(exist_ok=True)
    for word in sys.argv[3:] or ["0.4", "4"]:
        if word.startswith("kinds"):
            kinds(data, folder, "train" if word.endswith("train") else "test")
        else:
            pyramid(data, folder, float(word))
