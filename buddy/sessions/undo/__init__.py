"""Undo, redo and diff, whichever tool made the changes.

The `recorder` writes what each call changed to a `log`. The `restorer` replays that as a `history`,
makes a `plan` and carries it out.
"""

from buddy.sessions.undo.checkpoints import Checkpoints, Restored
from buddy.sessions.undo.log import NothingToUndoError

__all__ = ["Checkpoints", "NothingToUndoError", "Restored"]
