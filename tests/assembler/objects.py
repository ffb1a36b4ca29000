"""Assembling with us and with the peers, and looking into the results."""

import io
from typing import NamedTuple

import pytest
from elftools.elf.elffile import ELFFile

from larch_relax import LarchError, assemble
from larch_relax.arch.relocations import type_name
from tests.tools import TRIPLE, run

GNU_LD = f"{TRIPLE}-ld"
LINKERS = (GNU_LD, "ld.lld-22")
EXTENSIONS = "+d,+lsx,+lasx,+lvz,+lbt,+frecipe,+lam-bh,+lamcas,+scq"


class Relocation(NamedTuple):
    offset: int
    type: str
    symbol: str
    addend: int


class Elf:
    def __init__(self, contents):
        self.contents = contents
        self.file = ELFFile(io.BytesIO(contents))
        self.table = list(self.file.get_section_by_name(".symtab").iter_symbols())
        self.symbols = {symbol.name: symbol for symbol in reversed(self.table)}

    def section(self, name):
        return self.file.get_section_by_name(name)

    def data(self, name=".text"):
        return self.section(name).data()

    def words(self, name=".text"):
        return list(memoryview(self.data(name)).cast("I"))

    def address(self, name):
        return self.symbols[name]["st_value"]

    def relocations(self, name=".text"):
        table = self.section(".rela" + name)
        return [
            Relocation(
                entry["r_offset"],
                type_name(entry["r_info_type"]).removeprefix("R_LARCH_"),
                self.table[entry["r_info_sym"]].name,
                entry["r_addend"],
            )
            for entry in (table.iter_relocations() if table else ())
        ]

    def offsets(self, type, name=".text"):
        return [entry.offset for entry in self.relocations(name) if entry.type == type]

    def loaded(self):
        return {
            section.name: section.data() for section in self.file.iter_sections() if section["sh_flags"] & 2
        }

    def save(self, path):
        path.write_bytes(self.contents)
        return path


def _encoded(source):
    return source.encode() if isinstance(source, str) else source


def ours(source, **options):
    return Elf(assemble(_encoded(source), **options))


def faults(source, **options):
    with pytest.raises(LarchError) as caught:
        assemble(_encoded(source), **options)
    return caught.value.diagnostics


def _by_peer(folder, source, *command):
    path = folder / "peer.s"
    path.write_bytes(_encoded(source) + b"\n")
    run(*command, path, "-o", folder / "peer.o")
    return Elf((folder / "peer.o").read_bytes())


def gnu(folder, source, *flags):
    return _by_peer(folder, source, f"{TRIPLE}-as", *flags)


def llvm(folder, source, *, version=22, bits=64, features="+relax," + EXTENSIONS):
    flags = [f"-triple=loongarch{bits}", f"-mattr={features}", "-filetype=obj", "--no-warn"]
    return _by_peer(folder, source, f"llvm-mc-{version}", *flags)


def link(folder, elf, linker=GNU_LD, *flags, name="program"):
    program = folder / name
    run(linker, elf.save(folder / f"{name}.o"), "-o", program, "--unresolved-symbols=ignore-all", *flags)
    return Elf(program.read_bytes())
