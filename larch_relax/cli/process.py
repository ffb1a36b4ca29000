"""Tuning a process that runs one short command. The library leaves all this to its caller."""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NoReturn

_LARGEST_POOLED_BLOCK = 31 << 20
_PAGE_SIZE = 4096
_ROOMY_FRAME = 1 << 15
# The libraries import these, which takes much of a small run, for features that few runs use.
_SELDOM_USED = (
    *("ast", "linecache", "pdb", "pickle", "platform", "pprint", "textwrap", "tokenize", "traceback", "uuid"),
    *("numpy._core._add_newdocs", "numpy._core._add_newdocs_scalars"),
)


class _Deferred(ModuleType):
    """Satisfies an import, and loads the real module if anything is taken from it."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def start_lean() -> None:
    # A run is short and makes few cycles, and nothing here calls BLAS, whose threads are slow to start.
    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for name in _SELDOM_USED:
        sys.modules.setdefault(name, _Deferred(name))


def call_with_room(work: Callable[[], object]) -> None:
    """CPython maps a new block of its frame stack at each call that crosses the end of one, and unmaps it on
    return: hundreds of times while importing. One outsized frame gets a block with room for all the others.
    """

    def outsized() -> None:
        work()

    outsized.__code__ = outsized.__code__.replace(co_stacksize=_ROOMY_FRAME)
    outsized()


def exit_at_once(status: int) -> NoReturn:
    """Every file is closed by now, so taking the interpreter apart would only cost time."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        status = status or 1
    os._exit(status)


def pool_array_memory(*, is_large_job: bool) -> None:
    """Makes glibc reuse the memory of temporary columns, and back it with huge pages.

    Freeing one large block raises the size up to which malloc uses its heap. NumPy asks for huge pages
    for the next two, and the heap keeps them. For a job that will need those pages, another core
    takes the page faults while this one imports.
    """
    from threading import Thread

    import numpy as np

    np.empty(_LARGEST_POOLED_BLOCK, np.uint8)
    blocks = [np.empty(_LARGEST_POOLED_BLOCK - (1 << 20), np.uint8) for _ in range(2)]

    def touch_and_free() -> None:
        while blocks:
            blocks.pop()[::_PAGE_SIZE].fill(0)

    if is_large_job:
        Thread(target=touch_and_free, daemon=True).start()
