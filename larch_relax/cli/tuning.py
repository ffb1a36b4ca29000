"""Readying a process for a short run. The library leaves this to its caller."""

import gc
import os
import sys
from collections.abc import Callable

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_POOLED_BLOCK = 32 << 20
_BLOCK_SIZE = 30 << 20
_BLOCKS_TOUCHED_EARLY = 2
_PAGE_SIZE = 4096
_SMALLEST_LIMIT = 2 << 30
"""Under a tighter `ulimit`, the pool would take room that the job may need."""
_is_pooling = False


def tune() -> None:
    # A run is short and makes few cycles, and nothing here calls BLAS, whose threads are slow to start.
    gc.disable()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pool_array_memory(size: int = 128 << 20, *, is_large_job: Callable[[], bool] = lambda: False) -> None:
    """Makes glibc reuse up to `size` bytes of temporary columns, and back them with huge pages.

    NumPy asks for huge pages for large blocks, and the heap keeps that setting when they are freed. For a
    large job, another core takes the first page faults while this one imports.
    """
    global _is_pooling
    if _is_pooling or sys.platform != "linux":
        return
    _is_pooling = True
    try:
        import ctypes
    except ImportError:  # Python was built without libffi.
        return
    from resource import RLIMIT_AS, RLIMIT_DATA, getrlimit
    from threading import Thread

    import numpy as np

    if any(0 <= getrlimit(limit)[0] < _SMALLEST_LIMIT for limit in (RLIMIT_AS, RLIMIT_DATA)):
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if not mallopt or not mallopt(_M_MMAP_THRESHOLD, _LARGEST_POOLED_BLOCK):
        return
    mallopt(_M_TRIM_THRESHOLD, size)
    # Each further thread would get a heap of its own, and fresh pages for it.
    mallopt(_M_ARENA_MAX, 1)
    blocks = [np.empty(_BLOCK_SIZE, np.uint8) for _ in range(size // _BLOCK_SIZE)][:_BLOCKS_TOUCHED_EARLY]

    def touch_and_free() -> None:
        while blocks:
            blocks.pop()[::_PAGE_SIZE].fill(0)

    if is_large_job():
        Thread(target=touch_and_free, daemon=True).start()
