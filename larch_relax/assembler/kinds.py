"""The kinds of fixup, made from the rows of the relocation and instruction tables."""

from functools import cache
from typing import Final

from larch_relax.arch import relocations as r
from larch_relax.arch.instructions import Operand, operand
from larch_relax.assembler.model import FixupKind

NO_TYPE: Final = -1

DATA: Final = {
    1: FixupKind(NO_TYPE, size=1),
    2: FixupKind(NO_TYPE, size=2),
    4: FixupKind(r.ABS_32.number, size=4),
    8: FixupKind(r.ABS_64.number, size=8),
    16: FixupKind(NO_TYPE, size=16),
}
"""Any expression, by its size. It ends as a number, or as one of the kinds below."""

ULEB: Final = FixupKind(NO_TYPE, size=1)
SLEB: Final = FixupKind(NO_TYPE, size=1)
"""The least size: that of the gap is the real one."""

DIFFERENCE: Final = {
    add.field.size: FixupKind(add.number, minus_type=subtract.number)
    for add, subtract in (
        (r.ADD8, r.SUB8),
        (r.ADD16, r.SUB16),
        (r.ADD32, r.SUB32),
        (r.ADD64, r.SUB64),
    )
}
DIFFERENCE_6: Final = FixupKind(r.ADD6.number, minus_type=r.SUB6.number)
DIFFERENCE_ULEB: Final = FixupKind(r.ADD_ULEB128.number, minus_type=r.SUB_ULEB128.number)


@cache
def relocation(type: int) -> FixupKind:
    """A relocation that the source asks for by name, and that is emitted as it is."""
    row, kind = r.BY_NUMBER[type], FixupKind(type)
    kind.is_thread_local = "_TLS_" in row.name and row.target != r.Target.PARTNER
    return kind


@cache
def in_operand(field: Operand) -> FixupKind:
    """A branch target, or an immediate that is not known yet."""
    return FixupKind(field.branch_type or NO_TYPE, operand=field)


def is_marker(kind: FixupKind) -> bool:
    return kind.type != NO_TYPE and field_size(kind) == 0


def field_size(kind: FixupKind) -> int:
    return r.BY_NUMBER[kind.type].field.size


PC_RELATIVE: Final = {4: relocation(r.PCREL_32.number), 8: relocation(r.PCREL_64.number)}
ALIGN: Final = relocation(r.ALIGN.number)
RELAX: Final = relocation(r.RELAX.number)
JUMP: Final = in_operand(operand("offs26"))
FAR_JUMP: Final = FixupKind(JUMP.type, operand=JUMP.operand)
"""The `b` in a far branch, which stands four bytes behind its fixup's position."""

FOLDED: Final = frozenset(
    relocation(row.number) for row in (r.ABS_HI20, r.ABS_LO12, r.ABS64_LO20, r.ABS64_HI12)
)
"""These need no relocation when their value is a number."""
CALL_TYPES: Final = frozenset((r.CALL36.number, r.CALL30.number))
