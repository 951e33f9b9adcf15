"""What a command that is not understood may run and touch, for deny and ask rules to match."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from buddy.permissions.shell.programs import PROGRAMS
from buddy.permissions.shell.script import Call, How, PathUse, Step
from buddy.permissions.shell.sweep import Sweep
from buddy.permissions.shell.words import Word

_RUNS_ANOTHER = re.compile(
    r"(sudo|doas|env|time|timeout|command|builtin|exec|nice|ionice|nohup|setsid|stdbuf|xargs"
    r"|coproc|busybox|npx|bunx|uvx|(uv|poetry|pdm|pipenv) run|(bundle|pnpm|npm) exec"
    r"|python[\d.]* -m) "
)
_TAKES_A_SCRIPT = re.compile(r"(ba|da|z|k)?sh|eval|watch|su|trap|pwsh|powershell")
_CHANGES_OPERANDS = re.compile(
    r"""(rm|rmdir|unlink|shred|mv|mkdir|touch|tee|truncate|chmod|chown|chgrp|ln|patch|gzip|sponge
    |git\ (rm|mv|restore|checkout|clean)
    |(sed|perl|ruby)\ (.*\ )?(-\w*i|--i)\S*
    |sort\ (.*\ )?(-\w*o|--o)\S*
    |find\ (.*\ )?-delete
    |(remove|move|rename|new)-item|(set|add|clear)-content|out-file)(\ |$)""",
    re.VERBOSE,
)
_CHANGES_LAST_OPERAND = ("cp", "install", "rsync", "dd", "uniq", "copy-item")
_IS_RECURSIVE = re.compile(
    r"(rm|chmod|chown|cp|grep) (.* )?(-\w*[rR]\w*|--rec\w*) |(mv|rg|tar|zip|rsync) "
)
_GIT_GLOBALS = re.compile(r"^git(?: (?:-[cC]|--git-dir|--work-tree) \S+| -\S+)+")
_FIND_RUNNERS = ("-exec", "-execdir", "-ok", "-okdir")
_KEYWORDS = re.compile(r"\A\s*((if|then|elif|else|while|until|do|!)\s+)*")


def _name(call: Call) -> str:
    return call.words[0].text.rpartition("/")[2].lower().removesuffix(".exe")


def plain(call: Call) -> str:
    """The call without its program's folder, and without git's own options."""
    return _GIT_GLOBALS.sub("git", " ".join([_name(call), *(w.text for w in call.words[1:])]))


def scripts(call: Call) -> list[str]:
    """The texts that it may hand to another shell."""
    if not _TAKES_A_SCRIPT.fullmatch(_name(call)):
        return []
    texts = list(dropwhile(re.compile(r"-|\d").match, (word.text for word in call.words[1:])))
    return [*texts, " ".join(texts), call.here_text]


def inner_commands(call: Call) -> Iterator[Sequence[Word]]:
    words = call.words
    if re.match(r"\w+=", words[0].text):
        yield words[1:]
    elif plain(call).startswith("find "):
        for start in (index + 1 for index, word in enumerate(words) if word.text in _FIND_RUNNERS):
            ends = (end for end in range(start, len(words)) if words[end].text in (";", "+"))
            yield words[start : next(ends, None)]
    elif runner := _RUNS_ANOTHER.match(plain(call)):
        # Its flags are not known, so a word after one may be its value or the program.
        for start in range(runner[0].count(" "), len(words)):
            if not re.match(r"[-\d]|\w+=", words[start].text):
                yield words[start:]
                is_runner = _RUNS_ANOTHER.match(f"{words[start].text} ")
                if is_runner or not words[start - 1].text.startswith("-"):
                    return


def paths(call: Call) -> Iterator[PathUse]:
    name, words, cwd = _name(call), call.words[1:], call.cwd
    sweep = Sweep() if _IS_RECURSIVE.match(plain(call)) else None
    is_changing = _CHANGES_OPERANDS.match(plain(call))
    program = PROGRAMS.get((name,))
    # An allow rule for `sort` must not show a secret just because one flag is unknown.
    shows_files = program is not None and program.operands == "reads" and not is_changing
    for index, word in enumerate(words, 1):
        # `--file=x`, `if=x`, `@x` and `HEAD:x` name x too.
        for text in {word.text, re.split(r"[=@:]", word.text)[-1]}:
            if text and not text.startswith("-") and "\n" not in text:
                path, whole = replace(word, text=text), replace(word, text=text, sweep=sweep)
                is_absent = cwd and word.is_known and not os.path.lexists(cwd / text)  # a script
                how: How = "reads" if shows_files and not is_absent else "may read"
                yield PathUse(how, path if is_changing else whole, cwd)
                if is_changing or (name in _CHANGES_LAST_OPERAND and index == len(words)):
                    yield PathUse("may write", whole if is_changing else path, cwd)


def rough_steps(script: str, cwd: Path | None) -> Iterator[Step]:
    """For text that cannot be parsed: drop the quotes, and cut at whatever might end a command."""
    redirect = re.compile(r"\d?(>|<)[<>|]?\s*([^\s<>;&|()`]+)")
    script = re.sub(r"\\\n|[\\'\"]", "", script)
    for sign, path in redirect.findall(script):
        yield PathUse("may write" if sign == ">" else "may read", Word(path), cwd)
    for piece in re.split(r"[;&|\n(){}`]", redirect.sub("", script)):
        if words := _KEYWORDS.sub("", piece).split():
            yield Call(" ".join(words), tuple(map(Word, words)), cwd)
