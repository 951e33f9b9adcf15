"""What a command did beyond the snapshots: outside the workspace, or in a folder left out.

There are two clues: the paths that its text names, and files that are older than the request.
"""

import glob
import os
import re
import shlex
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

from buddy.core.access import RunCommand
from buddy.undo.paths import (
    ABSENT,
    PathChange,
    birth_ns,
    identity,
    is_inside,
    is_real_folder,
    parent_of,
    status_of,
)

MOST_WORDS = 500
MOST_NAMED = 2000

_WORD = re.compile(r"""[^\s'"`;|&<>(),=]+""")
_MOVES = re.compile(r"\b(mv|move|move-item|rename|remove-source-files)\b", re.IGNORECASE)
_KEEPS_TIMES = re.compile(r"\b(tar|unzip|7z|g(un)?zip|b(un)?zip2|xz|zstd|cp|wget|curl|touch)\b")


def named_paths(command: RunCommand, is_seen: Callable[[str], bool]) -> dict[str, os.stat_result]:
    """Return the files and folders that the command's words may name, but no snapshot sees."""
    found = {}
    for path in islice(_candidates(command), MOST_NAMED):
        if not is_seen(path) and (status := status_of(path)):
            folder, name = os.path.split(path)
            real = os.path.join(os.path.realpath(folder), name)  # noqa: PTH118
            is_system = is_inside(real, "/proc") or is_inside(real, "/sys")
            is_plain = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
            if is_plain and not is_system and not is_seen(real):
                found[real] = status
    return found


def _candidates(command: RunCommand) -> Iterator[str]:
    words = _WORD.findall(command.command)[:MOST_WORDS]
    with suppress(ValueError):  # shlex keeps quoted spaces, and the pattern looks inside quotes
        lexer = shlex.shlex(command.command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words += islice(lexer, MOST_WORDS)
    # The pathlib forms of these calls raise on odd words, or tidy nothing.
    words = [os.path.expandvars(os.path.expanduser(word)) for word in words if "\0" not in word]  # noqa: PTH111
    folders = [str(command.cwd)]
    folders += [os.path.join(command.cwd, to) for word, to in pairwise(words) if word == "cd"]  # noqa: PTH118
    for folder in dict.fromkeys(folders):
        for word in dict.fromkeys(words):
            parent, name = os.path.split(os.path.normpath(os.path.join(folder, word)))  # noqa: PTH118
            yield os.path.join(parent, name)  # noqa: PTH118
            if "*" in name or "?" in name:
                yield from glob.iglob(os.path.join(glob.escape(parent), name))  # noqa: PTH118, PTH207


def hidden_moves(
    changes: Sequence[PathChange], commands: Iterable[RunCommand], is_hidden: Callable[[str], bool]
) -> Iterator[PathChange]:
    """Yield the arrival of each unsaved thing at a named place that no snapshot lists."""
    seen = {"", *(change.after.identity for change in changes)}
    gone = [each for each in changes if each.before.identity not in seen and not each.is_cache]
    states = {change.before.identity: change.before for change in gone}
    names = {Path(change.path).name for change in gone[:MOST_WORDS]}
    for command in commands if gone else ():
        for named in islice(_candidates(command), MOST_NAMED):
            inside = [named + os.sep + name for name in names] if is_real_folder(named) else []
            for path in filter(is_hidden, (named, *inside)):
                status = status_of(path) if is_real_folder(parent_of(path)) else None
                if status and (state := states.pop(identity(path, status), None)):
                    yield PathChange(path, ABSENT, replace(state, kind="moved"))


def losses(
    named: Mapping[str, os.stat_result], created: Collection[str], is_ours: Callable[[str], bool]
) -> dict[str, str]:
    """Return those of `named` that are destroyed, or else the `created` file that each became."""
    destroyed = {path: old for path, old in named.items() if _is_destroyed(path, old)}
    made = {path: status for path in created if destroyed and (status := status_of(path))}
    found = {}
    for path, old in destroyed.items():
        is_gone = not os.path.lexists(path)
        copies = [each for each, new in made.items() if new.st_size == old.st_size]
        moved = [each for each in copies if made[each].st_mtime_ns == old.st_mtime_ns]
        if moved and is_gone and stat.S_ISREG(old.st_mode):
            found[moved[0]] = "arrived"
        # Commands often overwrite a scratch file outside, which matters only if it was copied.
        elif is_gone or copies or is_ours(path):
            found[path] = "unseen"
    return found


def _is_destroyed(path: str, old: os.stat_result) -> bool:
    now = status_of(path)
    if not now or stat.S_ISDIR(old.st_mode):
        return not now
    return bool(old.st_size) and (now.st_size, now.st_mtime_ns) != (old.st_size, old.st_mtime_ns)


def may_move(commands: Iterable[RunCommand]) -> bool:
    """Whether moving is the only reason their text gives for a new file that looks old."""
    texts = [command.command for command in commands]
    if not texts:  # a tool with no text can do anything
        return True
    return any(_MOVES.search(text) and not _KEEPS_TIMES.search(text) for text in texts)


def arrivals(changes: Sequence[PathChange], started_ns: int, *, may_move: bool) -> list[str]:
    """Return the paths that now hold something which existed, unseen, before `started_ns`.

    A move within a file system keeps the birth time. One across file systems keeps only the time
    of the last write, as `cp -p` and `tar x` do, so there the command's text must decide.
    """
    known = {change.before.fingerprint for change in changes}
    removed_some = any(before.has_blob and after == ABSENT for _, before, after in changes)
    found = []
    for path, before, after in changes:
        is_new = after.fingerprint not in known and after.kind != "cache"
        if not (
            is_new and (after.kind == "file" or after.identity) and (status := status_of(path))
        ):
            continue
        if stat.S_ISREG(status.st_mode) and (status.st_nlink > 1 or not status.st_size):
            continue  # it has another name, or holds nothing
        birth = birth_ns(path, status)
        if _is_earlier(status.st_mtime_ns, started_ns):
            is_older = may_move or (before == ABSENT and _is_earlier(birth, started_ns))
        else:  # moved and then written, unless it came from inside
            is_older = before == ABSENT and not removed_some and 0 < birth < started_ns
        if is_older:
            found.append(path)
    return found


def _is_earlier(file_time_ns: int, time_ns: int) -> bool:
    tick = 0 if file_time_ns % 10**9 else 2 * 10**9  # some file systems keep whole seconds
    return file_time_ns + tick < time_ns
