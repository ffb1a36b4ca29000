"""The data of one link's report. Tables are columns; `sites()` gives them as records."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from larch_relax.columns import Column, column, distinct, rows_of
from larch_relax.elf.demangle import demangle
from larch_relax.errors import printable
from larch_relax.inspect.disassembly import spell_words
from larch_relax.inspect.report.shares import Shares, share_out
from larch_relax.inspect.report.tables import (
    NO_WORD,
    FunctionTable,
    InputSection,
    IslandTable,
    Outcome,
    OutputSection,
    PaddingTable,
    SiteTable,
    Stretches,
    unsigned,
)
from larch_relax.inspect.report.totals import ALIGNMENT, Totals, add_up
from larch_relax.relax.code import Price
from larch_relax.tuples import NamedTuple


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
    function_index: int


class Alignment(NamedTuple):
    object: str
    section: str
    offset: int
    address: int
    function: str
    boundary: int
    max_bytes: int
    reserved: int
    kept: int
    dropped: bool
    function_index: int


class RuleRow(NamedTuple):
    name: str
    sites: int
    alignments: int
    bytes: int
    instructions: int
    loads: int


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
    program: str | None
    demangles: bool
    outputs: list[OutputSection]
    sections: list[InputSection]
    folded: list[InputSection]
    """The sections that --icf left out, each with the address of its copy."""
    names: list[str]
    function_table: FunctionTable
    aliases: list[list[str]]
    """All the names of each function, the best known first."""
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

    @property
    def island_bytes(self) -> int:
        """With their pools' spare room."""
        return sum(output.island_bytes for output in self.outputs)

    @property
    def folded_bytes(self) -> int:
        return int(self.function_shares.folded_bytes.sum())

    def spell(self, symbol: str) -> str:
        """For people to read."""
        is_mangled = self.demangles and symbol.startswith("_Z") and symbol.isascii()
        return printable(demangle(symbol.encode()) if is_mangled else symbol)

    def functions(self) -> list[dict[str, Any]]:
        table, homes = self.function_table, [*self.sections, *self.folded]
        places = rows_of(table.section, unsigned(table.address), table.folded_into)
        return [
            {
                "name": names[0],
                "aliases": names[1:],
                "object": homes[section].object,
                "output": homes[section].output,
                "address": address,
                "folded_into": None if leader < 0 else leader,
                **shares,
            }
            for names, (section, address, leader), shares in zip(
                self.aliases, places, _records(self.function_shares), strict=True
            )
        ]

    def objects(self) -> list[dict[str, Any]]:
        """Those with code."""
        rows = zip(self.code_objects, _records(self.object_shares), strict=True)
        return [{"name": name, **shares} for name, shares in rows]

    def alignments(self) -> Iterator[Alignment]:
        table = self.paddings._replace(address=unsigned(self.paddings.address))
        for section, offset, address, function, *amounts in rows_of(*table):
            home = self.sections[section]
            yield Alignment._make(
                (home.object, home.name, offset, address, self.names[function], *amounts, function)
            )

    def rule_rows(self) -> list[RuleRow]:
        """`totals.by_rule`, with every site and every alignment counted once, and apart."""
        rows = [RuleRow(name, sites, 0, *saved) for name, sites, *saved in self.totals.by_rule]
        rows = [row._replace(sites=0, alignments=row.sites) if row.name == ALIGNMENT else row for row in rows]
        sites = len(self.site_table.offset) - sum(row.sites for row in rows)
        alignments = len(self.paddings.offset) - sum(row.alignments for row in rows)
        return rows + ([RuleRow("(unchanged)", sites, alignments, 0, 0, 0)] if sites or alignments else [])

    def islands(self) -> Iterator[Island]:
        table = self.island_table
        table = table._replace(address=unsigned(table.address), jumps_to=unsigned(table.jumps_to))
        for address, output, symbol, jumps_to, calls in rows_of(*table):
            yield Island(address, self.outputs[output].name, self.names[symbol], jumps_to, calls)

    def sites(self) -> Iterator[Site]:
        table, spelled = self.site_table, self.instructions
        for section, offset, address, function, symbol, _, number, excess, before, after in rows_of(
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
                function_index=function,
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
        """A folded section has that of its copy."""
        table = self.function_table
        copies = dict(rows_of(table.section, table.section[table.folded_into], where=table.folded_into >= 0))
        return {
            (section.object, section.name): copies.get(number, number)
            for number, section in reversed(list(enumerate([*self.sections, *self.folded])))
        }

    @cached_property
    def _by_address(self) -> tuple[Column, list[int]]:
        """Of equal strings that now share an address, the first input's."""
        starts, order = np.unique(unsigned(self.stretches.address), return_index=True)
        return order, starts.tolist()

    @cached_property
    def totals(self) -> Totals:
        return add_up(self.site_table, self.paddings, self.outcomes, self.sections, self.names)

    @cached_property
    def function_shares(self) -> Shares:
        return share_out(self.function_table, self.site_table, self.paddings, self.outcomes)

    @cached_property
    def code_objects(self) -> list[str]:
        return list(dict.fromkeys(item.object for item in (*self.sections, *self.folded) if item.is_code))

    @cached_property
    def function_objects(self) -> Column:
        """An index in `code_objects` for each function."""
        numbers = {name: number for number, name in enumerate(self.code_objects)}
        of_section = column([numbers.get(item.object, -1) for item in (*self.sections, *self.folded)])
        return of_section[self.function_table.section]

    @cached_property
    def object_shares(self) -> Shares:
        return self.function_shares.summed_by(self.function_objects, len(self.code_objects))


def _records(shares: Shares) -> Iterator[dict[str, int]]:
    return (dict(zip(Shares._fields, row, strict=True)) for row in rows_of(*shares))
