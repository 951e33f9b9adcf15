"""Snippets of the manual, so that tests run what readers will copy."""

import os
import re
import subprocess
from pathlib import Path

from support.running import BUDDY, REPOSITORY


def snippets(page, heading):
    """The code blocks under a heading."""
    text = (REPOSITORY / page).read_text(encoding="utf-8")
    section = re.split(r"^##+ ", text.partition(f"# {heading}\n")[2], flags=re.MULTILINE)[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, flags=re.MULTILINE | re.DOTALL)


def run_shell(script):
    env = os.environ | {"PATH": f"{Path(BUDDY).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-c", script], env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
