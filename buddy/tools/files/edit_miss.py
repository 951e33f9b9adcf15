"""Showing the model why its `old_string` matched nothing."""

import difflib
import re
from collections import Counter
from itertools import takewhile

from buddy.core.text import MASK, cut_end, sendable
from buddy.tools.files.text import ENCODING_ADVICE, LINE_END, UNDECODABLE

_MAX_LINES_SHOWN = 20
_MAX_LINES_COMPARED = 20_000  # by likeness, which is slow
_WIDTH = 200


def explain_miss(text: str, old: str) -> str:
    if not text:
        return "The file is empty. Write gives it content."
    if MASK in old:
        return f"{MASK} only stands for a key. Match the text before or after it."
    if any(sendable(byte) in old for byte in set(UNDECODABLE.findall(text))):
        return rf"\xNN only stands for a byte that could not be decoded. {ENCODING_ADVICE}"
    if re.match(r"\s*\d+→", old):
        return "Leave out the line numbers and the → that Read puts before each line."
    lines, wanted = LINE_END.split(text), LINE_END.split(old.strip("\r\n"))
    start = _nearest_start(lines, wanted)
    if start is None:
        return "Nothing there is like it. Read the file again, and copy the text exactly."
    near = lines[start : start + len(wanted)]
    differing = [i for i, (a, b) in enumerate(zip(near, wanted, strict=False)) if a != b]
    # The first line of old_string may be the end of a line, and then it is no fault.
    faults = [i for i in differing if i or not near[0].endswith(wanted[0])]
    fault = faults[0] if faults else 0
    alike = sum(takewhile(bool, map(str.__eq__, near[fault], wanted[fault])))
    skip = max(alike - _WIDTH // 2, 0)
    first = max(fault - _MAX_LINES_SHOWN // 2, 0)
    shown = [
        f"{start + index + 1}→{_visible(line, skip if index == fault else 0)}"
        for index, line in enumerate(near[first : first + _MAX_LINES_SHOWN], first)
    ]
    if faults:
        shown += [f"For line {start + fault + 1} you gave:", _visible(wanted[fault], skip)]
    return "\n".join(["The nearest match, with ⇥ for a tab and · for a space:", *shown])


def _nearest_start(lines: list[str], wanted: list[str]) -> int | None:
    """Where most lines agree but for whitespace, else where the longest line is most alike."""
    places = {"".join(line.split()): index for index, line in enumerate(wanted) if line.strip()}
    votes: Counter[int] = Counter()
    for number, line in enumerate(lines):
        if (bare := "".join(line.split())) in places:
            votes[max(number - places[bare], 0)] += len(bare)  # a lone brace says little
    if votes:
        return votes.most_common(1)[0][0]
    longest = max(wanted, key=len)
    candidates = [line.strip()[:_WIDTH] for line in lines[:_MAX_LINES_COMPARED]]
    alike = difflib.get_close_matches(longest.strip()[:_WIDTH], set(candidates), n=1, cutoff=0.5)
    return max(candidates.index(alike[0]) - wanted.index(longest), 0) if alike else None


def _visible(line: str, skip: int) -> str:
    part = cut_end(line[skip:], _WIDTH).replace("\t", "⇥").replace(" ", "·")
    spelled = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in sendable(part))
    return f"…{spelled}" if skip else spelled
