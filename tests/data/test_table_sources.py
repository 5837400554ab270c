from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dpatch import PatchClassifier
from dpatch.data.given import open_source
from dpatch.data.selection import open_sources, selected
from dpatch.errors import InputError
from dpatch.settings import Settings

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 12, 12), np.uint8)


@pytest.fixture
def table(tmp_path: Path) -> str:
    lines = ["id,label,grade,patient,split"]
    for row, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"s{row}.png")
        lines.append(f"s{row},x,{'ab'[row % 2]},p{row // 2},{'train' if row < 6 else 'test'}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    return str(tmp_path / "t.csv")


def test_groups_are_text_and_part_of_the_key(table: str) -> None:
    source = open_source(IMAGES, groups=[7, 7.0, "7", None, np.nan, " ", "a", np.int8(0)])
    assert source.groups == ["7", "7", "7", "", "", "", "a", "0"]
    assert source.key != open_source(IMAGES).key
    chosen = selected(open_source(table), [1, 6])
    assert (chosen.groups, chosen.group_origin) == (["p0", "p3"], "the column 'patient'")
    assert open_source(table, options={"group_column": "none"}).groups == [""] * 8


@pytest.mark.parametrize("labels", [["good", "good", "Good"], ["1", "1", "1.0"], ["0.5", "0.5", "0,50"]])
def test_spellings_need_a_rule(labels: list[str]) -> None:
    with pytest.raises(InputError, match="--label-spellings merge"):
        open_source(IMAGES[:3], labels, training=True)
    for rule, expected in (("merge", labels[:1] * 3), ("keep", labels)):
        source = open_source(IMAGES[:3], labels, training=True, options={"label_spellings": rule})
        assert source.labels == expected


def test_adding_minds_the_split_and_the_classes(table: str) -> None:
    with pytest.raises(InputError, match="2 of 8 rows.*--where split=train"):
        open_sources([table], need_labels=True)
    options = {"where": "split=test"}
    with pytest.raises(InputError, match="'X' and 'x'"):
        open_sources([table], need_labels=True, classes=["X"], options=options)
    assert open_sources([table], classes=["X", "x"], options=options).labels == ["x", "x"]
    assert (
        open_sources([table], classes=["X"], options=options | {"label_spellings": "merge"}).labels
        == ["X"] * 2
    )


def test_table_settings_concern_only_tables(table: str) -> None:
    assert Settings.of({"where": "a=b", "encoding": "cp1252"}).stored() == Settings().stored()
    with pytest.raises(InputError, match="partner shares where"):
        Settings.of({"partner": {"where": "a=b"}})
    with pytest.raises(InputError, match="encoding cannot be"):
        Settings.of({"encoding": "hex"})
    with pytest.raises(InputError, match="--where is for a label table"):
        open_source(Path(table).parent, options={"where": "a=b"})


def test_a_classifier_keeps_its_columns_but_not_its_rows(table: str) -> None:
    classifier = PatchClassifier("koelsch2004", index="exact", distance="euclidean", label_column="grade")
    with pytest.raises(InputError, match="--where split=train"):
        classifier.fit(table)
    classifier.set_params(where="split=train").fit(table)
    assert classifier.model_.manifest.image_count == 6
    assert len(classifier.predict(table)) == len(classifier.predict(IMAGES)) == 8
    assert classifier.predict(table, where="patient=p0").tolist() == ["a", "b"]
    assert len(classifier.evaluate(table, where="split=test").predictions.paths) == 2
