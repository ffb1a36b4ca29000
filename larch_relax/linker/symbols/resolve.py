"""Symbol resolution: which definition each global name gets. Where the peers differ, it follows GNU ld.

The first row that applies wins. Within a row, the first on the command line does.

| Definition                   | Applies if                                     | Where             |
|------------------------------|------------------------------------------------|-------------------|
| A script's assignment        | always                                         | script_symbols.py |
| An object's global or unique | always; a second one is an error               | here              |
| A library's initialised data | it is not weak, and an object has a common     | commons.py        |
| An object's common           | always; sizes merge, with libraries' too       | here, commons.py  |
| An object's weak             | always                                         | here              |
| A script's PROVIDE           | something refers to it                         | script_symbols.py |
| A library's                  | every mention has default visibility           | imports.py        |
| None                         | 0 if every mention is weak, or else undefined  | check_relocs.py   |

- An archive member is an object once it is extracted (input/extraction.py). It is extracted for a strong
  reference that no earlier row satisfies, and for a common if it has initialised data.
- A definition in a section that is not linked counts as a reference.
- Visibility is the strictest that any object gives. One from a library does not count.
- `f@@V` is the same symbol as `f` and `f@V`; `f@V` alone is a symbol of its own (symver.py).
- Mentions that disagree on whether the symbol is thread-local are an error (checks.py).
"""

import numpy as np

from larch_relax.columns import (
    Bytes,
    Column,
    column,
    first_rows,
    flatnonzero,
    join,
    mask_of,
    running_total,
    select,
)
from larch_relax.elf import constants as elf
from larch_relax.linker.input.symbols import GlobalEntries
from larch_relax.linker.section_ids import ABS, COMMON, NO_FILE, UNDEF
from larch_relax.linker.symbols.table import GlobalSymbols, SymbolIds, SymbolNames

REFERENCE, WEAK, TENTATIVE, STRONG = range(4)
_VISIBILITY_BY_STRICTNESS = column([elf.STV_DEFAULT, elf.STV_PROTECTED, elf.STV_HIDDEN, elf.STV_INTERNAL])


def ranks(entries: GlobalEntries) -> Column:
    tests = [entries.section == UNDEF, entries.section == COMMON, entries.binding == elf.STB_WEAK]
    return select(tests, [REFERENCE, TENTATIVE, WEAK], STRONG)


def resolve_symbols(entries: GlobalEntries, roots: list[bytes], extra_names: list[bytes]) -> GlobalSymbols:
    """`roots` and `extra_names` get a row even if no object mentions them."""
    table, total, rank = entries.table, len(entries.name), ranks(entries)
    mentions = join([entries.name, root_numbers := table.add(roots), table.add(extra_names)])
    ids = SymbolIds(table, mentions[first_rows(mentions, len(table)) == np.arange(len(mentions))])
    of_entry, rows = ids.rows_of(entries.name), len(ids) + 1
    versioned = ids.rows_of(table.find(table.versioned))
    best = np.full(rows, -1)
    np.maximum.at(best, of_entry, rank * total + (total - 1 - np.arange(total)))
    winner = np.where(best >= 0, total - 1 - best % max(total, 1), total)

    def winning(values: Column | Bytes, otherwise: int = 0) -> Column:
        return np.concatenate([values, [otherwise]], dtype=np.int64)[winner]

    is_root = mask_of(rows, ids.rows_of(root_numbers))
    section = winning(entries.section, UNDEF)
    defined, required = section != UNDEF, mask_of(rows, of_entry[entries.binding != elf.STB_WEAK]) | is_root
    value, size = winning(entries.value) * defined, winning(entries.size) * defined
    section[-1] = ABS
    # Common symbols merge into the largest size, and the largest alignment, which is their value.
    commons = flatnonzero((rank == TENTATIVE) & (section[of_entry] == COMMON))
    np.maximum.at(value, of_entry[commons], entries.value[commons])
    np.maximum.at(size, of_entry[commons], entries.size[commons])
    strictness = np.zeros(rows, np.int64)
    np.maximum.at(strictness, of_entry, np.argsort(_VISIBILITY_BY_STRICTNESS)[entries.visibility])
    kinds = winning(entries.type)
    kinds[mask_of(rows, of_entry[rank == TENTATIVE]) & (kinds == elf.STT_NOTYPE)] = elf.STT_OBJECT
    counts = np.bincount(entries.file, minlength=len(entries.local_counts))
    return GlobalSymbols(
        names=SymbolNames(table, ids.numbers),
        ids=ids,
        versioned=np.sort(versioned[versioned >= 0]),
        file=winning(entries.file, NO_FILE),
        section=section,
        value=value,
        size=size,
        type=kinds,
        binding=select([defined, required], [winning(entries.binding), elf.STB_GLOBAL], elf.STB_WEAK),
        visibility=_VISIBILITY_BY_STRICTNESS[strictness],
        referenced=best >= 0,
        required=required,
        is_root=is_root,
        entries=entries,
        winner=winner,
        of_entry=of_entry,
        first_entry=running_total(counts),
        first_local_key=running_total(counts + entries.local_counts) + len(ids),
    )
