"""Which symbols a script defines and uses."""

from collections.abc import Iterable, Iterator

from larch_relax.linker.script.syntax import (
    DOT,
    Assignment,
    Data,
    Expression,
    InputRule,
    Operation,
    Region,
    SectionDescription,
    SectionStatement,
    Statement,
)


def names_in(expression: Expression | None, *, tested: bool = False) -> Iterator[bytes]:
    """The symbols whose values it reads. With `tested`, also those that it asks DEFINED about."""
    if isinstance(expression, bytes):
        yield expression
    elif isinstance(expression, Operation):
        if tested and expression.name == "DEFINED":
            yield expression.subject
        for operand in expression.operands:
            yield from names_in(operand, tested=tested)


def _flattened(statements: list[Statement]) -> Iterator[Statement | SectionStatement]:
    for statement in statements:
        yield statement
        if isinstance(statement, SectionDescription):
            yield from statement.body


def assignments_in(statements: list[Statement]) -> Iterator[Assignment]:
    """The assignments that define a symbol."""
    return (item for item in _flattened(statements) if isinstance(item, Assignment) and item.name != DOT)


def data_in(statements: list[Statement]) -> Iterator[Data]:
    return (item for item in _flattened(statements) if isinstance(item, Data))


def names_used_by(
    statements: list[Statement], regions: Iterable[Region], *, tested: bool = False
) -> Iterator[bytes]:
    """By everything but a PROVIDE."""
    expressions: list[Expression | None] = [
        part for region in regions for part in (region.origin, region.length)
    ]
    for item in _flattened(statements):
        if isinstance(item, SectionDescription):
            expressions += (item.address, item.load_address, item.align, item.subalign)
        elif not isinstance(item, InputRule) and not (isinstance(item, Assignment) and item.provide):
            expressions.append(item.value)
    return (name for expression in expressions for name in names_in(expression, tested=tested))
