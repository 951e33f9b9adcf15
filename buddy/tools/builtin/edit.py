"""Edit: replace exact text, and no byte more."""

import functools
import re
from itertools import islice

from buddy.core.errors import ToolError
from buddy.core.text import counted
from buddy.tools.base import Arguments, ToolChunk
from buddy.tools.context import ToolContext
from buddy.tools.files.change import Change, ChangeTool, Original
from buddy.tools.files.edit_miss import explain_miss
from buddy.tools.files.paths import locate
from buddy.tools.files.read_record import carried_over
from buddy.tools.files.text import (
    LINE_END,
    count_line_ends,
    usual_line_end,
    with_line_ends_of,
)

MAX_REPLACEMENTS = 100_000
_MAX_LINES_NAMED = 20
_ANY_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"  # never half of a CRLF


class Edit(ChangeTool):
    name = "Edit"

    async def call(
        self,
        ctx: ToolContext,
        file_path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
    ) -> ToolChunk:
        """Replace text in a file that you have Read.

        Args:
            old_string: Exact text, without line numbers. Must be unique unless replace_all.
        """
        return await self.carry_out(
            ctx,
            file_path=file_path,
            old_string=old_string,
            new_string=new_string,
            replace_all=replace_all,
        )

    def plan(self, args: Arguments, ctx: ToolContext) -> Change:
        old, new = args["old_string"], args["new_string"]
        if not old:
            raise ToolError("old_string is empty. Give the text to replace; Write creates a file.")
        original = Original.load(ctx, locate(ctx, args["file_path"]))
        text = original.text
        spans = _find(original, old, args["replace_all"])
        original.check_new_text(new)

        usual = usual_line_end(text)
        replacement = functools.cache(lambda matched: with_line_ends_of(matched, new, usual))
        pieces, done = [], 0
        for start, end in spans:
            pieces += [text[done:start], replacement(text[start:end])]
            done = end
        edited = "".join([*pieces, text[done:]])
        if edited == text:
            raise ToolError(
                "This would change nothing: old_string and new_string are the same,"
                " line ends aside. Line ends always follow the file's."
            )

        numbers = _line_numbers(text, spans)
        old_lines, new_lines = count_line_ends(old) + 1, count_line_ends(new) + 1
        splices = [(number, old_lines, new_lines) for number in numbers]
        seen = carried_over(original.seen, count_line_ends(text) + 1, splices)
        report = f"Edited {original.name}: {counted(len(spans), 'replacement')}, {_at(numbers)}."
        return Change(original, edited, seen, report)


def _find(original: Original, old: str, replace_all: bool) -> list[tuple[int, int]]:
    text = original.text
    regex = re.compile(_ANY_LINE_END.join(map(re.escape, LINE_END.split(old))))
    spans = [match.span() for match in islice(regex.finditer(text), MAX_REPLACEMENTS + 1)]
    if not spans:
        raise ToolError(f"old_string is not in {original.name}. {explain_miss(text, old)}")
    if len(spans) > MAX_REPLACEMENTS:
        raise ToolError(
            f"old_string matches over {MAX_REPLACEMENTS:,} times. Give more of the text around it."
        )
    if replace_all:
        return spans
    if len(spans) == 1 and (overlapping := regex.search(text, spans[0][0] + 1)):
        spans.append(overlapping.span())
    if len(spans) > 1:
        raise ToolError(
            f"old_string matches {len(spans):,} times in {original.name},"
            f" {_at(_line_numbers(text, spans))}."
            " Add text around it to single one out, or set replace_all."
        )
    return spans


def _line_numbers(text: str, spans: list[tuple[int, int]]) -> list[int]:
    numbers, number, done = [], 1, 0
    for start, _ in spans:
        number += count_line_ends(text[done:start])
        numbers.append(number)
        done = start
    return numbers


def _at(numbers: list[int]) -> str:
    distinct = list(dict.fromkeys(numbers))
    named = ", ".join(map(str, distinct[:_MAX_LINES_NAMED]))
    more = ", …" if len(distinct) > _MAX_LINES_NAMED else ""
    return f"at {'line' if len(distinct) == 1 else 'lines'} {named}{more}"
