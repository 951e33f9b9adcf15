"""What the user has decided about one project, kept where the project cannot change it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from buddy.config import checks
from buddy.config.home import stored_name
from buddy.config.storage import is_file, locked, parse_json, read_text, refuse_newer, write_private
from buddy.core.errors import UsageError

VERSION = 1
_FORMAT = checks.table(
    {
        "version": checks.count,
        "root": checks.string,
        "trusted": checks.table_of(checks.string),
        "allow": checks.list_of(checks.text),
    }
)


@dataclass
class ProjectRecord:
    trusted: dict[str, str] = field(default_factory=dict)  # a digest by file, as it was approved
    allow: list[str] = field(default_factory=list)


def record_path(home: Path, root: Path) -> Path:
    return home / "projects" / f"{stored_name(root)}.json"


def read_record(home: Path, root: Path) -> ProjectRecord:
    path = record_path(home, root)
    if not is_file(path):
        return ProjectRecord()
    data = checks.any_table(parse_json(read_text(path), path), str(path))
    refuse_newer(data, VERSION, path)
    try:
        data = _FORMAT(data, "")
    except UsageError as error:
        raise UsageError(f"{path}: {error} Mend the file or delete it.") from None
    return ProjectRecord(data.get("trusted", {}), list(data.get("allow", ())))


@contextmanager
def editing_record(home: Path, root: Path) -> Iterator[ProjectRecord]:
    path = record_path(home, root)
    with locked(path, home):
        record = read_record(home, root)
        yield record
        data = {"version": VERSION, "root": str(root), **vars(record)}
        write_private(path, json.dumps(data, indent=2) + "\n")
