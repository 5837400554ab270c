"""Large images of a few textures in a known layout, with their annotations."""

import json

import numpy as np
from scipy.ndimage import gaussian_filter

# Each one's grain down and across, and its colour.
KINDS = {
    "dots": ((2, 2), (150, 80, 160)),
    "fibres": ((6, 1), (170, 90, 150)),
    "layers": ((1, 6), (160, 90, 150)),
}
LAYOUT = [
    ["dots", "fibres", "fibres", "glass"],
    ["layers", "dots", "layers", "glass"],
    ["layers", "fibres", "dots", "dots"],
]
BLOCK = 128


def texture(kind, seed, shape=(BLOCK, BLOCK)):
    noise = np.random.default_rng(seed).normal(size=shape)
    if kind == "glass":
        return np.rint(244 + 0.5 * noise[:, :, None] + np.zeros(3)).astype(np.uint8)
    grain = gaussian_filter(noise, KINDS[kind][0])
    return np.clip(KINDS[kind][1] + 30 * (grain / grain.std())[:, :, None], 0, 255).astype(np.uint8)


def tissue(seed=0, layout=LAYOUT):
    rows = [[texture(kind, [seed, y, x]) for x, kind in enumerate(row)] for y, row in enumerate(layout)]
    return np.vstack(list(map(np.hstack, rows)))


def kind_at(x, y, zoom=1):
    return LAYOUT[int(y / zoom) // BLOCK][int(x / zoom) // BLOCK]


def blocks():
    """The label and the box of each that is not glass."""
    every = ((kind, x, y) for y, row in enumerate(LAYOUT) for x, kind in enumerate(row))
    return [(kind, x * BLOCK, y * BLOCK, BLOCK, BLOCK) for kind, x, y in every if kind != "glass"]


def write_annotations(path):
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, y], [x + w, y], [x + w, y + h], [x, y + h], [x, y]]],
            },
            "properties": {"objectType": "annotation", "classification": {"name": kind}},
        }
        for kind, x, y, w, h in blocks()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
