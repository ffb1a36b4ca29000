"""The work that is done once, ahead of all requests."""

import pkgutil
from importlib import import_module

import larch_relax
from larch_relax.cli.tuning import pool_array_memory, tune

MAX_LIBRARY_BYTES = 256 << 20
_POOLED_BYTES = 256 << 20
"""The next request finds that many mapped already."""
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


def load_everything() -> None:
    tune()
    from larch_relax.linker.input.cache import LIBRARIES  # NumPy must load behind `tune`.

    LIBRARIES.max_bytes = MAX_LIBRARY_BYTES
    for name in ("main", "assemble", "link"):
        import_module(f"larch_relax.cli.{name}")
    for name in ("larch_relax.assembler", "larch_relax.linker"):
        for module in pkgutil.walk_packages(import_module(name).__path__, f"{name}."):
            import_module(module.name)
    pool_array_memory(_POOLED_BYTES)
    rehearse()


def rehearse() -> None:
    """Fills the tables that are built on first use. After a fork, it takes the page faults too."""
    sample = larch_relax.assemble(_SAMPLE, debug=True)
    larch_relax.link([sample], options=["-pie", "--eh-frame-hdr", "--build-id", "--hash-style=gnu"])
