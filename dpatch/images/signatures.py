"""What a file is, by its first bytes, and what it claims to be, by its name."""

import re

HEAD_BYTES = 132

# Strict enough that text which happens to begin with "BM" or "P5" is not taken for an image.
_SIGNATURES = re.compile(
    rb"""(?P<DICOM>.{128}DICM)
       | (?P<PNG>\x89PNG\r\n\x1a\n)
       | (?P<JPEG>\xff\xd8\xff)
       | (?P<TIFF>II[*+]\x00 | MM\x00[*+])
       | (?P<GIF>GIF8[79]a)
       | (?P<WebP>RIFF.{4}WEBP)
       | (?P<AVIF>.{4}ftypavi[fs])
       | (?P<BMP>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00{3})
       | (?P<PNM>P[1-6f]\s+(?:\#|\d+\s+[\d\#]))
       | (?P<bare>\x02\x00[\x00\x01]\x00(?:UL|OB) | \x08\x00[\x00-\x18]\x00(?:UL|CS|UI|DA|.\x00{3}))""",
    re.DOTALL | re.VERBOSE,
)

# Includes formats that cannot be decoded, so that such files are reported and not passed over.
_IMAGE_SUFFIXES = re.compile(
    r"\.(a?png|jpe?g|jpe|jfif|mpo|tiff?|gif|webp|avif|bmp|p[bgpnf]m|dcm|dicom|ima|hei[cf]|jp2|j2k|jxl)\Z",
    re.IGNORECASE,
)


def image_format(data: bytes) -> str | None:
    match = _SIGNATURES.match(data)
    if match is None:
        return None
    return "DICOM" if match.lastgroup == "bare" else match.lastgroup  # old DICOM has no preamble


def named_as_image(name: str) -> bool:
    return _IMAGE_SUFFIXES.search(name) is not None
