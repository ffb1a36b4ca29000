"""One row per relocation type. It drives the assembler's fixups, the linker's patching and `dump`."""

from collections.abc import Callable
from enum import IntEnum

from larch_relax.arch import fields as f
from larch_relax.arch.fields import Field, Number
from larch_relax.tuples import NamedTuple


class Target(IntEnum):
    """What X stands for in a row's formula."""

    SYMBOL = 0  # S + A
    CALL = 1  # the same, or the symbol's PLT entry
    TP = 2  # the offset of S + A in its module's thread-local block
    GOT = 3  # the address of the symbol's GOT slot of that kind
    IE = 4
    GD = 5
    DESC = 6
    PARTNER = 7  # the value of the HI20 on the instruction that the symbol labels


class Use(IntEnum):
    REPLACE = 0  # the value replaces the field; a row with no field is a marker
    ACCUMULATE = 1  # the value is added to the field
    LOADER = 2  # for the dynamic loader only
    STACK = 3  # the stack machine of ABI version 0


class Reach(NamedTuple):
    low: int
    high: int
    multiple: int = 1

    def holds(self, value: Number) -> Number:
        return (value >= self.low) & (value <= self.high) & (value & (self.multiple - 1) == 0)


def absolute(x: Number, place: Number) -> Number:
    return x


def page_offset(x: Number, place: Number) -> Number:
    """Unlike `absolute`, the same wherever the program is loaded."""
    return x & 0xFFF


def add(x: Number, place: Number) -> Number:
    return x


def subtract(x: Number, place: Number) -> Number:
    return -x


def pc_relative(x: Number, place: Number) -> Number:
    return x - place


def page_delta(x: Number, place: Number) -> Number:
    # The low 12 bits are sign-extended by the instruction that adds them.
    return ((x + 0x800) & ~0xFFF) - (place & ~0xFFF)


def _far_delta(x: Number, pcalau12i: Number) -> Number:
    # Undoes the sign extension of both lower parts in pcalau12i; addi.d; lu32i.d; lu52i.d.
    carry = (x >> 11 & 1) * (0x1000 - (1 << 32))
    return ((x + 0x80000000 + carry) & ~0xFFF) - (pcalau12i & ~0xFFF)


def far_delta_third(x: Number, place: Number) -> Number:
    return _far_delta(x, place - 8)


def far_delta_fourth(x: Number, place: Number) -> Number:
    return _far_delta(x, place - 12)


class Reloc(NamedTuple):
    number: int
    name: str
    target: Target
    value: Callable[[Number, Number], Number]
    field: Field
    reach: Reach | None
    use: Use

    @property
    def is_pc_relative(self) -> bool:
        return self.value in (pc_relative, page_delta, far_delta_third, far_delta_fourth)

    @property
    def is_pcadd(self) -> bool:
        """Whether it is either half of a pair that starts with `pcaddu12i`."""
        return self.target is Target.PARTNER or (self.value is pc_relative and self.field is f.HI20_ROUNDED)

    @property
    def modifier(self) -> str | None:
        """The name that asks for this type in assembly, after the `%`."""
        is_operand = self.use is Use.REPLACE and bool(self.field.slices)
        is_tls_marker = self.field is f.NO_FIELD and self.target is not Target.SYMBOL
        if not (is_operand or is_tls_marker):
            return None
        short = self.name.removeprefix("R_LARCH_").removeprefix("TLS_").lower()
        return short.replace("pcala", "pc").replace("pcrel20_s2", "pcrel_20")


BY_NUMBER: dict[int, Reloc] = {}


def _row(
    number: int,
    name: str,
    *,
    target: Target = Target.SYMBOL,
    value: Callable[[Number, Number], Number] = absolute,
    field: Field = f.NO_FIELD,
    reach: Reach | None = None,
    use: Use = Use.REPLACE,
) -> Reloc:
    BY_NUMBER[number] = Reloc(number, f"R_LARCH_{name}", target, value, field, reach, use)
    return BY_NUMBER[number]


