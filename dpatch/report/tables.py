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
    rows: Rows = [("Path", "Similarity", "Box", "Scale", "Lies")]
    rows += [
        (m.path, f"{m.similarity:.3f}", _box(m.region), f"{m.scale:.2f}", m.pose or "upright")
        for m in matches
    ]
    return {"The most similar regions": rows}


def _listed(title: str, head: tuple[str, ...], rows: Rows, most: int) -> dict[str, Rows]:
    more = f" (the first {most}; --json lists all)" if len(rows) > most else ""
    return {f"{title}: {len(rows):,}{more}": [head, *rows[:most]] if rows else []}


def remark_tables(audit: Audit, most: int) -> dict[str, Rows]:
    """What an audit finds beside copies."""
    tables: dict[str, Rows] = {}
    if audit.shared:
        own: Rows = [(path,) for path in audit.shared]
        tables |= _listed("Other images that are the model's own files", ("Path",), own, most)
    if audit.suspects is not None:
        rows: Rows = [
            (s.path, s.label, f"{s.own_votes:.1%}", s.voted, f"{s.votes:.1%}") for s in audit.suspects
        ]
        head = ("Path", "Label", "Votes", "Voted for", "Votes")
        tables |= _listed("Images whose patches vote for another class", head, rows, most)
    return tables


def audit_tables(audit: Audit, most: int) -> dict[str, Rows]:
    tables: dict[str, Rows] = {}
    for held, title in (
        (False, f"of the {audit.compared:,} other images"),
        (True, f"among the model's {audit.images:,} images"),
    ):
        pairs: Rows = [
            (one.path, one.original, f"{one.similarity:.3f}") for one in audit.duplicates if one.held == held
        ]
        if held or audit.compared:
            tables |= _listed(f"Near-duplicates {title}", ("Path", "Is like", "Similarity"), pairs, most)
    if groups := [(group.keep, group.reason, len(group.copies)) for group in audit.groups]:
        tables |= _listed("Groups of copies", ("Keep", "Because", "Copies"), list(groups), most)
    return tables | remark_tables(audit, most)
