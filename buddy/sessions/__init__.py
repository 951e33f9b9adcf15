"""What outlasts a run: conversations and undo."""