def _words(bits: int, rounding: int = 0) -> Reach:
    """A signed count of instructions, in bytes."""
    return Reach(-(2 << bits) - rounding, (2 << bits) - 4 - rounding, multiple=4)


def type_name(number: int) -> str:
    return BY_NUMBER[number].name if number in BY_NUMBER else f"unknown type {number}"


_, CALL, TP, GOT, IE, GD, DESC, PARTNER = Target
ANY_32 = Reach(-(1 << 31), (1 << 32) - 1)
SIGNED_32 = Reach(-(1 << 31), (1 << 31) - 1)
ROUNDED_32 = Reach(SIGNED_32.low - 0x800, SIGNED_32.high - 0x800)

NONE = _row(0, "NONE")
ABS_32 = _row(1, "32", value=absolute, field=f.WORD, reach=ANY_32)
ABS_64 = _row(2, "64", value=absolute, field=f.DWORD)
RELATIVE = _row(3, "RELATIVE", use=Use.LOADER)
COPY = _row(4, "COPY", use=Use.LOADER)
JUMP_SLOT = _row(5, "JUMP_SLOT", use=Use.LOADER)
TLS_DTPMOD32 = _row(6, "TLS_DTPMOD32", use=Use.LOADER)
TLS_DTPMOD64 = _row(7, "TLS_DTPMOD64", use=Use.LOADER)
TLS_DTPREL32 = _row(8, "TLS_DTPREL32", target=TP, value=absolute, field=f.WORD, reach=ANY_32)
TLS_DTPREL64 = _row(9, "TLS_DTPREL64", target=TP, value=absolute, field=f.DWORD)
TLS_TPREL32 = _row(10, "TLS_TPREL32", use=Use.LOADER)
TLS_TPREL64 = _row(11, "TLS_TPREL64", use=Use.LOADER)
IRELATIVE = _row(12, "IRELATIVE", use=Use.LOADER)
TLS_DESC32 = _row(13, "TLS_DESC32", use=Use.LOADER)
TLS_DESC64 = _row(14, "TLS_DESC64", use=Use.LOADER)
MARK_LA = _row(20, "MARK_LA")
MARK_PCREL = _row(21, "MARK_PCREL")
ADD8 = _row(47, "ADD8", value=add, field=f.BYTE, use=Use.ACCUMULATE)
ADD16 = _row(48, "ADD16", value=add, field=f.HALF, use=Use.ACCUMULATE)
ADD24 = _row(49, "ADD24", value=add, field=f.TRIPLE, use=Use.ACCUMULATE)
ADD32 = _row(50, "ADD32", value=add, field=f.WORD, use=Use.ACCUMULATE)
ADD64 = _row(51, "ADD64", value=add, field=f.DWORD, use=Use.ACCUMULATE)
SUB8 = _row(52, "SUB8", value=subtract, field=f.BYTE, use=Use.ACCUMULATE)
SUB16 = _row(53, "SUB16", value=subtract, field=f.HALF, use=Use.ACCUMULATE)
SUB24 = _row(54, "SUB24", value=subtract, field=f.TRIPLE, use=Use.ACCUMULATE)
SUB32 = _row(55, "SUB32", value=subtract, field=f.WORD, use=Use.ACCUMULATE)
SUB64 = _row(56, "SUB64", value=subtract, field=f.DWORD, use=Use.ACCUMULATE)
GNU_VTINHERIT = _row(57, "GNU_VTINHERIT")
GNU_VTENTRY = _row(58, "GNU_VTENTRY")
B16 = _row(64, "B16", target=CALL, value=pc_relative, field=f.OFFS16, reach=_words(16))
B21 = _row(65, "B21", target=CALL, value=pc_relative, field=f.OFFS21, reach=_words(21))
B26 = _row(66, "B26", target=CALL, value=pc_relative, field=f.OFFS26, reach=_words(26))
ABS_HI20 = _row(67, "ABS_HI20", value=absolute, field=f.HI20, reach=SIGNED_32)
ABS_LO12 = _row(68, "ABS_LO12", value=absolute, field=f.LO12)
ABS64_LO20 = _row(69, "ABS64_LO20", value=absolute, field=f.LO20_OF_64)
ABS64_HI12 = _row(70, "ABS64_HI12", value=absolute, field=f.HI12_OF_64)
PCALA_HI20 = _row(71, "PCALA_HI20", value=page_delta, field=f.HI20, reach=SIGNED_32)
PCALA_LO12 = _row(72, "PCALA_LO12", value=page_offset, field=f.LO12)
PCALA64_LO20 = _row(73, "PCALA64_LO20", value=far_delta_third, field=f.LO20_OF_64)
PCALA64_HI12 = _row(74, "PCALA64_HI12", value=far_delta_fourth, field=f.HI12_OF_64)
GOT_PC_HI20 = _row(75, "GOT_PC_HI20", target=GOT, value=page_delta, field=f.HI20, reach=SIGNED_32)
GOT_PC_LO12 = _row(76, "GOT_PC_LO12", target=GOT, value=page_offset, field=f.LO12)
GOT64_PC_LO20 = _row(77, "GOT64_PC_LO20", target=GOT, value=far_delta_third, field=f.LO20_OF_64)
GOT64_PC_HI12 = _row(78, "GOT64_PC_HI12", target=GOT, value=far_delta_fourth, field=f.HI12_OF_64)
GOT_HI20 = _row(79, "GOT_HI20", target=GOT, value=absolute, field=f.HI20, reach=SIGNED_32)
GOT_LO12 = _row(80, "GOT_LO12", target=GOT, value=absolute, field=f.LO12)
GOT64_LO20 = _row(81, "GOT64_LO20", target=GOT, value=absolute, field=f.LO20_OF_64)
GOT64_HI12 = _row(82, "GOT64_HI12", target=GOT, value=absolute, field=f.HI12_OF_64)
TLS_LE_HI20 = _row(83, "TLS_LE_HI20", target=TP, value=absolute, field=f.HI20, reach=SIGNED_32)
TLS_LE_LO12 = _row(84, "TLS_LE_LO12", target=TP, value=absolute, field=f.LO12)
TLS_LE64_LO20 = _row(85, "TLS_LE64_LO20", target=TP, value=absolute, field=f.LO20_OF_64)
TLS_LE64_HI12 = _row(86, "TLS_LE64_HI12", target=TP, value=absolute, field=f.HI12_OF_64)
TLS_IE_PC_HI20 = _row(87, "TLS_IE_PC_HI20", target=IE, value=page_delta, field=f.HI20, reach=SIGNED_32)
TLS_IE_PC_LO12 = _row(88, "TLS_IE_PC_LO12", target=IE, value=page_offset, field=f.LO12)
TLS_IE64_PC_LO20 = _row(89, "TLS_IE64_PC_LO20", target=IE, value=far_delta_third, field=f.LO20_OF_64)
TLS_IE64_PC_HI12 = _row(90, "TLS_IE64_PC_HI12", target=IE, value=far_delta_fourth, field=f.HI12_OF_64)
TLS_IE_HI20 = _row(91, "TLS_IE_HI20", target=IE, value=absolute, field=f.HI20, reach=SIGNED_32)
TLS_IE_LO12 = _row(92, "TLS_IE_LO12", target=IE, value=absolute, field=f.LO12)
TLS_IE64_LO20 = _row(93, "TLS_IE64_LO20", target=IE, value=absolute, field=f.LO20_OF_64)
TLS_IE64_HI12 = _row(94, "TLS_IE64_HI12", target=IE, value=absolute, field=f.HI12_OF_64)
TLS_LD_PC_HI20 = _row(95, "TLS_LD_PC_HI20", target=GD, value=page_delta, field=f.HI20, reach=SIGNED_32)
TLS_LD_HI20 = _row(96, "TLS_LD_HI20", target=GD, value=absolute, field=f.HI20, reach=SIGNED_32)
TLS_GD_PC_HI20 = _row(97, "TLS_GD_PC_HI20", target=GD, value=page_delta, field=f.HI20, reach=SIGNED_32)
TLS_GD_HI20 = _row(98, "TLS_GD_HI20", target=GD, value=absolute, field=f.HI20, reach=SIGNED_32)
PCREL_32 = _row(99, "32_PCREL", value=pc_relative, field=f.WORD, reach=SIGNED_32)
RELAX = _row(100, "RELAX")
ALIGN = _row(102, "ALIGN")
PCREL20_S2 = _row(103, "PCREL20_S2", value=pc_relative, field=f.OFFS20, reach=_words(20))
ADD6 = _row(105, "ADD6", value=add, field=f.LOW6, use=Use.ACCUMULATE)
SUB6 = _row(106, "SUB6", value=subtract, field=f.LOW6, use=Use.ACCUMULATE)
ADD_ULEB128 = _row(107, "ADD_ULEB128", value=add, field=f.ULEB128, use=Use.ACCUMULATE)
SUB_ULEB128 = _row(108, "SUB_ULEB128", value=subtract, field=f.ULEB128, use=Use.ACCUMULATE)
PCREL_64 = _row(109, "64_PCREL", value=pc_relative, field=f.DWORD)
CALL36 = _row(
    110, "CALL36", target=CALL, value=pc_relative, field=f.CALL36, reach=_words(36, rounding=0x20000)
)
TLS_DESC_PC_HI20 = _row(111, "TLS_DESC_PC_HI20", target=DESC, value=page_delta, field=f.HI20, reach=SIGNED_32)
TLS_DESC_PC_LO12 = _row(112, "TLS_DESC_PC_LO12", target=DESC, value=page_offset, field=f.LO12)
TLS_DESC64_PC_LO20 = _row(113, "TLS_DESC64_PC_LO20", target=DESC, value=far_delta_third, field=f.LO20_OF_64)
TLS_DESC64_PC_HI12 = _row(114, "TLS_DESC64_PC_HI12", target=DESC, value=far_delta_fourth, field=f.HI12_OF_64)
TLS_DESC_HI20 = _row(115, "TLS_DESC_HI20", target=DESC, value=absolute, field=f.HI20, reach=SIGNED_32)
TLS_DESC_LO12 = _row(116, "TLS_DESC_LO12", target=DESC, value=absolute, field=f.LO12)
TLS_DESC64_LO20 = _row(117, "TLS_DESC64_LO20", target=DESC, value=absolute, field=f.LO20_OF_64)
TLS_DESC64_HI12 = _row(118, "TLS_DESC64_HI12", target=DESC, value=absolute, field=f.HI12_OF_64)
TLS_DESC_LD = _row(119, "TLS_DESC_LD", target=DESC)
TLS_DESC_CALL = _row(120, "TLS_DESC_CALL", target=DESC)
TLS_LE_HI20_R = _row(121, "TLS_LE_HI20_R", target=TP, value=absolute, field=f.HI20_ROUNDED, reach=ROUNDED_32)
TLS_LE_ADD_R = _row(122, "TLS_LE_ADD_R", target=TP)
TLS_LE_LO12_R = _row(123, "TLS_LE_LO12_R", target=TP, value=absolute, field=f.LO12)
TLS_LD_PCREL20_S2 = _row(
    124, "TLS_LD_PCREL20_S2", target=GD, value=pc_relative, field=f.OFFS20, reach=_words(20)
)
TLS_GD_PCREL20_S2 = _row(
    125, "TLS_GD_PCREL20_S2", target=GD, value=pc_relative, field=f.OFFS20, reach=_words(20)
)
TLS_DESC_PCREL20_S2 = _row(
    126, "TLS_DESC_PCREL20_S2", target=DESC, value=pc_relative, field=f.OFFS20, reach=_words(20)
)
CALL30 = _row(127, "CALL30", target=CALL, value=pc_relative, field=f.CALL30, reach=_words(30))
PCADD_HI20 = _row(128, "PCADD_HI20", value=pc_relative, field=f.HI20_ROUNDED, reach=ROUNDED_32)
PCADD_LO12 = _row(129, "PCADD_LO12", target=PARTNER, value=absolute, field=f.LO12)
GOT_PCADD_HI20 = _row(
    130, "GOT_PCADD_HI20", target=GOT, value=pc_relative, field=f.HI20_ROUNDED, reach=ROUNDED_32
)
GOT_PCADD_LO12 = _row(131, "GOT_PCADD_LO12", target=PARTNER, value=absolute, field=f.LO12)
TLS_IE_PCADD_HI20 = _row(
    132, "TLS_IE_PCADD_HI20", target=IE, value=pc_relative, field=f.HI20_ROUNDED, reach=ROUNDED_32
)
TLS_IE_PCADD_LO12 = _row(133, "TLS_IE_PCADD_LO12", target=PARTNER, value=absolute, field=f.LO12)
TLS_LD_PCADD_HI20 = _row(
    134, "TLS_LD_PCADD_HI20", target=GD, value=pc_relative, field=f.HI20_ROUNDED, reach=ROUNDED_32
)
TLS_LD_PCADD_LO12 = _row(135, "TLS_LD_PCADD_LO12", target=PARTNER, value=absolute, field=f.LO12)
TLS_GD_PCADD_HI20 = _row(
    136, "TLS_GD_PCADD_HI20", target=GD, value=pc_relative, field=f.HI20_ROUNDED, reach=ROUNDED_32
)
TLS_GD_PCADD_LO12 = _row(137, "TLS_GD_PCADD_LO12", target=PARTNER, value=absolute, field=f.LO12)
TLS_DESC_PCADD_HI20 = _row(
    138, "TLS_DESC_PCADD_HI20", target=DESC, value=pc_relative, field=f.HI20_ROUNDED, reach=ROUNDED_32
)
TLS_DESC_PCADD_LO12 = _row(139, "TLS_DESC_PCADD_LO12", target=PARTNER, value=absolute, field=f.LO12)

