"""The programs that only read, and the flags with which that is so. Any other flag asks."""

import re
from dataclasses import replace

from buddy.permissions.shell.git import GIT
from buddy.permissions.shell.options import Arguments
from buddy.permissions.shell.program import Program, at_most, operands_like
from buddy.permissions.shell.searches import GREP, RG
from buddy.permissions.sweep import Sweep


def _sed_regex(end: str) -> str:
    # Versions of sed disagree on a delimiter inside brackets, so there may be none.
    bracket = rf"\[\^?+\]?+(?:\[:\w+:\]|(?!{end})[^\[\]\n])*+\]"
    return rf"(?:\\.|{bracket}|(?!{end})[^\\\[\n])*+{end}"


_SED_ADDRESS = rf"(?:[+~]?\d+(?:~\d+)?|\$|/{_sed_regex('/')}I?)"
_SED_PATTERN = _sed_regex(r"\1")
# Selecting, printing and substituting. Not `w`, `r` or `e`, as a command or as a flag of `s`.
_SED_SCRIPT = re.compile(
    rf"""(?:[\s;]*+ (?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?)?+ [ ]*+!?[ ]*+
        (?: [{{}}]
          | [pdnNgGhHxDP=qQl]\d*+ (?=[\s;}}]|$)
          | s([/|\#,:@!%]) {_SED_PATTERN} (?:\\.|(?!\1)[^\\\n])*+ \1 [gpiI\d]*+ (?=[\s;}}]|$)
        ))*[\s;]*""",
    re.VERBOSE,
)
# Nothing that runs or opens anything, and after a `print` no sign that could redirect it.
_AWK_SCRIPT = re.compile(
    r"(?s)(?!.*(system|getline|ARGV|ENVIRON|SYMTAB|@|\\\n))(?!(?>.*?print).*(>|(?<!\|)\|(?!\|))).*"
)
_JQ_SCRIPT = re.compile(r"(?s)(?!.*(?<![.\w])(env|ENV|import|include)\b).*")


def _assigns_nothing(printf: Arguments) -> bool:
    return not any(re.search(r"%[^a-zA-Z%]*[hjlLtz]*n", word.text) for word in printf.operands[:1])


_PRINTS_FILES = Program("*", is_harmless=True)
_PRINTS_TEXT = Program("*", "text", is_harmless=True)
_LISTS = Program("*", "lists", is_harmless=True)
_TELLS_VERSION = Program(
    "--version -V",
    "text",
    accepts=lambda a: not a.operands and len(a.values("--version", "-V", "-v")) == len(a.flags) > 0,
)
_AWK = Program("-Fv=", flags_first=True, script_flags=(), script=_AWK_SCRIPT)

# A name of several words is a subcommand.
_ROWS = {
    "cat tac rev nl od hexdump strings column fold fmt expand cmp comm join": _PRINTS_FILES,
    "cksum md5sum sha1sum sha256sum sha512sum shasum": _PRINTS_FILES,
    "echo true false : pwd sleep seq tr basename dirname exit expr yes": _PRINTS_TEXT,
    "which type whoami id groups uname arch nproc uptime free df locale getconf": _PRINTS_TEXT,
    "readlink realpath": _LISTS,
    "ls": replace(_LISTS, looks_here=True),
    "du": Program(
        "-abchkmsx -d= --apparent-size --exclude= --max-depth=", "lists", looks_here=True
    ),
    "head tail": replace(_PRINTS_FILES, flags="* -nc="),
    "cut": replace(_PRINTS_FILES, flags="* -bcdf= --delimiter= --fields= --output-delimiter="),
    "paste": replace(_PRINTS_FILES, flags="* -d="),
    "stat": replace(_LISTS, flags="* -c= --format= --printf="),
    "wc": replace(_LISTS, flags="-clLmw --bytes --chars --lines --words --max-line-length"),
    "grep egrep fgrep": GREP,
    "rg": RG,
    "sed": Program(
        "-nErsuz -e= --quiet --silent --regexp-extended --expression=",
        flags_first=True,
        script_flags=("-e", "--expression"),
        script=_SED_SCRIPT,
    ),
    "awk gawk mawk": _AWK,
    "jq": Program(
        """-acCejMnrRsS --arg= --argjson= --indent= --tab --raw-output --raw-input --slurp
        --compact-output --sort-keys --null-input --exit-status""",
        script_flags=(),
        accepts=lambda a: all(_JQ_SCRIPT.fullmatch(word.text) for word in a.operands),
    ),
    "sort": Program(
        """-bcCdfghiMnrRsuVz -kt= --key= --field-separator= --reverse --unique --numeric-sort
        --human-numeric-sort --version-sort --ignore-case --stable --check"""
    ),
    "uniq": Program(
        "-cdDiuz -fsw= --count --repeated --unique --ignore-case",
        flags_first=True,
        accepts=at_most(1),
    ),
    "xxd": Program("-bipu? -cgls=", flags_first=True, accepts=at_most(1)),
    "base64": Program("-dD -w= --decode --wrap="),
    "diff": Program(
        """-abBciNpqrsuwyZ -CIUWx= --brief --color --exclude= --ignore-all-space --new-file
        --recursive --side-by-side --strip-trailing-cr --suppress-common-lines --unified""",
        sweep=lambda arguments: Sweep(links="follows"),
    ),
    "file": Program("-bhiIL --brief --mime --mime-type --mime-encoding", "lists"),
    "tree": Program(
        """-aCdDfFhinpst -ILP= --charset= --dirsfirst --du --filelimit= --gitignore --noreport
        --prune""",
        "lists",
        looks_here=True,
        accepts=at_most(1),  # it reads `-Lo 2 file` as `-L 2 -o file`
    ),
    "cd": Program(
        "", "lists", accepts=lambda a: len(a.operands) == 1 and a.operands[0].text != "-"
    ),
    "printf": Program("", "text", flags_first=True, accepts=_assigns_nothing),
    "date": Program(
        "-uR -I? -dr= --date= --iso-8601 --utc", "text", accepts=operands_like(r"\+.*")
    ),
    "hostname": Program("-fs", "text", accepts=at_most(0)),
    "set": Program(
        "-eux -o=", "text", accepts=lambda a: not a.operands and set(a.values("-o")) <= {"pipefail"}
    ),
    "ps": Program("-aAefx -opu= --sort=", "text", accepts=operands_like("[afuwx]+")),
    "pgrep": Program("-aflx", "text"),
    "python python3 pip pip3 uv gcc g++ clang make cmake bash docker": _TELLS_VERSION,
    "node npm ruby perl php": replace(_TELLS_VERSION, flags="--version -v"),
}
_SUBCOMMANDS: dict[tuple[str, ...], Program] = {
    ("command", "-v"): replace(_PRINTS_TEXT, flags=""),
    **{
        (pip, verb): Program("--format=", "text")
        for pip in ("pip", "pip3")
        for verb in ("list", "show", "freeze")
    },
    **{("git", *name.split()): program for name, program in GIT.items()},
}
PROGRAMS: dict[tuple[str, ...], Program] = {
    (name,): program for names, program in _ROWS.items() for name in names.split()
} | _SUBCOMMANDS

# What `acceptEdits` lets through, with the flags for which their operands say what they change.
FILE_MOVERS = {
    "mkdir": "-pv --parents",
    "touch": "-acm",
    "cp": "-afinprRv --recursive",
    "mv": "-finv",
}
