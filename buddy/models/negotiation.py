"""Giving up, a step at a time, the optional parts of a request that an endpoint refuses."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from buddy.models.cache import digest

T = TypeVar("T")


class Negotiation:
    """One request's optional parts. As it is built, each picks from choices, the best first."""

    def __init__(self, proven: dict[str, int], remember: Callable[[dict[str, int]], None]) -> None:
        self._remember = remember  # for later runs
        self._proven = proven  # how far down its choices each part had to go in earlier requests
        self._steps = dict(self._proven)
        self._lasting: set[str] = set()
        self._complaints: dict[str, str] = {}  # the complaint that each part gives way to
        self._warnings: dict[str, str] = {}

    def fields(self, *choices: dict[str, Any], warn: bool = False) -> dict[str, Any]:
        """Choose body fields. They give way to an error that names them, also in later runs."""
        names = dict.fromkeys(name for choice in choices for name in choice)
        key = digest(choices)  # with the values: it may be only a value that is refused
        self._lasting.add(key)
        chosen = self._pick(key, "|".join(rf"\b{re.escape(name)}\b" for name in names), choices)
        if warn and chosen != choices[0]:
            wanted = json.dumps(choices[0]) if choices[0] else "its own default"
            instead = f"sends {json.dumps(chosen)}" if chosen else "leaves that out"
            self._warnings[key] = f"The model refuses {wanted}, so Buddy {instead}."
        return chosen

    def either(self, best: T, second: T, *, complaint: str, warning: str = "") -> T:
        """Choose for this run only, as the cause may be one image, signature or tool."""
        chosen = self._pick(complaint, complaint, (best, second))
        if warning and chosen != best:
            self._warnings[complaint] = warning
        return chosen

    def _pick(self, key: str, complaint: str, choices: tuple[T, ...]) -> T:
        step = min(self._steps.get(key, 0), len(choices) - 1)
        if step < len(choices) - 1:
            self._complaints[key] = complaint
        return choices[step]

    def downgrade(self, detail: str, build: Callable[[], object]) -> bool:
        """Take the next choice for a part that an error complains of, if the request changes."""
        self._complaints = {}
        refused = build()
        for key, complaint in list(self._complaints.items()):
            if re.search(complaint, detail, re.IGNORECASE):
                self._steps[key] = self._steps.get(key, 0) + 1
                if build() != refused:
                    return True
                self._steps[key] -= 1
        return False

    def commit(self) -> list[str]:
        """Keep the choices of a request that was accepted. Returns the warnings for the user."""
        news = {key: step for key, step in self._steps.items() if step > self._proven.get(key, 0)}
        self._proven |= news
        if lasting := {key: step for key, step in news.items() if key in self._lasting}:
            self._remember(lasting)
        return [text for key, text in self._warnings.items() if self._steps.get(key)]
