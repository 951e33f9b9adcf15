"""Which files the left side of `| xargs` can name."""

import re
from collections.abc import Callable, Sequence

from buddy.permissions.shell import options
from buddy.permissions.shell.find import read_find
from buddy.permissions.shell.terms import Call, Effect, NotUnderstoodError, Word
from buddy.permissions.sweep import Sweep

# With only these flags, they print the names of some of the files that they search.
_SEARCHES = {
    "grep": "-EFiIlrRwZ -e= --include= --exclude= --exclude-dir=",
    "rg": "-FilSw -egt= --files --glob= --hidden --type=",
}
# With only these flags, they pass on whole lines of their input.
_FILTERS = {"sort": "-nruV", "uniq": "", "head": "-n=", "tail": "-n=", "grep": "-EFivw -e="}
_LISTS_TRACKED_FILES = re.compile(r"git ls-files( -z)?( --)?( (?!\S*\.\.)[\w*][\w*./-]*)*")


def listed_by(call: Call | None, effect_of: Callable[[Call], Effect]) -> tuple[Word, ...]:
    """Words that stand for every path it may print. Empty if it may print anything."""
    if not call or not call.words or not all(word.is_plain for word in call.words):
        return ()
    name, words = call.words[0].text, call.words[1:]
    if name == "find":
        find = read_find(words)
        return find.found if find.prints_paths else ()
    if _LISTS_TRACKED_FILES.fullmatch(" ".join(word.text for word in call.words)):
        return (Word(".", sweep=Sweep(skips_ignored=True, links="opens")),)
    opened = tuple(touch.word for touch in effect_of(call).touches)
    if (search := _parsed(words, _SEARCHES.get(name))) and search.has("-l", "--files"):
        return opened
    if _parsed(words, _FILTERS.get(name)) and not opened:
        return listed_by(call.piped_from, effect_of)
    return ()


def _parsed(words: Sequence[Word], flags: str | None) -> options.Arguments | None:
    try:
        return None if flags is None else options.parse(words, flags)
    except NotUnderstoodError:
        return None
