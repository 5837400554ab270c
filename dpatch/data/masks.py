"""The masks that mark the defects in test images."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from dpatch import images
from dpatch.data.sources import Source
from dpatch.errors import InputError, UnreadableImage
from dpatch.images import locations
from dpatch.store.files import Store

_USUAL_FOLDER, _ENDING = "ground_truth", "_mask"


def usual_masks(source: Source) -> str | None:
    """MVTec's layout has them beside the folder of test images."""
    if source.root is None or locations.split_member(source.root):
        return None
    folder = posixpath.join(posixpath.dirname(source.root), _USUAL_FOLDER)
    is_test = posixpath.basename(source.root) == "test" and Store(folder).system.isdir(folder)
    return folder if is_test else None


def _parts(path: str) -> tuple[str, str]:
    """The last folder, and the name without its suffix."""
    folder, name = posixpath.split((locations.split_member(path) or (path,))[0])
    return posixpath.basename(folder), posixpath.splitext(name)[0]


def find_masks(folder: str, paths: Sequence[str]) -> list[str]:
    """For each image: NAME_mask or NAME, in a folder called as the image's or, if the name is unique, in any."""
    masks, own = defaultdict(list), list(map(_parts, paths))
    for path in images.list_images(folder, need_labels=False).paths:
        kind, stem = _parts(path)
        for name in {stem, stem.removesuffix(_ENDING)}:
            masks[name].append((kind, path))
    namesakes, found = Counter(stem for _, stem in own), []
    for path, (kind, stem) in zip(paths, own, strict=True):
        fitting = [mask for its, mask in masks[stem] if its == kind and mask != path]
        if not fitting and namesakes[stem] == 1:
            fitting = [mask for _, mask in masks[stem] if mask != path]
        if len(fitting) != 1:
            raise InputError(
                f"{folder} holds {'several masks' if fitting else 'no mask'} for {path}; "
                f"give one, as {kind}/{stem}{_ENDING}.png"
            )
        found.append(fitting[0])
    return found


def read_mask(path: str, size: tuple[int, int]) -> np.ndarray:
    """(height, width) bool. A mask of another size is scaled to the image's, if it has the same shape."""
    try:
        values = images.decode(path, frames="refuse").values.max(axis=2)
    except UnreadableImage as error:
        raise InputError(f"cannot read the mask {path}: {error}") from None
    if abs(values.shape[0] * size[1] / (values.shape[1] * size[0]) - 1) > 0.02:
        raise InputError(
            f"the mask {path} has {values.shape[1]}×{values.shape[0]} pixels and its image {size[1]}×{size[0]}; "
            "give them one size"
        )
    # White on black may have soft edges. Small values number the defects.
    marked = values > (values.max() / 2 if values.max() > 127 or values.dtype.kind == "f" else 0)
    rows, columns = (
        ((np.arange(side) + 0.5) * its / side).astype(int)
        for side, its in zip(size, marked.shape, strict=True)
    )
    return marked[np.ix_(rows, columns)]
