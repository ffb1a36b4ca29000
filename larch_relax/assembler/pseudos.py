"""Pseudo-instructions: aliases of one instruction, and the sequences that load numbers and addresses."""

from typing import Final, NamedTuple

from librt.strings import write_u32_le

from larch_relax.arch import instructions as isa
from larch_relax.arch import relocations as r
from larch_relax.arch.instructions import Instruction, Operand
from larch_relax.arch.registers import A0, RA, ZERO
from larch_relax.arch.relocations import Reloc
from larch_relax.assembler import kinds, model
from larch_relax.assembler.arithmetic import OPERANDS, calculate, wrap
from larch_relax.assembler.instructions import Form, InstructionParser
from larch_relax.assembler.model import Value
from larch_relax.assembler.options import Options
from larch_relax.assembler.problems import Problem
from larch_relax.assembler.statements import Statement
from larch_relax.assembler.unit import Unit

ALIASES: Final = {
    "nop": ("andi", "", 0),
    "move": ("or", "rd rj", 0),
    "jr": ("jirl", "rj", 0),
    "ret": ("jirl", "", RA << 5),
    "bgt": ("blt", "rd rj offs16", 0),
    "ble": ("bge", "rd rj offs16", 0),
    "bgtu": ("bltu", "rd rj offs16", 0),
    "bleu": ("bgeu", "rd rj offs16", 0),
    "bltz": ("blt", "rj offs16", 0),
    "bgez": ("bge", "rj offs16", 0),
    "bgtz": ("blt", "rd offs16", 0),
    "blez": ("bge", "rd offs16", 0),
    "rdcntvl.w": ("rdtimel.w", "rd", 0),
    "rdcntvh.w": ("rdtimeh.w", "rd", 0),
    "rdcntid.w": ("rdtimel.w", "rj", 0),
    "rdcntid": ("rdtimel.w", "rj", 0),
    **{
        f"fcmp.{greater}.{size}": (f"fcmp.{less}.{size}", "cd fk fj", 0)
        for greater, less in (("sgt", "slt"), ("sge", "sle"), ("cugt", "cult"), ("cuge", "cule"))
        for size in "sd"
    },
    **{
        f"{width}repli.{size}": (f"{width}ldi", f"{width[0]}d s10@5", index << 15)
        for width in ("v", "xv")
        for index, size in enumerate("bhwd")
    },
}
"""Each one's instruction, the operands that are written, and the bits of the others."""


def form_of(name: str, instructions: InstructionParser) -> Form:
    if name not in ALIASES:
        row = instructions.row(name, name)
        return Form(name, row, row.opcode, row.operands)
    real, notations, bits = ALIASES[name]
    row = instructions.row(real, name)
    operands: list[Operand] = [isa.operand(notation) for notation in notations.split()]
    return Form(name, row, row.opcode | bits, operands)


class Load(NamedTuple):
    """How `la.*` gets an address: the parts of a page-relative one, of LA32's pcadd pair, and of a GOT
    slot's absolute address.
    """

    parts: tuple[Reloc, Reloc, Reloc, Reloc]
    pcadd: tuple[Reloc, Reloc]
    absolute: tuple[Reloc, Reloc, Reloc, Reloc]
    from_slot: bool = False


_GOT_LOWER: Final = (r.GOT_PC_LO12, r.GOT64_PC_LO20, r.GOT64_PC_HI12)
_GOT_ABSOLUTE_LOWER: Final = (r.GOT_LO12, r.GOT64_LO20, r.GOT64_HI12)
_ABSOLUTE: Final = (r.ABS_HI20, r.ABS_LO12, r.ABS64_LO20, r.ABS64_HI12)
_PCREL: Final = Load(
    (r.PCALA_HI20, r.PCALA_LO12, r.PCALA64_LO20, r.PCALA64_HI12), (r.PCADD_HI20, r.PCADD_LO12), _ABSOLUTE
)
_GOT: Final = Load(
    (r.GOT_PC_HI20, *_GOT_LOWER),
    (r.GOT_PCADD_HI20, r.GOT_PCADD_LO12),
    (r.GOT_HI20, *_GOT_ABSOLUTE_LOWER),
    from_slot=True,
)
_DESC: Final = Load(
    (r.TLS_DESC_PC_HI20, r.TLS_DESC_PC_LO12, r.TLS_DESC64_PC_LO20, r.TLS_DESC64_PC_HI12),
    (r.TLS_DESC_PCADD_HI20, r.TLS_DESC_PCADD_LO12),
    (r.TLS_DESC_HI20, r.TLS_DESC_LO12, r.TLS_DESC64_LO20, r.TLS_DESC64_HI12),
)
_LOADS: Final = {
    "la.got": _GOT,
    "la.pcrel": _PCREL,
    "la.tls.desc": _DESC,
    "la.tls.gd": Load(
        (r.TLS_GD_PC_HI20, *_GOT_LOWER),
        (r.TLS_GD_PCADD_HI20, r.TLS_GD_PCADD_LO12),
        (r.TLS_GD_HI20, *_GOT_ABSOLUTE_LOWER),
    ),
    "la.tls.ld": Load(
        (r.TLS_LD_PC_HI20, *_GOT_LOWER),
        (r.TLS_LD_PCADD_HI20, r.TLS_LD_PCADD_LO12),
        (r.TLS_LD_HI20, *_GOT_ABSOLUTE_LOWER),
    ),
    "la.tls.ie": Load(
        (r.TLS_IE_PC_HI20, r.TLS_IE_PC_LO12, r.TLS_IE64_PC_LO20, r.TLS_IE64_PC_HI12),
        (r.TLS_IE_PCADD_HI20, r.TLS_IE_PCADD_LO12),
        (r.TLS_IE_HI20, r.TLS_IE_LO12, r.TLS_IE64_LO20, r.TLS_IE64_HI12),
        from_slot=True,
    ),
}
_CALLS: Final = ("call", "call30", "call36", "tail", "tail30", "tail36")
SEQUENCES: Final = frozenset(
    (*_LOADS, *_CALLS, "li", "li.w", "li.d", "la", "la.global", "la.local", "la.abs", "la.tls.le", "ud")
)


