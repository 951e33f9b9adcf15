"""Other agents' names for Buddy's tools and their parameters, which models use from habit.

Letter case, `_` and `-` never matter, so `bash`, `filePath` and `taskId` need no row.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class _Habits:
    """Each field holds names with spaces between them."""

    names: str = ""  # of the same tool
    parameters: Mapping[str, str] = field(default_factory=dict)  # by Buddy's name
    dropped: str = ""  # parameters whose absence changes nothing that the model relies on
    replaces: str = ""  # tools that work another way, so that a call cannot be translated


_FILE_PATH = {"file_path": "path file file_name absolute_path target_file notebook_path"}
_JOB_ID = {"job_id": "bash_id shell_id task_id id"}
_HABITS = {
    "Read": _Habits("read_file view_file view notebook_read", _FILE_PATH),
    "Write": _Habits(
        "write_file write_to_file create_file", _FILE_PATH | {"content": "contents file_text"}
    ),
    "Edit": _Habits(
        "edit_file str_replace search_replace replace",
        _FILE_PATH | {"old_string": "old_str old_text", "new_string": "new_str new_text"},
        dropped="instruction",
        replaces="apply_patch patch apply_diff multi_edit notebook_edit replace_in_file"
        " str_replace_editor str_replace_based_edit_tool",
    ),
    "Glob": _Habits(
        "glob_file_search",
        {"pattern": "glob_pattern", "path": "dir_path target_directory"},
        replaces="ls list list_dir list_directory list_files find file_search",
    ),
    "Grep": _Habits(
        "grep_search grep_files search_file_content",
        {
            "pattern": "query regex",
            "path": "dir_path",
            "glob": "include include_pattern",
            "-i": "ignore_case case_insensitive",
            "-C": "context",
            "head_limit": "limit",
        },
        replaces="codebase_search search_files",
    ),
    "Bash": _Habits(
        "shell shell_command run_shell_command run_terminal_cmd execute_command exec_command",
        {
            "command": "cmd",
            "description": "explanation",
            "timeout": "timeout_ms",
            "run_in_background": "is_background",
        },
    ),
    "BashOutput": _Habits("task_output", _JOB_ID),
    "KillShell": _Habits("kill_bash task_stop", _JOB_ID),
    "TaskCreate": _Habits(dropped="active_form", replaces="todo_write write_todos update_plan"),
    "TaskUpdate": _Habits(parameters={"task_id": "id"}, dropped="active_form"),
    "TaskList": _Habits("todo_read", replaces="task_get"),
    "AskUser": _Habits(replaces="ask_user_question ask_followup_question"),
    "Agent": _Habits("task"),
    "WebFetch": _Habits(dropped="prompt"),
    "Skill": _Habits(parameters={"skill": "name"}),
}


def _is_among(name: str, names: str) -> bool:
    return _fold(name) in _fold(names).split()


def _fold(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def tool_meant(name: str, offered: Collection[str]) -> str | None:
    """The offered tool of which `name` is another spelling."""
    meant = (tool for tool, habits in _HABITS.items() if _is_among(name, f"{tool} {habits.names}"))
    return next((tool for tool in meant if tool in offered), None)


def tool_instead(name: str, offered: Collection[str]) -> str | None:
    """The offered tool that does the job of `name` in another way."""
    instead = (tool for tool, habits in _HABITS.items() if _is_among(name, habits.replaces))
    return next((tool for tool in instead if tool in offered), None)


def arguments_meant(
    tool: str, arguments: Mapping[str, Any], parameters: Collection[str]
) -> dict[str, Any]:
    """Rename what is no parameter of `tool`. One that is given twice is left to be refused."""
    habits = _HABITS.get(tool)
    if not habits:
        return dict(arguments)
    spellings = {real: f"{real} {habits.parameters.get(real, '')}" for real in parameters}
    meant = {name: value for name, value in arguments.items() if name in parameters}
    for name, value in arguments.items():
        if name in parameters or _is_among(name, habits.dropped):
            continue
        real = next((real for real, names in spellings.items() if _is_among(name, names)), name)
        meant[name if real in meant else real] = value
    return meant
