"""On one core, tiles per second of CPU time: `Slide.pictures` beside a loop of OpenSlide's `read_region`.

python benchmarks/slide_reading.py slide.svs other.svs

A JPEG pyramid made from the first slide is timed too. Each run starts with empty caches.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import openslide
import tifffile
from common import machine, on_one_core
from PIL import Image

from dpatch.images.slides import open_slide
from dpatch.images.slides.cache import PYRAMIDS, TILES

CASES = ((256, 256), (512, 256), (1024, 256), (224, 224), (256, 224))  # the sides of a box and of its tile


def grid(size, side, most):
    """In raster order, over a corner of at most `most` pixels a side."""
    tops, lefts = (range(0, min(length, most) - side + 1, side) for length in size)
    return np.array([(left, top, side, side) for top in tops for left in lefts])


def by_dpatch(path, boxes, tile):
    TILES.clear()
    PYRAMIDS.clear()
    for picture in open_slide(path).pictures(boxes, np.full((len(boxes), 2), tile)):
        yield picture.values


def by_openslide(path, boxes, tile):
    """From the same level as dpatch, which OpenSlide's own choice misses if it is a little too coarse."""
    with openslide.OpenSlide(path) as slide:
        level = slide.get_best_level_for_downsample(1.02 * boxes[0, 2] / tile)
        side = round(boxes[0, 2] / slide.level_downsamples[level])
        for left, top, _, _ in boxes.tolist():
            region = slide.read_region((left, top), level, (side, side)).convert("RGB")
            yield np.asarray(
                region if side == tile else region.resize((tile, tile), Image.Resampling.BILINEAR)
            )


def seconds(tiles):
    start = time.process_time()
    for _ in tiles:
        pass
    return time.process_time() - start


def compare(path, most, repeats):
    for side, tile in CASES:
        if not len(boxes := grid(open_slide(path).size, side, most)):
            continue
        readers = by_dpatch, by_openslide
        pairs = zip(*(read(path, boxes, tile) for read in readers), strict=True)
        difference = np.mean([np.abs(own.astype(np.int16) - other).mean() for own, other in pairs])
        runs = [[seconds(read(path, boxes, tile)) for read in readers] for _ in range(repeats)]
        own, other = len(boxes) / np.min(runs, axis=0)
        cells = Path(path).name, f"{side} to {tile}", f"{own:.0f}", f"{other:.0f}", f"{own / other:.1f}"
        print("|", " | ".join(cells), f"| {difference:.2f} |", flush=True)


def jpeg_pyramid(source, folder, side):
    slide = open_slide(source)
    height, width = (min(length, side) for length in slide.size)
    pixels = next(slide.pictures([[0, 0, width, height]], [[height, width]])).values
    pixels = np.pad(pixels, ((0, side - height), (0, side - width), (0, 0)), mode="symmetric")
    image, path = Image.fromarray(pixels), str(Path(folder) / "jpeg-pyramid.tif")
    with tifffile.TiffWriter(path) as file:
        for factor in 1, 2, 4:
            level = np.asarray(image.reduce(factor))
            file.write(level, tile=(256, 256), compression="jpeg", subfiletype=int(factor > 1), metadata=None)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="+")
    parser.add_argument("--side", type=int, default=4096, help="of the part of each slide that is read")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    on_one_core()
    print(machine(), end="\n\n")
    print("| Slide | Pixels | dpatch | OpenSlide | Ratio | Mean difference, of 255 |\n|" + " --- |" * 6)
    with tempfile.TemporaryDirectory() as folder:
        for path in (*options.slides, jpeg_pyramid(options.slides[0], folder, options.side)):
            compare(path, options.side, options.repeats)


if __name__ == "__main__":
    main()