class Words(Statement):
    def __init__(self, words: list[int]) -> None:
        super().__init__(is_instruction=True)
        self.words = words

    def run(self, unit: Unit) -> None:
        for word in self.words:
            write_u32_le(unit.part.data, word)


class Sequences:
    def __init__(self, instructions: InstructionParser, options: Options) -> None:
        self.instructions = instructions
        self.scanner = instructions.scanner
        self.expressions = instructions.expressions
        self.unit = instructions.unit
        # Unless the machine is named, 32-bit addresses are loaded in the way that runs on LA32R too.
        self.use_pcadd = options.bits == 32 and options.machine in (None, "la32r")
        self._meanings = dict.fromkeys(("la", "la.global"), f"la.{options.la_global}")
        self._meanings["la.local"] = f"la.{options.la_local}"
        if options.bits == 32:
            self._meanings["li"] = "li.w"
        self.absolute_got = options.la_global == "abs"
        # As in GNU as, code that is built for absolute addresses keeps its address loads whole.
        self.marks_loads = "abs" not in (options.la_global, options.la_local)
        self.suffix = ".d" if self.unit.word_size == 8 else ".w"
        self._rows: dict[str, Instruction] = {}
        self._name = ""
        self._words: list[int] = []

    def parse(self, name: str) -> Statement:
        self._name, self._words = name, []
        name = self._meanings.get(name, name)
        if name in _LOADS:
            self._load_address(_LOADS[name])
        elif name in _CALLS:
            self._call(name)
        elif name == "li":
            raise Problem("'li' needs a suffix: li.d, li.w")
        elif name == "ud":
            code = self.expressions.ranged("the code of ud", 0, 31)
            self._words.append(isa.instruction("amswap.w").opcode | 1 << 10 | code << 5 | code)
        else:
            self._load_absolute(name, self._register())
        return Words(self._words)

    def _register(self) -> int:
        register = self.instructions.general_register()
        self.scanner.comma()
        return register

    def _emit(self, name: str, operands: list[int]) -> None:
        """Operands left out are zero."""
        if name not in self._rows:
            self._rows[name] = self.instructions.row(name, self._name)
        row = self._rows[name]
        word = row.opcode
        for index, value in enumerate(operands):
            word |= row.operands[index].encode(value)
        self._words.append(word)

    def _relocate(self, row: Reloc, value: Value, marked: bool = False) -> None:
        """For the instruction that is emitted next."""
        self.expressions.used_symbols = True
        self.unit.add_fixup(kinds.relocation(row.number), value, marked)
        self.unit.part.fixups[-1].offset += 4 * len(self._words)

    def _call(self, name: str) -> None:
        link, scratch = (RA, RA) if name.startswith("call") else (ZERO, self._register())
        near = name.endswith("30") or (self.unit.word_size == 4 and not name.endswith("36"))
        self._relocate(r.CALL30 if near else r.CALL36, self.expressions.value(OPERANDS), True)
        self._emit("pcaddu12i" if near else "pcaddu18i", [scratch])
        self._emit("jirl", [link, scratch])

    def _load_absolute(self, name: str, rd: int) -> None:
        if name == "la.abs" and self.instructions.is_register_next():
            self._register()
        value = self.expressions.value(OPERANDS)
        if name == "la.tls.le":
            self._relocate(r.TLS_LE_HI20, value, True)
            self._emit("lu12i.w", [rd])
            self._relocate(r.TLS_LE_LO12, value, True)
            self._emit("ori", [rd, rd])
            return
        wide = name == "li.d" or (name == "la.abs" and self.unit.word_size == 8)
        if name == "li.d":
            self.instructions.row("lu52i.d", name)
        if name != "la.abs":
            value = self.expressions.settled(value)
        if value.is_constant():
            self._load_number(rd, wrap(value.addend), wide)
        else:
            self._load_in_full(rd, value, wide, name == "la.abs")

    def _load_in_full(self, rd: int, value: Value, wide: bool, is_address: bool) -> None:
        """Every part of a number that is not known yet, or of an address."""
        if not is_address:
            value = self.expressions.combine("|" if wide else "int32", value, model.ZERO)
        elif wide:
            self._relocate(r.MARK_LA, model.ZERO)
        self._load_parts(_ABSOLUTE, rd, value, wide)

    def _load_parts(self, rows: tuple[Reloc, Reloc, Reloc, Reloc], rd: int, value: Value, wide: bool) -> None:
        steps = [(rows[0], "lu12i.w", [rd]), (rows[1], "ori", [rd, rd])]
        if wide:
            steps += [(rows[2], "lu32i.d", [rd]), (rows[3], "lu52i.d", [rd, rd])]
        for row, name, operands in steps:
            self._relocate(row, value)
            self._emit(name, operands)

    def _load_number(self, rd: int, value: int, wide: bool) -> None:
        if not wide:
            value = calculate("int32", value, 0)
        low, middle = value & 0xFFF, value >> 12 & 0xFFFFF
        upper, top = value >> 32 & 0xFFFFF, value >> 52 & 0xFFF
        if top and not (low or middle or upper):
            self._emit("lu52i.d", [rd, ZERO, top])
            return
        if not middle:
            self._emit("ori" if low else "or", [rd, ZERO, low])
        elif middle == 0xFFFFF and low >= 0x800:
            self._emit("addi.w", [rd, ZERO, low])
        else:
            self._emit("lu12i.w", [rd, middle])
            if low:
                self._emit("ori", [rd, rd, low])
        if upper != (0xFFFFF if middle >> 19 else 0):
            self._emit("lu32i.d", [rd, upper])
        if top != (0xFFF if upper >> 19 else 0):
            self._emit("lu52i.d", [rd, rd, top])

    def _load_address(self, load: Load) -> None:
        rd = self._register()
        scratch = self._register() if self.instructions.is_register_next() else -1
        value = self.expressions.value(OPERANDS)
        offset = 0
        if load is _GOT and value.is_constant():
            self._load_number(rd, wrap(value.addend), self.unit.word_size == 8)
            return
        if load is not _PCREL:
            # Linkers disagree on what an addend means for a GOT slot, so it never reaches them.
            if value.plus is None:
                raise Problem(f"{self._name} needs a symbol")
            offset, value = value.addend, Value(value.plus, value.minus, 0)
            if offset and (load is not _GOT or not -2048 <= offset < 2048):
                raise Problem(
                    f"{self._name} cannot add {offset} to its symbol; add it with another instruction"
                )
        if load is _DESC and rd != A0:
            raise Problem("la.tls.desc always loads $a0")
        is_near = scratch < 0 and (load is _PCREL or not self.absolute_got)
        if is_near:
            self._load_near(load, rd, value)
        elif scratch >= 0:
            self._load_far(load, rd, scratch, value)
        else:
            self._load_parts(load.absolute, rd, value, self.unit.word_size == 8)
            if load.from_slot:
                self._emit("ld" + self.suffix, [rd, rd])
        if offset:
            self._emit("addi" + self.suffix, [rd, rd, offset])
        if load is _DESC:
            self._relocate(r.TLS_DESC_LD, value, is_near and self.marks_loads)
            self._emit("ld" + self.suffix, [RA, A0])
            self._relocate(r.TLS_DESC_CALL, value, is_near and self.marks_loads)
            self._emit("jirl", [RA, RA])

    def _load_near(self, load: Load, rd: int, value: Value) -> None:
        high, low = load.pcadd if self.use_pcadd else (load.parts[0], load.parts[1])
        self._relocate(high, value, self.marks_loads)
        self._emit("pcaddu12i" if self.use_pcadd else "pcalau12i", [rd])
        self._relocate(low, Value(self.unit.here(), None, 0) if self.use_pcadd else value, self.marks_loads)
        self._emit(("ld" if load.from_slot else "addi") + self.suffix, [rd, rd])

    def _load_far(self, load: Load, rd: int, scratch: int, value: Value) -> None:
        if scratch in (rd, ZERO):
            raise Problem(f"the second register of {self._name} must differ from the first, and from $zero")
        steps = [
            ("pcalau12i", [rd]),
            ("addi.d", [scratch]),
            ("lu32i.d", [scratch]),
            ("lu52i.d", [scratch, scratch]),
        ]
        for row, (name, operands) in zip(load.parts, steps, strict=True):
            self._relocate(row, value)
            self._emit(name, operands)
        self._emit("ldx.d" if load.from_slot else "add.d", [rd, rd, scratch])
