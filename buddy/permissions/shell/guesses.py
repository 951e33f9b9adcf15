"""What a command that is not understood may run and change.

Deny and ask rules match these guesses, and `plan` refuses what is known to change things.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, dropwhile, pairwise, takewhile
from pathlib import Path

from buddy.permissions.shell.find import filled, read_find
from buddy.permissions.shell.programs import PROGRAMS
from buddy.permissions.shell.script import Call, How, PathUse, Step, steps_of
from buddy.permissions.shell.shapes import program_name
from buddy.permissions.shell.sweep import Sweep
from buddy.permissions.shell.words import NotUnderstoodError, Word

# Each pattern here matches the start of a call's `plain_words`, joined by blanks.
_RUNS_ANOTHER = re.compile(
    r"""(sudo|doas|env|time|timeout|command|builtin|exec|nice|ionice|nohup|setsid|stdbuf|xargs
    |parallel|coproc|busybox|npx|bunx|pnpx|uvx|(uv|poetry|pdm|pipenv|hatch|pipx|conda)\ run
    |(bundle|pnpm|npm|yarn)\ (exec|dlx)|python(\ -\w+)*?\ -m
    |(pnpm|yarn)(?!\ (rm|install|test|link|unlink|env|patch|node)\b))\ """,
    re.VERBOSE,
)
_RUNS_A_FILE = re.compile(r"((ba|da|z|k)?sh(?! -n )|source|\.|python|node|ruby|perl|php) ")
_TAKES_A_SCRIPT = re.compile(r"((ba|da|z|k)?sh|eval|watch|su|trap|pwsh|powershell)( |$)")
_CHANGES_OPERANDS = re.compile(
    r"""(rm|rmdir|unlink|shred|trash|mv|rename|mkdir|touch|tee|sponge|truncate|fallocate|patch
    |chmod|chown|chgrp|chattr|setfacl|dos2unix|unix2dos|ed|ex|vim?|nano
    |(gzip|gunzip|bzip2|bunzip2|(un)?(xz|lzma|zstd|lz4|pigz|compress))
        (?!.*\ (-\w*[clt]|--(stdout|to-stdout|list|test)))
    |(black|isort|rustfmt|(ruff|biome)\ format|(terraform|deno)\ fmt)(?!.*\ --(check|diff))
    |git\ (rm|mv|restore|checkout(?!.*\ -[bB]\ )|clean|stash\ push)
    |(sed|perl|ruby|awk|gawk|yq|clang-format|autopep8|yapf)\ (.*\ )?-(?![IM])\w*i\S*
    |(gofmt|goimports|shfmt|prettier)\ (.*\ )?-w
    |rsync\ (.*\ )?--remove-source-files
    |.*\ --(in-?place|write|fix)(=\S*)?
    |(remove|move|rename|new)-item|(set|add|clear)-content|out-file)(\ |$)""",
    re.VERBOSE,
)
_CHANGES_LAST_OPERAND = re.compile(
    r"(cp|ln|install|rsync|scp|copy-item|git (clone|init)|python -m venv)"
    r"(?!.* (-t|-[a-z]*t |--target)) |(uniq|split|xxd) (.* )?[^-]\S* [^-]"
)
# Flags whose value is written to, for the calls that match. Each takes a folder or a file.
_OUTPUT_FLAGS = {
    r"(?!(find|grep|rg|ps|pytest|kubectl|ssh|scp|unzip) )": "-o",
    r"": "--output --output-dir --output-file --out --outdir --out-dir --outfile --dest",
    r"dd ": "of",
    r"(cp|mv|ln|install|pip install) ": "-t --target --target-directory",
    r"tar ((.* )?(-\w*x|--extract)|\w*x)": "-C --directory",
    r"tar ((.* )?(-[a-z]*[cru]\w*|--create|--append|--update) |[a-z]*[cru])": "-f --file",
    r"(unzip|patch) ": "-d --directory",
    r"pg_dump ": "-f --file",
    r"wget ": "-O -P --output-document --directory-prefix",
}
# These change things, though their words may not say which files.
_CHANGES_SOMETHING = re.compile(
    r"""(git\ (add|am|apply|checkout|cherry-pick|commit|merge|pull|push|rebase|reset|revert|stash
        |switch|(branch|tag)\ (-[dDmMf]|\w\S*)|config\ (--unset|.*\.\S+\ \S+)
        |(remote|worktree)\ (add|remove))
    |(uv\ )?(pip|pipx|uv|poetry|pdm|npm|pnpm|yarn|bun|cargo|go|gem|bundle|composer|brew|apt|make)
        \ (install|i|ci|add|get|uninstall|remove|rm|update|upgrade|sync|publish|init|venv|clean)
    |(cargo|go)\ fmt(?!.*--check)|gh\ \w+\ (create|edit|merge|close|delete|comment)
    |find\ (.*\ )?-delete
    |(terraform|kubectl)\ (apply|destroy|delete)|kill|pkill|killall|unzip(?!\ -l)|tar\ -?\w*x\w*
    )(\ |$)""",
    re.VERBOSE,
)
_IS_RECURSIVE = re.compile(
    r"(rm|chmod|chown|cp|grep|gzip) (.* )?(-\w*[rR]\w*|--rec\w*) |(mv|rg|tar|zip|rsync) "
)
_PRINTS_PATHS = re.compile(
    r"(ls|fd|echo|git (ls-files|diff))\b|(grep|rg|git grep) (.* )?-\w*[lL]|rg --f"
)
_GIT_FLAGS_WITH_VALUES = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_RUNNING_FLAGS = {"find": ("-exec", "-execdir", "-ok", "-okdir"), "fd": ("-x", "-X", "--exec")}
_KEYWORDS = re.compile(r"\A\s*((if|then|elif|else|while|until|do|!)\s+)*")


def plain_words(call: Call) -> tuple[str, ...]:
    """A call's words, with its program's usual name and without git's own options."""
    return (program_name(call.words[0].text), *(word.text for word in _arguments(call)[0]))


