"""Modules that NumPy and pyelftools import, but that no command of ours normally uses.

Each is found and created as usual, but runs only when something in it is first needed. So a release
of either library that needs one sooner, or no longer has it, only changes how much time is saved.
"""

import sys
from _thread import RLock
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

DEFERRED: dict[str, tuple[str, ...]] = {
    "numpy._core._add_newdocs": (),
    "numpy._core._add_newdocs_scalars": (),
    "numpy.linalg": ("eigvals", "inv", "lstsq", "matrix_power"),
    "inspect": (),
    "linecache": (),
    "pdb": (),
    "pickle": (),
    "platform": (),
    "pprint": ("pformat",),
    "textwrap": (),
    "tokenize": (),
    "traceback": (),
}
"""With the functions that others import by name. For those, the module runs at the first call."""


class _RunningModule(ModuleType):
    """Other threads wait for the whole module, as they would for its import."""

    def __getattribute__(self, name: str) -> Any:
        read = partial(ModuleType.__getattribute__, self)
        with read("__loading__"):
            return read(name)


class _DeferringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        members, run = vars(module), super().exec_module
        lock = members["__loading__"] = RLock()

        def load(name: str) -> Any:
            with lock:
                if members.get("__getattr__") is get:
                    module.__class__ = _RunningModule
                    del members["__getattr__"]
                    try:
                        run(module)
                    except BaseException:
                        members["__getattr__"] = get
                        raise
                    finally:
                        module.__class__ = ModuleType
            return getattr(module, name)

        def get(name: str) -> object:
            if name == "__path__":  # An import asks this, to learn whether it is a package.
                raise AttributeError(name)
            if name in DEFERRED[self.name]:
                return lambda *arguments, **keywords: load(name)(*arguments, **keywords)
            return load(name)

        members["__getattr__"] = get


class _DeferringFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in DEFERRED else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _DeferringLoader(name, spec.loader.path)
        return spec


def defer_unused_imports() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _DeferringFinder())
