"""Building the endpoint.

The first layer that names an endpoint wins. The model, the key and the rest then come from the
first layer that has one and was meant for that endpoint, so that no key reaches another provider.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from buddy.config.checks import Warn
from buddy.config.config_file import ConfigFile
from buddy.config.endpoint import Endpoint, Price
from buddy.config.env_file import EnvFile
from buddy.config.flags import Flags
from buddy.config.layers import TUNING, Layer, Setting, argument_layer, flag_layer
from buddy.config.presets import DEFAULT_LOCAL_MODEL, DEFAULT_LOCAL_WINDOW, EMBEDDED, address
from buddy.config.sources import Sources, Target
from buddy.core.errors import UsageError
from buddy.core.text import SHORTEST_MASKED_KEY, printable

NOTHING_SET = """No model is set. Do one of these:
  buddy setup                    pick a provider, and save the choice
  buddy --local                  run a small model on this machine, with no account
  export OPENAI_API_KEY=...      or DEEPSEEK_API_KEY, ANTHROPIC_API_KEY, ...
  export OPENAI_BASE_URL=URL OPENAI_MODEL=NAME
                                 use any compatible server
The variables can also stand in a .env file."""


class NoEndpointError(UsageError):
    """Nothing says which model to use."""


def resolve_endpoint(
    flags: Flags, configs: Sequence[ConfigFile], env_file: EnvFile | None, warn: Warn
) -> Endpoint:
    """A later file of `configs` outranks an earlier one."""
    return _resolve(flag_layer(flags), configs, env_file, warn)


def library_endpoint(
    model: str | None = None, base_url: str | None = None, api_key: str | None = None
) -> Endpoint:
    """The arguments, then the environment. No file is read."""
    arguments = argument_layer(model=model, base_url=base_url, api_key=api_key)
    return _resolve(arguments, (), None, warn=lambda notice: None)


def key_variables(endpoint: Endpoint) -> tuple[str, ...]:
    """The environment's variables that hold Buddy's key."""
    key = endpoint.api_key or ""
    named = {"BUDDY_API_KEY", endpoint.sources.get("api_key")}
    return tuple(
        name
        for name, value in os.environ.items()
        if name in named or (len(key) >= SHORTEST_MASKED_KEY and value.strip() == key)
    )


def _resolve(
    first: Layer, configs: Sequence[ConfigFile], env_file: EnvFile | None, warn: Warn
) -> Endpoint:
    sources = Sources(first, configs, env_file)
    if not (target := sources.choose()):
        raise NoEndpointError(NOTHING_SET)
    _mention_env_file(sources, target, warn)
    found = sources.settings_for(target)
    chosen = [found[key] for key in TUNING if key in found]
    if target.provider.name == EMBEDDED:
        endpoint = _embedded(sources)
    else:
        endpoint = _remote(target, found.get("model"), configs)
        chosen += filter(None, [_key(sources, target, warn)])
    origins = {"base_url": target.source, **endpoint.sources, **{s.key: s.source for s in chosen}}
    return replace(endpoint, **{setting.key: setting.value for setting in chosen}, sources=origins)


def _remote(target: Target, model: Setting | None, configs: Sequence[ConfigFile]) -> Endpoint:
    provider = target.provider
    name = model.value if model else provider.model
    stated_in = {
        key: f"models.{name} in {config.path}"
        for config in configs
        for key in config.values.get("models", {}).get(name, ())
    }
    origins = {
        "model": model.source if model else provider.source_of("model"),
        "api": provider.source_of("api"),
    }
    endpoint = Endpoint(
        target.url,
        "",
        provider=provider.name or None,
        api=provider.api,
        headers=provider.headers,
        body=provider.body,
        quirks=provider.quirks,
        sources=origins | stated_in,
        stated=_stated_models(configs),
    )
    return endpoint.with_model(name)


def _embedded(sources: Sources) -> Endpoint:
    named = (layer.settings.get("local_model") for layer in sources.layers)
    default = Setting("local_model", DEFAULT_LOCAL_MODEL, "the default", "config")
    weights = next(filter(None, named), default)
    return Endpoint(
        "",
        PurePath(weights.value).stem,
        provider=EMBEDDED,
        context_window=DEFAULT_LOCAL_WINDOW,
        price=Price(0, 0),
        local_model=weights.value,
        sources={"model": weights.source},
    )


def _key(sources: Sources, target: Target, warn: Warn) -> Setting | None:
    provider, keys = target.provider, sources.keys_for(target)
    for key in keys:
        if _may_send(key, target):
            return key
    if keys:
        warn(
            f"{keys[0].source} is not sent to {target.url}, which only .env names."
            " Put the key in .env too, or name the URL with --base-url."
        )
    elif provider.key_variables and target.is_providers_own:
        raise UsageError(
            f"{provider.name} (chosen by {target.source}) needs a key."
            f" Export {provider.key_variables[0]}, or run `buddy setup`."
        )
    return None


def _may_send(key: Setting, target: Target) -> bool:
    """Where a `.env` points, the user's key follows only if that is the key's own provider."""
    if target.layer.origin != ".env" or key.origin == ".env":
        return True
    provider = target.provider
    is_its_key = key.source in provider.key_variables or key.raw == provider.api_key
    return is_its_key and target.is_providers_own


def _mention_env_file(sources: Sources, target: Target, warn: Warn) -> None:
    choice = next(filter(None, (layer.choice for layer in sources.dotenv.layers())), None)
    if choice and target.layer.origin == ".env":
        warn(f"Using {target.url or target.provider.name}, from {target.source}.")
    elif choice and address(choice.raw) not in (address(target.url), target.provider.name):
        warn(
            f"{choice.source} is passed over, as {target.source} outranks it."
            f" To use it, add --{choice.key.replace('_', '-')} {printable(choice.raw)}"
        )


def _stated_models(configs: Sequence[ConfigFile]) -> Mapping[str, Mapping[str, Any]]:
    return {
        name: facts | ({"price": Price(**facts["price"])} if "price" in facts else {})
        for config in configs
        for name, facts in config.values.get("models", {}).items()
    }
