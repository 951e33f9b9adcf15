"""The layers in order of rank: which one chooses the endpoint, and which others go with it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from buddy.config.checks import one_of
from buddy.config.config_file import ConfigFile
from buddy.config.env_file import EnvFile
from buddy.config.layers import Layer, Setting, Variables, config_layer
from buddy.config.presets import EMBEDDED, Provider, address, known_providers, provider_at
from buddy.core.errors import UsageError

NO_PROVIDER = Provider("")


@dataclass(frozen=True)
class Target:
    """Where a layer points."""

    layer: Layer
    provider: Provider
    url: str
    source: str

    @property
    def is_providers_own(self) -> bool:
        return address(self.url) == address(self.provider.base_url)


class Sources:
    def __init__(self, first: Layer, configs: Sequence[ConfigFile], env_file: EnvFile | None):
        """A later file of `configs` outranks an earlier one."""
        self.providers = known_providers(configs)
        for config in configs:  # unlike a variable, this cannot be meant for another program
            if name := config.values.get("provider"):
                one_of(self.providers)(name, f"provider in {config.path}")
        self.exported = Variables("environment", os.environ)
        self.dotenv = Variables(".env", {})
        if env_file:
            self.dotenv = Variables(".env", env_file.values, f" in {env_file.path}")
        self._users_own = [first, *self.exported.layers(), *map(config_layer, reversed(configs))]
        self.layers = [*self._users_own, *self.dotenv.layers()]

    def choose(self) -> Target | None:
        """The first layer that names an endpoint, else the first key that implies one."""
        for layer in self.layers:
            if layer.choice:
                return self._completed(self._target(layer, layer.choice))
        implied = (
            *self._implied_by_keys(self._users_own, self.exported),
            *self._implied_by_keys(self.dotenv.layers(), self.dotenv),
        )
        return implied[0] if implied else None

    def settings_for(self, target: Target) -> dict[str, Setting]:
        found: dict[str, Setting] = {}
        for layer in reversed(self.layers):
            if self._is_for(layer, target) or self._carries_over(layer, target):
                found |= layer.settings
        return found

    def keys_for(self, target: Target) -> list[Setting]:
        """The keys that were meant for the target, best first."""
        provider = target.provider
        # OPENAI_API_KEY is left to its layer, which knows if OPENAI_BASE_URL has claimed it.
        names = [
            name
            for name in provider.key_variables
            if (provider.name, name) != ("openai", "OPENAI_API_KEY")
        ]
        meant = [
            *(each.settings.get("api_key") for each in self.layers if self._is_for(each, target)),
            *(each.get("api_key", name) for each in (self.exported, self.dotenv) for name in names),
        ]
        if provider.api_key:
            meant.append(
                Setting("api_key", provider.api_key, provider.source_of("api_key"), "config")
            )
        carried = (
            each.settings.get("api_key") for each in self.layers if self._carries_over(each, target)
        )
        return [*sorted(filter(None, meant), key=lambda key: key.rank), *filter(None, carried)]

    def _is_for(self, layer: Layer, target: Target) -> bool:
        """Whether a layer names this endpoint, or names none and so goes with any."""
        if not layer.choice:
            return layer.family != "OPENAI" or target.provider.name == "openai"
        own = self._peek(layer)
        return own is not None and (
            address(own.url) == address(target.url)
            or ("*" in own.url and own.provider is target.provider)
        )

    def _carries_over(self, layer: Layer, target: Target) -> bool:
        """Whether variables still hold when a flag or another variable gave only a URL.

        They never pass from one hosted provider to anyone else, nor to a hosted provider.
        """
        chooser = target.layer
        if not layer.family or chooser.origin == "config" or "base_url" not in chooser.settings:
            return False
        if not layer.choice:
            return chooser.family == layer.family or not target.provider.is_hosted
        own = self._peek(layer)
        is_hosted = target.provider.is_hosted or (own is not None and own.provider.is_hosted)
        return chooser.origin in ("flags", layer.origin) and not is_hosted

    def _target(self, layer: Layer, choice: Setting) -> Target:
        url = choice.value if choice.key == "base_url" else ""
        named = layer.settings.get("provider")
        # A `.env` cannot lend a provider's name, and with it the key, to a URL of its own.
        if named and not (url and layer.origin == ".env"):
            provider = self.providers[one_of(self.providers)(named.value, named.source)]
        else:
            provider = provider_at(url, self.providers.values()) or NO_PROVIDER
        return Target(layer, provider, url or provider.base_url, choice.source)

    def _peek(self, layer: Layer) -> Target | None:
        """A layer that was passed over may be meant for another program, so it may be invalid."""
        try:
            return self._target(layer, layer.choice) if layer.choice else None
        except UsageError:
            return None

    def _completed(self, target: Target) -> Target:
        """Azure's URL is the customer's own, so it may come from a lower layer than the name."""
        provider = target.provider
        if provider.has_url or provider.name == EMBEDDED:
            return target
        for other in filter(None, map(self._peek, self.layers)):
            if other.provider is provider and "base_url" in other.layer.settings:
                return other
        example = provider.base_url.replace("*", "RESOURCE") or "URL"
        raise UsageError(
            f"{provider.name} needs a URL. Give --base-url {example}, or set base_url under"
            f" [providers.{provider.name}] in config.toml."
        )

    def _implied_by_keys(self, layers: list[Layer], variables: Variables) -> Iterator[Target]:
        """A general key with no URL is OpenAI's."""
        owners = [(self.providers["openai"], layer.settings.get("api_key")) for layer in layers]
        for provider in self.providers.values():
            owners += [(provider, variables.get("api_key", n)) for n in provider.key_variables]
        for provider, key in owners:
            if key and provider.has_url:
                yield Target(Layer(key.origin, {}), provider, provider.base_url, key.source)
