"""Deciding whether a call runs, asks or is refused."""
