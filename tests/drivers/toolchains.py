"""Building programs through a compiler driver, and looking at what came out."""

import io
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.tools import FIXTURES, TRIPLE, qemu, run

SOURCES = FIXTURES / "dynamic"
GCC = (f"{TRIPLE}-gcc",)
CLANG = ("clang-22", f"--target={TRIPLE}")
EXECUTABLES = {
    "pie": ("-fPIE", "-pie"),
    "no-pie": ("-fno-pie", "-no-pie"),
    "static": ("-fno-pie", "-static"),
    "static-pie": ("-fPIE", "-static-pie"),
}


@dataclass(frozen=True)
class Toolchain:
    """A compiler driver at work in one folder, where it also finds libraries."""

    driver: tuple[str, ...]
    folder: Path

    def __call__(self, *arguments, **options):
        return run(*self.driver, *arguments, cwd=self.folder, **options)

    def build(self, output, *arguments):
        self("-O2", f"-I{SOURCES}", "-L.", "-o", output, *arguments)
        return self.folder / output

    def library(self, name, *arguments):
        return self.build(f"lib{name}.so", "-shared", "-fPIC", *arguments)

    def program(self, *arguments):
        return self.build("program", "-Wl,-rpath,$ORIGIN", *arguments)

    def refusal(self, *arguments):
        """What a link that must fail says."""
        result = self("-L.", "-o", "refused", *arguments, check=False)
        assert result.returncode != 0
        assert "Traceback" not in result.stderr
        assert not (self.folder / "refused").exists()
        return result.stderr

    def source(self, name, text):
        (self.folder / name).write_text(text + "\n")
        return name


def execute(program, **options):
    return qemu(program, cwd=program.parent, **options)


def elf(path):
    return ELFFile(io.BytesIO(path.read_bytes()))


def dynamic_tags(path, kind):
    return list(next(elf(path).iter_segments("PT_DYNAMIC")).iter_tags(kind))


def needed(path):
    return [tag.needed for tag in dynamic_tags(path, "DT_NEEDED")]


def exported(path):
    symbols = elf(path).get_section_by_name(".dynsym").iter_symbols()
    return {each.name for each in symbols if each.name and each["st_shndx"] != "SHN_UNDEF"}


def readelf(path, *options):
    """GNU readelf's listing, which must come without a complaint."""
    result = run(f"{TRIPLE}-readelf", "-W", *options, path)
    assert result.stderr == ""
    return result.stdout
