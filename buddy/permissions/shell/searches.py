"""`grep` and `rg`: their flags, and which files those make them open."""

from buddy.permissions.shell.options import Arguments
from buddy.permissions.shell.program import Program
from buddy.permissions.sweep import Sweep

_RG_TYPES = {
    "py": "*.py *.pyi", "python": "*.py *.pyi", "js": "*.js *.?js *.jsx *.vue",
    "ts": "*.ts *.?ts *.tsx", "rust": "*.rs", "go": "*.go", "java": "*.java *.jsp* *.properties",
    "c": "*.[chH] *.in *.cats", "md": "*.md* *.mkd* *.markdown",
}  # fmt: skip


def _grep_sweep(arguments: Arguments) -> Sweep | None:
    if not arguments.has("-r", "-R", "--recursive"):
        return None
    files = tuple(
        (value.text, name == "--include")
        for name, value in arguments.flags
        if name in ("--include", "--exclude")
    )
    return Sweep(
        files=files,
        folders=tuple((glob.rstrip("/"), False) for glob in arguments.values("--exclude-dir")),
        takes_the_rest=not (files and files[0][1]),
        links="follows" if arguments.has("-R") else "skips",
    )


def _rg_sweep(arguments: Arguments) -> Sweep:
    globs = [glob for text in arguments.values("-g", "--glob") for glob in _without_braces(text)]
    # Where a glob cannot be matched exactly, err toward reaching more.
    choices = tuple(
        (glob[1:].removeprefix("**/"), False)
        if glob[:1] == "!"
        else (glob.rpartition("/")[2], True)
        for glob in globs
    )
    # A type takes hidden files too, so one that is not listed may take anything.
    types = [_RG_TYPES.get(name, "*") for name in arguments.values("-t", "--type")]
    unrestricted = len(arguments.values("-u"))
    return Sweep(
        files=(*((glob, True) for text in types for glob in text.split()), *choices),
        folders=choices,
        takes_the_rest=not any(takes for _, takes in choices) and not types,
        skips_hidden=unrestricted < 2 and not arguments.has("--hidden", "-."),
        skips_ignored=unrestricted < 1 and not arguments.has("--no-ignore"),
        links="follows" if arguments.has("-L", "--follow") else "skips",
    )


def _without_braces(glob: str) -> list[str]:
    head, brace, rest = glob.partition("{")
    options, _, tail = rest.partition("}")
    if "{" in rest:
        return [] if glob.startswith("!") else ["*"]
    return [head + option + tail for option in options.split(",")] if brace else [glob]


_COMMON = """-ABCem= -f< --after-context= --before-context= --context= --regexp= --file<
    --max-count= --count --files-with-matches --files-without-match --fixed-strings --ignore-case
    --invert-match --line-number --line-regexp --no-filename --no-messages --null --only-matching
    --quiet --text --with-filename --word-regexp --line-buffered"""

GREP = Program(
    f"""{_COMMON} -abcEFGhHiIlLnoPqrRsvwxzZ --include= --exclude= --exclude-dir= --recursive
    --color --colour --binary-files= --extended-regexp --perl-regexp""",
    is_harmless=True,
    script_flags=("-e", "-f", "--regexp", "--file"),
    sweep=_grep_sweep,
)
RG = Program(
    f"""{_COMMON} -.acFHiIlLnNopPqsSuUvwx -dgMrtT= --glob= --type= --type-not= --color= --replace=
    --max-columns= --max-depth= --max-filesize= --sort= --case-sensitive --column --count-matches
    --files --follow --heading --hidden --json --multiline --multiline-dotall --no-heading
    --no-ignore --no-line-number --pcre2 --smart-case --stats --trim --type-list --version
    --vimgrep""",
    looks_here=True,
    script_flags=("-e", "-f", "--regexp", "--file", "--files"),
    sweep=_rg_sweep,
)
