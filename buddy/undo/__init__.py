"""Undo, redo and diff, whichever tool made the changes. Start at `checkpoints`."""
