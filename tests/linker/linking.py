"""Assembling and linking snippets in process, and reading the result with pyelftools and capstone."""

import io

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import larch_relax
from larch_relax.arch.relocations import type_name
from larch_relax.inspect.disassembly import spell_words
from tests.tools import qemu

START = ".globl _start\n_start:\n"
EXIT = "\nori $a7, $zero, 93\nsyscall 0\n"


def obj(source, **options):
    return source if isinstance(source, bytes) else larch_relax.assemble(source.encode() + b"\n", **options)


class Output:
    def __init__(self, image, result=None):
        self.image, self.result = image, result
        self.elf = ELFFile(io.BytesIO(image))

    def section(self, name):
        return self.elf.get_section_by_name(name)

    def symbols(self, table=".symtab"):
        return {symbol.name: symbol for symbol in self.section(table).iter_symbols() if symbol.name}

    def address(self, name):
        return self.symbols()[name]["st_value"]

    def read(self, address, size):
        [offset] = self.elf.address_offsets(address, size)
        return self.image[offset : offset + size]

    def number(self, name, size=8, offset=0):
        return int.from_bytes(self.read(self.address(name) + offset, size), "little")

    def code(self, section=".text", count=None):
        words = np.frombuffer(self.section(section).data()[: count and 4 * count], "<u4").astype(np.int64)
        return [" ".join(parts).rstrip() for parts in spell_words(words)]

    def mnemonics(self, section=".text", count=None):
        return [text.split()[0] for text in self.code(section, count)]

    def relocations(self, section):
        """Offset, type, symbol and addend."""
        table = self.section(section)
        if table is None:
            return []
        symbols = self.elf.get_section(table["sh_link"])
        return [
            (
                row["r_offset"],
                type_name(row["r_info_type"]).removeprefix("R_LARCH_"),
                symbols.get_symbol(row["r_info_sym"]).name if row["r_info_sym"] else "",
                row["r_addend"],
            )
            for row in table.iter_relocations()
        ]

    def segments(self, kind="PT_LOAD"):
        return list(self.elf.iter_segments(kind))

    def exit_status(self, folder):
        (folder / "program").write_bytes(self.image)
        (folder / "program").chmod(0o755)
        return qemu(folder / "program", check=False).returncode


def link(*sources, options="", verify=True, **assembler_options):
    """Every program is also held against its objects by `check --linked`."""
    objects = [obj(source, **assembler_options) for source in sources]
    arguments = options.split() if isinstance(options, str) else list(map(str, options))
    result = larch_relax.link(objects, options=arguments)
    if not result.image.startswith(b"\x7fELF"):
        return result.image
    if verify and not {"-r", "-s", "-x"} & set(arguments):
        drop_padding = "--drop-padding" in arguments
        assert larch_relax.check_linked(result.image, objects, drop_padding=drop_padding).findings == []
    return Output(result.image, result)


def failure(*sources, **options):
    with pytest.raises(larch_relax.LarchError) as caught:
        link(*sources, **options)
    return str(caught.value)


def script(folder, text):
    (folder / "script.ld").write_text(text)
    return ["-T", str(folder / "script.ld")]
