"""What the sandbox's file system looks like: what is writable, read-only and hidden."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path

from buddy.config.settings import SandboxSettings
from buddy.host.sandbox.git import CONTROLS, Repository, nested_trees

# These hold other programs' sockets and files, so the sandbox gets empty ones of its own.
PRIVATE = ("/tmp", "/var/tmp", "/run", "/var/run")
# In any writable folder, these decide what runs later, outside the sandbox.
PROTECTED = """
    .buddy .claude .mcp.json .env .envrc .githooks .husky .gitconfig .config/git
    .bashrc .bash_profile .profile .zshrc .zshenv .zprofile
""".split()  # noqa: SIM905
# From the user's home. A variable at the start is used only if it is set.
CREDENTIALS = """
    .ssh .gnupg .netrc .git-credentials .password-store .pgpass .my.cnf .vault-token
    .aws .azure .oci .kube .docker .s3cfg .boto .terraformrc .terraform.d/credentials.tfrc.json
    .npmrc .yarnrc.yml .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials
    .m2/settings.xml .gradle/gradle.properties .composer/auth.json .nuget/NuGet
    .cache/huggingface/token .cache/huggingface/stored_tokens .huggingface
    .claude.json .claude/.credentials.json .codex .gemini .qwen .pi .local/share/opencode
    .local/share/keyrings .local/share/uv/credentials .pki .mozilla .Xauthority
    .bash_history .zsh_history .local/share/fish/fish_history
    $CONFIG/gcloud $CONFIG/gh $CONFIG/hub $CONFIG/glab-cli $CONFIG/git/credentials $CONFIG/op
    $CONFIG/doctl $CONFIG/rclone $CONFIG/sops $CONFIG/containers/auth.json $CONFIG/github-copilot
    $CONFIG/pypoetry/auth.toml $CONFIG/google-chrome $CONFIG/chromium $CONFIG/BraveSoftware
    $GNUPGHOME $KUBECONFIG $DOCKER_CONFIG $GH_CONFIG_DIR $CLOUDSDK_CONFIG $NETRC
    $AWS_SHARED_CREDENTIALS_FILE $GOOGLE_APPLICATION_CREDENTIALS $NPM_CONFIG_USERCONFIG
    /etc/shadow /etc/gshadow /etc/ssl/private /etc/ssh
