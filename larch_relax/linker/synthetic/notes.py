"""The notes that the linker writes: the build id, a distribution's package metadata, and its own name."""

import os
import struct
from collections.abc import Sequence
from functools import partial

from larch_relax.files import Buffer
from larch_relax.linker.options.model import Options
from larch_relax.linker.parallel import map_on_all_cores
from larch_relax.linker.passes.output_sections import OutputSections
from larch_relax.linker.script.sections import LINKER_NAME
from larch_relax.linker.script.syntax import Data
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections, fixed

_HEADER = struct.Struct("<III4s")
_NT_GNU_BUILD_ID, _NT_FDO_PACKAGING_METADATA = 3, 0xCAFE1A7E
_BLOCK_SIZE = 1 << 20
_ID_SIZES = {"md5": 16, "uuid": 16, "sha256": 32}


def _note(owner: bytes, kind: int, description: bytes) -> bytes:
    return _HEADER.pack(4, len(description), kind, owner) + description + bytes(-len(description) % 4)


def note_sections(options: Options, draft: OutputSections) -> SyntheticSections:
    """The build id is zeros until the rest of the file is written."""
    metadata = options.package_metadata
    # A script that loads .comment has not allowed for more bytes there.
    home = draft.output_of[Synthetic.COMMENT]
    names_linker = options.names_linker is not False and home >= 0 and not draft.is_allocated[home]
    if options.names_linker:
        bodies = (item for output in draft.outputs for item in output.description.body)
        names_linker &= not any(isinstance(item, Data) and item.names_linker for item in bodies)
    return {
        Synthetic.COMMENT: fixed(LINKER_NAME if names_linker else b""),
        Synthetic.BUILD_ID: SyntheticSection(len(build_id_note(options.build_id))),
        Synthetic.PACKAGE_NOTE: fixed(
            _note(b"FDO", _NT_FDO_PACKAGING_METADATA, metadata + b"\0") if metadata else b""
        ),
    }


def build_id_note(style: str | None, file: Sequence[Buffer] = ()) -> bytes:
    """A hash of the hashes of fixed blocks, so that it depends on the file's bytes alone."""
    if style is None:
        return b""
    if style.startswith("0x"):
        identity = bytes.fromhex(style[2:])
    elif style == "uuid":
        identity = os.urandom(_ID_SIZES[style])
    else:
        digest = partial(_digest, "sha256" if style == "sha256" else "sha1")
        identity = digest(map_on_all_cores(digest, _blocks(file)))[: _ID_SIZES.get(style, 20)]
    return _note(b"GNU", _NT_GNU_BUILD_ID, identity)


def _blocks(file: Sequence[Buffer]) -> list[list[memoryview]]:
    """The pieces of each block."""
    blocks: list[list[memoryview]] = []
    room = 0
    for chunk in file:
        view = memoryview(chunk)
        while len(view):
            if not room:
                blocks.append([])
                room = _BLOCK_SIZE
            blocks[-1].append(piece := view[:room])
            view, room = view[len(piece) :], room - len(piece)
    return blocks


def _digest(algorithm: str, pieces: Sequence[Buffer]) -> bytes:
    import hashlib

    state = hashlib.new(algorithm, usedforsecurity=False)
    for piece in pieces:
        state.update(piece)
    return state.digest()
