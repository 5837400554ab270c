"""The library only decodes, so the files stand here. Each is 32x16: red on the left, blue on the right."""

import base64
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dpatch.errors import UnreadableImage
from dpatch.images import decode
from tests.images.samples import write

TURNED = base64.b64decode(  # with orientation 6
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAcdtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAA"
    "ADRpbG9jAAAAAERAAAIAAQAAAAAB6wABAAAAAAAAANIAAgAAAAACvQABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAA"
    "AAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABBmlwcnAAAADlaXBjbwAAAHVodmNDAQNwAAAA"
    "kAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq"
    "rprm4CGgwIAAAAyAAAADAIRiAAEABkQBwXPBiQAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFw"
    "AAAAIAAAAAEAAAAQAAAAAf///+AAAAAC////0AAAAAIAAAAQcGl4aQAAAAADCAgIAAAACWlyb3QDAAAAGWlwbWEAAAAAAAAAAQAB"
    "BoECAwWEhgAAABppcmVmAAAAAAAAAA5jZHNjAAIAAQABAAAA/m1kYXQAAADOKAGvBjIZ/vWAiSDwv6dP//+9b/Zfsk2k6r8KOdL+"
    "1B3//s4o7fXCP6Bmf+FIHtQlbTeLSzSCsfvMzVSE3d+e00hoadUN/VWCqmoRSYvMOtaEBK9n0wp+7hY3t1TLH/2/zowVFfRpyp43"
    "IL/CsteEsc6Vdvg/IOsvfJNHse98Tx/wFMmXRPrvQzBuDhf8NnkFw3OjRfTLsMqscr0pzkRg8ZtwH5yMHlUDobREUUG79nuxrsbq"
    "SNiPOBAfXiaR+DFAT+PptDBo0ShchbCtjR4AAAAGRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAA="
)
TEN_BITS = base64.b64decode(
    "AAAAHGZ0eXBoZWl4AAAAAG1pZjFoZWl4bWlhZgAAAXxtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAA"
    "ACJpbG9jAAAAAERAAAEAAQAAAAABoAABAAAAAAAAAGkAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRt"
    "AAAAAAABAAAA/GlwcnAAAADcaXBjbwAAAHVodmNDAQQIAAAAnbgAAAAAHvAA/P36+gAADwNgAAEAF0ABDAH//wQIAAADAJ24AAAD"
    "AAAeugJAYQABACpCAQEECAAAAwCduAAAAwAAHqAggQTZbqrprm4CGgwIAAADAMgAAAMACEBiAAEABkQBwXPBiQAAABNjb2xybmNs"
    "eAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFwAAAAIAAAAAEAAAAQAAAAAf///+AAAAAC////0AAAAAIAAAAQcGl4"
    "aQAAAAADCgoKAAAAGGlwbWEAAAAAAAAAAQABBYECAwWEAAAAcW1kYXQAAABlKAGvBjIZ9ZKAiSDwv6dP//+9b/Zfsw0pOq/CFDS/"
    "tUr//7PS231wj+g87/UYqRQNSl1KbwRr4fC1njk/IG5KQE9nUc/ODc6iky3DzCT+DUr9Uo4zhrnepk5my9l3YLctxhs55YA="
)
CORNERS = np.array([(200, 40, 40), (40, 40, 200)]) / 255


@pytest.mark.parametrize(
    ("data", "shape", "white"),
    [(TURNED, (32, 16, 3), 255), (TEN_BITS, (16, 32, 3), 1023)],
    ids=["turned", "deep"],
)
def test_heic_is_upright_and_keeps_its_depth(tmp_path: Path, data: bytes, shape: tuple, white: int) -> None:
    picture = decode(write(tmp_path / "a", data))
    assert (picture.values.shape, picture.range) == (shape, (0, white))
    assert_allclose(picture.values[[0, -1], [0, -1]] / white, CORNERS, atol=0.01)
    with pytest.raises(UnreadableImage, match="damaged"):
        decode(write(tmp_path / "a", data[:-40]))


def test_a_damaged_item_name_does_not_crash_the_process(tmp_path: Path) -> None:
    with pytest.raises(UnreadableImage, match="damaged"):
        decode(write(tmp_path / "a", TURNED.replace(b"Exif", b"E\xceif", 1)))
