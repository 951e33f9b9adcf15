"""The PowerShell tool: Bash's parameters and process handling, in another language."""

import shutil

from buddy.tools.builtin.bash import Bash


class PowerShell(Bash):
    name = "PowerShell"
    description = "Run a PowerShell 7 command, when the task needs PowerShell. Otherwise like Bash."
    language = "powershell"

    @staticmethod
    def is_installed() -> bool:
        return shutil.which("pwsh") is not None
