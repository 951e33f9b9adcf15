"""Git's reading forms. Left out are the flags that write (`--output`) or run a program."""

import os
import re
from pathlib import Path

from buddy.permissions.shell.program import Program, at_most

# Before the subcommand. `-c`, `--exec-path`, `--git-dir` and `--paginate` can all run programs.
GLOBAL_FLAGS = "-P -C= --no-pager --no-optional-locks --literal-pathspecs"

_DIFFS = """-abpRsuwWz -BCMU? -GS= --binary --cached --check --color --color-moved --color-words
    --compact-summary --diff-algorithm= --diff-filter= --dirstat --exit-code --find-renames
    --full-index --function-context --histogram --ignore-all-space --ignore-blank-lines
    --ignore-cr-at-eol --ignore-space-at-eol --ignore-space-change --merge-base --minimal
    --name-only --name-status --no-color --no-ext-diff --no-patch --no-prefix --no-renames
    --numstat --patch --patience --quiet --raw --relative --shortstat --staged --stat --summary
    --unified --word-diff"""
_COMMITS = """-EFgim -n= --abbrev --abbrev-commit --after= --all --ancestry-path --author= --before=
    --branches --cherry-pick --committer= --count --date= --date-order --decorate --first-parent
    --follow --format --full-history --graph --grep= --invert-grep --left-right --max-count=
    --max-parents --merges --no-decorate --no-merges --no-walk --not --oneline --parents --pretty
    --regexp-ignore-case --remotes --reverse --since= --skip= --source --tags --topo-order
    --until="""
_REFS = "--color --contains --format= --merged --no-color --no-merged --points-at --sort="
_LISTING = "-l --list --contains --merged --no-merged --points-at"
_GETTING = "--get --get-all --get-regexp"
_HISTORY = Program(f"{_DIFFS} {_COMMITS} -L<")

GIT = {
    "version": Program(accepts=at_most(0)),
    "status": Program(
        "-bsvz -u? --branch --ignored --long --porcelain --short --show-stash --untracked-files",
        "lists",
    ),
    "diff": Program(_DIFFS),
    "diff-tree": Program(f"{_DIFFS} -r --no-commit-id --root"),
    "log": _HISTORY,
    "show": _HISTORY,
    "rev-list": _HISTORY,
    "stash list": _HISTORY,
    "stash show": _HISTORY,
    "reflog show": _HISTORY,
    "reflog": Program(_COMMITS, accepts=at_most(0)),
    "shortlog": Program(f"{_COMMITS} -ens --email --numbered --summary"),
    "blame": Program("-eflnpstw -CM? -L= --date= --line-porcelain --porcelain"),
    "grep": Program(
        """-acEFGhHiIlLnoPpqvwWz -ABCem= --and --break --cached --color --count --extended-regexp
        --files-with-matches --fixed-strings --heading --ignore-case --line-number --name-only
        --no-color --not --or --word-regexp""",
        script_flags=("-e",),
    ),
    "cat-file": Program("-epst"),
    "branch": Program(
        f"{_REFS} -alrv --all --list --remotes --show-current --verbose",
        "text",
        accepts=at_most(0, unless=_LISTING),
    ),
    "tag": Program(f"{_REFS} -l -n? --list", "text", accepts=at_most(0, unless=_LISTING)),
    "for-each-ref": Program(f"{_REFS} --count=", "text"),
    "show-ref": Program("--head --heads --tags --verify", "text"),
    "remote": Program("-v --verbose", accepts=at_most(0)),
    "remote get-url": Program("--all --push", "text"),
    "config": Program(
        f"{_GETTING} -l --list --global --local --show-origin",
        "text",
        flags_first=True,
        accepts=lambda a: (
            a.has(*_GETTING.split(), "-l", "--list")
            or (len(a.operands) == 1 and "." in a.operands[0].text)
        ),
    ),
    "ls-files": Program(
        """-cdimostuz --cached --deleted --error-unmatch --exclude-standard --full-name --ignored
        --modified --others --stage""",
        "lists",
    ),
    "ls-tree": Program("-dlrtz --full-tree --long --name-only", "lists"),
    "check-ignore": Program("-nqv --verbose", "lists"),
    "symbolic-ref": Program("-q --quiet --short", "text", accepts=at_most(1)),
    "name-rev": Program("--name-only --tags", "text"),
    "cherry": Program("-v", "text"),
    "rev-parse": Program("*", "text"),
    "merge-base": Program("--all --fork-point --is-ancestor", "text"),
    "describe": Program(
        "--abbrev --all --always --dirty --exact-match --long --match= --tags", "text"
    ),
    "count-objects": Program("-vH", accepts=at_most(0)),
    "worktree list": Program("-v --porcelain", accepts=at_most(0)),
    "submodule status": Program("--recursive", "lists"),
}


def repository_root(cwd: Path) -> Path | None:
    """None in a bare repository, which a clone can bring along with a `config` of its own."""
    for folder in (cwd, *cwd.parents):
        names = {
            name for name in (".git", "HEAD", "refs", "commondir") if os.path.lexists(folder / name)
        }
        if "HEAD" in names and names & {"refs", "commondir"}:
            return None
        if ".git" in names:
            return folder
    return cwd


def path_in_revision(text: str) -> str:
    """The path in `HEAD:path`, `:/path` or `:(top)path`; "" where there is none."""
    if ":" not in text or text.startswith((":!", ":^", ":(exclude)")):
        return ""
    return re.split(r":/?(?:\(.*?\))?", text)[-1]