""".split()  # noqa: SIM905


class Kind(Enum):
    WRITABLE = auto()
    READ_ONLY = auto()
    HIDDEN = auto()
    PRIVATE = auto()


Mounts = dict[Path, Kind]


class Layout:
    """What can be written is settled once, so that nothing done inside can widen it."""

    def __init__(
        self, workspace: Sequence[Path], settings: SandboxSettings, home: Path | None
    ) -> None:
        self._workspace = _existing(workspace)
        self._granted = _existing(settings.writable)
        self._network = settings.network
        self._home = home
        around = [*filter(None, map(Repository.around, self._workspace))]
        self._stores = [store for repository in around for store in repository.stores()]
        self._outer_trees = [repository.tree for repository in around]
        nested = [tree for folder in self._workspace for tree in nested_trees(folder)]
        self._trees = {*self._workspace, *self._granted, *self._outer_trees, *_existing(nested)}
        self._configured: dict[tuple[Repository, bytes], list[Path]] = {}

    def repositories(self) -> list[Repository]:
        return [*filter(None, map(Repository.at, self._trees))]

    def mounts(self, env: Mapping[str, str], scratch: Path | None) -> Mounts:
        mounts = {Path("/"): Kind.READ_ONLY} | dict.fromkeys(_existing(PRIVATE), Kind.PRIVATE)
        writable = [*self._workspace, *self._stores, *self._granted]
        for path in sorted(set(writable).intersection(_existing(writable))):
            _guard(mounts, path, Kind.WRITABLE)
        needed = [path for path in self._needed(env) if os.path.exists(path)]  # noqa: PTH110
        for path in sorted({*needed, *_existing(needed)}):
            if path not in mounts and kind_at(mounts, path) is Kind.PRIVATE:
                mounts[path] = Kind.READ_ONLY
        for path in sorted(_existing(self._protected())):
            if path not in self._granted and kind_at(mounts, path) is Kind.WRITABLE:
                _guard(mounts, path, Kind.READ_ONLY)
        for path in sorted(_existing([*_credentials(), *filter(None, [self._home])])):
            if path not in writable and kind_at(mounts, path) in (Kind.WRITABLE, Kind.READ_ONLY):
                _guard(mounts, path, Kind.HIDDEN)
        if scratch:
            _guard(mounts, scratch, Kind.READ_ONLY)
        return mounts

    def absent_controls(self, mounts: Mounts) -> list[Path]:
        folders = [folder for repository in self.repositories() for folder in repository.folders()]
        return [
            folder / name
            for folder in folders
            for name in CONTROLS
            if kind_at(mounts, folder) is Kind.WRITABLE and not os.path.lexists(folder / name)
        ]

    def _needed(self, env: Mapping[str, str]) -> Iterator[Path]:
        """What must stay visible even if it lies in a private folder."""
        yield from (Path.home(), Path(sys.base_prefix), *self._outer_trees)
        for entry in filter(os.path.isabs, env["PATH"].split(os.pathsep)):
            folder = Path(os.path.normpath(entry))
            yield from (folder, folder.parent) if folder.name == "bin" else (folder,)
        if self._network:
            yield Path("/etc/resolv.conf")

    def _protected(self) -> Iterator[Path]:
        yield from (tree / name for tree in self._trees for name in PROTECTED)
        for repository in self.repositories():
            yield from repository.controls()
            config = repository.shared / "config"
            key = repository, config.read_bytes() if config.is_file() else b""
            if key not in self._configured:
                self._configured[key] = [*set(repository.configured())]
            yield from (path for path in self._configured[key] if path != repository.tree)


def host_sockets(mounts: Mounts) -> list[Path]:
    """The sockets that would show. A read-only mount does not stop a connection."""
    table = os.fsdecode(Path("/proc/net/unix").read_bytes())
    bound = _existing(set(re.findall(r"^(?:\S+ +){7}(/.*)$", table, re.MULTILINE)))
    shown = (path for path in bound if kind_at(mounts, path) in (Kind.WRITABLE, Kind.READ_ONLY))
    return [path for path in shown if path.is_socket()]


def kind_at(mounts: Mounts, path: Path) -> Kind:
    return next(mounts[above] for above in (path, *path.parents) if above in mounts)


def arguments(mounts: Mounts, temporary: Path | None) -> list[str]:
    """For bubblewrap, outer folders first. `temporary` holds /tmp, to outlast a restart."""
    tmp = Path("/tmp").resolve()
    # A mount point cannot be swapped for a link that would mislead the next start.
    anchors = {tmp / p.relative_to(tmp).parts[0] for p in mounts if tmp in p.parents}
    if mounts.get(tmp) is Kind.PRIVATE:
        mounts = dict.fromkeys(anchors, Kind.PRIVATE) | mounts
    words: list[str | Path] = []
    sealed: list[str | Path] = []
    for path, kind in sorted(mounts.items(), key=lambda mount: mount[0]):
        if kind is Kind.WRITABLE:
            words += ["--bind", path, path]
        elif kind is Kind.READ_ONLY:
            words += ["--ro-bind", path, path]
        elif kind is Kind.PRIVATE:
            words += ["--bind", temporary, path] if temporary and path == tmp else ["--tmpfs", path]
        elif path.is_dir():
            words += ["--tmpfs", path]
            sealed += ["--remount-ro", path]
        else:
            words += ["--dev-bind", os.devnull, path]  # an empty ~/.npmrc upsets no program
        if path == path.parent:
            words += ["--dev", "/dev", "--proc", "/proc"]
    return [*map(str, words + sealed)]


def _guard(mounts: Mounts, path: Path, kind: Kind) -> None:
    """Writable folders above it become mount points too, since those cannot be renamed."""
    for above in path.parents:
        if kind_at(mounts, above) is Kind.WRITABLE:
            mounts[above] = Kind.WRITABLE
    mounts[path] = kind


def _credentials() -> Iterator[Path]:
    for config in {".config", os.environ.get("XDG_CONFIG_HOME", ".config")}:
        for name in CREDENTIALS:
            yield Path.home() / os.path.expandvars(name.replace("$CONFIG", config))


def _existing(paths: Iterable[Path | str]) -> list[Path]:
    real = [Path(os.path.realpath(path)) for path in paths if os.path.exists(path)]  # noqa: PTH110
    return [path for path in real if path.parts[1:2] not in (("dev",), ("proc",)) or path.is_dir()]
