"""The build id note."""

import os
import struct
from collections.abc import Sequence

from larch_relax.files import Buffer
from larch_relax.linker.workers import map_on_all_cores

_HEADER = struct.Struct("<III4s")
_NT_GNU_BUILD_ID = 3
_BLOCK_SIZE = 1 << 20
_ID_SIZES = {"md5": 16, "uuid": 16}


def note_size(style: str | None) -> int:
    return len(note(style, ())) if style else 0


def note(style: str, file: Sequence[Buffer]) -> bytes:
    """A hash of the hashes of fixed blocks, so that it is the same on any number of cores."""
    if style.startswith("0x"):
        identity = bytes.fromhex(style[2:])
    elif style == "uuid":
        identity = os.urandom(_ID_SIZES[style])
    else:
        blocks = [
            memoryview(chunk)[at : at + _BLOCK_SIZE]
            for chunk in file
            for at in range(0, len(chunk), _BLOCK_SIZE)
        ]
        identity = _digest(b"".join(map_on_all_cores(_digest, blocks)))[: _ID_SIZES.get(style, 20)]
    return _HEADER.pack(4, len(identity), _NT_GNU_BUILD_ID, b"GNU") + identity + bytes(-len(identity) % 4)


def _digest(data: Buffer) -> bytes:
    import hashlib

    return hashlib.sha1(data, usedforsecurity=False).digest()
