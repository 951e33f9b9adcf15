"""Starting one of this package's own programs."""

import asyncio
import os
import re
import sys
from pathlib import Path
from typing import Any

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


async def start_child(
    program: Path, *arguments: str, key: str | None, **options: Any
) -> asyncio.subprocess.Process:
    """Run `program` with no credential, outside the project so that it loads nothing from there."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not _SECRET_NAME.search(name) and value.strip() != key
    }
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", str(program), *arguments),
        cwd=program.parent.parent,
        env=env,
        stdout=asyncio.subprocess.PIPE,
        **options,
    )
