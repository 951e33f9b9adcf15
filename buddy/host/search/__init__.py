"""Finding files and lines: with `rg` where it is installed, else in Python, to the same effect."""

from buddy.host.search.query import NameFilter, Query
from buddy.host.search.search import Search, list_files

__all__ = ["NameFilter", "Query", "Search", "list_files"]
