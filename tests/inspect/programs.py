"""Building small programs with our tools and the peers, and editing what comes out."""

import io
from functools import cache

from elftools.elf.elffile import ELFFile

from larch_relax import assemble, link
from tests.tools import FIXTURES, LARCH_RELAX, TRIPLE, need, run

SAMPLES = FIXTURES / "inspect"
PEERS = {"gnu": [f"{TRIPLE}-ld"], "lld": ["ld.lld-22"], "mold": ["mold", "--no-fork"]}
LINKERS = PEERS | {"ours": [*LARCH_RELAX, "link"]}
GCC = [f"{TRIPLE}-gcc"]
CLANG = ["clang-22", f"--target={TRIPLE}", "-mrelax"]


def text(source, **options):
    """Statements may be separated by semicolons."""
    return assemble(source.encode() + b"\n", **options)


@cache
def sample(name="sequences.s", **options):
    return assemble(SAMPLES / name, **options)


@cache
def linked_sample(*options):
    return link([sample(debug=True)], options=options).image


def save(path, data):
    path.write_bytes(data)
    return path


def llvm_mc(source, output, *options, triple="loongarch64"):
    run(
        "llvm-mc-22", f"-triple={triple}", "-mattr=+relax,+d", "-filetype=obj", *options, source, "-o", output
    )
    return output


def link_with(linker, output, *arguments, check=True):
    result = run(*LINKERS[linker], *arguments, "-o", output, check=check)
    return output if result.returncode == 0 else None


def drive(linker, output, *arguments):
    """Links with the C and C++ libraries, as the compiler driver would."""
    words = run(f"{TRIPLE}-g++", "-###", "-fno-use-linker-plugin", *arguments).stderr.splitlines()
    command = next(line for line in words if "collect2" in line).replace('"', "").split()
    need(LINKERS[linker][0])
    return link_with(linker, output, *command[1:])


def parse(data):
    return ELFFile(io.BytesIO(data))


def symbol(data, name):
    return parse(data).get_section_by_name(".symtab").get_symbol_by_name(name)[0]


def section_bytes(data, name):
    return parse(data).get_section_by_name(name).data()


def file_offset(data, name):
    """Of a symbol in a linked file."""
    return next(parse(data).address_offsets(symbol(data, name)["st_value"]))


def edited(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


def flipped(data, offset, bits):
    """With those bits of the word at `offset` inverted."""
    word = int.from_bytes(data[offset : offset + 4], "little") ^ bits
    return edited(data, offset, word.to_bytes(4, "little"))


def with_header(data, section, **members):
    """With members of one section header changed."""
    file = parse(data)
    index = file.get_section_index(section)
    header = file.get_section(index).header
    header.update(members)
    return edited(data, file["e_shoff"] + index * file["e_shentsize"], file.structs.Elf_Shdr.build(header))
