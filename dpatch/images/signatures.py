"""What a file is, by its first bytes, and what it claims to be, by its name."""

import re
import zlib

HEAD_BYTES = 1024

READABLE = (
    "JPEG",
    "PNG",
    "TIFF",
    "DICOM",
    "NIfTI",
    "HEIC",
    "AVIF",
    "WebP",
    "GIF",
    "BMP",
    "PNM",
    "NPY",
    "NPZ",
)
CAMERA_RAW = "camera raw"

# The first that matches. Strict enough that text which begins with "BM" or "P5" is not taken for an image.
_SIGNATURES = {
    "DICOM": rb".{128}DICM|\x02\x00[\x00\x01]\x00(?:UL|OB)|\x08\x00[\x00-\x18]\x00(?:UL|CS|UI|DA|.\x00{3})",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    CAMERA_RAW: rb"II\*\x00.{4}CR\x02|.{4}ftypcrx |IIR[OS]\x08\x00|IIU\x00|FUJIFILMCCD-RAW",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF.{4}WEBP",
    "AVIF": rb".{4}ftyp(?:m[is]f1(?:.{4}){1,6})?avi[fs]",
    "HEIC": rb".{4}ftyp(?:he[iv][cxms]|m[is]f1)",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00{3}",
    "PNM": rb"P[1-6f]\s+(?:#|\d+\s+[\d#])",
    "NIfTI": rb".{344}n\+1\x00|.{4}n\+2\x00\r\n\x1a\n",
    "NPY": rb"\x93NUMPY",
    "JPEG 2000": rb"\x00{3}\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\x00{3}\x0cJXL |\xff\x0a",
    "Photoshop": rb"8BPS\x00",
    "OpenEXR": rb"v/1\x01",
    "FITS": rb"SIMPLE  = ",
    "NRRD": rb"NRRD000",
    "HDF5": rb"\x89HDF\r\n",
}
_PATTERNS = {format: re.compile(signature, re.DOTALL) for format, signature in _SIGNATURES.items()}

_READABLE_SUFFIXES = (
    "png apng jpg jpeg jpe jfif mpo tif tiff svs qptiff gif webp avif bmp pbm pgm ppm pnm pfm "
    "dcm dicom ima heic heif hif nii nii.gz npy npz"
)
_UNSUPPORTED_SUFFIXES = {
    CAMERA_RAW: "dng nef nrw cr2 cr3 crw arw sr2 srf orf rw2 raf pef srw x3f 3fr iiq erf kdc dcr mrw rwl",
    "JPEG 2000": "jp2 j2k j2c jpx jpf jph",
    "JPEG XL": "jxl",
    "JPEG XR": "jxr wdp",
    "Photoshop": "psd psb",
    "OpenEXR": "exr",
    "FITS": "fits fit fts",
    "NRRD": "nrrd nhdr",
    "MetaImage": "mha mhd",
    "HDF5": "h5 hdf5 ims",
    "MATLAB": "mat",
}
_NAMED_BY_SUFFIX = (
    "tga pcx ico dds qoi sgi pam xbm xpm xcf svg eps wmf emf czi nd2 lif oib vsi mrc dm3 dm4 mgz mnc mrxs"
)
_FORMAT_OF_SUFFIX = {
    **dict.fromkeys(_READABLE_SUFFIXES.split(), ""),
    **{suffix: format for format, suffixes in _UNSUPPORTED_SUFFIXES.items() for suffix in suffixes.split()},
    **{suffix: suffix.upper() for suffix in _NAMED_BY_SUFFIX.split()},
}
_OTHER_SUFFIXES = re.compile(
    r"txt|csv|tsv|json|xml|md|log|pdf|docx?|xls[xm]?|pptx?|od[tsp]|numbers|zip|tar|gz|tgz|bz2|xz|zst|7z|rar"
    r"|mp[34]|mov|avi|mkv|webm|wav|db|sqlite|parquet|pkl|pickle|pt|pth|ckpt|onnx|safetensors|cache"
    r"|pyc|exe|dll|so|lnk|shp|shx|dbf"
)
_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|[^\x00-\x08\x0e-\x19]*\Z")


def suffix_of(name: str) -> str:
    """In lower case, without the dot. Empty for the numbers that end the names of DICOM files."""
    match = re.search(r"\.(nii\.gz|\d?[a-z][a-z\d]{0,10})\Z", name.lower())
    return match[1] if match else ""


def image_format(data: bytes, name: str = "") -> str | None:
    """The format's name, whether or not it is `READABLE`. The content decides where it can."""
    if data.startswith(b"\x1f\x8b"):
        return "NIfTI" if _PATTERNS["NIfTI"].match(_gunzipped_head(data)) else _unsupported(name)
    if data.startswith(b"PK\3\4") and suffix_of(name) == "npz":
        return "NPZ"
    format = next((format for format, pattern in _PATTERNS.items() if pattern.match(data)), None)
    if format == "TIFF" and named_as_raw(name):
        return CAMERA_RAW
    return format or _unsupported(name)


def named_as_image(name: str) -> bool:
    """Includes formats that cannot be decoded, so that such files are reported and not passed over."""
    return suffix_of(name) in _FORMAT_OF_SUFFIX


def named_as_raw(name: str) -> bool:
    return _unsupported(name) == CAMERA_RAW


def named_as_other(name: str) -> bool:
    return _OTHER_SUFFIXES.fullmatch(suffix_of(name)) is not None


def plainly_no_image(head: bytes, name: str) -> bool:
    """For content of no image format: whether it is empty, text, or named as a known kind of other file."""
    return _TEXT.match(head) is not None or named_as_other(name)


def unsupported(format: str) -> str:
    return f"its format ({format}) is not supported; convert it to PNG, TIFF or NIfTI"


def _unsupported(name: str) -> str | None:
    return _FORMAT_OF_SUFFIX.get(suffix_of(name)) or None


def _gunzipped_head(data: bytes) -> bytes:
    try:
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data[:HEAD_BYTES], HEAD_BYTES)
    except zlib.error:
        return b""
