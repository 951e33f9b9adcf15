"""What one path holds at one moment."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from buddy.host.snapshots.store import Store

MB = 1024 * 1024
LARGEST_SAVED = 100 * MB  # it passes through memory

BLOB_KINDS = ("file", "link")
SAVED_KINDS = (*BLOB_KINDS, "folder", "absent")
# Any other kind says why the path is not saved: one of these, whose content is its `identity`, or
# "special" (a pipe, socket or device), "repository" (a .git) or "private" (a home folder).
TRACED_KINDS = ("ignored", "large", "unreadable", "moved")

_NEVER_WAIT_OR_FOLLOW = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


@dataclass(frozen=True)
class Version:
    kind: str
    mode: int = 0
    content: str = ""  # a blob's id; for what is not saved, its `identity`
    inode: int = field(default=0, compare=False)  # only of a file with other hard links

    def __str__(self) -> str:
        return f"{self.kind} {self.mode:o} {self.content or '-'} {self.inode}"

    @classmethod
    def parse(cls, text: str) -> "Version":
        kind, mode, content, inode = text.split(" ")
        return cls(kind, int(mode, 8), content.removeprefix("-"), int(inode))

    @property
    def is_saved(self) -> bool:
        return self.kind in SAVED_KINDS

    @property
    def is_folder(self) -> bool:
        return self.kind == "folder"

    @property
    def has_blob(self) -> bool:
        return self.kind in BLOB_KINDS


ABSENT = Version("absent")


class Change(NamedTuple):
    path: str  # absolute, with no link among its folders
    before: Version
    after: Version


def identity(status: os.stat_result) -> str:
    """It changes when a file is written, and stays when the file is renamed."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def capture(path: str, store: Store) -> Version:
    """Save what is at `path`. A link is saved as a link."""
    try:
        status = os.lstat(path)
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISDIR(status.st_mode):
            return Version("folder", mode)
        if stat.S_ISLNK(status.st_mode):
            data = os.readlink(os.fsencode(path))  # noqa: PTH115 (a Path would tidy the text)
        elif status.st_size > LARGEST_SAVED:
            return Version("large", content=identity(status))
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb", buffering=0, opener=_open) as file:
                data = file.read() or b""
        else:
            return Version("special")
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError:
        return Version("unreadable")
    if stat.S_ISLNK(status.st_mode):
        return Version("link", content=store.add(data))
    return Version("file", mode, store.add(data), status.st_ino if status.st_nlink > 1 else 0)


def is_real_folder(folder: str | Path) -> bool:
    """False behind a link, which may lead out of the workspace."""
    return os.path.realpath(folder) == str(folder) and Path(folder).is_dir()


def written_paths(path: Path) -> list[str]:
    """What writing to `path` can change: the file behind any links, and folders made for it."""
    real = Path(os.path.realpath(path))
    return [str(real), *(str(folder) for folder in real.parents if not os.path.lexists(folder))]


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | _NEVER_WAIT_OR_FOLLOW)