def _is(pattern: re.Pattern[str] | str, call: Call) -> bool:
    return bool(re.match(pattern, " ".join(plain_words(call))))


def _arguments(call: Call) -> tuple[list[Word], Path | None]:
    """The words after the program and git's own options, and the folder that they start from."""
    words, cwd = list(call.words[1:]), call.cwd
    while program_name(call.words[0].text) == "git" and words and words[0].text.startswith("-"):
        flag = words.pop(0).text
        value = words.pop(0).text if words and flag in _GIT_FLAGS_WITH_VALUES else ""
        cwd = cwd / value if cwd and flag == "-C" else cwd
    return words, cwd


def is_known_to_change(call: Call) -> bool:
    if _is(r".* --(help|version|dry-run)( |$)", call):
        return False
    patterns = (_CHANGES_OPERANDS, _CHANGES_LAST_OPERAND, _CHANGES_SOMETHING)
    # `--output json` names a format.
    writes_a_file = any(re.match(r"(?!/dev/).*[./]", word.text) for word in _written(call))
    return writes_a_file or any(_is(pattern, call) for pattern in patterns)


def scripts(call: Call) -> list[str]:
    """The texts that a call may hand to another shell."""
    if not _is(_TAKES_A_SCRIPT, call):
        return []
    texts = list(dropwhile(re.compile(r"-|\d").match, (word.text for word in call.words[1:])))
    if (
        not texts
        and call.piped_from
        and call.piped_from.words[:1] in ((Word("cat"),), (Word("echo"),))
    ):
        texts = [word.text for word in call.piped_from.words[1:]]
    return [] if _is(r"\w*sh -n ", call) else [*texts, " ".join(texts), call.here_text]


def inner_commands(call: Call) -> Iterator[Sequence[Word]]:
    """The commands that a call may run."""
    words, name = call.words, program_name(call.words[0].text)
    runner = _RUNS_ANOTHER.match(" ".join(plain_words(call)))
    if re.match(r"\w+=", words[0].text):
        yield words[1:]
    elif name in _RUNNING_FLAGS:
        for start, word in enumerate(words, 1):
            if word.text in _RUNNING_FLAGS[name]:
                command = list(takewhile(lambda each: each.text not in (";", "+"), words[start:]))
                yield _given(command, _printed(replace(call, words=words[: start - 1])))
    elif runner:
        # Its flags are not known, so a word after one may be its value or the program.
        for start in range(runner[0].count(" "), len(words)):
            if not re.match(r"[-\d{]|\w+=", words[start].text):
                is_fed = name in ("xargs", "parallel")
                yield _given(words[start:], _printed(call.piped_from) if is_fed else [])
                is_runner = _RUNS_ANOTHER.match(f"{words[start].text} ")
                if is_runner or not words[start - 1].text.startswith("-"):
                    return
    elif _is(_RUNS_A_FILE, call):
        # Not `-c`'s code, nor a flag's value such as `-W ignore`.
        is_file = re.compile(r"(?!-)\S*[./]\S+").fullmatch
        yield list(dropwhile(lambda word: not is_file(word.text), words[1:]))


