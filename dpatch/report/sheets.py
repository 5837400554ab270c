"""Contact sheets: of a search, of an audit, and of the clusters that speak for each class."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dpatch.report.canvas import MARGIN, WIDTH, Canvas, mark, short_path
from dpatch.report.colours import GREY, INK, class_colour, colour_at
from dpatch.report.paging import COLUMNS, Page
from dpatch.results import Audit, Cluster, Matches
from dpatch.results.thumbnails import Key

_GAP, _TOP = 0.2, 0.7
_MOST_MATCHES, _MOST_SUSPECTS, _MOST_CLUSTERS = 59, 12, 80


def _cell(number: int, columns: int, top: float, pitch: float) -> tuple[float, float, float]:
    """The left, top and width of a cell in a grid."""
    step = (WIDTH - 2 * MARGIN + _GAP) / columns
    return MARGIN + number % columns * step, top + number // columns * pitch, step - _GAP


def _height(width: float, shapes: Sequence[Sequence[int]]) -> float:
    """Of a cell that suits most of these pictures."""
    return width * float(np.clip(np.median([shape[0] / shape[1] for shape in shapes] or [1]), 0.4, 1.2))


def draw_matches(canvas: Canvas, matches: Matches, named: bool) -> None:
    query, shown = matches.query, matches[:_MOST_MATCHES]
    height = _height(
        _cell(0, 4, 0, 0)[2], [region.picture.shape for region in (query, *(match.region for match in shown))]
    )
    pitch = height + 0.72 + 0.16 * any(match.pose for match in shown)
    canvas.extend(_TOP + math.ceil((len(shown) + 1) / 4) * pitch)
    subject = short_path(query.path) if named else "the query"
    canvas.write(MARGIN, 0.22, f"Most like {subject}", size=15, weight="bold")
    for rank, region in enumerate([query, *(match.region for match in shown)]):
        x, y, room = _cell(rank, 4, _TOP, pitch)
        axes = canvas.picture((x, y, room, height), region.picture, region.frame)
        mark(axes, region.pixels, INK, dashed=not rank)
        title = f"{rank}" + f"  {short_path(region.path)}" * named if rank else "The query"
        canvas.write(x, y + height + 0.07, title, room, 8, INK, "bold")
        canvas.write(x, y + height + 0.23, "x {}, y {}, {} × {}".format(*region.pixels), room, 8, GREY)
        if rank:
            facts = f"similarity {shown[rank - 1].similarity:.2f}, scale {shown[rank - 1].scale:.2f}"
            canvas.write(x, y + height + 0.39, facts, room, 8, GREY)
            canvas.write(x, y + height + 0.55, shown[rank - 1].pose, room, 8, GREY)


def _audit_cells(audit: Audit, keys: Sequence[Key]) -> tuple[float, float]:
    """The height of a picture, and the pitch of the rows."""
    height = _height(_cell(0, COLUMNS, 0, 0)[2], [audit.pictures[key].shape for key in keys])
    return height, height + 0.7


def draw_copies(canvas: Canvas, audit: Audit, pages: Sequence[Page], number: int) -> None:
    """One of the pages, counted from 0. It names no file."""
    page = pages[number]
    height, pitch = _audit_cells(audit, [member.key for run in page for member in run.members])
    canvas.extend(_TOP + (page[-1].cell // COLUMNS + 1 if page else 0) * pitch)
    part = f", page {number + 1} of {len(pages)}" * (len(pages) > 1)
    canvas.write(MARGIN, 0.22, f"Groups of copies: {len(audit.groups):,}{part}", size=15, weight="bold")
    for run in page:
        for cell, member in enumerate(run.members, run.cell):
            x, y, room = _cell(cell, COLUMNS, _TOP, pitch)
            canvas.picture(
                (x, y, room, height), audit.pictures[member.key], colour=INK if member.kept else None
            )
            title = f"Group {run.number}: {member.role}"
            canvas.write(x, y + height + 0.07, title, room, 8, INK, "bold" if member.kept else "normal")
            canvas.write(x, y + height + 0.23, member.note, room + _GAP, 8, GREY)


def draw_suspects(canvas: Canvas, audit: Audit, named: bool) -> None:
    if audit.suspects is None:
        return
    suspects = audit.suspects[:_MOST_SUSPECTS]
    height, pitch = _audit_cells(audit, [(suspect.path, True) for suspect in suspects])
    canvas.extend(_TOP + math.ceil(len(suspects) / COLUMNS) * pitch)
    canvas.write(MARGIN, 0.22, f"Doubtful labels: {len(audit.suspects):,}", size=15, weight="bold")
    for number, suspect in enumerate(suspects):
        x, y, room = _cell(number, COLUMNS, _TOP, pitch)
        canvas.picture((x, y, room, height), audit.pictures[suspect.path, True])
        canvas.write(x, y + height + 0.07, short_path(suspect.path) if named else number + 1, room, 8)
        given, voted = (class_colour(label, audit.classes) for label in (suspect.label, suspect.voted))
        canvas.write(x, y + height + 0.23, f"label {suspect.label}: {suspect.own_votes:.0%}", room, 8, given)
        canvas.write(x, y + height + 0.39, f"voted {suspect.voted}: {suspect.votes:.0%}", room, 8, voted)


def cluster_strip(cluster: Cluster, members: int = 8) -> np.ndarray:
    """RGB: the mean of a cluster's patches, enlarged; then each in its surroundings, which are paler."""
    side = cluster.tiles.shape[1]
    tiles, patch = cluster.tiles, slice(side // 3, 2 * side // 3)
    strip = np.full((side, (members + 1) * (side + 3) + 6, 3), 255, np.uint8)
    strip[:, :side] = tiles[:, patch, patch].mean(axis=0).repeat(3, axis=0).repeat(3, axis=1)
    for number, tile in enumerate(tiles[:members], 1):
        own, frame = strip[:, number * (side + 3) + 9 :][:, :side], slice(patch.start - 1, patch.stop + 1)
        own[:] = 0.75 * tile + 56
        own[frame, frame] = tuple(bytes.fromhex(colour_at(cluster.column)[1:]))
        own[patch, patch] = tile[patch, patch]
    return strip


def clusters_figure(clusters: Sequence[Cluster]) -> Canvas:
    groups = [list(own) for _, own in itertools.groupby(clusters[:_MOST_CLUSTERS], lambda one: one.label)]
    y, pitch = 0.9, 0.76
    canvas = Canvas.of_height(y + sum(0.34 + math.ceil(len(own) / 2) * pitch for own in groups))
    canvas.write(MARGIN, 0.22, "The clusters that speak most for each class", size=15, weight="bold")
    canvas.write(
        MARGIN,
        0.54,
        "The mean patch, then members in their surroundings. Pale blue is outside the image.",
        colour=GREY,
    )
    for own in groups:
        canvas.write(MARGIN, y, own[0].label, size=11, colour=colour_at(own[0].column), weight="bold")
        for number, cluster in enumerate(own):
            x, top, room = _cell(number, 2, y + 0.24, pitch)
            canvas.picture((x, top, room, 0.5), cluster_strip(cluster)).set_axis_off()
            canvas.write(
                x, top + 0.55, f"cluster {cluster.number}, weight {cluster.weight:+.3g}", room, 8, GREY
            )
        y += 0.34 + math.ceil(len(own) / 2) * pitch
    return canvas