_STACK_OPERATIONS = (
    "PUSH_PCREL PUSH_ABSOLUTE PUSH_DUP PUSH_GPREL PUSH_TLS_TPREL PUSH_TLS_GOT PUSH_TLS_GD PUSH_PLT_PCREL "
    "ASSERT NOT SUB SL SR ADD AND IF_ELSE POP_32_S_10_5 POP_32_U_10_12 POP_32_S_10_12 POP_32_S_10_16 "
    "POP_32_S_10_16_S2 POP_32_S_5_20 POP_32_S_0_5_10_16_S2 POP_32_S_0_10_10_16_S2 POP_32_U"
)
for _number, _operation in enumerate(_STACK_OPERATIONS.split(), start=22):
    _row(_number, f"SOP_{_operation}", use=Use.STACK)

GOT_TARGETS = (GOT, IE, GD, DESC)
TLS_TARGETS = (TP, IE, GD, DESC)
POINTER = {32: ABS_32, 64: ABS_64}
"""By ELF class: the type of a word that holds an address."""
PCADD_PAIRS = {
    PCADD_HI20: PCADD_LO12,
    GOT_PCADD_HI20: GOT_PCADD_LO12,
    TLS_IE_PCADD_HI20: TLS_IE_PCADD_LO12,
    TLS_LD_PCADD_HI20: TLS_LD_PCADD_LO12,
    TLS_GD_PCADD_HI20: TLS_GD_PCADD_LO12,
    TLS_DESC_PCADD_HI20: TLS_DESC_PCADD_LO12,
}
CONSTANT_SEQUENCES = (
    (TLS_LE_HI20, TLS_LE_LO12, TLS_LE64_LO20, TLS_LE64_HI12),
    (ABS_HI20, ABS_LO12, ABS64_LO20, ABS64_HI12),
)
"""The types on `lu12i.w`, `ori`, `lu32i.d` and `lu52i.d`."""

BY_NAME = {row.name: row for row in BY_NUMBER.values()}
BY_MODIFIER = {modifier: row for row in BY_NUMBER.values() if (modifier := row.modifier)}
