"""Slash commands. `table.py` lists them."""
