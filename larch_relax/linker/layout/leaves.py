"""Leaves: assignments that no address depends on, such as the list of a ROM's functions.

They stand between sections, use only numbers and the objects' symbols, and the script neither reads nor
reassigns what they set. So they run once, when a layout has settled, and not in each pass.
"""

from collections import Counter
from collections.abc import Iterator

from larch_relax.linker.script.names import names_in
from larch_relax.linker.script.syntax import (
    DOT,
    Assignment,
    Expression,
    InputRule,
    Script,
    SectionDescription,
    SectionStatement,
    Statement,
)
from larch_relax.linker.script.values import BINARY, UNARY
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.tuples import NamedTuple

_OPERATORS = {*BINARY, *UNARY, "?"} - {"/", "%"}
"""A division can fail, and a pass reports errors in the order of the script."""


class Leaves(NamedTuple):
    assignments: dict[bytes, Assignment]
    inputs: list[bytes]
    """The objects' symbols that they read."""
    provided: frozenset[bytes]

    def is_left_out(self, statement: Assignment) -> bool:
        """Of a pass. So is a PROVIDE that nothing needs."""
        return statement.name in self.assignments or (
            statement.provide and statement.name not in self.provided
        )


def find_leaves(script: Script, symbols: GlobalSymbols) -> Leaves:
    candidates, inputs, others = [], list[bytes](), list[Statement | SectionStatement]()
    for item in script.statements:
        if not isinstance(item, Assignment):
            others += [item, *item.body] if isinstance(item, SectionDescription) else [item]
        elif item.name == DOT:
            others.append(item)
        elif not item.provide or item.name in symbols.provided:
            read: list[bytes] = []
            if _needs_only_objects(item.value, symbols, read):
                candidates.append(item)
                inputs += read
            else:
                others.append(item)
    inputs = list(dict.fromkeys(inputs))
    # A pass reports an undefined symbol, unless a condition skips it.
    if not candidates or symbols.defined[symbols.find(inputs)].sum() < len(inputs):
        return Leaves({}, [], symbols.provided)
    mentions = Counter(item.name for item in (*candidates, *others) if isinstance(item, Assignment))
    mentions.update(name for value in _expressions(script, others) for name in names_in(value, tested=True))
    leaves = {item.name: item for item in candidates if mentions[item.name] == 1}
    return Leaves(leaves, inputs, symbols.provided)


def _needs_only_objects(value: Expression, symbols: GlobalSymbols, read: list[bytes]) -> bool:
    """Adds the symbols that it reads to `read`."""
    if isinstance(value, int):
        return True
    if isinstance(value, bytes):
        read.append(value)
        return value != DOT and value not in symbols.script_sections
    # With one operand, ALIGN means the location counter.
    if value.name not in _OPERATORS or (value.name == "ALIGN" and len(value.operands) == 1):
        return False
    return all(_needs_only_objects(operand, symbols, read) for operand in value.operands)


def _expressions(
    script: Script, statements: list[Statement | SectionStatement]
) -> Iterator[Expression | None]:
    for region in script.regions.values():
        yield from (region.origin, region.length)
    for segment in script.segments:
        yield from (segment.load_address, segment.flags)
    for item in statements:
        if isinstance(item, SectionDescription):
            yield from (item.address, item.load_address, item.align, item.subalign)
            yield item.fill.value if item.fill else None
        elif not isinstance(item, InputRule):
            yield item.value
