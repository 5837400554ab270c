"""Writes an array (height, width[, channels]) in the formats of slides. Three channels of bytes are RGB."""

import numpy as np
import tifffile
import zarr


def halved(array):
    """As scanners do it: the means of 2x2 pixels, without an odd last row or column."""
    height, width = array.shape[0] // 2, array.shape[1] // 2
    means = array[: 2 * height, : 2 * width].reshape(height, 2, width, 2, -1).mean(axis=(1, 3))
    return (means if array.dtype.kind == "f" else np.floor(means + 0.5)).astype(array.dtype)


def levels_of(array, side):
    """Down to the first that is at most `side` long."""
    levels = [np.atleast_3d(array)]
    while max(levels[-1].shape[:2]) > side and min(levels[-1].shape[:2]) > 1:
        levels.append(halved(levels[-1]))
    return levels


def _is_rgb(array, names=None):
    return array.shape[2:] == (3,) and array.dtype == np.uint8 and names is None


def write_pyramid(path, array, mpp=None, tile=128, compression="zlib"):
    """A tiled TIFF with a page for each level. It counts as a scan only if a side is over 2,048."""
    options = {"photometric": "rgb" if _is_rgb(array) else "minisblack", "compression": compression}
    if array.shape[2:] > (1,):
        options["planarconfig"] = "contig"
    with tifffile.TiffWriter(path) as file:
        for number, level in enumerate(levels_of(array, tile)):
            if mpp:
                options |= {"resolution": (1e4 / mpp / 2**number,) * 2, "resolutionunit": "centimeter"}
            pixels = level if level.shape[2] > 1 else level[:, :, 0]
            file.write(pixels, tile=(tile, tile), subfiletype=int(number > 0), metadata=None, **options)
    return str(path)


def write_svs(path, array, mpp=None, tile=128, compression="zlib"):
    """Laid out as Aperio's: the image, a thumbnail, the levels, and a label. It is a scan at any size."""
    full, *reduced = levels_of(array, tile)
    head = f"Aperio Image Library v12\n{full.shape[1]}x{full.shape[0]} ({tile}x{tile})"
    plain = {"photometric": "rgb", "metadata": None}
    tiled = plain | {"tile": (tile, tile), "compression": compression}
    with tifffile.TiffWriter(path) as file:
        file.write(full, description=head + (f"|AppMag = 20|MPP = {mpp}" if mpp else ""), **tiled)
        file.write(full[::8, ::8], description=head, **plain)
        for level in reduced:
            file.write(level, description=head, **tiled)
        label = np.zeros((40, 50, 3), np.uint8)
        file.write(label, description="Aperio Image Library v12\nlabel 50x40", subfiletype=1, **plain)
    return str(path)


def write_ome_tiff(path, array, mpp=None, tile=128, names=None):
    """With a page for each channel unless it is RGB, and the levels in sub-directories."""
    is_rgb = _is_rgb(array, names)
    full, *reduced = (level if is_rgb else np.moveaxis(level, 2, 0) for level in levels_of(array, tile))
    metadata = {"axes": "YXS" if is_rgb else "CYX"}
    if mpp:
        metadata |= {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp}
    if names:
        metadata["Channel"] = {"Name": list(names)}
    options = {"photometric": "rgb" if is_rgb else "minisblack", "tile": (tile, tile), "compression": "zlib"}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(full, subifds=len(reduced), metadata=metadata, **options)
        for level in reduced:
            file.write(level, subfiletype=1, **options)
    return str(path)


def write_ome_zarr(path, array, mpp=None, version="0.5", names=None, tile=128, **options):
    """With the axes (c, y, x). `options` go to each array."""
    group = zarr.open_group(str(path), mode="w", zarr_format=2 if version == "0.4" else 3)
    if version != "0.4":
        options["dimension_names"] = ("c", "y", "x")
    datasets = []
    for number, level in enumerate(levels_of(array, tile)):
        planes = np.moveaxis(level, 2, 0)
        own = {"chunks": (1, tile, tile), "fill_value": 0} | options
        group.create_array(str(number), shape=planes.shape, dtype=planes.dtype, **own)[:] = planes
        scale = [1.0, *[(mpp or 1.0) * 2**number] * 2]
        datasets.append(
            {"path": str(number), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        )
    unit = {"unit": "micrometer"} if mpp else {}
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space"} | unit for name in "yx")]
    image = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    if names:
        image["omero"] = {"channels": [{"label": name, "color": "FFFFFF"} for name in names]}
    if version == "0.4":
        image["multiscales"][0]["version"] = version
    group.attrs.update(image if version == "0.4" else {"ome": {"version": version} | image})
    return str(path)


def noise(height, width, channels=3, dtype="uint8", seed=0):
    return np.random.default_rng(seed).integers(1, 256, (height, width, channels)).astype(dtype)


def read(slide, box, shape=None, channels=None):
    """The values of one box, by default at its own size."""
    (picture,) = slide.pictures([box], [(box[3], box[2]) if shape is None else shape], channels)
    if isinstance(picture, Exception):
        raise picture
    return picture.values


def whole(slide, channels=None):
    return read(slide, (0, 0, *slide.size[::-1]), channels=channels)
