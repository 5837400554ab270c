"""Images that are read by region, from the level that suits, and never whole."""

from dpatch.images.slides.arrays import array_slide
from dpatch.images.slides.ome_zarr import is_ome_zarr
from dpatch.images.slides.opening import may_be_slide, open_slide
from dpatch.images.slides.slide import Slide
from dpatch.images.slides.tissue import tissue

__all__ = ["Slide", "array_slide", "is_ome_zarr", "may_be_slide", "open_slide", "tissue"]
