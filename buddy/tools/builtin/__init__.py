"""The tools that ship with Buddy, one file per tool or family."""
