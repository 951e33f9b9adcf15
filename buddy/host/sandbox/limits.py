"""The sandbox as a command meets it: the variables that it gets, and the walls that it hits."""

import re
from collections.abc import Mapping

from buddy.config.settings import SandboxSettings

SECRET_NAME = (
    r"(?i)(?<!^GIT_CONFIG_)(?<![A-Z])"
    r"(KEYS?|APIKEY|PASS|PASSPHRASE|PAT|AUTH|CREDENTIALS?|COOKIE|DSN|WEBHOOK)(?![A-Z])"
    r"|TOKEN(?![A-Z])|SECRET|PASSWORD|PASSWD|_PWD$"
)
URL_WITH_PASSWORD = r"://[^/@\s:]*:[^/@\s]+@"
HOST_SERVICES = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR")
# These tools fail if they cannot write their cache.
CACHES = ("GOCACHE", "UV_CACHE_DIR", "npm_config_cache", "CCACHE_DIR")

NO_NETWORK = "there is no network, and only servers started in the sandbox can be reached"
# Each wall, and what programs print when they hit it.
WALLS = {
    "only the workspace and /tmp are writable, less git's hooks and config and agents' settings": (
        r"Read-only file system|EROFS|resource busy|could not (write|lock) config"
    ),
    NO_NETWORK: (
        r"Network is unreachable|ENETUNREACH|name resolution|not resolve|Name or service not known"
        r"|EAI_AGAIN|ENOTFOUND|dns error|no such host|Connection refused|ECONNREFUSED"
        r"|(failed to|couldn't|cannot) connect"
    ),
    "credentials and the host's sockets are hidden": (
        r"\(publickey|(locate|find|no) credentials|gpg failed|/\.(ssh|aws|gnupg|kube)\b|\.sock\b"
    ),
    "/tmp is not the host's /tmp": r"[\s'\"]/tmp/.{1,200}No such file|No such file.{1,20}'/tmp/",
}


def confined_environment(env: Mapping[str, str], settings: SandboxSettings) -> dict[str, str]:
    def is_withheld(name: str) -> bool:
        # A proxy that cannot be reached would also swallow requests to the sandbox's own servers.
        is_lost_proxy = name.lower().endswith("_proxy") and not settings.network
        is_secret = re.search(SECRET_NAME, name) or re.search(URL_WITH_PASSWORD, env[name])
        return bool(is_secret) or is_lost_proxy or name in HOST_SERVICES

    kept = {name: env[name] for name in env if name in settings.pass_env or not is_withheld(name)}
    return kept | {"TMPDIR": "/tmp"} | {name: f"/tmp/.cache/{name.lower()}" for name in CACHES}


def walls_met(output: str, settings: SandboxSettings) -> list[str]:
    met = [wall for wall, signs in WALLS.items() if re.search(signs, output, re.IGNORECASE)]
    return [wall for wall in met if not (wall == NO_NETWORK and settings.network)]
