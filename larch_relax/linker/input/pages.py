"""Giving back the pages of a mapped file once their bytes are copied, so that a link holds them only once."""

import mmap
import sys

import numpy as np

_WORTH_A_SYSTEM_CALL = 1 << 16


def release_pages(view: memoryview) -> None:
    """Reading the view maps them again. A private copy, which would be lost, is writable and left alone."""
    if sys.platform == "linux" and len(view) >= _WORTH_A_SYSTEM_CALL:
        mapping = view.obj
        if view.readonly and isinstance(mapping, mmap.mmap):
            start = _address(view) - _address(memoryview(mapping))
            skipped = -start % mmap.PAGESIZE
            size = len(view) - skipped
            mapping.madvise(mmap.MADV_DONTNEED, start + skipped, size - size % mmap.PAGESIZE)


def _address(view: memoryview) -> int:
    return int(np.frombuffer(view, np.uint8).ctypes.data)
