"""The loop that turns a request into model replies and tool calls."""
