"""The work that is done once, ahead of all requests."""

import ctypes
import pkgutil
from importlib import import_module

import larch_relax
from larch_relax.cli.tuning import pool_array_memory, tune

MAX_LIBRARY_BYTES = 256 << 20
_SAMPLE = b"""\
.globl _start
.section .text._start, "ax"
_start: .cfi_startproc
  la.pcrel $a0, text
  la.global $a1, _start
  .p2align 4
  call36 _start
  .cfi_endproc
.section .rodata.str1.1, "aMS", @progbits, 1
text: .asciz "warm"
.data
.dword _start
"""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def load_everything() -> None:
    tune()
    from larch_relax.linker.input.cache import LIBRARIES  # NumPy must load behind `tune`.

    LIBRARIES.max_bytes = MAX_LIBRARY_BYTES
    for name in ("main", "assemble", "link"):
        import_module(f"larch_relax.cli.{name}")
    for name in ("larch_relax.assembler", "larch_relax.linker"):
        for module in pkgutil.walk_packages(import_module(name).__path__, f"{name}."):
            import_module(module.name)
    pool_array_memory(is_large_job=False)
    _keep_freed_memory()
    rehearse()


def _keep_freed_memory() -> None:
    """The next request then finds its pages mapped already. Only glibc has these settings."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_ARENA_MAX, 1)


def rehearse() -> None:
    """Fills the tables that are built on first use. After a fork, it takes the page faults too."""
    sample = larch_relax.assemble(_SAMPLE, debug=True)
    larch_relax.link([sample], options=["-pie", "--eh-frame-hdr", "--build-id", "--hash-style=gnu"])
