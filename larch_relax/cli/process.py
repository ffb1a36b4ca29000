"""Tuning a process that runs one short command. The library leaves all this to its caller."""

_LARGEST_POOLED_BLOCK = 31 << 20


def pool_array_memory() -> None:
    """Makes glibc reuse the memory of temporary columns, and back it with huge pages.

    Freeing one large block raises the size up to which malloc uses its heap. NumPy asks for huge pages
    for the next two, and the heap keeps them. No page is touched, and elsewhere this does nothing.
    """
    import numpy as np

    np.empty(_LARGEST_POOLED_BLOCK, np.uint8)
    blocks = [np.empty(_LARGEST_POOLED_BLOCK - (1 << 20), np.uint8) for _ in range(2)]
    del blocks
