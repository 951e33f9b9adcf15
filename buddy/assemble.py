"""The only place where concrete parts are wired together."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from buddy.agent.agent import Agent
from buddy.agent.hooks import Hooks
from buddy.agent.limits import Budget
from buddy.agent.prompt import system_prompt
from buddy.agent.runtime import Runtime
from buddy.config.resolve import key_variables, library_endpoint
from buddy.config.settings import DEFAULT_MAX_TURNS, Settings
from buddy.config.storage import project_root
from buddy.core.conversation import Conversation
from buddy.core.errors import UsageError
from buddy.core.permission import PermissionBehavior, Rule, parse_mode
from buddy.core.user import AnsweringUser, User
from buddy.host.sandbox import Sandbox
from buddy.host.shell import Shell
from buddy.models.model import Model
from buddy.models.remote import connect
from buddy.permissions.policy import Policy
from buddy.prompts.instructions import Instructions
from buddy.prompts.skills import Skill, find_skills
from buddy.sessions.store import open_session
from buddy.tools.builtin import ALL_NAMES, CORE_NAMES, AskUser, builtin_tools
from buddy.tools.context import ToolContext
from buddy.tools.mcp.group import McpGroup
from buddy.tools.mcp.names import dedupe_server_names
from buddy.tools.toolkit import ToolGroup, Toolkit, load_tool_files
from buddy.undo.checkpoints import Checkpoints

_group_users: Counter[int] = Counter()  # open agents, by the id of a group


def create_agent(
    *,
    toolkit: Toolkit | None = None,
    permission_mode: str = "default",
    model: str | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    system_prompt: str | None = None,
    cwd: str | Path | None = None,
    max_turns: int = DEFAULT_MAX_TURNS,
    user: User | None = None,
    allow: Iterable[str] = (),
    deny: Iterable[str] = (),
) -> Agent:
    """An agent that loads no file of settings and stores nothing.

    It has the tools of `toolkit` and no others, or without one the built-ins. The endpoint
    defaults to the environment's. With no `user`, a call that would ask is refused.
    """
    folder = Path(cwd or ".").expanduser().resolve()
    if not folder.is_dir():
        raise UsageError(f"cwd: {folder} is not a folder.")
    if toolkit is not None and not isinstance(toolkit, Toolkit):
        raise UsageError("toolkit: give a Toolkit, such as Toolkit(tools=[my_function]).")
    if user is not None and not hasattr(user, "approve"):
        raise UsageError("user: give an object that has `async def approve(self, request)`.")
    endpoint = library_endpoint(model, base_url, api_key)
    settings = Settings(
        cwd=folder,
        root=project_root(folder),
        endpoint=endpoint,
        mode=parse_mode(permission_mode),
        rules=(*_rules(PermissionBehavior.ALLOW, allow), *_rules(PermissionBehavior.DENY, deny)),
        system_prompt=system_prompt,
        max_turns=max_turns,
        hidden_env=key_variables(endpoint),
    )
    return assemble(settings, user=user, toolkit=toolkit)


def _rules(behavior: PermissionBehavior, texts: Iterable[str]) -> list[Rule]:
    return [
        Rule(behavior, t, "create_agent") for t in ([texts] if isinstance(texts, str) else texts)
    ]


def assemble(
    settings: Settings,
    *,
    user: User | None = None,
    toolkit: Toolkit | None = None,
    budget: Budget | None = None,
) -> Agent:
    """Build an agent from settings. Pass an earlier agent's `budget` to go on spending it."""
    cwd, home, notices = settings.cwd, settings.home, list(settings.notices)
    workspace = (cwd, *settings.add_dirs)
    resources = AsyncExitStack()

    skills = skills_of(settings, notices.append)
    were_tools_chosen = bool(toolkit or settings.builtin_tools)
    toolkit = toolkit or toolkit_of(settings, skills)
    if not isinstance(user, AnsweringUser):
        toolkit = toolkit.without([t.name for t in toolkit.tools if isinstance(t, AskUser)])

    sandbox = Sandbox(workspace, settings.sandbox, home)
    shell = Shell(cwd, hidden_env=settings.hidden_env, sandbox=sandbox)
    policy = Policy(
        cwd=cwd,
        root=settings.root,
        mode=settings.mode,
        add_dirs=settings.add_dirs,
        rules=settings.rules,
        home=home,
        scratch=shell.scratch,
    )
    notices += policy.warnings([*ALL_NAMES, *toolkit.names])
    policy.readable_dirs += [skill.path.parent for skill in skills]
    instructions = Instructions(cwd, settings.root, home, policy.can_read) if home else None
    root_instructions = instructions.at_start(notices.append) if instructions else ""
    model = connect(settings.endpoint, home, persist=settings.persist)

    # Last, because it takes a lock that a failure above would leave held.
    session_id, journal, conversation, checkpoints = str(uuid.uuid4()), None, Conversation(), None
    if home and (settings.persist or settings.resume):
        session = open_session(
            home, cwd, settings.resume, secrets=settings.secrets, warn=notices.append
        )
        resources.callback(session.close)
        session_id, journal, conversation = session.id, session.path, session.conversation
        if settings.persist:
            checkpoints = Checkpoints(home, workspace, session_id)
            resources.callback(checkpoints.close)
        else:
            conversation.on_entry = lambda entry: None
    resources.push_async_callback(shell.aclose)
    for group in toolkit.tool_groups:
        _group_users[id(group)] += 1
        resources.push_async_callback(_release, group)

    runtime = Runtime(
        settings=settings,
        model=model,
        system_prompt=system_prompt(settings, root_instructions),
        all_tools=toolkit,
        context=ToolContext(cwd, policy, shell, conversation, user),
        hooks=Hooks(
            settings.hooks,
            cwd=cwd,
            hidden_env=settings.hidden_env,
            session_id=session_id,
            transcript_path=journal,
        ),
        budget=budget or Budget(settings.max_budget_usd),
        extra_tools=frozenset() if were_tools_chosen else frozenset(ALL_NAMES) - CORE_NAMES,
        instructions=instructions,
        root_instructions=root_instructions,
        checkpoints=checkpoints,
        verify=settings.verify,
        notices=notices,
    )
    return Agent(runtime, session_id, resources, lambda name: _connect_to(name, settings))


async def _release(group: ToolGroup) -> None:
    """Close a group with the last agent that has it, since agents can share a toolkit."""
    _group_users[id(group)] -= 1
    if not _group_users[id(group)]:
        del _group_users[id(group)]
        await group.aclose()


def skills_of(settings: Settings, warn: Callable[[str], None]) -> list[Skill]:
    return find_skills(settings.cwd, settings.root, settings.home, warn) if settings.home else []


def toolkit_of(settings: Settings, skills: Sequence[Skill]) -> Toolkit:
    tools, groups = load_tool_files(settings.tool_files)
    servers = [
        McpGroup(server, cwd=settings.cwd, hidden_env=settings.hidden_env)
        for server in dedupe_server_names(settings.mcp_servers)
    ]
    return Toolkit([*builtin_tools(settings.builtin_tools, skills), *tools], [*groups, *servers])


def _connect_to(name: str, settings: Settings) -> Model:
    endpoint = settings.endpoint
    if name != endpoint.model:
        endpoint = endpoint.with_model(name)
    return connect(endpoint, settings.home, persist=settings.persist)