def _given(command: Sequence[Word], paths: Sequence[Word]) -> Sequence[Word]:
    """A command with the paths that `xargs` or `find` would give it."""
    mark = next((word.text for word in command if word.text in ("{}", "%")), None)
    return filled(command, mark, paths) if mark and paths else (*command, *paths)


def _printed(call: Call | None) -> list[Word]:
    """Where the paths that a call prints may lie: a search's starting points, mostly."""
    if call is None or not call.words:
        return []
    operands = [word for word in _arguments(call)[0] if not word.text.startswith("-")]
    if _is(r"find( |$)", call):
        words = [word for word in call.words[1:] if word.text not in ("-delete", "-H", "-L", "-P")]
        # Only a search by name alone is sure to reach what lies deeper.
        with suppress(NotUnderstoodError):
            found = read_find(words).found
            is_by_name = found[0].sweep and not found[0].sweep.takes_the_rest
            if is_by_name and not _is(r".* -(i?path|prune|i?regex|maxdepth)\b", call):
                return list(found)
        return list(takewhile(lambda word: word.text[:1] not in "-(!", words))
    if _is(_PRINTS_PATHS, call):
        has_pattern = _is(r"(grep|rg|fd|git grep) (?!--files )", call)
        return (
            (operands[1:] if has_pattern else operands) or _printed(call.piped_from) or [Word(".")]
        )
    return _printed(call.piped_from)


def paths(call: Call) -> Iterator[PathUse]:
    """The paths that a call may read or write."""
    words, cwd = _arguments(call)
    sweep = Sweep() if _is(_IS_RECURSIVE, call) else None
    is_changing = _is(_CHANGES_OPERANDS, call)
    program = PROGRAMS.get(plain_words(call)[:1])
    # An allow rule for `sort` must not show a secret just because one flag is unknown.
    shows_files = program is not None and program.operands == "reads" and not is_changing
    assignment = call.words[:1] if "=" in call.words[0].text else ()
    for word in chain.from_iterable(map(_paths_in, (*assignment, *words))):
        whole = replace(word, sweep=word.sweep or sweep)
        is_absent = cwd and word.is_known and not os.path.lexists(cwd / word.text)  # a script
        how: How = "reads" if shows_files and not is_absent else "may read"
        yield PathUse(how, word if is_changing else whole, cwd)
        if is_changing:
            yield PathUse("may write", whole, cwd)
    yield from (PathUse("may write", word, cwd) for word in _written(call))


def _paths_in(word: Word) -> Iterator[Word]:
    """`--file=x`, `-fx`, `if=x`, `@x` and `HEAD:x` name x too."""
    attached = re.sub(r"^-\w", "", word.text)
    for text in dict.fromkeys((word.text, attached, re.split(r"[=@:]", word.text)[-1])):
        if text and not text.startswith("-") and "\n" not in text:
            yield replace(word, text=text)


def _written(call: Call) -> Iterator[Word]:
    """What a call writes to, among words that it otherwise only reads."""
    words = _arguments(call)[0]
    if _is(r"tar \w*f ", call):  # its first word holds flags, without a dash
        words[0] = Word(f"-{words[0].text}")
    flags = [
        flag for each, names in _OUTPUT_FLAGS.items() if _is(each, call) for flag in names.split()
    ]
    for word, following in pairwise([*words, Word("")]):
        for flag in flags:
            is_short = re.fullmatch(r"-\w", flag)
            start = rf"-[a-zA-Z]{{0,3}}{flag[1]}$|{flag}" if is_short else rf"{flag}(=|$)"
            found = re.match(start, word.text)
            if found:
                value = word.text[found.end() :]
                yield replace(word, text=value) if value else following
    operands = [(a, b) for a, b in pairwise([Word(""), *words]) if not b.text.startswith("-")]
    if _is(_CHANGES_LAST_OPERAND, call):
        for before, word in reversed(operands):
            yield word
            if not re.fullmatch(r"--[\w-]+|-[egmo]", before.text):  # else it may be a value
                break
    elif _is(r"(tar -?\w*x\w*|unzip(?! -[lpt]))(?!.* (-C|-d|--dir)) ", call):
        yield Word(".")
    elif _is(r"zip ", call):
        yield from (word for _, word in operands[:1])
    elif _is(r"find (.* )?-delete", call):
        yield from _printed(call)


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
        yield from _printed(calls[-1] if calls else None)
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
