"""The notes that the linker writes: the build id, and a distribution's package metadata."""

import os
import struct
from collections.abc import Sequence

from larch_relax.files import Buffer
from larch_relax.linker.options.model import Options
from larch_relax.linker.parallel import map_on_all_cores
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections, fixed

_HEADER = struct.Struct("<III4s")
_NT_GNU_BUILD_ID, _NT_FDO_PACKAGING_METADATA = 3, 0xCAFE1A7E
_BLOCK_SIZE = 1 << 20
_ID_SIZES = {"md5": 16, "uuid": 16}


def _note(owner: bytes, kind: int, description: bytes) -> bytes:
    return _HEADER.pack(4, len(description), kind, owner) + description + bytes(-len(description) % 4)


def note_sections(options: Options) -> SyntheticSections:
    """The build id is zeros until the rest of the file is written."""
    metadata = options.package_metadata
    return {
        Synthetic.BUILD_ID: SyntheticSection(len(build_id_note(options.build_id))),
        Synthetic.PACKAGE_NOTE: fixed(
            _note(b"FDO", _NT_FDO_PACKAGING_METADATA, metadata + b"\0") if metadata else b""
        ),
    }


def build_id_note(style: str | None, file: Sequence[Buffer] = ()) -> bytes:
    """A hash of the hashes of fixed blocks, so that it is the same on any number of cores."""
    if style is None:
        return b""
    if style.startswith("0x"):
        identity = bytes.fromhex(style[2:])
    elif style == "uuid":
        identity = os.urandom(_ID_SIZES[style])
    else:
        views = [memoryview(chunk) for chunk in file]
        blocks = [view[at : at + _BLOCK_SIZE] for view in views for at in range(0, len(view), _BLOCK_SIZE)]
        identity = _digest(b"".join(map_on_all_cores(_digest, blocks)))[: _ID_SIZES.get(style, 20)]
    return _note(b"GNU", _NT_GNU_BUILD_ID, identity)


def _digest(data: Buffer) -> bytes:
    import hashlib

    return hashlib.sha1(data, usedforsecurity=False).digest()
