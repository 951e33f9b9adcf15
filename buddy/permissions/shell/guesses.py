"""What a command that is not understood may run and touch, for deny and ask rules to match."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from buddy.core.text import cut_end
from buddy.permissions.modes import Kind
from buddy.permissions.shell.programs import PROGRAMS
from buddy.permissions.shell.terms import Call, Effect, How, Step, Touch, Word
from buddy.permissions.sweep import Sweep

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


def guess(call: Call, obstacle: str, effect_of: Callable[[Call], Effect]) -> Effect:
    first, *words = call.words
    name = first.text.rpartition("/")[2].lower().removesuffix(".exe")
    plain = _GIT_GLOBALS.sub("git", " ".join([name, *(word.text for word in words)]))
    inner = [effect_of(replace(call, words=tuple(each))) for each in _inner_commands(call, plain)]
    scripts = [script for effect in inner for script in effect.scripts]
    if _TAKES_A_SCRIPT.fullmatch(name):
        texts = list(dropwhile(re.compile(r"-|\d").match, (word.text for word in words)))
        scripts += [*texts, " ".join(texts), call.here_text]
    why = f"may change things: `{cut_end(obstacle, 40)}` is not known to be harmless"
    return Effect(
        Kind.CHANGE,
        why if obstacle else "may change things",
        (*_touches(name, plain, words, call.cwd), *(t for effect in inner for t in effect.touches)),
        disguises=(plain, *(text for e in inner for text in (*e.spellings, *e.disguises))),
        scripts=tuple(dict.fromkeys(filter(None, scripts))),
    )


def _inner_commands(call: Call, plain: str) -> Iterator[Sequence[Word]]:
    words = call.words
    if re.match(r"\w+=", words[0].text):
        yield words[1:]
    elif plain.startswith("find "):
        for start in (index + 1 for index, word in enumerate(words) if word.text in _FIND_RUNNERS):
            ends = (end for end in range(start, len(words)) if words[end].text in (";", "+"))
            yield words[start : next(ends, None)]
    elif runner := _RUNS_ANOTHER.match(plain):
        # Its flags are not known, so a word after one may be its value or the program.
        for start in range(runner[0].count(" "), len(words)):
            if not re.match(r"[-\d]|\w+=", words[start].text):
                yield words[start:]
                is_runner = _RUNS_ANOTHER.match(f"{words[start].text} ")
                if is_runner or not words[start - 1].text.startswith("-"):
                    return


def _touches(name: str, plain: str, words: Sequence[Word], cwd: Path | None) -> Iterator[Touch]:
    sweep = Sweep() if _IS_RECURSIVE.match(plain) else None
    is_changing = _CHANGES_OPERANDS.match(plain)
    program = PROGRAMS.get((name,))
    # An allow rule for `sort` must not show a secret just because one flag is unknown.
    shows_files = program is not None and program.operands == "reads" and not is_changing
    for index, word in enumerate(words, 1):
        # `--file=x`, `if=x`, `@x` and `HEAD:x` name x too.
        for text in {word.text, re.split(r"[=@:]", word.text)[-1]}:
            if text and not text.startswith("-") and "\n" not in text:
                path, whole = replace(word, text=text), replace(word, text=text, sweep=sweep)
                is_absent = cwd and word.is_known and not os.path.lexists(cwd / text)  # a script
                how: How = "reads" if shows_files and not is_absent else "names"
                yield Touch(how, path if is_changing else whole, cwd)
                if is_changing or (name in _CHANGES_LAST_OPERAND and index == len(words)):
                    yield Touch("alters", whole if is_changing else path, cwd)


def rough_steps(script: str, cwd: Path | None) -> Iterator[Step]:
    """For text that cannot be parsed: drop the quotes, and cut at whatever might end a command."""
    redirect = re.compile(r"\d?(>|<)[<>|]?\s*([^\s<>;&|()`]+)")
    script = re.sub(r"\\\n|[\\'\"]", "", script)
    for sign, path in redirect.findall(script):
        yield Touch("alters" if sign == ">" else "names", Word(path), cwd)
    for piece in re.split(r"[;&|\n(){}`]", redirect.sub("", script)):
        if words := _KEYWORDS.sub("", piece).split():
            yield Call(" ".join(words), tuple(map(Word, words)), cwd)
