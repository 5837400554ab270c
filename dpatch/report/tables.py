"""Results as rows of text under a row of headings, for the terminal and for HTML alike."""

from typing import Any

from dpatch.results import Audit, Explanation, Inspection, Matches, Region

Rows = list[tuple[Any, ...]]


def _box(region: Region) -> str:
    return ",".join(map(str, region.pixels))


def explanation_tables(explanation: Explanation) -> dict[str, Rows]:
    summary = explanation.summary()
    names = ["probability", "score", "patches", "bias"] + ["whole"] * bool(explanation.whole.any())
    sides = [
        (side, summary[side]["label"], *(f"{summary[side][name]:.4f}" for name in names))
        for side in ("predicted", "rival")
    ]
    patches: Rows = [("Patch", "For", "Lead", "Box", "Matched in", "There")]
    for number, one in enumerate(explanation.witnesses, 1):
        match = (one.match.path, _box(one.match)) if one.match else ("", "")
        patches.append((number, one.label, f"{one.lead:.3g}", _box(one.patch), *match))
    width = 6 if any(one.match for one in explanation.witnesses) else 4
    near = [(region.path, region.label, f"{divergence:.4f}") for region, divergence in explanation.neighbours]
    tables = {
        "Scores": [("", "Class", *map(str.capitalize, names)), *sides],
        "The strongest patches": [row[:width] for row in patches],
        "The nearest training images": [("Path", "Class", "Divergence"), *near],
    }
    return {title: rows for title, rows in tables.items() if len(rows) > 1}


def inspection_tables(inspection: Inspection) -> dict[str, Rows]:
    figures = (f"{value:.4g}" for value in (inspection.score, inspection.threshold, inspection.p_value))
    rows: Rows = [("Region", "Score", "Box", "Nearest good patch in", "There")]
    for number, one in enumerate(inspection.findings, 1):
        match = (one.match.path, _box(one.match)) if one.match else ("", "")
        rows.append((number, f"{one.score:.4g}", _box(one.region), *match))
    return {
        "Decision": [("Predicted", "Score", "Threshold", "p-value"), (inspection.predicted, *figures)],
        "The strangest regions": [row[: 5 if inspection.findings[0].match else 3] for row in rows],
    }


def match_tables(matches: Matches) -> dict[str, Rows]:
    rows = [(one.path, f"{one.similarity:.3f}", _box(one.region), f"{one.scale:.2f}") for one in matches]
    return {"The most similar images": [("Path", "Similarity", "Box", "Scale"), *rows]}


def audit_tables(audit: Audit, most: int) -> dict[str, Rows]:
    tables = {}

    def add(title: str, head: tuple[str, ...], rows: Rows) -> None:
        more = f" (the first {most}; --json lists all)" if len(rows) > most else ""
        tables[f"{title}: {len(rows):,}{more}"] = [head, *rows[:most]] if rows else []

    for held, title in (
        (False, f"of the {audit.compared:,} other images"),
        (True, f"among the model's {audit.images:,} images"),
    ):
        pairs: Rows = [
            (one.path, one.original, f"{one.similarity:.3f}") for one in audit.duplicates if one.held == held
        ]
        if held or audit.compared:
            add(f"Near-duplicates {title}", ("Path", "Is like", "Similarity"), pairs)
    if audit.suspects is not None:
        rows: Rows = [
            (s.path, s.label, f"{s.own_votes:.1%}", s.voted, f"{s.votes:.1%}") for s in audit.suspects
        ]
        add(
            "Images whose patches vote for another class",
            ("Path", "Label", "Votes", "Voted for", "Votes"),
            rows,
        )
    return tables
