"""Snippets of the manual, so that tests run what readers will copy."""

import re
import subprocess

from support.running import REPOSITORY


def snippets(page, heading):
    """The code blocks under a heading."""
    text = (REPOSITORY / page).read_text(encoding="utf-8")
    section = re.split(r"^##+ ", text.partition(f"# {heading}\n")[2], flags=re.MULTILINE)[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, flags=re.MULTILINE | re.DOTALL)


def run_shell(script):
    return subprocess.run(
        ["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
