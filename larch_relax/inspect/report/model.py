"""The report of one link. Tables are columns; `sites()` gives them as records."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, distinct, rows_of
from larch_relax.inspect.disassembly import spell_words
from larch_relax.relax.code import Price

NO_WORD = -1


class InputSection(NamedTuple):
    object: str
    name: str
    output: str
    address: int
    size_before: int
    size_after: int
    is_code: bool


class OutputSection(NamedTuple):
    """One that holds code. `size` is `input_bytes - deleted_bytes + other_bytes`."""

    name: str
    address: int
    size: int
    input_bytes: int
    deleted_bytes: int
    other_bytes: int
    """Gaps between input sections, stubs, and what a script adds."""


class Outcome(NamedTuple):
    """A site has a transition, a rule, both or neither. Without a rule, `reason` says why."""

    transition: str | None
    rule: str | None
    reason: str | None
    price: Price


class SiteTable(NamedTuple):
    section: Column
    offset: Column
    address: Column
    function: Column
    symbol: Column
    """Those two index the report's `names`."""
    outcome: Column
    excess: Column
    """By how many bytes the target is out of range."""
    before: Column
    after: Column
    """Two words for each site, or NO_WORD."""


class PaddingTable(NamedTuple):
    section: Column
    offset: Column
    address: Column
    function: Column
    boundary: Column
    max_bytes: Column
    reserved: Column
    kept: Column


class Stretches(NamedTuple):
    """The offset map: `length` bytes at `offset` in a section are now at `address`."""

    section: Column
    offset: Column
    address: Column
    length: Column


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


class Total(NamedTuple):
    name: str
    sites: int
    bytes: int
    instructions: int
    loads: int


class InputByte(NamedTuple):
    object: str
    section: str
    offset: int


def unsigned(addresses: Column) -> Column:
    """For display only: the result does not mix with other columns."""
    return addresses.view(np.uint64)


@dataclass(frozen=True)
class Report:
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
        position = (
            int(np.searchsorted(starts, np.uint64(address), "right")) - 1 if 0 <= address < 1 << 64 else -1
        )
        if (
            position < 0
            or (inside := address - int(starts[position])) >= self.stretches.length[order[position]]
        ):
            return None
        section = self.sections[int(self.stretches.section[order[position]])]
        return InputByte(section.object, section.name, int(self.stretches.offset[order[position]]) + inside)

    @cached_property
    def _section_numbers(self) -> dict[tuple[str, str], int]:
        return {
            (section.object, section.name): number
            for number, section in reversed(list(enumerate(self.sections)))
        }

    @cached_property
    def _by_address(self) -> tuple[Column, Column]:
        """Of equal strings that now share an address, the first input's."""
        starts, order = np.unique(unsigned(self.stretches.address), return_index=True)
        return order, starts

    @cached_property
    def totals(self) -> "Totals":
        return Totals(self)

    def summary(self) -> str:
        from larch_relax.inspect.report.as_text import summary

        return summary(self)

    def to_json(self) -> str:
        from larch_relax.inspect.report.as_json import to_json

        return to_json(self)

    def to_html(self) -> str:
        from larch_relax.inspect.report.as_html import to_html

        return to_html(self)


class Totals:
    """Biggest first. Deleted alignment NOPs count as a rule, so that each list adds up to `deleted_bytes`."""

    ALIGNMENT = "alignment"

    def __init__(self, report: Report) -> None:
        sites, paddings = report.site_table, report.paddings
        prices = np.array([outcome.price for outcome in report.outcomes], np.int64).reshape(-1, 3)[
            sites.outcome
        ]
        changed = np.array([bool(item.rule or item.transition) for item in report.outcomes], bool)[
            sites.outcome
        ]
        cut = paddings.reserved - paddings.kept
        amounts = np.concatenate(
            [np.column_stack([changed, prices]), np.column_stack([cut > 0, cut, cut // 4, 0 * cut])]
        )
        self.deleted_bytes = int(amounts[:, 1].sum())
        self.padding_reserved, self.padding_kept = int(paddings.reserved.sum()), int(paddings.kept.sum())

        rules = [" + ".join(filter(None, (item.transition, item.rule))) for item in report.outcomes]
        self.by_rule = _sum_by(
            [*rules, self.ALIGNMENT], np.append(sites.outcome, np.full(len(cut), len(rules))), amounts
        )
        self.by_object = _sum_by(
            [item.object for item in report.sections], np.append(sites.section, paddings.section), amounts
        )
        self.by_function = _sum_by(report.names, np.append(sites.function, paddings.function), amounts)
        left_long = np.zeros((len(sites.outcome), 4), np.int64)
        left_long[:, 0] = np.array([bool(item.reason) for item in report.outcomes], bool)[sites.outcome]
        self.left_long = {
            total.name: total.sites
            for total in _sum_by([item.reason or "" for item in report.outcomes], sites.outcome, left_long)
        }


def _sum_by(names: list[str], keys: Column, amounts: Column) -> list[Total]:
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    merged = np.array([numbers[name] for name in names], np.int64)[keys]
    sums = np.column_stack([np.bincount(merged, part, len(numbers)) for part in amounts.T]).astype(np.int64)
    totals = [Total(name, *row) for name, row in zip(numbers, sums.tolist(), strict=True) if row[0]]
    return sorted(totals, key=lambda total: (-total.bytes, -total.sites, total.name))
