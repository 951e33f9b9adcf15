"""Guessing from a line's text, where parsing it leaves a word or a piece unknown."""

import re
from collections.abc import Iterator
from pathlib import Path

from buddy.permissions.shell.script import steps_of
from buddy.permissions.shell.steps import Call, PathUse, Step
from buddy.permissions.shell.words import Word
from buddy.permissions.shell.writers import printed_paths

_KEYWORDS = re.compile(r"\A\s*((if|then|elif|else|while|until|do|!)\s+)*")


def stand_ins(word: Word, line: str, cwd: Path | None) -> Iterator[Word]:
    """What a word whose value is not known may name, going by the rest of its command line."""
    values = dict(re.findall(r"\b(\w+)=(\"?\$\(.*?\)|\"[^\"]*\"|[^\s;&|]*)", line))
    values |= dict(re.findall(r"\bfor (\w+) in ([^;\n]*)", line))
    fed = re.findall(r"(?<![^;&\n])([^;&\n]*)\|\s*while [^;\n]*\bread (?:-\S+ |'' )*(\w+)", line)
    values |= {name: f"$({source})" for source, name in fed}
    text = word.text
    for _ in range(3):  # one variable may be made of another
        text = re.sub(r"\$\{?(\w+)\}?", lambda found: values.get(found[1], found[0]), text)
    search = re.match(r"\"*(?:\$\(|`)(.*)[)`]", text, re.DOTALL)
    if search:
        calls = [step for step in steps_of(search[1], cwd) if isinstance(step, Call)]
        yield from printed_paths(calls[-1] if calls else None)
    else:
        yield Word(re.sub(r"['\"]", "", text))


def rough_steps(script: str, cwd: Path | None) -> Iterator[Step]:
    """Read text that cannot be parsed: drop the quotes, and cut at whatever may end a command."""
    redirect = re.compile(r"\d?(>|<)[<>|]?\s*([^\s<>;&|()`]+)")
    script = re.sub(r"\\\n|[\\'\"]", "", script)
    for sign, path in redirect.findall(script):
        yield PathUse("may write" if sign == ">" else "may read", Word(path), cwd)
    for piece in re.split(r"[;&|\n(){}`]", redirect.sub("", script)):
        if words := _KEYWORDS.sub("", piece).split():
            yield Call(" ".join(words), tuple(map(Word, words)), cwd)
