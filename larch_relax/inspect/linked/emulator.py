"""Emulating a few instructions of a linked program, to see what they do."""

import struct

from larch_relax.arch import opcodes as op
from larch_relax.arch.align import NOP
from larch_relax.arch.fields import sign_extend
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.values import PLAIN, UNKNOWN, Kind, RuntimeValue
from larch_relax.objects import decode
from larch_relax.tuples import NamedTuple

SET, JUMP, NOTHING = -1, -2, -3
"""Actions. That of a load or a store is its opcode."""
_PLT_ENTRY_WORDS = 4
_SAME_ACCESS = {
    op.LDPTR_W.bits: op.LD_W.bits,
    op.LDPTR_D.bits: op.LD_D.bits,
    op.STPTR_W.bits: op.ST_W.bits,
    op.STPTR_D.bits: op.ST_D.bits,
}
_NUMERIC_KINDS = (Kind.ADDRESS, Kind.CONSTANT, Kind.THREAD)
_KNOWN_REGISTERS = {op.ZERO: RuntimeValue(Kind.CONSTANT), op.TP: RuntimeValue(Kind.THREAD)}


class Effect(NamedTuple):
    """`value` is what was put in the register, or the address that was jumped to or accessed."""

    action: int
    register: int
    value: RuntimeValue


NO_EFFECT = Effect(NOTHING, op.ZERO, UNKNOWN)


class Emulator:
    """Knows $zero, $tp and what the instructions that it has run put in registers."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.registers = _KNOWN_REGISTERS.copy()
        self.written: set[int] = set()

    def read(self, register: int) -> RuntimeValue:
        return self.registers.get(register, UNKNOWN)

    def run(self, word: int, address: int) -> Effect | None:
        """None for an instruction that is no part of forming or using an address."""
        if word == NOP:
            return NO_EFFECT
        effect = self._transfer(word, address) or self._arithmetic(word, address)
        if effect is None:
            return None
        if effect.action == SET:
            self._write(effect.register, effect.value)
        elif effect.action == JUMP:
            self._write(effect.register, UNKNOWN)
        elif effect.action in (op.LD_D.bits, op.LD_W.bits):
            is_whole = (effect.action == op.LD_D.bits) == (self.image.word_size == 8)
            self._write(effect.register, self.load(effect.value) if is_whole else UNKNOWN)
        return effect

    def load(self, address: RuntimeValue) -> RuntimeValue:
        return self.image.load(address.number) if address.kind in PLAIN else UNKNOWN

    def add(self, left: RuntimeValue, right: RuntimeValue) -> RuntimeValue:
        if left.kind is Kind.CONSTANT:
            left, right = right, left
        return self._plus(left, right.number) if right.kind is Kind.CONSTANT else UNKNOWN

    def _write(self, register: int, value: RuntimeValue) -> None:
        if register != op.ZERO:
            self.registers[register] = value
            self.written.add(register)

    def _plus(self, base: RuntimeValue, offset: int) -> RuntimeValue:
        if base.kind not in _NUMERIC_KINDS:
            return UNKNOWN
        return RuntimeValue(base.kind, self.image.wrap(base.number + offset))

    def _transfer(self, word: int, address: int) -> Effect | None:
        if word < op.LDPTR_W.bits:
            return None
        register, base = op.rd(word), self.read(op.rj(word))
        if decode.is_memory_access(word):
            return Effect(word & 0xFFC00000, register, self._plus(base, decode.si12(word)))
        if word & 0xFF000000 in _SAME_ACCESS:
            return Effect(_SAME_ACCESS[word & 0xFF000000], register, self._plus(base, decode.offs14(word)))
        if op.JIRL.matches(word):
            return Effect(
                JUMP, register, self._plus(base, decode.offs16(word)) if decode.offs16(word) else base
            )
        if op.B.matches(word) or op.BL.matches(word):
            target = self._plus(RuntimeValue(Kind.ADDRESS, address), decode.branch_distance(word))
            return Effect(JUMP, op.RA if op.BL.matches(word) else op.ZERO, target)
        return None

    def _arithmetic(self, word: int, address: int) -> Effect | None:
        value = self._from_upper_bits(word, address) if word >= op.LU12I_W.bits else self._from_register(word)
        return None if value is None else Effect(SET, op.rd(word), value)

    def _from_upper_bits(self, word: int, address: int) -> RuntimeValue | None:
        opcode, bits = word & 0xFE000000, decode.si20(word)
        if opcode == op.PCALAU12I.bits:
            return self._plus(RuntimeValue(Kind.ADDRESS, address & ~0xFFF), bits << 12)
        if opcode in _PC_SHIFTS:
            return self._plus(RuntimeValue(Kind.ADDRESS, address), bits << _PC_SHIFTS[opcode])
        if opcode == op.LU12I_W.bits:
            return self._plus(RuntimeValue(Kind.CONSTANT), bits << 12)
        if opcode == op.LU32I_D.bits:
            return self._combined(self.read(op.rd(word)), 0xFFFFFFFF, bits << 32)
        return None

    def _from_register(self, word: int) -> RuntimeValue | None:
        opcode, source = word & 0xFFC00000, self.read(op.rj(word))
        if opcode == op.ADDI_D.bits:
            return self._plus(source, decode.si12(word))
        if opcode == op.ADDI_W.bits:
            return self._narrowed(self._plus(source, decode.si12(word)))
        if opcode == op.ORI.bits:
            return self._combined(source, -1, word >> 10 & 0xFFF)
        if opcode == op.LU52I_D.bits:
            return self._combined(source, (1 << 52) - 1, decode.si12(word) << 52)
        if op.ADD_D.matches(word):
            return self.add(source, self.read(op.rk(word)))
        if op.ADD_W.matches(word):
            return self._narrowed(self.add(source, self.read(op.rk(word))))
        return None

    def _combined(self, source: RuntimeValue, kept_bits: int, new_bits: int) -> RuntimeValue:
        if source.kind not in PLAIN:
            return UNKNOWN
        return RuntimeValue(source.kind, self.image.wrap(source.number & kept_bits | new_bits))

    def _narrowed(self, value: RuntimeValue) -> RuntimeValue:
        return value._replace(number=self.image.wrap(sign_extend(value.number, 32)))


_PC_SHIFTS = {op.PCADDI.bits: 2, op.PCADDU12I.bits: 12, op.PCADDU18I.bits: 18}


def follow_plt(image: Image, entry: RuntimeValue) -> RuntimeValue:
    """Where a PLT entry or a range extension thunk at that address jumps to. Other code gives `entry`."""
    if entry.kind not in PLAIN:
        return entry
    code = image.read(entry.number, 4 * _PLT_ENTRY_WORDS)
    emulator = Emulator(image)
    for step, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        effect = emulator.run(word, entry.number + 4 * step)
        if effect is None or not emulator.written <= decode.TEMPORARIES:
            break
        if effect.action == JUMP and op.JIRL.matches(word) and effect.value != UNKNOWN:
            return effect.value
        if effect.action not in (SET, op.LD_D.bits, op.LD_W.bits):
            break
    return entry
