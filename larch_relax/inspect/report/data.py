"""The data of one link's report. Tables are columns; `sites()` gives them as records."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, distinct, rows_of
from larch_relax.inspect.disassembly import spell_words
from larch_relax.inspect.report.tables import (
    NO_WORD,
    InputSection,
    IslandTable,
    Outcome,
    OutputSection,
    PaddingTable,
    SiteTable,
    Stretches,
    unsigned,
)
from larch_relax.inspect.report.totals import Totals, add_up
from larch_relax.relax.code import Price


class Site(NamedTuple):
    object: str
    section: str
    offset: int
    address: int
    function: str
    symbol: str
    before: list[str]
    after: list[str]
    transition: str | None
    rule: str | None
    reason: str | None
    out_of_range_by: int
    saved: Price


class Island(NamedTuple):
    address: int
    output: str
    symbol: str
    jumps_to: int
    calls: int


class InputByte(NamedTuple):
    object: str
    section: str
    offset: int


@dataclass(frozen=True)
class ReportData:
    outputs: list[OutputSection]
    sections: list[InputSection]
    names: list[str]
    outcomes: list[Outcome]
    descriptions: dict[str, str]
    """Of each rule, transition and reason."""
    site_table: SiteTable
    paddings: PaddingTable
    stretches: Stretches
    got_bytes_before: int
    got_bytes_after: int
    island_table: IslandTable
    far_calls: int
    """The calls that go through islands."""
    island_bytes: int
    """With their pools' spare room. They are among the outputs' `other_bytes`."""

    def islands(self) -> Iterator[Island]:
        table = self.island_table
        table = table._replace(address=unsigned(table.address), jumps_to=unsigned(table.jumps_to))
        for address, output, symbol, jumps_to, calls in rows_of(*table):
            yield Island(address, self.outputs[output].name, self.names[symbol], jumps_to, calls)

    def sites(self) -> Iterator[Site]:
        table, spelled = self.site_table, self.instructions
        for section, offset, address, function, symbol, number, excess, before, after in rows_of(
            *table._replace(address=unsigned(table.address))
        ):
            home, outcome = self.sections[section], self.outcomes[number]
            texts = ([spelled[word] for word in words if word != NO_WORD] for words in (before, after))
            yield Site(
                object=home.object,
                section=home.name,
                offset=offset,
                address=address,
                function=self.names[function],
                symbol=self.names[symbol],
                before=next(texts),
                after=next(texts),
                transition=outcome.transition,
                rule=outcome.rule,
                reason=outcome.reason,
                out_of_range_by=excess,
                saved=outcome.price,
            )

    @cached_property
    def instructions(self) -> dict[int, str]:
        """The text of each word at a site."""
        words = distinct(np.concatenate([self.site_table.before, self.site_table.after]).ravel())
        words = words[words != NO_WORD]
        return {
            word: " ".join(parts).rstrip()
            for word, parts in zip(words.tolist(), spell_words(words), strict=True)
        }

    def address_of(self, object_name: str, section_name: str, offset: int) -> int | None:
        """Where an input byte went, or None if it was deleted."""
        number = self._section_numbers.get((object_name, section_name))
        if number is None:
            raise KeyError(f"the program has no section {section_name} from {object_name}")
        stretches = self.stretches
        first, last = np.searchsorted(stretches.section, (number, number + 1))
        row = first + np.searchsorted(stretches.offset[first:last], offset, "right") - 1
        if row < first or offset >= stretches.offset[row] + stretches.length[row]:
            return None
        return int(unsigned(stretches.address)[row]) + offset - int(stretches.offset[row])

    def input_at(self, address: int) -> InputByte | None:
        """Which input byte is at an address, or None in a gap or in a table that the linker made."""
        order, starts = self._by_address
        before = bisect_right(starts, address)
        section, offset, _, length = (
            int(member[order[before - 1]]) if before else 0 for member in self.stretches
        )
        if not before or address - starts[before - 1] >= length:
            return None
        home = self.sections[section]
        return InputByte(home.object, home.name, offset + address - starts[before - 1])

    @cached_property
    def _section_numbers(self) -> dict[tuple[str, str], int]:
        return {
            (section.object, section.name): number
            for number, section in reversed(list(enumerate(self.sections)))
        }

    @cached_property
    def _by_address(self) -> tuple[Column, list[int]]:
        """Of equal strings that now share an address, the first input's."""
        starts, order = np.unique(unsigned(self.stretches.address), return_index=True)
        return order, starts.tolist()

    @cached_property
    def totals(self) -> Totals:
        return add_up(self.site_table, self.paddings, self.outcomes, self.sections, self.names)
