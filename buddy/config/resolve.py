"""Choosing the endpoint.

The first layer that names an endpoint wins. The model, the key and the rest then come from the
first layer that has one and was meant for that endpoint, so that no key reaches another provider.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from buddy.config.checks import one_of
from buddy.config.config_file import ConfigFile
from buddy.config.endpoint import Endpoint, Price
from buddy.config.env_file import EnvFile
from buddy.config.flags import Flags
from buddy.config.layers import (
    TUNING,
    Layer,
    Setting,
    Variables,
    argument_layer,
    config_layer,
    flag_layer,
)
from buddy.config.presets import (
    DEFAULT_LOCAL_MODEL,
    EMBEDDED,
    Provider,
    address,
    known_providers,
    provider_at,
)
from buddy.core.errors import UsageError
from buddy.core.text import SHORTEST_MASKED_KEY

NOTHING_SET = """No model is set. Do one of these:
  buddy setup                      pick a provider, and save the choice
  buddy --local                    run a small model on this machine, with no account
  export DEEPSEEK_API_KEY=...      or OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY, ...
  export OPENAI_BASE_URL=http://localhost:11434/v1 OPENAI_MODEL=NAME
                                   use any compatible server; a .env file can hold these too"""

Warn = Callable[[str], None]


class NoEndpointError(UsageError):
    """Nothing says which model to use."""


@dataclass(frozen=True)
class Target:
    """Where a layer points."""

    layer: Layer
    provider: Provider  # nameless if the URL matches none
    url: str
    source: str

    @property
    def is_providers_own(self) -> bool:
        return address(self.url) == address(self.provider.base_url)


def resolve_endpoint(
    flags: Flags, configs: Sequence[ConfigFile], env_file: EnvFile | None, warn: Warn
) -> Endpoint:
    """A later file of `configs` outranks an earlier one."""
    return _Sources(flag_layer(flags), configs, env_file).endpoint(warn)


def library_endpoint(
    model: str | None = None, base_url: str | None = None, api_key: str | None = None
) -> Endpoint:
    """The arguments, then the environment. No file is read."""
    arguments = argument_layer(model=model, base_url=base_url, api_key=api_key)
    return _Sources(arguments, (), None).endpoint(warn=lambda notice: None)


def key_variables(endpoint: Endpoint) -> tuple[str, ...]:
    """The environment's variables that hold Buddy's key."""
    key = endpoint.api_key or ""
    named = {"BUDDY_API_KEY", endpoint.sources.get("api_key")}
    return tuple(
        name
        for name, value in os.environ.items()
        if name in named or (len(key) >= SHORTEST_MASKED_KEY and value.strip() == key)
    )


class _Sources:
    def __init__(self, first: Layer, configs: Sequence[ConfigFile], env_file: EnvFile | None):
        self.configs = configs
        self.providers = known_providers(configs)
        self.exported = Variables("environment", os.environ)
        self.dotenv = Variables(".env", {})
        if env_file:
            self.dotenv = Variables(".env", env_file.values, f" in {env_file.path}")
        self.layers = [
            first,
            *self.exported.layers(),
            *map(config_layer, reversed(configs)),
            *self.dotenv.layers(),
        ]

    def endpoint(self, warn: Warn) -> Endpoint:
        target = self._choose()
        provider = target.provider
        self._mention_env_file(target, warn)
        found = self._settings_for(target)
        values = {key: found[key].value for key in ("model", *TUNING) if key in found}
        sources = {key: found[key].source for key in values} | {"base_url": target.source}
        if provider.name == EMBEDDED:
            return self._embedded(values, sources)
        model = values.pop("model", provider.model)
        if provider.is_hosted and target.is_providers_own and not model and provider.model:
            raise UsageError(f"{provider.name} needs a model. Name one with --model.")
        if key := self._key(target, warn):
            values["api_key"], sources["api_key"] = key.value, key.source
        endpoint = Endpoint(
            target.url,
            model,
            provider=provider.name or None,
            api=provider.api,
            headers=provider.headers,
            body=provider.body,
            quirks=provider.quirks,
            sources={"model": provider.source, "api": provider.source} | sources,
            stated=_stated_models(self.configs),
        )
        return replace(endpoint.with_model(model), **values)

    def _embedded(self, values: dict[str, Any], sources: dict[str, str]) -> Endpoint:
        named = (layer.settings.get("local_model") for layer in self.layers)
        default = Setting("local_model", DEFAULT_LOCAL_MODEL, "the default")
        file = next(filter(None, named), default)
        endpoint = Endpoint("", "", provider=EMBEDDED, price=Price(0, 0), local_model=file.value)
        values["model"] = os.path.basename(file.value).removesuffix(".gguf")  # noqa: PTH119
        return replace(endpoint, **values, sources=sources | {"model": file.source})

    def _choose(self) -> Target:
        for layer in self.layers:
            if target := self._target(layer):
                return self._with_url(target)
        for variables in (self.exported, self.dotenv):
            for provider, key in self._bare_keys(variables):
                return Target(Layer(variables.origin, {}), provider, provider.base_url, key.source)
        raise NoEndpointError(NOTHING_SET)

    def _bare_keys(self, variables: Variables) -> Iterator[tuple[Provider, Setting]]:
        """Keys that imply their provider. One of Buddy's own that has no URL is OpenAI's."""
        for layer in self.layers:
            is_from_file = layer.origin == ".env"
            if is_from_file == (variables is self.dotenv) and "api_key" in layer.settings:
                yield self.providers["openai"], layer.settings["api_key"]
        for provider in self.providers.values():
            for name in provider.key_variables:
                if provider.has_url and (key := variables.get("api_key", name)):
                    yield provider, key

    def _target(self, layer: Layer) -> Target | None:
        if not layer.choice:
            return None
        url = layer.settings["base_url"].value if "base_url" in layer.settings else ""
        named = layer.settings.get("provider")
        # A `.env` cannot lend a provider's name, and with it the key, to a URL of its own.
        if named and not (url and layer.origin == ".env"):
            provider = self.providers[one_of(self.providers)(named.value, named.source)]
        else:
            provider = provider_at(url, self.providers.values()) or Provider("", source="default")
        return Target(layer, provider, url or provider.base_url, layer.choice.source)

    def _with_url(self, target: Target) -> Target:
        """Azure's URL is the customer's own, so it may come from a lower layer than the name."""
        provider = target.provider
        if provider.has_url or provider.name == EMBEDDED or "base_url" in target.layer.settings:
            return target
        for layer in self.layers:
            other = self._try_target(layer)
            if other and other.provider is provider and "base_url" in layer.settings:
                return other
        example = provider.base_url.replace("*", "RESOURCE") or "URL"
        raise UsageError(
            f"{provider.name} needs a URL. Give --base-url {example}, or set base_url under"
            f" [providers.{provider.name}] in config.toml."
        )

    def _try_target(self, layer: Layer) -> Target | None:
        try:
            return self._target(layer)
        except UsageError:
            return None  # it was passed over, and may be meant for another program

    def _is_for(self, layer: Layer, target: Target) -> bool:
        """Whether a layer names this endpoint, or names none and so goes with any."""
        if layer.choice:
            own = self._try_target(layer)
            return own is not None and (
                address(own.url) == address(target.url)
                or ("*" in own.url and own.provider is target.provider)
            )
        return layer.family != "OPENAI" or target.provider.name == "openai"

    def _carries_over(self, layer: Layer, target: Target) -> bool:
        """Whether variables still hold when a flag or another variable replaced only their URL."""
        chooser = target.layer
        if not layer.family or chooser.origin == "config" or "base_url" not in chooser.settings:
            return False
        if not layer.choice:
            return chooser.family == layer.family or not target.provider.is_hosted
        own = self._try_target(layer)
        is_hosted = target.provider.is_hosted or (own is not None and own.provider.is_hosted)
        return chooser.origin in ("flags", layer.origin) and not is_hosted

    def _settings_for(self, target: Target) -> dict[str, Setting]:
        found: dict[str, Setting] = {}
        for layer in reversed(self.layers):
            if self._is_for(layer, target) or self._carries_over(layer, target):
                found |= layer.settings
        return found

    def _keys(self, target: Target) -> Iterator[tuple[Setting | None, bool]]:
        """The keys that may go to the target, best first, each with whether `.env` holds it."""
        provider = target.provider
        # OPENAI_API_KEY is left to its layer, which knows if OPENAI_BASE_URL has claimed it.
        names = [
            n for n in provider.key_variables if (provider.name, n) != ("openai", "OPENAI_API_KEY")
        ]
        for origin in ("flags", "environment", "config", ".env"):
            for layer in self.layers:
                if layer.origin == origin and self._is_for(layer, target):
                    yield layer.settings.get("api_key"), origin == ".env"
            for variables in (self.exported, self.dotenv):
                if variables.origin == origin:
                    yield from ((variables.get("api_key", n), origin == ".env") for n in names)
            if origin == "config" and provider.api_key:
                yield Setting("api_key", provider.api_key, provider.source), False
        for layer in self.layers:
            if self._carries_over(layer, target):
                yield layer.settings.get("api_key"), layer.origin == ".env"

    def _key(self, target: Target, warn: Warn) -> Setting | None:
        provider = target.provider
        only_env_file_names_it = target.layer.origin == ".env" and not target.is_providers_own
        withheld = None
        for key, is_in_env_file in self._keys(target):
            if key and (is_in_env_file or not only_env_file_names_it):
                return key
            withheld = withheld or key
        if withheld:
            warn(
                f"{withheld.source} is not sent to {target.url}, which only .env names."
                " Put the key in .env too, or name the URL with --base-url."
            )
        elif provider.is_hosted and target.is_providers_own:
            raise UsageError(
                f"{provider.name} needs a key. Export {provider.key_variables[0]},"
                " or run `buddy setup`."
            )
        return None

    def _mention_env_file(self, target: Target, warn: Warn) -> None:
        choice = next(filter(None, (layer.choice for layer in self.dotenv.layers())), None)
        if not choice:
            return
        if target.layer.origin == ".env":
            warn(f"Using {choice.raw}, from {choice.source}.")
        elif address(choice.raw.rstrip("/")) not in (address(target.url), target.provider.name):
            flag = "--" + choice.key.replace("_", "-")
            warn(
                f"{choice.source} is passed over, as {target.source} outranks it."
                f" To use it, add {flag} {choice.raw}"
            )


def _stated_models(configs: Sequence[ConfigFile]) -> Mapping[str, Mapping[str, Any]]:
    return {
        name: facts | ({"price": Price(**facts["price"])} if "price" in facts else {})
        for config in configs
        for name, facts in config.values.get("models", {}).items()
    }
