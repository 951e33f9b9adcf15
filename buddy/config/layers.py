"""What each source says about the model, in one form: flags, variables and config files."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from buddy.config.config_file import FORMAT, ConfigFile
from buddy.config.flags import Flags
from buddy.config.presets import EMBEDDED, Provider
from buddy.core.errors import UsageError

Origin = Literal["flags", "environment", "config", ".env"]  # strongest first

TUNING = ("api", "effort", "stream", "timeout", "context_window", "max_output_tokens")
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
    origin: Origin

    @property
    def rank(self) -> int:
        return get_args(Origin).index(self.origin)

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
        return Setting(key, value, name + self.suffix, self.origin) if value else None

    def layers(self) -> list[Layer]:
        layers = []
        for family, keys in FAMILIES.items():
            found = filter(None, (self.get(key, f"{family}_{key.upper()}") for key in keys))
            layers.append(Layer(self.origin, {setting.key: setting for setting in found}, family))
        return layers


def variable_names(providers: Iterable[Provider]) -> set[str]:
    """Every variable that has a say in the endpoint."""
    general = {f"{family}_{key.upper()}" for family, keys in FAMILIES.items() for key in keys}
    return general.union(*(provider.key_variables for provider in providers))


def flag_layer(flags: Flags) -> Layer:
    given = {key: value for key in KEYS if (value := getattr(flags, key, None)) is not None}
    named = {key: "--" + key.replace("_", "-") for key in given}
    if flags.no_stream:
        given["stream"], named["stream"] = False, "--no-stream"
    if flags.local or flags.local_model:
        if flags.base_url or flags.provider not in (None, EMBEDDED):
            raise UsageError("--local runs its own model, so it takes no --base-url or --provider.")
        given["provider"], named["provider"] = EMBEDDED, "--local"
    return _layer("flags", given, named.__getitem__)


def config_layer(config: ConfigFile) -> Layer:
    given = {key: config.values[key] for key in KEYS if key in config.values}
    if "local_model" in given and "base_url" not in given:
        given.setdefault("provider", EMBEDDED)
    return _layer("config", given, lambda key: f"{key} in {config.path}")


def argument_layer(**arguments: str | None) -> Layer:
    return _layer("flags", {key: value for key, value in arguments.items() if value}, str)


def _layer(origin: Origin, given: Mapping[str, Any], source_of: Callable[[str], str]) -> Layer:
    return Layer(origin, {key: Setting(key, given[key], source_of(key), origin) for key in given})
