"""Giving back the pages of a mapped file once their bytes are copied, so that a link holds them only once."""

import mmap
import sys
from contextlib import suppress

import numpy as np

_WORTH_A_SYSTEM_CALL = 1 << 16


def release_pages(view: memoryview) -> None:
    """Reading the view maps them again. A private copy, which would be lost, is writable and left alone."""
    if sys.platform == "linux" and len(view) >= _WORTH_A_SYSTEM_CALL:
        mapping = view.obj
        if isinstance(mapping, mmap.mmap) and (whole := memoryview(mapping)).readonly:
            start = _address(view) - _address(whole)
            skipped = -start % mmap.PAGESIZE
            size = len(view) - skipped
            # The kernel refuses for locked pages and for those of hugetlbfs.
            with suppress(OSError):
                mapping.madvise(mmap.MADV_DONTNEED, start + skipped, size - size % mmap.PAGESIZE)


def _address(view: memoryview) -> int:
    return int(np.frombuffer(view, np.uint8).ctypes.data)
