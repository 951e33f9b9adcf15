"""Changing the user's config.toml, with its comments and layout kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from buddy.config.config_file import VERSION, parse_config
from buddy.config.home import CONFIG_NAME
from buddy.config.storage import is_file, locked, read_text, write_private

if TYPE_CHECKING:
    from tomlkit import TOMLDocument


@contextmanager
def editing_user_config(home: Path) -> Iterator["TOMLDocument"]:
    """Nothing is saved if the block raises, or if the file was or would become invalid."""
    import tomlkit

    path = home / CONFIG_NAME
    with locked(path, home):
        before = read_text(path) if is_file(path) else f"version = {VERSION}\n"
        parse_config(before, path)
        document = tomlkit.parse(before.replace("\r\n", "\n"))
        yield document
        after = tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in before else "\n")
        parse_config(after, path)
        write_private(path, after)
