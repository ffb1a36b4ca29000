"""Settling an object or an archive from Python."""

import os

import numpy as np

from larch_relax.arch.relocations import type_name
from larch_relax.columns import Column
from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, is_archive
from larch_relax.elf.archive_writer import NewMember, write_archive
from larch_relax.elf.reader import ElfFile, open_member
from larch_relax.files import Source, encode_name, open_source
from larch_relax.objects.model import Objects
from larch_relax.settler.rewrite import rewrite_objects
from larch_relax.settler.settle import settle_objects
from larch_relax.tuples import NamedTuple


class Settled(NamedTuple):
    """The last four count relocations by type, the commonest first.

    `remaining` is split into `for_loader`, in SHF_ALLOC sections, and `in_debug`, in all others.
    """

    data: bytes
    deleted_bytes: int
    raised_alignments: int
    removed: dict[str, int]
    remaining: dict[str, int]
    for_loader: dict[str, int]
    in_debug: dict[str, int]


def settle(source: Source) -> Settled:
    """Fixes every alignment for good, and resolves the relocations that this makes constant.

    An archive gives an archive, which holds its members even if the source was thin.
    """
    name, data = open_source(source)
    members = list(Archive(name, data).members()) if is_archive(data) else None
    objects = Objects([ElfFile(name, data)] if members is None else list(map(open_member, members)))
    settlement = settle_objects(objects)
    contents = list(rewrite_objects(objects, settlement))
    if members is not None:
        names = (encode_name(os.path.basename(member.name)) for member in members)
        contents = [write_archive(list(map(NewMember, names, contents, map(_definitions, objects.files))))]
    types, is_kept = objects.relocations.type, settlement.is_kept
    is_alloc = objects.sections.flagged(elf.SHF_ALLOC)[objects.relocations.section]
    return Settled(
        contents[0],
        int((objects.sections.size - settlement.sizes).sum()),
        int(np.count_nonzero(settlement.aligns != objects.sections.align)),
        _count_types(types[~is_kept]),
        _count_types(types[is_kept]),
        _count_types(types[is_kept & is_alloc]),
        _count_types(types[is_kept & ~is_alloc]),
    )


def _definitions(file: ElfFile) -> list[bytes]:
    return file.symbols.names((file.symbols.binding != elf.STB_LOCAL) & (file.symbols.section != 0))


def _count_types(types: Column) -> dict[str, int]:
    counts = np.bincount(types)
    return {
        type_name(number): int(counts[number])
        for number in np.argsort(-counts, kind="stable").tolist()
        if counts[number]
    }
