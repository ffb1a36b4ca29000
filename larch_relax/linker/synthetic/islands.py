"""The islands of a finished layout, and what the output makes of them: bytes, symbols and relocations."""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.columns import Column, number_distinct, rows_of
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.layout.symbol_values import OutputSymbols, output_symbols
from larch_relax.linker.relocate import compute_fixups
from larch_relax.linker.relocs import LiveRelocs, Relocs
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections
from larch_relax.strings import Strings
from larch_relax.tuples import NamedTuple


class Islands(NamedTuple):
    sections: InputSections
    """The link's table, with the pools added."""
    pools: SyntheticSections
    section: Column
    offset: Column
    row: Column
    """For each island, the relocation of one of the calls that pass through it."""
    next: Column
    """The island that it jumps to, or -1 for that call's target."""
    call_rows: Column
    call_islands: Column
    """The relocation of each far call, and the island that it now leads to."""

    def reroute(self, relocs: Relocs) -> Relocs:
        """The same rows, with the far calls leading to their islands."""
        return self._leading_to(relocs, self.call_rows, self.call_islands)

    def jumps(self, calls: Relocs) -> Relocs:
        """The relocation of each island's own `b`. `calls` are the relocations that `row` names."""
        rows = np.flatnonzero(self.next >= 0)
        return self._leading_to(calls, rows, self.next[rows])._replace(
            section=self.section, offset=self.offset
        )

    def _leading_to(self, relocs: Relocs, rows: Column, islands: Column) -> Relocs:
        target, value, addend = relocs.target.copy(), relocs.value.copy(), relocs.addend.copy()
        target[rows], value[rows], addend[rows] = self.section[islands], self.offset[islands], 0
        symbol_type = relocs.symbol_type.copy()
        symbol_type[rows] = elf.STT_SECTION
        return relocs._replace(target=target, value=value, addend=addend, symbol_type=symbol_type)

    def names(self, symbols: GlobalSymbols, relocs: LiveRelocs) -> list[bytes]:
        """The name of each island's final target, as `f` or `f+0x8`."""
        names, numbers = self._distinct_names(symbols, relocs)
        return list(map(names.__getitem__, numbers.data))

    def labels(self, symbols: GlobalSymbols, relocs: LiveRelocs) -> tuple[OutputSymbols, Strings]:
        """Demanglers take the suffix for that of a clone. Tools would hide a name that starts with `.L`."""
        names, numbers = self._distinct_names(symbols, relocs)
        names = [name.lstrip(b".") + b".island" for name in names]
        labels = output_symbols(
            len(numbers), section=self.section, value=self.offset, size=4, type=elf.STT_FUNC
        )
        return labels, Strings.of(names).take(numbers)

    def _distinct_names(self, symbols: GlobalSymbols, relocs: LiveRelocs) -> tuple[list[bytes], Column]:
        """And the number of each island's."""
        rows, keys = self.row, relocs.symbol[self.row]
        firsts, numbers = number_distinct(keys)
        names = [name or b"absolute" for name in symbols.names_of(self.sections, keys[firsts])]
        addends = relocs.addend[rows] + relocs.value[rows] * (relocs.symbol_type[rows] == elf.STT_SECTION)
        shifted = np.flatnonzero(addends)
        names += [
            b"%s%+#x" % (names[number], addend)
            for number, addend in rows_of(numbers[shifted], addends[shifted])
        ]
        numbers[shifted] = len(firsts) + np.arange(len(shifted))
        return names, numbers

    def call_counts(self) -> Column:
        """How many calls pass through each island."""
        counts, passing = np.zeros(len(self.next), np.int64), self.call_islands
        while len(passing):
            counts += np.bincount(passing, minlength=len(counts))
            passing = self.next[passing]
            passing = passing[passing >= 0]
        return counts


def pool_section(pool: int, size: int, jumps: Relocs, is_guarded: bool, bits: int) -> SyntheticSection:
    """Room that no island took stays zero, which is no instruction."""

    def write(layout: Layout) -> bytes:
        words, fixups = np.zeros(size // 4, "<u4"), compute_fixups(layout, jumps, bits)
        assert not len(fixups.overflows())
        words[jumps.offset // 4] = r.B26.field.insert(op.B(), fixups.values)
        if is_guarded:
            words[0] = r.B26.field.insert(op.B(), _distance_to_next_code(layout, pool))
        return words.tobytes()

    return SyntheticSection(size, write)


def _distance_to_next_code(layout: Layout, pool: int) -> int:
    """To the next section of its run, since a script may fill the gap with anything, or else to its end."""
    plan, addresses = layout.plan, layout.addresses
    run = plan.runs[plan.runs.owners[plan.runs.items == pool][0]]
    behind = run[np.flatnonzero(run == pool)[0] + 1 :]
    distances = addresses.start[behind[addresses.size[behind] > 0][:1]] - addresses.start[pool]
    is_near = len(distances) and r.B26.reach and r.B26.reach.holds(distances[0])
    return int(distances[0] if is_near else addresses.size[pool])
