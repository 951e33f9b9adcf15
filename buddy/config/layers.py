"""What each source says about the model, in one form: flags, variables and config files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from buddy.config.config_file import FORMAT, ConfigFile
from buddy.config.flags import Flags
from buddy.config.presets import EMBEDDED, Provider
from buddy.core.errors import UsageError

Origin = Literal["flags", "environment", "config", ".env"]

TUNING = ("api", "effort", "stream", "context_window", "max_output_tokens")
KEYS = ("provider", "base_url", "model", "api_key", "local_model", *TUNING)
# Each family of variables is a layer of its own, as its key belongs to its URL.
FAMILIES = {
    "BUDDY": ("provider", "base_url", "model", "api_key"),
    "OPENAI": ("base_url", "model", "api_key"),
}


@dataclass(frozen=True)
class Setting:
    key: str
    raw: Any = field(repr=False)
    source: str

    @property
    def value(self) -> Any:
        """Checked only on use: a variable that is passed over may be meant for another program."""
        return FORMAT[self.key](self.raw, self.source)


@dataclass(frozen=True)
class Layer:
    origin: Origin
    settings: Mapping[str, Setting]
    family: str = ""

    @property
    def choice(self) -> Setting | None:
        """The setting with which this layer names an endpoint, if it does."""
        return self.settings.get("base_url") or self.settings.get("provider")


@dataclass(frozen=True)
class Variables:
    origin: Origin
    values: Mapping[str, str] = field(repr=False)
    suffix: str = ""  # follows a variable's name wherever its source is shown

    def get(self, key: str, name: str) -> Setting | None:
        value = self.values.get(name, "").strip()
        return Setting(key, value, name + self.suffix) if value else None

    def layers(self) -> list[Layer]:
        return [
            _layer(self.origin, [self.get(key, f"{family}_{key.upper()}") for key in keys], family)
            for family, keys in FAMILIES.items()
        ]


def variable_names(providers: Iterable[Provider]) -> set[str]:
    """Every variable that has a say in the endpoint."""
    general = {f"{family}_{key.upper()}" for family, keys in FAMILIES.items() for key in keys}
    return general.union(*(provider.key_variables for provider in providers))


def flag_layer(flags: Flags) -> Layer:
    given = {key: getattr(flags, key, None) for key in KEYS}
    settings = [
        Setting(key, value, "--" + key.replace("_", "-"))
        for key, value in given.items()
        if value is not None
    ]
    if flags.no_stream:
        settings.append(Setting("stream", False, "--no-stream"))
    if flags.local or flags.local_model:
        if flags.base_url or flags.provider not in (None, EMBEDDED):
            raise UsageError("--local runs its own model, so it takes no --base-url or --provider.")
        settings.append(Setting("provider", EMBEDDED, "--local"))
    return _layer("flags", settings)


def config_layer(config: ConfigFile) -> Layer:
    given = [key for key in KEYS if key in config.values]
    return _layer(
        "config", [Setting(key, config.values[key], f"{key} in {config.path}") for key in given]
    )


def argument_layer(**arguments: str | None) -> Layer:
    return _layer("flags", [Setting(key, value, key) for key, value in arguments.items() if value])


def _layer(origin: Origin, settings: Iterable[Setting | None], family: str = "") -> Layer:
    return Layer(origin, {setting.key: setting for setting in settings if setting}, family)
