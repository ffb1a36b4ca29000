"""Readying a process for a short run. The library leaves this to its caller."""

import gc
import os
import sys

_M_ARENA_MAX = -8
_LARGEST_POOLED_BLOCK = 31 << 20
_PAGE_SIZE = 4096
_is_pooling = False


def tune() -> None:
    # A run is short and makes few cycles, and nothing here calls BLAS, whose threads are slow to start.
    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pool_array_memory(*, is_large_job: bool) -> None:
    """Makes glibc reuse the memory of temporary columns, and back it with huge pages.

    Freeing one large block raises the size up to which malloc uses its heap. NumPy asks for huge pages
    for the next two, and the heap keeps them. For a job that will need those pages, another core
    takes the page faults while this one imports.
    """
    global _is_pooling
    if _is_pooling:
        return
    _is_pooling = True
    import ctypes
    from threading import Thread

    import numpy as np

    # Each further thread would get a heap of its own, and fresh pages for it.
    if is_large_job and sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, 1)
    np.empty(_LARGEST_POOLED_BLOCK, np.uint8)
    blocks = [np.empty(_LARGEST_POOLED_BLOCK - (1 << 20), np.uint8) for _ in range(2)]

    def touch_and_free() -> None:
        while blocks:
            blocks.pop()[::_PAGE_SIZE].fill(0)

    if is_large_job:
        Thread(target=touch_and_free, daemon=True).start()
