"""Which names mean a secret, and which files decide what runs on the user's machine."""

import fnmatch
import re


def _any_of(patterns: str) -> re.Pattern[str]:
    # Any letter case, because on macOS `.ENV` opens `.env`.
    return re.compile("|".join(map(fnmatch.translate, patterns.split())), re.IGNORECASE)


_SECRET_NAMES = _any_of("""
    .env .env.* .env-* .env_* *.env .envrc .dev.vars
    *.pem *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx *.tfstate *.tfstate.backup
    id_rsa id_dsa id_ecdsa id_ed25519 id_ecdsa_sk id_ed25519_sk
    .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials .vault-token
    credentials.json .credentials.json credentials.toml client_secret*.json service-account*.json
    secrets.json secrets.toml secrets.yaml secrets.yml
""")
_PUBLIC_NAMES = _any_of("""
    *.example *.sample *.template *.dist *example.env *sample.env
    *.pub cacert.pem cert.pem chain.pem fullchain.pem public.pem public.key
""")
_SECRET_PLACES = re.compile(
    r"/(\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.password-store|\.config/(gcloud|gh))(/|$)"
    r"|/\.docker/config\.json$|^/proc/.*/environ$|^/etc/shadow$",
    re.IGNORECASE,
)
_CONTROL_FILES = re.compile(
    r"/(\.git|\.githooks|\.husky|\.buddy|\.config/git)(/|$)"
    r"|/(\.claude(/settings[^/]*)?|\.mcp\.json|\.gitconfig)$",
    re.IGNORECASE,
)
_SECRET_VARIABLES = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|DATABASE_URL|DSN")


def is_secret(path: str) -> bool:
    name = path.rpartition("/")[2]
    found = _SECRET_NAMES.match(name) or _SECRET_PLACES.search(path)
    return bool(found) and not _PUBLIC_NAMES.match(name)


def is_control_file(path: str) -> bool:
    """Whoever writes one of these can run a program later, or change the rules."""
    return bool(_CONTROL_FILES.search(path))


def is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLES.search(name))
