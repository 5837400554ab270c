import html
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.text import Text

import dpatch
from dpatch.report.colours import INK, PALETTE
from dpatch.report.figures import as_file
from dpatch.report.pages import report_page
from dpatch.results import (
    Audit,
    CopyGroup,
    Duplicate,
    Evaluation,
    Explanation,
    Match,
    Matches,
    Predictions,
    Region,
    Review,
    Suspect,
    Witness,
)
from dpatch.results.thumbnails import Thumbnails, thumbnail_of

PATH, CLASSES = "ward/patient-4711.png", [f"${letter}^$" for letter in "abcdefghij"]
REGION = Region(PATH, CLASSES[0], (16, 16), (0, 0, 16, 16), np.zeros((8, 8, 1), np.uint8))
MATCHES = Matches(REGION, [Match(REGION, 0.9, 1)])
AUDIT = Audit(
    2,
    0,
    0.9,
    [CopyGroup(PATH, "it comes first by path", [Duplicate(PATH, PATH, 1, True)])],
    [Suspect(PATH, CLASSES[2], CLASSES[1], 0.6, 0.1)],
    [],
    {(PATH, True): REGION.picture},
    CLASSES,
)


def explanation(predicted=0, rival=1):
    """One patch covers the image, and gives the predicted class 1 for each pixel."""
    scores, zeros = 256 * np.eye(10)[predicted], np.zeros(10)
    witnesses = [Witness(CLASSES[predicted], "vote", 256, REGION, REGION)]
    neighbours = [(replace(REGION, label=CLASSES[rival]), 0.1)]
    return Explanation(
        REGION,
        CLASSES,
        CLASSES[predicted],
        CLASSES[rival],
        scores / 256,
        scores,
        np.array([REGION.box]),
        scores[None],
        zeros,
        zeros,
        witnesses,
        neighbours,
    )


def evaluation(**options):
    probabilities = np.eye(10)[[0, 0, 1, 2, 2, 2]] * 0.9 + 0.01
    predictions = Predictions([PATH] * 6, CLASSES, probabilities, [""] * 6)
    return Evaluation(predictions, [CLASSES[k] for k in (0, 0, 1, 1, 2, 2)], **options)


def colours(result):
    return {text.get_text(): text.get_color() for text in dpatch.plot(result).findobj(Text)}


@pytest.mark.parametrize("result", [explanation(), MATCHES, AUDIT], ids=type)
def test_only_a_page_names_files(result):
    assert b"patient" not in as_file(result, "svg")  # which has each text as a comment
    assert PATH in as_file(result, "html").decode()


def test_a_class_keeps_its_colour():
    title = f"Evidence for {CLASSES[2]}"
    assert colours(explanation(2, 0))[title] == colours(explanation(1, 2))[title] == PALETTE[2]
    assert colours(AUDIT)[f"label {CLASSES[2]}: 10%"] == PALETTE[2]
    curves = dpatch.plot(evaluation()).axes[2].get_legend().get_lines()
    assert [curve.get_color() for curve in curves] == list(PALETTE[:3])
    clash = colours(explanation(8, 0))
    assert [clash[f"Evidence for {CLASSES[k]}"] for k in (8, 0)] == [PALETTE[0], INK]


def test_a_colour_bar_counts_pixels_of_the_users_image():
    assert dpatch.plot(explanation()).axes[2].get_xlim() == pytest.approx((0, 1))


def test_an_evaluation_is_drawn_in_true_type():
    figure = dpatch.plot(evaluation())
    assert figure.axes[0].collections[0].get_array()[1, :3].tolist() == [0, 0.5, 0.5]
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in file.getvalue() and b"/Type3" not in file.getvalue()


def test_a_users_document_keeps_one_kind_of_font():
    files = []
    for save in (dpatch.plot(MATCHES).savefig, super(type(figure := dpatch.plot(MATCHES)), figure).savefig):
        with PdfPages(file := io.BytesIO(), metadata={"CreationDate": None}) as document:
            save(document, format="pdf")
        files.append(file.getvalue())
    assert files[0] == files[1]


def test_many_results_in_one_file():
    pdf = as_file([MATCHES] * 11, "pdf")
    assert len(re.findall(rb"/Type /Page\b", pdf)) == 11 and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert as_file([MATCHES] * 2, "html").count(b"<img") == 2
    one, two = dpatch.plot(MATCHES), dpatch.plot([MATCHES] * 2)
    for parts in (lambda figure: figure.axes, lambda figure: figure.texts):
        alone, stacked = (np.array([part.get_window_extent().p0 for part in parts(f)]) for f in (one, two))
        assert stacked == pytest.approx(np.vstack([alone + (0, one.bbox.height), alone]))
    with pytest.raises(dpatch.InputError, match="at most 10 results, not 11"):
        as_file([MATCHES] * 11, "png")


def test_every_copy_is_pictured_in_pages():
    def group(number, copies):
        keep, paths = f"<b>{number}", [f"<script>{number}-{copy}" for copy in range(copies)]
        return CopyGroup(keep, "it is not a crop", [Duplicate(path, keep, 1, True) for path in paths])

    groups = [group(0, 124), group(1, 1), group(2, 2)]
    paths = [path for one in groups for path in one.members]
    pictures = Thumbnails({(path, True): thumbnail_of(REGION.picture) for path in paths})
    audit = replace(AUDIT, groups=groups, suspects=None, pictures=pictures)
    page = as_file(audit, "html").decode()
    assert page.count("<img") == len(paths) and all(f">{html.escape(path)}<" in page for path in paths)
    assert "<script" not in page and re.findall(r'id="(page-\d+)"', page) == ["page-1", "page-2"]
    assert len(re.findall(rb"/Type /Page\b", as_file(audit, "pdf"))) == 4
    assert "Groups of copies: 3, page 1 of 4" in colours(audit)


@pytest.mark.parametrize("format", ["html", "pdf", "png"])
def test_an_audit_that_found_nothing_is_drawn(format):
    assert as_file(replace(AUDIT, groups=[], suspects=[], pictures={}), format)


def test_the_report_of_a_cross_validation():
    groups = np.arange(6) // 2
    page = report_page(Review("images", [], evaluation(groups=groups, folds=groups), [], [])).decode()
    assert "in 3 folds" in page and 'id="by-group"' in page and 'id="reliability"' in page
    assert "of 3 groups are wrong" in page and "What speaks" not in page


def test_with_only_training_images_there_is_a_warning_and_no_figure():
    nothing = evaluation(trained_on=np.ones(6, bool), trained_groups=6)
    page = report_page(Review("model", ["vote"], nothing, [], [])).decode()
    assert "No image is left to measure" in page and "Error rate" not in page
    assert "n/a" in colours(nothing)
