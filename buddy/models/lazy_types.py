"""Makes each package of `openai.types` wait until one of its names is used.

`import openai` runs 500 modules of typed requests and replies, which takes longer than all the rest
of a launch. Buddy sends and reads plain JSON. The packages only re-export, so nothing but the time
of loading changes: whatever the SDK or a user's tool asks of one is there.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


def defer_sdk_types() -> None:
    """This holds for the whole process, so the command does it and the library does not."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if f"{name}.".startswith("openai.types.") else None
        if spec and isinstance(spec.loader, SourceFileLoader) and spec.submodule_search_locations:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    """Unlike `importlib.util.LazyLoader`, it lets a submodule load without its whole package."""

    def exec_module(self, package: ModuleType) -> None:
        def load(name: str) -> object:
            if PathFinder.find_spec(f"{self.name}.{name}", package.__path__):
                return import_module(f"{self.name}.{name}")
            SourceFileLoader.exec_module(self, package)  # two threads would bind the same names
            vars(package).pop("__getattr__", None)
            return getattr(package, name)

        vars(package)["__getattr__"] = load
