"""Running the LA64 test programs as LA32 and LA32R. QEMU's user mode has neither, so this boots a board."""

import re
from functools import cache
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

import larch_relax
from tests.tools import FIXTURES, run

MACHINES = ("la32", "la32r")
BASES = (0x400000, 0x90000000)
"""In the board's two stretches of RAM. The second has the sign bit set."""
ROM = 0x1C000000
MAILBOX = {"entry_point": 0x200000, "thread_block": 0x280000, "stack_top": 0x400000}
SYSCALL = 0xB

FOR_LA32 = {
    r"\bli\.d (\$\w+), (\S+)": r"li.w \1, (\2) & 0xffffffff",
    r"(\.set constant\d+), (\S+)": r"\1, (\2) & 0xffffffff",
    r"\b(add|addi|sub|mul|sll|srli|ld|st)\.d\b|\b(ld)\.wu\b": r"\1\2.w",
    r"(\bla\.[\w.]+ \$\w+,) \$\w+,": r"\1",
    r"(call|tail)36": r"\g<1>30",
    r"pcaddu18i": "pcaddu12i",
    r"\.dword(\s[^#\n]*)": r".word\1, 0",
    r"R_LARCH_64\b": "R_LARCH_32",
    # The fields of the ELF header and of a program header, in eh-frame.s.
    r"32(\s+# e_phoff)": r"28\1",
    r"56(\s+# e_phnum)": r"44\1",
    r"\$t1, \$t1, 56": "$t1, $t1, 32",
    r"16(\s+# \.eh_frame_hdr)": r"8\1",
}
FOR_LA32R = {
    r"pcaddi\s+(\$\w+), 0\b": r"pcaddu12i \1, 0",
    r"pcaddi\s+(\$\w+), (-\d+)": r"pcaddu12i \1, 0; addi.w \1, \1, 4 * \2",
    r"pcaddi\s+(\$\w+), (\d+)": r"pcaddu12i \1, 0; addi.w \1, \1, 4 * \2 + 4",
    r"R_LARCH_PCALA_HI20": "R_LARCH_PCADD_HI20",
    r"R_LARCH_PCALA_LO12, \w+": "R_LARCH_PCADD_LO12, 9b",
    r"pcalau12i (?=\$)": "9: pcaddu12i ",
    r"%pc_hi20": "%pcadd_hi20",
    r"%pc_lo12\(\w+\)": "%pcadd_lo12(9b)",
    r"\bb(eq|ne)z\s+(\$\w+),": r"b\1 \2, $zero,",
    # The programs mask only with 0 and 1.
    r"maskeqz": "mul.w",
}
# From the manual of LA32R. QEMU's CPU has the whole of LA32, so it would run others too.
LA32R_MNEMONICS = """add.w sub.w addi.w lu12i.w slt sltu slti sltui pcaddu12i and or nor xor andi ori xori
    mul.w mulh.w mulh.wu div.w div.wu mod.w mod.wu sll.w srl.w sra.w slli.w srli.w srai.w beq bne blt bge
    bltu bgeu b bl jirl ld.b ld.bu ld.h ld.hu ld.w st.b st.h st.w syscall break nop move jr ret bltz"""


class Ending(NamedTuple):
    """The first trap, and two registers at that time."""

    cause: int
    address: int
    a0: int
    s8: int


def port(source, machine):
    for pattern, replacement in (FOR_LA32 | (FOR_LA32R if machine == "la32r" else {})).items():
        source = re.sub(pattern, replacement, source)
    return source


def assemble(source, machine, **options):
    return larch_relax.assemble(port(source, machine).encode(), abi="ilp32s", machine=machine, **options)


def boot(rom, *options):
    """What the board's UART prints, once the program has turned the board off."""
    board = [
        "-M",
        "virt",
        "-cpu",
        "la132",
        "-m",
        "1G",
        "-nic",
        "none",
        "-display",
        "none",
        "-monitor",
        "none",
    ]
    arguments = [*board, "-serial", "stdio", "-bios", rom, *options]
    return run("qemu-system-loongarch64", *arguments, input="", timeout=30).stdout


@cache
def monitor():
    code = larch_relax.assemble(FIXTURES / "projects/generated/monitor.s", abi="ilp32s", machine="la32r")
    symbols = [f"--defsym={name}={address}" for name, address in MAILBOX.items()]
    return larch_relax.link([code], options=[f"-Ttext={ROM:#x}", "--oformat=binary", *symbols]).image


def run_on_board(program):
    """QEMU loads the ELF file itself. The thread's block is laid out here, as a C library would."""
    with program.open("rb") as stream:
        file = ELFFile(stream)
        entry, block = file["e_entry"], b"".join(part.data() for part in file.iter_segments("PT_TLS"))
    (rom := program.with_name("monitor.bin")).write_bytes(monitor())
    (threads := program.with_name("threads.bin")).write_bytes(block or b"\0")
    loads = [
        f"file={program}",
        f"file={threads},addr={MAILBOX['thread_block']},force-raw=on",
        f"data={entry},data-len=4,addr={MAILBOX['entry_point']}",
    ]
    printed = boot(rom, *(word for load in loads for word in ("-device", f"loader,{load}")))
    return Ending(*(int(word, 16) for word in printed.split()))


def beyond_la32r(program):
    """The mnemonics in a program that LA32R lacks, as LLVM reads them."""
    listing = run("llvm-objdump-22", "-d", "--mattr=+32s", "--no-show-raw-insn", program).stdout
    found = set(re.findall(r"^\s*\w+: *\t([a-z][\w.]*)", listing, re.MULTILINE))
    return sorted(found - set(LA32R_MNEMONICS.split()))
