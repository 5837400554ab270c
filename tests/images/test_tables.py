import zipfile
from pathlib import Path
from typing import Any

import openpyxl
import pytest

from dpatch.errors import DpatchWarning, InputError
from dpatch.images import Listing, TableOptions, list_images
from tests.images.samples import write


@pytest.fixture
def paths(tmp_path: Path) -> list[str]:
    return [write(tmp_path / f"scans/s{number}.png") for number in range(4)]


def listed(tmp_path: Path, text: str, need_labels: bool = True, **options: Any) -> Listing:
    table = write(tmp_path / "t.csv", text.encode(options.get("encoding", "utf-8")))
    return list_images(table, need_labels=need_labels, options=TableOptions.of(options))


def table(header: str, form: str, **columns: Any) -> str:
    """Four rows, with their number `n` and the labels `y`: a, a, b, b."""
    columns = {"n": "0123", "y": "aabb"} | columns
    rows = [form.format(**{name: cells[row] for name, cells in columns.items()}) for row in range(4)]
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("header", "form", "options"),
    [
        ("image_id,label", "scans/s{n}.png,{y}", {}),
        ("Image Index,Age,Finding Labels", "s{n}.png,5{n},{y}", {}),
        ("", "scans/s{n}.png {y}", {}),
        ("", "s{n} {y}", {}),
        ("", "s{n},{y}", {}),
        ("scan;grade", "s{n};{y}", {}),
        ("Export\n\nscan;grade", "s{n}.png;{y}", {}),
        (",id,grade", "{n},s{n},{y}", {}),
        ("image,mask,label", "scans/s{n},masks/s{n}.png,{y}", {}),
        ("filename,filepath,label", "s{n}.png,scans/s{n}.png,{y}", {}),
        ("path,label", "C:\\data\\scans\\s{n}.png,{y}", {}),
        ("path,label", "/elsewhere/scans/s{n},{y}", {}),
        ("path,label", "scans/s{n}.PNG,{y}", {}),
        ("path,group", "s{n}.png,{y}", {}),
        ("file,a,b,c,Notes", "s{n}.png,{a},{b},0,seen", {}),
        ("file,a,b,age", "s{n}.png,{a},{b},{n}", {"label_column": "a,b"}),
        ("x,y,Größe", "s{n},{n},{y}", {"label_column": "größe", "encoding": "cp1252"}),
        ("path\tlabel", "s{n}\t{y}", {"encoding": "utf-16"}),
        ("", "s0.png,s{n}.png,{n},{y}", {"path_column": 2, "label_column": "4"}),
        ("path,label", "/elsewhere/old/s{n}.png,{y}", {"image_folder": "scans"}),
    ],
)
def test_published_forms(tmp_path: Path, paths: list[str], header: str, form: str, options: dict) -> None:
    text = table(header, form, a=["1.0e+00", "1.0", "0", ""], b=["0", "no", "TRUE", "1"])
    listing = listed(tmp_path, text, **options)
    assert (listing.paths, listing.labels, listing.groups) == (paths, list("aabb"), None)
    assert all(listing.stamps)


@pytest.mark.parametrize(
    ("header", "form", "options", "message"),
    [
        ("left,right,label", "s{n}.png,s0.png,{y}", {"path_column": "x"}, "no column 'x', only 'left'"),
        ("left,right,label", "s{n}.png,s{m}.png,{y}", {}, "'left' and 'right' .* --path-column"),
        ("path,group,age", "s{n},{y},{n}", {}, "'group' and 'age' could each be the label"),
        ("path,age", "s{n},5{n}", {}, "4 values in 4 rows"),
        ("path,patient", "s{n},{y}", {}, "no label column"),
        ("path,a,b", "s{n},1,{flag}", {}, "line 3: 'a' and 'b' are marked"),
        ("path,a,b", "s{n},0,{flag}", {}, "line 2: none of 'a' and 'b'"),
        ("path,label", "s{n},{y}|c", {}, "line 2: 'a|c' looks like several"),
        ("path,label", "s{n},{mixed}", {}, "line 4: 'a b' looks like several"),
        ("path,label", "test/s{n}.png,{y}", {}, "--image-folder .*scans"),
        ("path,label,patient,slide", "s{n},{y},{y},{flag}", {}, "'patient' and 'slide' .* --group-column"),
        ("path,label", "s{n},{y}", {"where": ["label=a", "label=c"]}, "no row with 'c'.*only 'a' and 'b'"),
        ("path,label", "s{n},{y}", {"image_folder": "nowhere"}, "no folder nowhere"),
    ],
)
def test_ambiguity_names_the_option(
    tmp_path: Path, paths: list[str], header: str, form: str, options: dict, message: str
) -> None:
    with pytest.raises(InputError, match=message):
        listed(tmp_path, table(header, form, m="3210", flag="0101", mixed=["a", "b", "a b", "b"]), **options)


