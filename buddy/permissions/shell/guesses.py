"""What a command that is not understood may run and change.

Deny and ask rules match these guesses, and `plan` refuses what is known to change things.
"""

import os
import re
import shlex
import subprocess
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

GIT_SECONDS = 5

# Each pattern here matches the start of a call's `plain_words`, joined by blanks.
_RUNS_ANOTHER = re.compile(
    r"""(sudo|doas|env|time|timeout|command|builtin|exec|nice|ionice|nohup|setsid|stdbuf|xargs
    |parallel|coproc|busybox|npx|bunx|pnpx|uvx|corepack|caffeinate|chronic|unbuffer|strace|ltrace
    |xvfb-run|systemd-run|proxychains4?|cross-env|dotenvx?(\ run)?|git\ bisect\ run
    |(uv|poetry|pdm|pipenv|hatch|pipx|rye|pixi|conda|(micro)?mamba|op|doppler|devbox|coverage)
        \ (\S+\ ){0,4}?run
    |(bundle|pnpm|npm|yarn|asdf|pyenv|rbenv|nvm|fnm)\ (exec|dlx|x)|python(\ -\w+)*?\ -m
    |(?P<after_an_operand>flock|chroot|taskset|(direnv|aws-vault|mise)\ (exec|x)|yarn\ workspace
        |(docker|podman|docker-compose)\ (\S+\ )*?(exec|run))
    |(pnpm|yarn)(?!\ (rm|install|test|link|unlink|env|patch|node)\b))\ """,
    re.VERBOSE,
)
_RUNS_A_FILE = re.compile(r"((ba|da|z|k)?sh(?! -n )|source|\.|python|node|ruby|perl|php)( |$)")
_TAKES_A_SCRIPT = re.compile(
    r"""((ba|da|z|k)?sh|eval|watch|su|trap|pwsh|powershell|concurrently|hyperfine
    |git\ submodule\ (-\S+\ )*foreach
    |(flock|script|nix-shell|nix|git\ rebase)\ (\S+\ )*?(-\w*[cx]|--(command|run|exec)))(\ |$)""",
    re.VERBOSE,
)
# What these do when they are given no subcommand.
_DEFAULT_SUBCOMMANDS = {"yarn": "install", "bundle": "install", "git stash": "push"}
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
    words = plain_words(call)
    taker = _TAKES_A_SCRIPT.match(" ".join(words))
    if not taker:
        return _git_alias(call) if words[0] == "git" else []
    texts = list(dropwhile(re.compile(r"-|\d").match, words[len(taker[0].split()) :]))
    texts = texts or [word.text for word in _input(call, "echo")]
    return [] if _is(r"\w*sh -n ", call) else [*texts, " ".join(texts), call.here_text]


def _input(call: Call, program: str) -> Sequence[Word]:
    """The arguments of what is piped into a call, if that is `program`."""
    words = call.piped_from.words if call.piped_from else ()
    return words[1:] if words[:1] == (Word(program),) else ()


def _git_alias(call: Call) -> list[str]:
    """The script that a call of git stands for, if its subcommand is an alias."""
    words, cwd = _arguments(call)
    if not words or ("git", words[0].text) in PROGRAMS or _is(_CHANGES_SOMETHING, call):
        return []
    aliases = _git_aliases(cwd)
    for word in call.words[: -len(words)]:  # `git -c alias.p=push p`
        aliases |= dict(re.findall(r"^alias\.(.+?)=(.*)", word.text))
    command = shlex.join(word.text for word in words)
    while found := re.match(r"(\S+)(.*)", command, re.DOTALL):
        if found[1].lower() not in aliases:
            break
        command = aliases.pop(found[1].lower()) + found[2]  # once each, as they may form a loop
    if command.split()[:1] == [shlex.quote(words[0].text)]:
        return []
    return [command[1:] if command.startswith("!") else f"git {command}"]


def _git_aliases(cwd: Path | None) -> dict[str, str]:
    """Reading git's settings runs nothing that they name."""
    command = ["git", "-C", str(cwd or "/"), "config", "-z", "--get-regexp", r"^alias\."]
    with suppress(OSError, subprocess.SubprocessError):
        quiet = subprocess.DEVNULL
        listed = subprocess.check_output(command, stdin=quiet, stderr=quiet, timeout=GIT_SECONDS)
        return dict(re.findall(r"alias\.([^\n\0]+)\n([^\0]*)\0", os.fsdecode(listed)))
    return {}


def inner_commands(call: Call) -> Iterator[Sequence[Word]]:
    """The commands that a call may run."""
    words, name = (call.words[0], *_arguments(call)[0]), program_name(call.words[0].text)
    runner = _RUNS_ANOTHER.match(" ".join(plain_words(call)))
    for start, subcommand in _DEFAULT_SUBCOMMANDS.items():
        if _is(rf"{start}( -(?!v|h|-version|-help)\S+( (?<=-m ).*)?)*$", call):
            size = len(start.split())
            yield (*words[:size], Word(subcommand), *words[size:])
    if re.match(r"\w+=", words[0].text):
        yield words[1:]
    elif name in _RUNNING_FLAGS:
        for index, word in enumerate(words, 1):
            if word.text in _RUNNING_FLAGS[name]:
                command = list(takewhile(lambda each: each.text not in (";", "+"), words[index:]))
                yield _given(command, _printed(replace(call, words=words[: index - 1])))
    elif runner:
        given = _printed(call.piped_from) if name in ("xargs", "parallel") else []
        yield from (_given(command, given) for command in _run_by(runner, words))
    elif _is(_RUNS_A_FILE, call):
        # Not `-c`'s code, nor a flag's value such as `-W ignore`.
        is_file = re.compile(r"(?!-)\S*[./]\S+").fullmatch
        yield [*dropwhile(lambda word: not is_file(word.text), words[1:])] or _input(call, "cat")


def _run_by(runner: re.Match[str], words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """A runner's flags are not known, so a word after one may be its value or the program."""
    awaits_operand = bool(runner["after_an_operand"])
    for start in range(runner[0].count(" "), len(words)):
        text, before = words[start].text, words[start - 1].text
        may_be_a_value = before.startswith("-") and before != "--"
        if text.startswith("-"):
            continue
        if awaits_operand and not may_be_a_value:
            awaits_operand = False
            if not any(word.text.startswith("-") for word in words[:start]):
                continue  # else the operand may have been taken for a value
            yield words[start:]
        elif not re.match(r"[\d{]|\w+=", text):
            yield words[start:]
            if _RUNS_ANOTHER.match(f"{text} ") or not may_be_a_value:
                return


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
