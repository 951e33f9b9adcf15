"""Finding the lines that changed, in a time that a waiting person can bear."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

LARGEST_COMPARISON = 250_000  # pairs of lines; difflib is quadratic or worse


class Hunk(NamedTuple):
    removed: range
    added: range


def find_hunks(old: list[str], new: list[str]) -> list[Hunk]:
    """A patience diff: lines that occur once on each side cut the job into small ones."""
    changes: list[Hunk] = []
    old_start = new_start = 0
    for old_end, new_end in [*_anchors(old, new), (len(old), len(new))]:
        changes += _compare(old, new, range(old_start, old_end), range(new_start, new_end))
        old_start, new_start = old_end + 1, new_end + 1
    return changes


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run of lines that are unique on both sides and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    position = {line: j for j, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    run_ends: list[int] = []  # for each length, the lowest position that ends such a run
    previous: dict[int, int] = {}
    old_position: dict[int, int] = {}
    for i, line in enumerate(old):
        if (j := position.get(line)) is not None:
            length = bisect(run_ends, j)
            previous[j], old_position[j] = run_ends[length - 1] if length else -1, i
            run_ends[length : length + 1] = [j]
    anchors, j = [], run_ends[-1] if run_ends else -1
    while j >= 0:
        anchors.append((old_position[j], j))
        j = previous[j]
    return anchors[::-1]


def _compare(old: list[str], new: list[str], removed: range, added: range) -> Iterator[Hunk]:
    for end, without_it in ((0, slice(1, None)), (-1, slice(-1))):
        while removed and added and old[removed[end]] == new[added[end]]:
            removed, added = removed[without_it], added[without_it]
    if 1 < len(removed) * len(added) <= LARGEST_COMPARISON:
        matcher = SequenceMatcher(None, [old[i] for i in removed], [new[j] for j in added])
        for kind, i1, i2, j1, j2 in matcher.get_opcodes():
            if kind != "equal":
                yield Hunk(removed[i1:i2], added[j1:j2])
    elif removed or added:
        yield Hunk(removed, added)
