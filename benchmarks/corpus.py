"""Where the corpus of real programs is, and what it holds.

FLAVOUR/PROGRAM/*.s           the compiler's assembly (not in clang-direct: only objects that clang
                              writes directly have its address pairs marked as relaxable)
FLAVOUR/PROGRAM/*.o           the same, assembled by the compiler's own assembler
FLAVOUR/PROGRAM/static.rsp    the arguments that the driver gives its linker, less -o;
FLAVOUR/PROGRAM/pie.rsp       link in that folder: ld.lld-22 @static.rsp -o out
FLAVOUR/PROGRAM/expected.txt  what the program prints under QEMU, given check.lua as input
large/large.rsp               one big static link: gcc-g/sqlite with all of libstdc++.a
"""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(os.environ.get("LARCH_CORPUS", Path.home() / ".cache/larch-corpus"))
TRIPLE = "loongarch64-linux-gnu"
GCC = [f"{TRIPLE}-gcc", "-O2"]
CLANG = ["clang-22", f"--target={TRIPLE}", "-O2", "-mrelax"]
FLAVOURS = {
    "gcc": GCC,
    "gcc-g": [*GCC, "-g"],
    "clang": CLANG,
    "clang-direct": CLANG,
    "clang-g": [*CLANG, "-g", "-ffunction-sections", "-fdata-sections"],
}
WITH_ASSEMBLY = [flavour for flavour in FLAVOURS if flavour != "clang-direct"]
PROGRAMS = [f"{flavour}/{name}" for flavour in FLAVOURS for name in ("lua", "sqlite", "zstd", "cxx")]


@dataclass(frozen=True)
class Link:
    """One of the corpus's link lines."""

    program: str
    kind: str = "static"
    options: tuple[str, ...] = ()

    @property
    def folder(self):
        return ROOT / self.program

    @property
    def response_file(self):
        return "large.rsp" if self.program == "large" else f"{self.kind}.rsp"

    def runs_right(self, executable):
        expected = ROOT / ("gcc-g/sqlite" if self.program == "large" else self.program) / "expected.txt"
        return output_of(executable) == expected.read_bytes()


def output_of(executable):
    """What the program prints, or None if it fails or hangs."""
    command = ["qemu-loongarch64", "-L", f"/usr/{TRIPLE}", executable]
    script = (ROOT / "check.lua").read_bytes()
    try:
        return subprocess.run(
            command, input=script, capture_output=True, check=True, timeout=60, cwd=executable.parent
        ).stdout
    except subprocess.SubprocessError:
        return None
