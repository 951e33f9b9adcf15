"""The interactive prompt. Start at `launch`, then `chat`."""
