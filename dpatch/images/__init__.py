"""Listing and decoding the user's files.

`list_images` names the files, `decode` and `from_array` give a `Picture` at its own depth,
`fix_ranges` and `value_range` say which values mean black and white, and `working_image` scales a
picture to the size and range in which patches are cut.
"""

from dpatch.images.decoding import decode, from_array
from dpatch.images.extents import cropped, known_pixels
from dpatch.images.frames import FRAME_RULES
from dpatch.images.listed import Listing
from dpatch.images.listing import list_images
from dpatch.images.picture import Picture
from dpatch.images.ranges import Ranges, extent_in_collection, fix_ranges, value_range
from dpatch.images.tables.options import TableOptions
from dpatch.images.working import working_image

__all__ = [
    "FRAME_RULES",
    "Listing",
    "Picture",
    "Ranges",
    "TableOptions",
    "cropped",
    "decode",
    "extent_in_collection",
    "fix_ranges",
    "from_array",
    "known_pixels",
    "list_images",
    "value_range",
    "working_image",
]
