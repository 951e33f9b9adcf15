"""Makes the SDKs load each of their types only when it is used.

Importing `openai` or `anthropic` runs hundreds of modules of typed requests and replies, which
takes longer than all the rest of a launch. Buddy sends and reads plain JSON. The deferred packages
re-export names from their modules, so whatever an SDK or a user's tool asks of one is still there.
"""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# `anthropic` itself would load the clients for every cloud, and with them all its endpoints.
DEFERRED = re.compile(r"anthropic|(anthropic|openai)\.types(\..+)?")


def defer_sdk_types() -> None:
    """This holds for the whole process, so the command does it and the library does not."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if DEFERRED.fullmatch(name) else None
        if spec and isinstance(spec.loader, SourceFileLoader) and spec.submodule_search_locations:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    """Unlike `importlib.util.LazyLoader`, it loads one name without its whole package."""

    def exec_module(self, package: ModuleType) -> None:
        exports = _exports(self.get_data(self.path).decode())

        def load(name: str) -> object:
            if name in exports:
                module, original = exports[name]
                return getattr(import_module(module, self.name), original)
            if PathFinder.find_spec(f"{self.name}.{name}", package.__path__):
                return import_module(f"{self.name}.{name}")
            SourceFileLoader.exec_module(self, package)  # two threads would bind the same names
            vars(package).pop("__getattr__", None)
            return getattr(package, name)

        vars(package)["__getattr__"] = load


def _exports(source: str) -> dict[str, tuple[str, str]]:
    """The module and the original name of everything that `source` imports relatively."""
    return {
        alias or name: (module, name)
        for module, names in re.findall(r"^from (\.\S+) import (\([^)]*|.*)", source, re.MULTILINE)
        for name, alias in re.findall(r"(\w+)(?: as (\w+))?", names)
    }
