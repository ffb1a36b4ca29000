import random
import re

import capstone
import pytest

from larch_relax.arch import instructions as isa
from larch_relax.arch.registers import BANKS
from tests.assembler.objects import EXTENSIONS, faults, gnu, llvm, ours
from tests.tools import TRIPLE, run

PREFIXES = {"r": "$r", "f": "$f", "v": "$vr", "x": "$xr", "c": "$fcc", "fcsr": "$fcsr", "scr": "$scr"}


def sample(row, rng, pick):
    # Distinct registers above $r1 satisfy the atomics and csrxchg.
    general = rng.sample(range(2, 32), 3)
    operands = []
    for operand in row.operands:
        bank = operand.notation[:-1]
        if operand.registers is None:
            operands.append(pick(range(operand.low, operand.high + 1, operand.step)))
        else:
            number = general.pop() if bank == "r" else pick(sorted(set(operand.registers.values())))
            operands.append(f"{PREFIXES[bank]}{number}")
    if row.name.startswith("bstr"):
        operands[2:] = sorted(operands[2:], reverse=True)
    return f"{row.name} {', '.join(map(str, operands))}"


@pytest.fixture(scope="module")
def lines():
    rng = random.Random(1)
    picks = (lambda values: values[0], lambda values: values[-1], rng.choice, rng.choice)
    return [sample(isa.instruction(name), rng, pick) for name in isa.rows() for pick in picks]


@pytest.fixture(scope="module")
def words(lines):
    return ours("\n".join(lines)).words()


@pytest.mark.parametrize("peer", [gnu, llvm])
def test_every_row_encodes_as_in_the_peers(tmp_path, lines, words, peer):
    theirs = peer(tmp_path, "\n".join(lines)).words()
    assert [line for line, one, other in zip(lines, words, theirs, strict=True) if one != other] == []


def test_capstone_reads_back_what_it_knows(lines, words):
    decoder = capstone.Cs(capstone.CS_ARCH_LOONGARCH, capstone.CS_MODE_LOONGARCH64)
    decoded = [
        (line, next(decoder.disasm(word.to_bytes(4, "little"), 0), None))
        for line, word in zip(lines, words, strict=True)
    ]
    known = [(line, found) for line, found in decoded if found]
    assert len(known) > 0.95 * len(lines)
    assert [line for line, found in known if found.mnemonic != line.split()[0]] == []


def test_no_two_rows_share_an_opcode():
    # csrrd is csrxchg with a mask register of $r0.
    names = [name for name in isa.rows() if not name.endswith("csrrd")]
    assert len({isa.instruction(name).opcode for name in names}) == len(names) > 2000


def test_la32_has_the_rows_that_llvm_gives_it(tmp_path, lines, words):
    machines = [isa.instruction(line.split()[0]).machine for line in lines]
    source = "\n".join(line for line, machine in zip(lines, machines, strict=True) if machine != "la64")
    assert ours(source, abi="ilp32d").words() == llvm(tmp_path, source, bits=32).words()
    assert "add.d needs LA64" in faults("add.d $a0, $a0, $a0", abi="ilp32d")[0].message
    assert "alsl.w needs LA32" in faults("alsl.w $a0, $a0, $a0, 1", abi="ilp32s", machine="la32r")[0].message


def test_register_names_mean_what_they_do_in_gnu_as(tmp_path):
    source = "".join(f"move {name}, {name}\n" for name in BANKS["r"][1] if name != "$u0")
    source += "".join(f"fmov.d {name}, {name}\n" for name in BANKS["f"][1])
    source += "".join(f"movfcsr2gr $a0, {name}\n" for name in BANKS["fcsr"][1])
    assert ours(source).words() == gnu(tmp_path, source).words()


@pytest.fixture(scope="module")
def opcode_space():
    """Words that reach every opcode, also those that our table may lack.

    Most opcodes lie in bits 15 and up, which are enumerated. Where one of ours reaches lower, the lower
    bits are enumerated too, there and in the next block.
    """
    opcodes = [isa.instruction(name).opcode for name in isa.rows()]
    majors = {opcode >> 24 for opcode in opcodes}
    blocks = [block for block in range(1 << 17) if block >> 9 in majors or block % 32 == 0]
    words = {block << 15 | low for block in blocks for low in (0x1C45, 0x140)}
    for mask, lows in ((0x7FFF, (0, 0x21, 0x45)), (0x3FF, range(64))):
        finer = {(opcode >> 15) + step for opcode in opcodes if opcode & mask for step in (0, 1)}
        words |= {block << 15 | middle << 10 | low for block in finer for middle in range(32) for low in lows}
    return sorted(words)


def disassembly(tmp_path, words, command):
    """Each word that the peer knows, with its text."""
    source = "".join(f".word {word}\n" for word in words)
    listing = run(*command, "-d", "--no-show-raw-insn", ours(source).save(tmp_path / "words.o")).stdout
    rows = re.findall(r"^ *([0-9a-f]+):\s+([a-z][^#<\n]*)", listing, re.MULTILINE)
    return [(words[int(address, 16) // 4], text.strip()) for address, text in rows]


def breaks_a_rule(word, text):
    """Decoders show operands that the assemblers refuse."""
    rd, rj, rk = word & 31, word >> 5 & 31, word >> 10 & 31
    if text.startswith("bstr"):
        mask = 63 if text.split()[0].endswith(".d") else 31
        return word >> 16 & mask < word >> 10 & mask
    return (text.startswith("am") and rd and rd in (rj, rk)) or ("csrxchg" in text and rj < 2)


@pytest.mark.parametrize(
    "command", [[f"{TRIPLE}-objdump"], ["llvm-objdump-22", f"--mattr={EXTENSIONS}"]], ids=["gnu", "llvm"]
)
def test_what_a_peer_decodes_assembles_to_the_same_word(tmp_path, opcode_space, command):
    known = [pair for pair in disassembly(tmp_path, opcode_space, command) if not breaks_a_rule(*pair)]
    assert len({text.split()[0] for _, text in known}) > 0.99 * len(isa.rows())
    assembled = ours("\n".join(text for _, text in known), relax=False).words()
    assert [text for (word, text), made in zip(known, assembled, strict=True) if word != made] == []
