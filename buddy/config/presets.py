"""The providers that Buddy knows by name. A new one is one row."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from buddy.config.config_file import ConfigFile
from buddy.config.settings import ANY_SIGNATURE, Api, Quirks

EMBEDDED = "local"
DEFAULT_LOCAL_MODEL = "Qwen/Qwen3-4B-GGUF/Qwen3-4B-Q4_K_M.gguf"
DEFAULT_LOCAL_WINDOW = 12_288  # under 16k, so that a small model is offered only the core tools


@dataclass(frozen=True)
class Provider:
    name: str
    base_url: str = ""  # a `*` stands for a part that each customer has to fill in
    key_variables: tuple[str, ...] = ()
    model: str = ""
    api: Api = "chat"
    quirks: Quirks = field(default_factory=Quirks)
    body: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    api_key: str | None = field(default=None, repr=False)
    changed_in: Mapping[str, str] = field(default_factory=dict)  # a config file, by field

    def source_of(self, key: str) -> str:
        return self.changed_in.get(key, "the default")

    @property
    def is_hosted(self) -> bool:
        return bool(self.key_variables or self.api_key)

    @property
    def has_url(self) -> bool:
        return bool(self.base_url) and "*" not in self.base_url


_OPENAI = Quirks(output_limit_field="max_completion_tokens")
_GEMINI = Quirks(foreign_signature=ANY_SIGNATURE)
_DEEPSEEK = Quirks(blank_reasoning="")
_KIMI = Quirks(blank_reasoning=" ", output_limit_field="max_completion_tokens")
_OPENROUTER = Quirks(body_by_model={"anthropic/*": {"cache_control": {"type": "ephemeral"}}})
_ANTHROPIC = Quirks(
    warning_by_api={
        "chat": "Anthropic's Chat Completions endpoint has no prompt caching, so it costs more."
    }
)
_OLLAMA = Quirks(
    window_page="/api/ps",
    small_window_advice=(
        "Ollama silently drops what does not fit; restart it with OLLAMA_CONTEXT_LENGTH=64000."
    ),
)
# Without this GLM is silent while it writes a long call, and the connection is dropped.
_GLM = {"tool_stream": True}
_QWEN_KEYS = ("DASHSCOPE_API_KEY", "BAILIAN_API_KEY")

# When several keys are exported and nothing else chooses, the first row wins.
# fmt: off
PRESETS = (
    Provider("openai", "https://api.openai.com/v1",
             ("OPENAI_API_KEY",), "gpt-6.2-sol", "responses", _OPENAI),
    Provider("azure", "https://*.openai.azure.com/openai/v1",
             ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"), "", "responses", _OPENAI),
    Provider("anthropic", "https://api.anthropic.com/v1",
             ("ANTHROPIC_API_KEY",), "claude-sonnet-5-5", "anthropic", _ANTHROPIC),
    Provider("deepseek", "https://api.deepseek.com",
             ("DEEPSEEK_API_KEY",), "deepseek-v4-flash", quirks=_DEEPSEEK),
    Provider("qwen", "https://dashscope.aliyuncs.com/compatible-mode/v1",
             _QWEN_KEYS, "qwen-max"),
    Provider("qwen-intl", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
             _QWEN_KEYS, "qwen-max"),
    Provider("qwen-coding", "https://coding.dashscope.aliyuncs.com/v1",
             ("ALIBABA_CODING_PLAN_API_KEY",), "qwen3-coder-plus"),
    Provider("glm", "https://open.bigmodel.cn/api/paas/v4",
             ("ZHIPU_API_KEY", "ZHIPUAI_API_KEY"), "glm-4-flash", body=_GLM),
    Provider("glm-coding", "https://open.bigmodel.cn/api/coding/paas/v4",
             ("ZHIPU_API_KEY", "ZHIPUAI_API_KEY"), "glm-5.3", body=_GLM),
    Provider("zai", "https://api.z.ai/api/paas/v4",
             ("ZAI_API_KEY",), "glm-5.3", body=_GLM),
    Provider("zai-coding", "https://api.z.ai/api/coding/paas/v4",
             ("ZAI_API_KEY",), "glm-5.3", body=_GLM),
    Provider("kimi", "https://api.moonshot.cn/v1",
             ("MOONSHOT_API_KEY",), "kimi-k3", quirks=_KIMI),
    Provider("kimi-intl", "https://api.moonshot.ai/v1",
             ("MOONSHOT_API_KEY",), "kimi-k3", quirks=_KIMI),
    Provider("kimi-coding", "https://api.kimi.com/coding/v1",
             ("KIMI_API_KEY",), "kimi-for-coding", quirks=_KIMI),
    Provider("hunyuan", "https://tokenhub.tencentmaas.com/v1",
             ("HUNYUAN_API_KEY", "TENCENT_TOKENHUB_API_KEY"), "hy3"),
    Provider("openrouter", "https://openrouter.ai/api/v1",
             ("OPENROUTER_API_KEY",), "openrouter/auto", quirks=_OPENROUTER),
    Provider("gemini", "https://generativelanguage.googleapis.com/v1beta/openai",
             ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "gemini-3.8-flash", quirks=_GEMINI),
    Provider("ollama", "http://localhost:11434/v1", quirks=_OLLAMA),
    Provider("lmstudio", "http://localhost:1234/v1", quirks=Quirks(window_page="/api/v0/models")),
    Provider("llama.cpp", "http://localhost:8080/v1", quirks=Quirks(window_page="/props")),
    Provider("vllm", "http://localhost:8000/v1", quirks=Quirks(window_page="models")),
    Provider(EMBEDDED),
)
# fmt: on


def known_providers(configs: Iterable[ConfigFile]) -> dict[str, Provider]:
    """The presets, changed and added to by `[providers.NAME]` tables; a later file wins."""
    providers = {preset.name: preset for preset in PRESETS}
    for config in configs:
        for typed_name, table in config.values.get("providers", {}).items():
            name, changes = typed_name.lower(), dict(table)
            provider = providers.get(name) or Provider(name)
            if variable := changes.pop("api_key_env", None):
                changes["key_variables"] = (variable,)
            changes["body"] = {**provider.body, **table.get("body", {})}
            changed_in = {**provider.changed_in, **dict.fromkeys(table, str(config.path))}
            providers[name] = replace(provider, **changes, changed_in=changed_in)
    return providers


def address(url: str) -> str:
    """One spelling for the ways in which people write the same base URL."""
    return re.sub(
        r"//(127\.0\.0\.1|\[::1\])(?=[:/])", "//localhost", url.lower().rstrip("/")
    ).removesuffix("/v1")


def provider_at(url: str, providers: Iterable[Provider]) -> Provider | None:
    for provider in providers:
        pattern = re.escape(address(provider.base_url)).replace(r"\*", r"[\w-]+")
        if re.fullmatch(pattern, address(url)):
            return provider
    return None
