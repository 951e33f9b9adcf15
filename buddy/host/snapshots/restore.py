"""Putting saved versions back. It can be cut short anywhere and run again."""

import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from buddy.host.files import write_whole
from buddy.host.snapshots.store import Store
from buddy.host.snapshots.versions import ABSENT, Change, Version, is_real_folder


def restore(changes: Sequence[Change], store: Store) -> None:
    """Give each path its `after`. They come sorted, so a folder precedes what it holds."""
    wanted = {Path(change.path): change.after for change in changes}
    with ExitStack() as afterwards:
        for folder in sorted({path.parent for path in wanted}):
            if is_real_folder(folder) and not os.access(folder, os.W_OK):
                mode = stat.S_IMODE(folder.stat().st_mode)
                folder.chmod(mode | stat.S_IRWXU)
                if folder not in wanted:
                    afterwards.callback(folder.chmod, mode)
        for path, version in reversed(wanted.items()):
            if is_real_folder(path.parent) and os.path.lexists(path):
                _remove_unless_reusable(path, version)
        for path, version in wanted.items():
            _create(path, version, store)
        for path, version in reversed(wanted.items()):
            if version.is_folder:  # last, for the mode may forbid writing in it
                path.chmod(version.mode)


def _remove_unless_reusable(path: Path, version: Version) -> None:
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        if not version.is_folder:
            path.rmdir()
        return
    # Writing through a hard link changes its other names too: right only if it had them before.
    is_same_file = status.st_nlink == 1 or status.st_ino == version.inode
    is_writable = stat.S_ISREG(status.st_mode) and os.access(path, os.W_OK)
    if not (version.kind == "file" and is_same_file and is_writable):
        path.unlink()


def _create(path: Path, version: Version, store: Store) -> None:
    if version.is_folder:
        path.mkdir(0o700, exist_ok=True)
    elif version.kind == "link":
        path.symlink_to(os.fsdecode(store.read(version.content)))
    elif version != ABSENT:
        write_whole(path, store.read(version.content), mode=version.mode, is_copy=True)
