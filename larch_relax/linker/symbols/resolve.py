"""Symbol resolution among objects: for each name, the first entry of the highest rank wins."""

from itertools import chain, count

import numpy as np

from larch_relax.columns import Column, column, mask_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.linker.input.symbols import GlobalEntries
from larch_relax.linker.section_ids import ABS, COMMON, NO_FILE, UNDEF
from larch_relax.linker.symbols.table import GlobalSymbols

REFERENCE, WEAK, TENTATIVE, STRONG = range(4)
_VISIBILITY_BY_STRICTNESS = column([elf.STV_DEFAULT, elf.STV_PROTECTED, elf.STV_HIDDEN, elf.STV_INTERNAL])


def ranks(entries: GlobalEntries) -> Column:
    tests = [entries.section == UNDEF, entries.section == COMMON, entries.binding == elf.STB_WEAK]
    return np.select(tests, [REFERENCE, TENTATIVE, WEAK], STRONG)


def resolve_symbols(entries: GlobalEntries, roots: list[bytes], extra_names: list[bytes]) -> GlobalSymbols:
    """`roots` and `extra_names` get a row even if no object mentions them."""
    entry_names, default_versions = _without_default_versions(entries.names)
    names = list(dict.fromkeys(chain(entry_names, roots, extra_names)))
    ids, total, rows = dict(zip(names, count())), len(entry_names), len(names) + 1
    of_entry, rank = np.fromiter(map(ids.__getitem__, entry_names), np.int64, total), ranks(entries)
    best = np.full(rows, -1)
    np.maximum.at(best, of_entry, rank * total + (total - 1 - np.arange(total)))
    winner = np.where(best >= 0, total - 1 - best % max(total, 1), total)

    def winning(values: Column, otherwise: int = 0) -> Column:
        return np.append(values, otherwise)[winner]

    section = winning(entries.section, UNDEF)
    defined, required = section != UNDEF, mask_of(rows, of_entry[entries.binding != elf.STB_WEAK])
    value, size = winning(entries.value) * defined, winning(entries.size) * defined
    section[-1] = ABS
    # Common symbols merge into the largest size, and the largest alignment, which is their value.
    commons = np.flatnonzero((rank == TENTATIVE) & (section[of_entry] == COMMON))
    np.maximum.at(value, of_entry[commons], entries.value[commons])
    np.maximum.at(size, of_entry[commons], entries.size[commons])
    strictness = np.zeros(rows, np.int64)
    np.maximum.at(strictness, of_entry, np.argsort(_VISIBILITY_BY_STRICTNESS)[entries.visibility])
    counts = np.bincount(entries.file, minlength=len(entries.local_counts))
    return GlobalSymbols(
        names=names,
        ids=ids,
        file=winning(entries.file, NO_FILE),
        section=section,
        value=value,
        size=size,
        type=winning(entries.type),
        binding=np.select([defined, required], [winning(entries.binding), elf.STB_GLOBAL], elf.STB_WEAK),
        visibility=_VISIBILITY_BY_STRICTNESS[strictness],
        referenced=best >= 0,
        required=required,
        is_root=mask_of(rows, [ids[name] for name in roots]),
        default_versions=default_versions,
        entries=entries,
        winner=winner,
        of_entry=of_entry,
        first_entry=running_total(counts),
        first_local_key=running_total(counts + entries.local_counts) + len(names),
    )


def _without_default_versions(names: list[bytes]) -> tuple[list[bytes], dict[bytes, bytes]]:
    """Where `f@@V` is defined, it and `f@V` are the symbol `f`."""
    if b"@@" not in b"".join(names):
        return names, {}
    versions = dict(name.partition(b"@@")[::2] for name in names if b"@@" in name)
    aliases = {name + at + version: name for name, version in versions.items() for at in (b"@", b"@@")}
    return [aliases.get(name, name) for name in names], versions
