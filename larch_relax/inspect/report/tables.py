"""The tables that a linker hands to a report."""

import numpy as np

from larch_relax.columns import NO_ROWS, Column, Mask
from larch_relax.relax.code import Price
from larch_relax.tuples import NamedTuple

NO_WORD = -1
NO_FUNCTION = "(no function)"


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
    """Gaps between input sections, stubs, branch islands, and what a script adds."""
    island_bytes: int


class FunctionTable(NamedTuple):
    """By address, and then those that --icf folded. Each byte of code is in one."""

    section: Column
    """An index in the report's `sections`, followed by its `folded`."""
    address: Column
    input_bytes: Column
    """Of a folded function, without its NOPs: nothing says how many of them it would have kept."""
    gap_bytes: Column
    """For the first of a section, the bytes that the section's alignment leaves empty in front of it."""
    folded_into: Column
    """The function that has its code, or -1."""


class Outcome(NamedTuple):
    """A site has a transition, a rule, both or neither. Without a rule, `reason` says why."""

    transition: str | None
    rule: str | None
    reason: str | None
    price: Price

    @property
    def label(self) -> str:
        """Empty if nothing changed."""
        return " + ".join(filter(None, (self.transition, self.rule)))


class SiteTable(NamedTuple):
    section: Column
    offset: Column
    address: Column
    function: Column
    symbol: Column
    """Those two index the report's `names`, which start with one for each function."""
    target: Column
    """The function that starts at the target, or -1."""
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
    dropped: Mask
    """By --drop-padding."""


class IslandTable(NamedTuple):
    """Branch islands, by address. Each is one instruction."""

    address: Column
    output: Column
    """An index in the report's `outputs`."""
    symbol: Column
    """An index in its `names`: the target at the end of the chain."""
    jumps_to: Column
    calls: Column
    """How many pass through it."""


NO_ISLANDS = IslandTable(*[NO_ROWS] * len(IslandTable._fields))


class Stretches(NamedTuple):
    """The offset map: `length` bytes at `offset` in a section are now at `address`."""

    section: Column
    offset: Column
    address: Column
    length: Column


def unsigned(addresses: Column) -> Column:
    """For display only: the result does not mix with other columns."""
    return addresses.view(np.uint64)
