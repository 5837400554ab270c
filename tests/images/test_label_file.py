from pathlib import Path

import pytest

from dpatch.errors import InputError
from dpatch.images import Listing, list_images
from tests.images.samples import write


def listed(tmp_path: Path, text: str, need_labels: bool = True) -> Listing:
    return list_images(write(tmp_path / "labels.csv", text.encode()), need_labels=need_labels)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/b.png,007\na.png,NA\n",
        "\ufeffPath;LABEL\r\nx\\b.png;007\r\n;\r\n\r\na.png;NA",
        "label\tnote\tpath\r007\t1,5; or so\tx/b.png\rNA\t\t./a.png\r",
        'Images,,\nExported 1 May; by us,,\n\nid,File name,Class\n1,"x/b.png","007"\n2,a.png,NA\n',
        "sep=;\npath;label;;\nx/b.png;007;;\na.png;NA;;\n",
        'path, label\n x/b.png , "007"\na.png,NA\xa0\n',
        "x/b.png,007\na.png,NA\n",
        "path,label\nx/b.png,007\n\ufeffpath,label\na.png,NA\nx/../a.png,NA\n",
        'path,label,note\nx/b.png,007,"two\nlines"\na.png,NA\n',
    ],
)
def test_forms_of_one_table(tmp_path: Path, text: str) -> None:
    paths = [write(tmp_path / "x/b.png"), write(tmp_path / "a.png")]
    listing = listed(tmp_path, text)
    assert (listing.paths, listing.labels) == (paths, ["007", "NA"])
    assert all(listing.stamps)


@pytest.mark.parametrize("text", ["path\na.png\nb.png\n", "a.png\nb.png\n", "path,label\na.png,\nb.png\n"])
def test_paths_alone_and_missing_files(tmp_path: Path, text: str) -> None:
    assert listed(tmp_path, text, False) == Listing(
        [f"{tmp_path}/a.png", f"{tmp_path}/b.png"], ["", ""], ["", ""]
    )


def test_accents_match_however_they_are_composed(tmp_path: Path) -> None:
    path = write(tmp_path / "e\u0301.png")
    listing = listed(tmp_path, "path,label\n\xe9.png,e\u0301\n")
    assert (listing.paths, listing.labels) == ([path], ["\xe9"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\npath,label\na.png,x\n\nb.png, \n", "line 6: 'b.png' has no label"),
        ("path,label\na.png,x\n./a.png,y\n", "line 3: .* 'y', but 'x' on line 2"),
        ("path,label\n,x\n", "line 2: .* has no path"),
        ("path,label\na,b.png,x\n", "line 2: more than 2 cells"),
        ('path,label\na.png,"x\nb.png,y\n', "line 2: .*quotes"),
        ("path,class,category\na.png,x,y\n", "'class' and 'category' could each be the label"),
        ("path,id\na.png,3\n", "no label column"),
        ("one,two\na,x\n", "header path,label"),
        ("one,two\na.png,x\n", "such as 'a.png'.*--image-folder"),
        ("path,label\n", "names no images"),
        ("", "names no images"),
    ],
)
def test_errors_give_the_line_and_the_mend(tmp_path: Path, text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        listed(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_name_the_mend(tmp_path: Path, encoding: str) -> None:
    with pytest.raises(InputError, match="CSV UTF-8"):
        list_images(write(tmp_path / "l.csv", "path,label\na.png,\xe9\n".encode(encoding)), need_labels=True)
