"""Draw a contact sheet of every image under a folder, as dpatch sees it.

python benchmarks/formats.py FOLDER sheet.png [--frames middle]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from dpatch.errors import DpatchError, UnreadableImage
from dpatch.images import (
    FRAME_RULES,
    Picture,
    decode,
    extent_in_collection,
    fix_ranges,
    list_images,
    value_range,
    working_image,
)

CELL, CAPTION = 100, 14


def collection_ranges(pictures: list[Picture]) -> dict[str, tuple[float, float]]:
    extents = defaultdict(list)
    for picture in pictures:
        if extent := extent_in_collection(picture):
            extents[picture.kind].append(extent)
    return fix_ranges(extents)


def thumbnail(picture: Picture, fixed: dict[str, tuple[float, float]]) -> Image.Image:
    height, width, _ = picture.values.shape
    scale = (CELL - 4) / max(height, width)
    shape = max(1, round(height * scale)), max(1, round(width * scale))
    image = working_image(picture, value_range(picture, fixed, check=False), shape, colour=True)
    return Image.fromarray(np.rint(255 * image.clip(0, 1)).astype(np.uint8))


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw a contact sheet of every image under a folder.")
    parser.add_argument("folder")
    parser.add_argument("sheet")
    parser.add_argument("--frames", choices=FRAME_RULES, default="refuse")
    parser.add_argument("--columns", type=int, default=16)
    arguments = parser.parse_args()

    paths = list_images(arguments.folder, need_labels=False).paths
    pictures = {}
    for path in paths:
        try:
            pictures[path] = decode(path, frames=arguments.frames)
        except DpatchError as error:
            print(f"{path}: {error}" if isinstance(error, UnreadableImage) else error)
    fixed = collection_ranges(list(pictures.values()))

    rows = -(len(paths) // -arguments.columns)
    sheet = Image.new("RGB", (arguments.columns * CELL, rows * (CELL + CAPTION)), "lightsteelblue")
    draw = ImageDraw.Draw(sheet)
    for number, path in enumerate(paths):
        row, column = divmod(number, arguments.columns)
        left, top = column * CELL + 2, row * (CELL + CAPTION) + 2
        if path in pictures:
            sheet.paste(thumbnail(pictures[path], fixed), (left, top))
        draw.text((left, top + CELL - 4), Path(path).name[-18:], fill="black" if path in pictures else "red")
    sheet.save(arguments.sheet)
    print(f"{len(pictures)} of {len(paths)} images decoded; ranges fixed: {fixed}")


if __name__ == "__main__":
    main()
