"""From a label table to a listing."""

import os
import posixpath
from dataclasses import replace

from dpatch.errors import InputError
from dpatch.images import locations
from dpatch.images.files import read_bytes
from dpatch.images.listed import Listing
from dpatch.images.slides import may_be_slide
from dpatch.images.tables.boxes import Box, box_columns, boxes_in
from dpatch.images.tables.delimited import open_csv
from dpatch.images.tables.finder import Finder
from dpatch.images.tables.groups import choose_group_column, groups_in
from dpatch.images.tables.headings import suggests
from dpatch.images.tables.labels import (
    choose_label_columns,
    label_candidates,
    labels_in,
    refuse_several_labels,
)
from dpatch.images.tables.options import TableOptions
from dpatch.images.tables.path_column import find_path_column
from dpatch.images.tables.splits import held_out_message, split_columns
from dpatch.images.tables.table import Columns, Table
from dpatch.images.tables.workbook import open_workbook


def list_table(source: str, is_workbook: bool, need_labels: bool, options: TableOptions) -> Listing:
    """Without `need_labels`, labels and groups that are unclear are left out, unless their columns are stated."""
    table = (open_workbook if is_workbook else open_csv)(read_bytes(source), source, options)
    finder = Finder(source, _image_folder(source, options.image_folder), bool(options.image_folder))
    (path,) = _stated(table, options, "path_column") or [find_path_column(table, finder)]
    table = _with_first_row(table, finder, path)
    label = _stated(table, options, "label_column")
    group = [] if options.ungrouped else _stated(table, options, "group_column")
    splits = split_columns(table, [path, *label, *group])
    corners = box_columns(table)
    for_label = label or label_candidates(table, [path, *group, *splits, *corners])
    for_group = [column for column, name in enumerate(table.header) if suggests("group", name)]
    found = table.read({path, *splits, *for_label, *group, *for_group, *corners})

    try:
        chosen = label or choose_label_columns(table, found, for_label)
        labels = labels_in(table, found, chosen)
        if need_labels and not label and len(chosen) == 1:
            refuse_several_labels(table, found, chosen[0], labels)
    except InputError:
        if need_labels or options.label_column:
            raise
        chosen, labels = [], [""] * len(found.lines)
    if not group and not options.ungrouped:
        try:
            candidates = [column for column in for_group if column not in (path, *chosen, *splits)]
            column = choose_group_column(table, found, candidates, labels)
            group = [] if column is None else [column]
        except InputError:
            if need_labels:
                raise
    groups = groups_in(found.cells[group[0]]) if group else None

    names = found.cells[path]
    # Tables of whole images often have a box too, which only says where the object lies.
    places = set(zip(names, *(found.cells[column] for column in corners), strict=True))
    likely = len(set(names)) < len(places) or any(map(may_be_slide, names))
    are_regions = corners and (likely if options.tile is None else options.tile > 0)
    regions = boxes_in(table, found, corners) if are_regions else None
    listing = _listing(table, found, finder, names, labels, groups, regions, need_labels)
    return replace(
        listing,
        group_origin=f"the column {table.headings(group)}" if group else "",
        held_out=held_out_message(table, found, splits),
    )


def _image_folder(table: str, stated: str | None) -> str:
    """A stated folder is relative to the current one, or else to the table's."""
    member = locations.split_member(table)
    beside = (
        locations.member_path(posixpath.dirname(member[0]), member[1]) if member else table.rpartition("/")[0]
    )
    if not stated:
        return beside
    folder = locations.resolve(stated)
    if locations.is_url(folder) or os.path.isdir(folder):
        return folder
    if os.path.isfile(folder) and folder.lower().endswith(".zip"):
        return locations.member_path("", folder)
    if locations.is_url(beside):
        return locations.join(beside, stated)
    if os.path.isdir(folder := os.path.join(beside + "/", stated)):
        return locations.resolve(folder)
    raise InputError(f"there is no folder {stated}, here or beside {table}; check --image-folder")


def _stated(table: Table, options: TableOptions, setting: str) -> list[int]:
    """The columns that the user names for this role."""
    given = getattr(options, setting)
    if not (name := given or options.preferred.get(setting)):
        return []
    names = [name]
    if setting == "label_column" and table.find(name) is None:
        names = [part.strip() for part in name.split(",")]
    if not given and None in map(table.find, names):
        return []
    return [table.column(name, "--" + setting.replace("_", "-")) for name in names]


def _with_first_row(table: Table, finder: Finder, path: int) -> Table:
    """What was taken for a header of unknown words is a row, if it names a file."""
    layout = table.layout
    if layout.known_headings or not layout.header or not layout.header[path]:
        return table
    names = [layout.header[path], *table.sample[path][:1]]
    matches = finder.matches(names, search=False)
    if not (matches if any(matches) else finder.matches(names, search=True))[0]:
        return table
    return replace(table, layout=layout._replace(header=[]))


def _listing(
    table: Table,
    found: Columns,
    finder: Finder,
    names: list[str],
    labels: list[str],
    groups: list[str] | None,
    regions: list[Box | None] | None,
    need_labels: bool,
) -> Listing:
    """With each file, or each region of it, once."""
    for line, name, label in zip(found.lines, names, labels, strict=True):
        if label and not name:
            raise table.error(line, f"the label {label!r} has no path; add it or delete the row")
        if name and need_labels and not label:
            raise table.error(line, f"{name!r} has no label; add it or delete the row")
    if not any(names):
        raise InputError(f"{table.name} names no images; add a row of path,label for each")
    located = iter(finder.locate(list(filter(None, names))))
    first: dict[tuple[str, Box | None], int] = {}
    stamps = []
    for row in (row for row, name in enumerate(names) if name):
        path, stamp = next(located)
        if (earlier := first.setdefault((path, regions[row] if regions else None), row)) == row:
            stamps.append(stamp)
            continue
        for verb, values in (("is labelled", labels), ("is in the group", groups)):
            if values and values[row]:
                values[earlier] = values[earlier] or values[row]
                if values[row] != values[earlier]:
                    raise table.error(
                        found.lines[row],
                        f"{names[row]!r} {verb} {values[row]!r}, "
                        f"but {values[earlier]!r} on line {found.lines[earlier]}; keep one",
                    )
    if need_labels and not any(stamps):
        raise InputError(
            f"none of the files that {table.name} names, such as {next(filter(None, names))!r}, is in "
            f"{finder.tree.root}; give their --image-folder, or another --path-column"
        )
    rows = first.values()
    return Listing(
        [path for path, _ in first],
        [labels[row] for row in rows],
        stamps,
        groups and [groups[row] for row in rows],
        regions=regions and [box for _, box in first],
    )
