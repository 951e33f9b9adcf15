"""The command lines that make `rg` search just what Buddy's own search does."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from buddy.host.search.lines import Output, Query
from buddy.host.search.names import PLAIN_NAME, NameFilter
from buddy.host.search.walk import repository_of

_MAX_FOLDERS_EXCLUDED = 200  # at each level, to keep the command short
_ALWAYS = [
    *("--no-config", "--no-messages", "--no-ignore-messages", "--null"),
    *("--hidden", "--glob=!.git", "--no-ignore-dot", "--no-ignore-global", "--path-separator=/"),
]
_OUTPUT = {
    "files": ["--files-with-matches"],
    "counts": ["--count"],
    "lines": ["--line-number", "--column", "--no-context-separator", "--threads=1"],
}


@dataclass(frozen=True)
class Ripgrep:
    program: str
    folder: Path
    only: NameFilter

    @classmethod
    def find(cls, folder: Path, only: NameFilter) -> "Ripgrep | None":
        program = shutil.which("rg")
        # A relative entry in PATH would find a program of that name in the project.
        if not program or not Path(program).is_absolute():
            return None
        if any(_is_misread(above / ".gitignore") for above in (folder, *folder.parents)):
            return None
        return cls(program, folder, only)

    def files_command(self) -> list[str]:
        return [self.program, *_ALWAYS, *self._scope(), "--files"]

    def grep_command(self, query: Query, output: Output, files: Sequence[str]) -> list[str]:
        named = ["--text", "--", *("./-" if name == "-" else name for name in files)]  # "-": stdin
        return [
            *(self.program, *_ALWAYS, *_OUTPUT[output], "--crlf", "--with-filename", "--no-mmap"),
            "--ignore-case" if query.ignore_case else "--case-sensitive",
            f"--before-context={query.before}",
            f"--after-context={query.after}",
            *("--regexp", query.pattern.replace("\0", r"\x00")),
            *(named if files else self._scope()),
        ]

    def _scope(self) -> Iterator[str]:
        # Inside a repository this flag would let in the ignore files above its root.
        if not repository_of(self.folder):
            yield "--no-require-git"
        # Types and exclusions only narrow, where a plain `--glob` would bring ignored files back.
        if self.only.base_names:
            yield from (f"--type-add=wanted:{glob}" for glob in self.only.base_names)
            yield "--type=wanted"
        inside = ""
        for wanted in self.only.folders:
            _, folders, _ = next(os.walk(self.folder / inside), ("", [""], ""))
            others = [name for name in folders if name != wanted and PLAIN_NAME.fullmatch(name)]
            yield from (f"--glob=!/{inside}{name}/" for name in others[:_MAX_FOLDERS_EXCLUDED])
            inside += f"{wanted}/"


def _is_misread(ignore_file: Path) -> bool:
    """Unlike git, rg trips over a rule behind a BOM, a byte that is not UTF-8 and a lone "!"."""
    with contextlib.suppress(OSError):
        if ignore_file.is_file():
            text = ignore_file.read_text("utf-8", "replace")
            return bool(re.search(r"(?m)\A\ufeff[^#\n]|\ufffd|^! *$", text))
    return False
