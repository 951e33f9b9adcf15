"""Reading the pages on which a server describes its models."""

from typing import Any

# Ollama, LM Studio, vLLM and llama.cpp. Each is the window in use, not the largest possible.
WINDOW_FIELDS = ("context_length", "loaded_context_length", "max_model_len", "n_ctx")


def _entries(page: Any) -> list[dict[str, Any]]:
    listed = page.get("data") or page.get("models") if isinstance(page, dict) else page
    return [e for e in listed if isinstance(e, dict)] if isinstance(listed, list) else []


def _name(entry: dict[str, Any]) -> str:
    return str(entry.get("id") or entry.get("name") or "")


def model_names(page: Any) -> list[str]:
    return sorted({_name(entry).removeprefix("models/") for entry in _entries(page)} - {""})


def window_of(model: str, page: Any) -> int | None:
    entries = [e for e in _entries(page) if not model or _name(e) in (model, f"{model}:latest")]
    if isinstance(page, dict) and isinstance(page.get("default_generation_settings"), dict):
        entries = [page["default_generation_settings"]]
    sizes = (entry.get(name) for entry in entries for name in WINDOW_FIELDS)
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)
