"""Small facts about models, kept between runs. Losing one only costs the time to learn it again."""

import hashlib
import json
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

VERSION = 1  # part of the folder's name, so that another format is never read or replaced
KEPT_SECONDS = 7 * 24 * 3600  # prices change, and providers learn new parameters


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


class CacheFile:
    def __init__(self, home: Path | None, name: str) -> None:
        self._path = home and home / "cache" / f"models-v{VERSION}" / f"{name}.json"

    def read(self) -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            if self._path and time.time() - self._path.stat().st_mtime < KEPT_SECONDS:
                found = json.loads(self._path.read_bytes())
                return found if isinstance(found, dict) else None
        return None

    def write(self, facts: dict[str, Any]) -> None:
        """By renaming, so that runs which share a home see the whole file or none."""
        if not self._path:
            return
        with suppress(OSError):
            for folder in reversed(self._path.parents[:3]):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete=False) as file:
                json.dump(facts, file)
            Path(file.name).replace(self._path)
