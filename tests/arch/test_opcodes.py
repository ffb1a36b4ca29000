"""The linker's few opcodes agree with the assembler's table."""

import pytest

from larch_relax.arch import opcodes
from tests.linker.linking import Output, obj

NAMED = {name: value for name, value in vars(opcodes).items() if isinstance(value, opcodes.Opcode)}
CLASSES = {"SCALAR_ACCESSES": "fst.d $f0, $r0, 0", "VECTOR_ACCESSES": "xvst $xr0, $r0, 0"}


def operands_of(mnemonic):
    if mnemonic in ("b", "bl"):
        return "0"
    if mnemonic.startswith(("lu12", "lu32", "pc")):
        return "$r0, 0"
    return "$r0, $r0, $r0" if mnemonic.startswith(("add.", "sub.")) else "$r0, $r0, 0"


@pytest.mark.parametrize("name", NAMED)
def test_opcode(name):
    mnemonic = name.lower().replace("_", ".")
    text = CLASSES.get(name, f"{mnemonic} {operands_of(mnemonic)}")
    word = int.from_bytes(Output(obj(text)).section(".text").data(), "little")
    assert NAMED[name].matches(word)
    assert name in CLASSES or word == NAMED[name].bits
