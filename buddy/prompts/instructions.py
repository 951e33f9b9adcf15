"""AGENTS.md: what the user and the project want the model to know."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from buddy.config.checks import Warn
from buddy.config.documents import MAX_CHARS, DocumentDir, skip_notice, truncate
from buddy.config.storage import folders_down_to
from buddy.core.access import Access, ReadPath, RunCommand, WritePath
from buddy.core.conversation import Conversation
from buddy.core.errors import UsageError
from buddy.core.messages import UserMessage
from buddy.core.sensitive import is_secret
from buddy.core.text import sendable

NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")  # in each folder, the first that has text
# In a subfolder, agents.md is more likely a page about agents.
NAMES_AT_START = (*NAMES, "Agents.md", "agents.md", "AGENTS.MD", "Claude.md", "claude.md")
MAX_WORDS = 100


@dataclass(frozen=True)
class Instructions:
    cwd: Path
    root: Path
    home: Path | None
    can_read: Callable[[Path], bool]

    def at_start(self, warn: Warn) -> str:
        """The user's instructions, then the project's from its root to the working folder."""
        directories = [DocumentDir(self.home, None)] if self.home else []
        directories += [
            DocumentDir(folder, self.root) for folder in folders_down_to(self.cwd, self.root)
        ]
        return "\n\n".join(
            filter(None, (self._section(s, NAMES_AT_START, warn) for s in directories))
        )

    def for_paths(self, paths: Iterable[Path], conversation: Conversation) -> str:
        """The instructions of the folders that hold `paths`, unless the model has them already.

        The messages are the record, so they arrive again after a compaction or a rewind.
        """
        folders = {
            folder: None
            for path in paths
            for folder in folders_down_to(Path(os.path.realpath(path)), self.root)
            if not self.cwd.is_relative_to(folder)
        }
        sections: list[str] = []
        for folder in folders:
            # Nobody else is listening now, so the model hears of a file that was skipped.
            sections.append(self._section(DocumentDir(folder, self.root), NAMES, sections.append))
        return "\n\n".join(text for text in sections if text and not _was_sent(conversation, text))

    def _section(self, directory: DocumentDir, names: tuple[str, ...], warn: Warn) -> str:
        for path in filter(os.path.lexists, (directory.folder / name for name in names)):
            try:
                text = directory.read(path, self._may_send)
            except UsageError as error:
                warn(sendable(skip_notice(path, error)))
                continue
            if len(text) > MAX_CHARS:
                warn(f"Only the first {MAX_CHARS:,} characters of {path} are loaded.")
            if text:
                return sendable(f"Instructions from {path}:\n{truncate(text, path)}")
        return ""

    def _may_send(self, target: Path) -> bool:
        """Whether a file may be sent unasked. Not even `bypass` lets it be a secret."""
        return self.can_read(target) and not is_secret(target.as_posix())


def touched_paths(accesses: Iterable[Access]) -> Iterator[Path]:
    """The paths that a call names. A false match in a command only brings an AGENTS.md early."""
    for access in accesses:
        if isinstance(access, ReadPath | WritePath):
            yield access.path
        elif isinstance(access, RunCommand):
            words = re.findall(r"[\w./@+-]+", access.command)[:MAX_WORDS]
            yield from filter(os.path.lexists, (access.cwd / word for word in [".", *words]))


def _was_sent(conversation: Conversation, text: str) -> bool:
    return any(
        isinstance(message, UserMessage) and message.author == "buddy" and text in message.text
        for message in conversation.messages
    )
