"""Disassembly: the words of the code sections, their labels, and runs of NOPs folded into one row."""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP
from larch_relax.columns import Column, distinct, is_any, spans, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.disassembly import spell_words
from larch_relax.inspect.dump.addresses import find_addresses
from larch_relax.inspect.dump.listing import Listing, Rows
from larch_relax.objects import decode
from larch_relax.relax.padding import decode_alignments
from larch_relax.relax.patching import read_words
from larch_relax.tuples import NamedTuple

PLT_SECTIONS = (b".plt", b".iplt", b".plt.got")


class Instructions(NamedTuple):
    """`size` is 4, more for a run of NOPs, or less for the stray bytes at the end of a section.

    `padding` and `relative` are flags. A relative instruction has no relocation, and reaches `target`.
    In linked code, one that has `formed` set completes or uses the address `target`, which the row `source`
    began. If that is `absolute`, it may be a mere number.
    """

    position: Column
    section: Column
    offset: Column
    word: Column
    size: Column
    padding: Column
    relative: Column
    target: Column
    formed: Column
    absolute: Column
    source: Column


class Labels(NamedTuple):
    """Sorted by position. `symbol` is an index into `table`."""

    position: Column
    section: Column
    symbol: Column
    table: Column


def find_labels(listing: Listing, relocations: Rows) -> Labels:
    """Of the `.L` labels, only those that the code refers to: debug information has hundreds of thousands."""
    table = listing.label_table
    symbols = listing.file.symbol_table(table)
    shown = ~symbols.is_temporary
    uses = (listing.symbol_tables_of(relocations) == table) & (relocations.type != r.ALIGN.number)
    shown[relocations.symbol[uses]] = True
    sections = np.append(listing.code_sections, listing.data_sections)
    # In a linked file, the value of a thread's variable is not an address.
    shown &= (symbols.type != elf.STT_TLS) | listing.file.is_object
    shown &= np.isin(symbols.section, sections) & ~symbols.name_starts_with(b"\0")
    indices = np.flatnonzero(shown & ~is_any(symbols.type, elf.STT_SECTION, elf.STT_FILE))
    section = symbols.section[indices]
    labels = Labels(listing.positions(section, symbols.value[indices]), section, indices, 0 * indices + table)
    return take(labels, np.argsort(labels.position, kind="stable"))


def find_instructions(listing: Listing, relocations: Rows, labels: Labels) -> Instructions:
    """Those of the PLT are among them whatever the filter, since calls are named after them."""
    sections, chosen = listing.file.sections, listing.code_sections
    if not listing.file.is_object:
        chosen = distinct(np.append(chosen, np.flatnonzero(listing.named(*PLT_SECTIONS) & listing.has_bytes)))
    counts = (sections.size[chosen] + 3) // 4
    section = np.repeat(chosen, counts)
    offset = 4 * spans(0 * counts, counts)
    size = np.minimum(sections.size[section] - offset, 4)
    # The last word of a section may be cut short, so read the four bytes that end where it does.
    ends = np.maximum(sections.offset[section] + offset + size, 4)
    word = read_words(np.frombuffer(listing.file.view, np.uint8), ends - 4) >> 8 * (4 - size)
    position = listing.bases[section] + offset
    offset += listing.origins[section]

    patched = listing.positions(relocations.section, relocations.offset)
    aligns = relocations.type == r.ALIGN.number
    reserved = decode_alignments(relocations.symbol[aligns] > 0, relocations.addend[aligns]).boundary - 4
    # A linked file may list its relocations, but most of the NOPs are gone.
    breaks = np.concatenate((labels.position, patched, patched[aligns] + reserved * listing.file.is_object))
    continues = (word == NOP) & (np.roll(word, 1) == NOP) & (np.diff(position, prepend=-8) == 4)
    continues &= (np.diff(section, prepend=0) == 0) & ~np.isin(position, breaks)
    rows = np.flatnonzero(~continues)
    size = np.add.reduceat(size, rows) if len(rows) else size
    position, section, offset, word = position[rows], section[rows], offset[rows], word[rows]

    padding = (word == NOP) & ((size > 4) | np.isin(position, patched[aligns]))
    is_pcaddi = op.PCADDI.matches(word)
    relative = (is_pcaddi | (decode.branch_offset_bits(word) > 0)) & (size == 4)
    if listing.file.is_object:
        relative &= ~np.isin(position, patched)
    target = offset + np.where(is_pcaddi, decode.si20(word) << 2, decode.branch_distance(word))
    formed, absolute, source = np.zeros((3, len(word)), np.int64)
    if not listing.file.is_object:
        is_entry = np.isin(offset, target[relative]) | np.isin(position, labels.position)
        found = find_addresses(word * (size >= 4), offset, is_entry | (np.diff(section, prepend=0) != 0))
        formed[found.row], absolute[found.row] = 1, ~found.is_relative
        target[found.row], source[found.row] = found.value, np.minimum(found.source, found.row)
    if listing.file.layouts.bits == 32:
        target &= 0xFFFFFFFF
    return Instructions(
        position, section, offset, word, size, padding * 1, relative * 1, target, formed, absolute, source
    )


def spell(instructions: Instructions) -> tuple[list[tuple[str, str]], Column]:
    """The mnemonic and operands of each distinct word, and which of those each instruction has."""
    sized_words = instructions.word | np.minimum(instructions.size, 4) << 32
    keys, which = np.unique(sized_words, return_inverse=True)
    words = keys[keys >> 32 == 4] & 0xFFFFFFFF
    stray = [(key & 0xFFFFFFFF).to_bytes(key >> 32, "little") for key in keys[keys >> 32 < 4].tolist()]
    return [*((".byte", ", ".join(map(hex, data))) for data in stray), *spell_words(words)], which
