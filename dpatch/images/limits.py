"""How much one image or archive may ask for. Each limit is checked against a header."""

from collections.abc import Iterator

from dpatch.errors import UnreadableImage

MAX_PIXELS = 300_000_000
MAX_BYTES = 2 * 2**30  # of one file or archive member, and of one frame once decoded
MAX_FRAMES = 10_000
MAX_COMBINED_PIXELS = 4_000_000_000  # over all the frames that are decoded for one image
MAX_ARCHIVE_MEMBERS = 5_000_000
MAX_ARCHIVE_BYTES = 2**40

STRIP_PIXELS = 2**20


def check_size(height: int, width: int, bytes_per_pixel: int = 1) -> None:
    if height < 1 or width < 1:
        raise UnreadableImage(f"has no pixels ({width}x{height})")
    if height * width > MAX_PIXELS:
        raise UnreadableImage(
            f"{width}x{height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels; "
            "scale it down or cut it up"
        )
    check_bytes(height * width * bytes_per_pixel)


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise UnreadableImage(
            f"{size / 2**30:.1f} GiB is over the limit of {MAX_BYTES // 2**30} GiB for one image; "
            "scale it down or cut it up"
        )


def check_combined(frames: int, height: int, width: int) -> None:
    if frames * height * width > MAX_COMBINED_PIXELS:
        raise UnreadableImage(
            f"{frames} frames of {width}x{height} pixels are over the limit of "
            f"{MAX_COMBINED_PIXELS // 10**9} gigapixels for --frames mean and max; use first or middle"
        )


def strips(height: int, width: int) -> Iterator[slice]:
    """Runs of rows that are small enough for temporary copies not to matter."""
    rows = max(1, STRIP_PIXELS // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))
