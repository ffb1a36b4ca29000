"""Instruction words as text, by capstone."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from larch_relax.columns import Column, rows_of
from larch_relax.objects import decode


def spell_word(word: int) -> str:
    """For a message."""
    return "`{}`".format(" ".join(next(spell_words(np.array([word])))).rstrip())


def spell_words(words: Column) -> Iterator[tuple[str, str]]:
    """A branch's last operand is its distance, as an assembler would take it."""
    decoded = _disassembler().disasm_lite(words.astype("<u4").tobytes(), 0) if len(words) else ()
    details = rows_of(words, decode.branch_offset_bits(words), decode.branch_distance(words))
    for (_, _, mnemonic, operands), (word, is_branch, distance) in zip(decoded, details, strict=True):
        if mnemonic == ".byte":
            yield ".word", f"{word:#010x}"
        elif is_branch:
            yield mnemonic, f"{operands[: operands.rfind(' ') + 1]}{distance}"
        else:
            yield mnemonic, operands


@cache
def _disassembler() -> Any:
    import capstone

    # LA32's instructions are a subset of LA64's.
    disassembler = capstone.Cs(capstone.CS_ARCH_LOONGARCH, capstone.CS_MODE_LOONGARCH64)
    disassembler.skipdata = True
    return disassembler
