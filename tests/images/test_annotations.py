import json
import tracemalloc

import numpy as np
import pytest
from matplotlib.path import Path

from dpatch.errors import InputError
from dpatch.images import list_images
from dpatch.images.annotations import read_annotations
from tests.slides import noise, write_svs


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def feature(coordinates=None, kind="Polygon", classification="Tumor", **properties):
    return {
        "type": "Feature",
        "geometry": {"type": kind, "coordinates": coordinates or [square(10, 20, 30)]},
        "properties": {"classification": classification, **properties},
    }


@pytest.fixture
def read(tmp_path):
    def read(document, encoding="utf-8"):
        text = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
        (tmp_path / "a.geojson").write_text(text, encoding)
        return read_annotations(str(tmp_path / "a.geojson"))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_each_way_of_exporting(read, encoding):
    one = feature([square(10.5, 20, 30)], classification={"name": "Nécrose"})
    for document in one, [one], {"type": "FeatureCollection", "features": [one]}:
        assert [(own.label, own.box) for own in read(document, encoding)] == [("Nécrose", (10, 20, 31, 30))]


def test_only_classified_areas_count(read):
    features = [
        feature(classification={"names": ["Tumor", "Positive"]}, objectType="annotation"),
        feature(classification=None),
        feature(objectType="cell"),
        feature(object_type="detection"),
        feature([1, 2], "Point"),
        feature(square(0, 0, 5), "LineString"),
        feature() | {"geometry": None},
        feature(classification="Stroma"),
    ]
    assert [own.label for own in read(features)] == ["Tumor: Positive", "Stroma"]


@pytest.mark.parametrize("turn", [1, -1])
def test_holes_and_parts_in_either_direction(read, turn):
    parts = [[square(0, 0, 100)[::turn], square(20, 20, 40)], [square(200, 0, 10)]]
    (own,) = read(feature(parts, "MultiPolygon"))
    boxes = [
        (0, 0, 100, 100),
        (25, 25, 9, 9),
        (70, 70, 9, 9),
        (205, 5, 10, 10),
        (150, 0, 9, 9),
        (0, 500, 9, 9),
    ]
    assert own.coverage(np.array(boxes)).tolist() == [0.84, 0, 1, 0.25, 0, 0]
    assert own.coverage(np.empty((0, 4))).shape == (0,)


def star(count, radius, waves):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    reach = radius * (0.7 + 0.3 * np.sin(waves * angles))
    return radius + reach[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def test_coverage_agrees_with_counting_points(read):
    (own,) = read(feature([(outline := star(200, 100, 7)).tolist()]))
    boxes = np.random.default_rng(0).integers((0, 0, 5, 5), (180, 180, 60, 60), (40, 4))
    points = (np.mgrid[:50, :50].reshape(2, -1).T + 0.5) / 50
    counted = [Path(outline).contains_points(box[:2] + points * box[2:]).mean() for box in boxes]
    assert np.abs(own.coverage(boxes) - counted).max() < 0.01


def test_many_boxes_and_vertices_need_little_memory(read):
    (own,) = read(feature([(outline := star(10_000, 40_000, 30)).tolist()]))
    corners = np.mgrid[:317, :317].reshape(2, -1).T * 256
    tracemalloc.start()
    try:
        shares = own.coverage(np.hstack([corners, np.full_like(corners, 256)]))
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
    x, y = outline.T
    assert shares.sum() * 256**2 == pytest.approx((x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2)


@pytest.mark.parametrize(
    "document, cause",
    [
        ("{", "is not JSON"),
        ({"images": []}, "holds no GeoJSON features"),
        ([feature(), feature([[[0, 0], [1, 1]]])], "feature 2 .* three points"),
        (feature([[[0, 0], [1, float("nan")], [2, 0]]]), "finite"),
        (feature([1, 2]), "not laid out as GeoJSON"),
        (feature(kind="Circle"), "unknown type 'Circle'"),
        (feature(classification=3), "its class is 3"),
    ],
)
def test_bad_input_names_its_cause(read, document, cause):
    with pytest.raises(InputError, match=cause):
        read(document)


def test_no_such_file(tmp_path):
    with pytest.raises(InputError, match="a.geojson: no such file"):
        read_annotations(str(tmp_path / "a.geojson"))


@pytest.mark.parametrize("given", ["", "link.svs", "link.geojson"])
def test_annotations_lie_beside_a_link_to_a_slide(tmp_path, given):
    write_svs(tmp_path / "real.svs", noise(256, 256))
    (folder := tmp_path / "chosen").mkdir()
    (folder / "link.svs").symlink_to(tmp_path / "real.svs")
    (folder / "link.geojson").write_text(json.dumps(feature()))
    listing = list_images(str(folder / given), need_labels=True)
    assert (listing.paths, listing.labels) == ([str(tmp_path / "real.svs")], ["Tumor"])


def test_a_folder_s_annotations_may_have_capitals_in_their_suffix_and_accents_apart(tmp_path):
    write_svs(tmp_path / "a.svs", noise(256, 256))
    (tmp_path / "a.GeoJSON").write_text(json.dumps(feature(classification="Tumo\u0308r")))
    assert list_images(str(tmp_path), need_labels=True).labels == ["Tum\xf6r"]