def test_unclear_labels_stop_only_those_who_need_them(tmp_path: Path, paths: list[str]) -> None:
    assert listed(tmp_path, table("path,a,b", "s{n},1,1"), False).labels == [""] * 4
    assert listed(tmp_path, table("path,label", "s{n},{y}|c"), label_column="label").labels[0] == "a|c"


def test_a_name_never_means_a_file_by_chance(tmp_path: Path, paths: list[str]) -> None:
    masks = [write(tmp_path / f"masks/s{number}.png") for number in range(5)]
    with pytest.raises(InputError, match="'masks/s0.png' and 'scans/s0.png'.*--image-folder"):
        listed(tmp_path, table("id,label", "s{n},{y}"))
    for folder in ("scans", "/elsewhere/scans"):
        listing = listed(tmp_path, table("id,label", folder + "/s{n}.png,{y}", n="0124"))
        assert listing.paths[:3] == paths[:3] and not listing.stamps[3]
    absolute = table("path,label", f"{tmp_path}/scans/s{{n}}.png,{{y}}")
    assert listed(tmp_path, absolute, image_folder=tmp_path / "masks").paths == masks[:4]
    write(tmp_path / "scans/s1.jpg")
    with pytest.raises(InputError, match="write its suffix"):
        listed(tmp_path, table("id,label", "scans/s{n},{y}"))


def test_ids_in_an_archive(tmp_path: Path) -> None:
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.writestr("t.csv", table("id,label", "s{n},{y}"))
        for number in range(4):
            archive.writestr(f"part{number % 2}/s{number}.png", b"x")
    listing = list_images(f"zip://t.csv::{tmp_path}/d.zip", need_labels=True)
    assert listing.paths == [f"zip://part{n % 2}/s{n}.png::file://{tmp_path}/d.zip" for n in range(4)]
    assert listed(tmp_path, table("id,label", "s{n},{y}"), image_folder=tmp_path / "d.zip") == listing


@pytest.mark.parametrize(
    ("header", "form", "options", "groups"),
    [
        ("Patient ID", "{p}", {}, ["7", "8", "7", ""]),
        ("slide,subject_id", "{n},{g}", {}, list("xyxy")),
        ("group", "{g}", {}, list("xyxy")),
        ("case", "{n}", {}, None),
        ("patient", "{g}", {"group_column": "none"}, None),
        ("patient,site", "{n},{g}", {"group_column": "site"}, list("xyxy")),
    ],
)
def test_groups(tmp_path: Path, paths: list[str], header: str, form: str, options: dict, groups: Any) -> None:
    text = table("path,label," + header, "s{n},{y}," + form, p=["7", "8", "7.0", "NA"], g="xyxy")
    assert listed(tmp_path, text, **options).groups == groups


def test_a_group_that_is_the_label_is_passed_over(tmp_path: Path, paths: list[str]) -> None:
    with pytest.warns(DpatchWarning, match="one value for each class"):
        assert listed(tmp_path, table("path,label,group", "s{n},{y},arm {y}")).groups is None


@pytest.mark.parametrize(
    ("heading", "cells"),
    [("split", ["train", "Test"]), ("use", ["training", "val"]), ("is_valid", "01"), ("is_train", "10")],
)
def test_marked_rows(tmp_path: Path, paths: list[str], heading: str, cells: Any) -> None:
    text, condition = table(f"path,grade,{heading}", "s{n},{y},{s}", s=cells * 2), f"{heading}={cells[0]}"
    assert listed(tmp_path, text).held_out.endswith(f"--where {condition}")
    chosen = listed(tmp_path, text, where=condition)
    assert (chosen.paths, chosen.labels, chosen.held_out) == (paths[::2], ["a", "b"], "")
    assert listed(tmp_path, text, where={heading: list(cells), "Grade": "B"}).paths == paths[2:]


def test_a_workbook_reads_as_it_is_shown(tmp_path: Path) -> None:
    paths = [write(tmp_path / f"scans/IMG_00{number}.png") for number in range(5)]
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Train")
    sheet.append(["id", "label"])
    for number, (label, form) in enumerate(
        [(7, "000"), (2.0, "General"), (1.5, "0.00"), ("01", "@"), (True, "0")]
    ):
        sheet.append([number, label])
        sheet.cell(number + 2, 1).number_format, sheet.cell(number + 2, 2).number_format = '"IMG_"000', form
    book.save(file := str(tmp_path / "t.xlsx"))
    listing = list_images(file, need_labels=True)
    assert (listing.paths, listing.labels) == (paths, ["007", "2", "1.50", "01", "TRUE"])
    book.copy_worksheet(sheet).title = "Test"
    book.save(file)
    with pytest.raises(InputError, match="'Train' and 'Test'.*--where sheet=NAME"):
        list_images(file, need_labels=True)
    assert list_images(file, need_labels=True, options=TableOptions(where=("sheet=train",))) == listing
