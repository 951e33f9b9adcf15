"""Tables: Markdown's, and the plain columns that commands print."""

import re
from collections.abc import Iterable

from rich import box
from rich.console import RenderableType
from rich.table import Table

from buddy.ui.render.inline import inline
from buddy.ui.render.rows import literal

NARROWEST_COLUMN = 8
_DIVIDER = re.compile(r":?-+:?")


def table_view(lines: list[str], width: int, *, has_colour: bool) -> RenderableType:
    """Lines that start with `|`. They stay as they are if they are no table or cannot fit."""
    rows = [
        [cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip().removesuffix("|"))[1:]]
        for line in lines
    ]
    is_table = len(rows) > 2 and len(rows[0]) == len(rows[1]) > 0
    is_table = is_table and all(map(_DIVIDER.fullmatch, rows[1]))
    if not is_table or max(map(len, rows)) * NARROWEST_COLUMN > width:
        return literal("\n".join(lines))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    headings, _, *body = [[inline(cell, has_colour=has_colour) for cell in row] for row in rows]
    for heading, divider in zip(headings, rows[1], strict=True):
        table.add_column(heading, justify="right" if divider.endswith("-:") else "left")
    for cells in body:
        table.add_row(*cells)
    return table


def columns(rows: Iterable[Iterable[str]]) -> RenderableType:
    """Aligned rows, with the first cell of each in bold."""
    table = Table.grid(padding=(0, 2))
    for first, *others in rows:
        table.add_row(literal(first, "bold"), *map(literal, others))
    return table
