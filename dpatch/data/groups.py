"""Images that are not independent: those of one patient or specimen, and copies of one image."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash


def concealed(group: str, key: str) -> str:
    """What a model keeps of a group's name."""
    return (
        group
        and hashlib.blake2b(
            group.encode(errors="backslashreplace"), digest_size=8, key=key.encode()
        ).hexdigest()
    )


def pixel_digest(image: np.ndarray) -> int:
    """Of a working image. It is the same for all lossless copies."""
    levels = np.rint(image * 4095).astype(np.int32)
    return xxhash.xxh3_64_intdigest(levels.tobytes(), seed=image.shape[1]) >> 1


def whole_digests(paths: Sequence[str], digests: np.ndarray) -> np.ndarray:
    """For each tile, a digest of all tiles under its path. One blank tile in common makes no copies of two images."""
    owners = np.unique(paths, return_inverse=True)[1]
    np.add.at(sums := np.zeros(owners.max() + 1, np.int64), owners, digests)
    return (sums & (2**63 - 1))[owners]


def tile_groups(names: Sequence[str], paths: Sequence[str], digests: np.ndarray) -> "Groups":
    """The tiles of a single image have only each other to be held out from."""
    return Groups.of(names, whole_digests(paths, digests) if len(set(paths)) > 1 else digests)


class Groups(NamedTuple):
    numbers: np.ndarray  # of each image's group, from 0 in the order of their first images
    named: bool  # whether any comes from a name, and not from copies alone

    @staticmethod
    def of(names: Sequence[str], digests: np.ndarray) -> "Groups":
        """Images with the same name or the same pixels share a group. One name for all images names nothing."""
        codes: dict[str, int] = {}
        by_name = np.fromiter(
            (codes.setdefault(name, row) if name else row for row, name in enumerate(names)),
            np.int64,
            len(names),
        )
        _, firsts, by_pixels = np.unique(digests, return_index=True, return_inverse=True)
        rows, named = np.arange(len(digests)), bool(codes) and bool(by_name.any())
        if not named:
            return Groups(np.unique(firsts[by_pixels], return_inverse=True)[1], False)
        from scipy.sparse import coo_array, csgraph

        links = coo_array(
            (np.ones(2 * len(rows)), (np.r_[rows, rows], np.r_[by_name, firsts[by_pixels]])), (len(rows),) * 2
        )
        return Groups(csgraph.connected_components(links, directed=False)[1].astype(np.int64), True)

    @property
    def total(self) -> int:
        return int(self.numbers.max(initial=-1)) + 1
