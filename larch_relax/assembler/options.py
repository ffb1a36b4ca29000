"""What a caller can choose about one assembly."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from larch_relax.arch.abi import FLOAT_ABI_SUFFIXES, OBJECT_ABI_V1, abi_name
from larch_relax.arch.instructions import MACHINES
from larch_relax.errors import error
from larch_relax.files import StrPath

ABI_FLAGS = {
    abi_name(bits, flags): OBJECT_ABI_V1 | flags for bits in (64, 32) for flags in FLOAT_ABI_SUFFIXES
}
PREPROCESSED = (".S", ".sx")
ALIGN_ENCODINGS = ("plain", "packed")
COMPRESSIONS = ("none", "zlib", "zstd")
SIZE_CHECKS = ("error", "warning")
MULTIBYTE_HANDLINGS = ("allow", "warn", "warn-sym-only")
CIE_VERSIONS = (1, 3, 4)
LISTING_LETTERS = "cdghlmns"


class Listing(NamedTuple):
    """`parts` are the letters of `-a`. The sizes are those of `--listing-*`, in words of four bytes."""

    parts: str = "hls"
    first_words: int = 1
    further_words: int = 1
    continued_lines: int = 4
    source_width: int | None = None


def listing_parts(letters: str) -> str:
    """Letters that only say how to list get the usual parts."""
    return letters if set(letters) & set("hls") else letters + "hls"


class Options(NamedTuple):
    """docs/assemble.md describes each of these."""

    relax: bool = True
    abi: str = "lp64d"
    machine: str | None = None
    align_encoding: str = "plain"
    la_global: str = "got"
    la_local: str = "pcrel"
    include_dirs: Sequence[StrPath] = ()
    symbols: Mapping[str, int] = {}
    preprocess: bool | None = None
    preprocessor_arguments: Sequence[str] = ()
    debug: bool = False
    dwarf_version: int | None = None
    debug_prefix_map: Mapping[str, str] = {}
    compress_debug_sections: str = "none"
    executable_stack: bool | None = None
    keep_locals: bool = False
    fatal_warnings: bool = False
    thin_add_sub: bool = False
    ignore_start_align: bool = False
    alternate: bool = False
    section_name_substitution: bool = False
    data_in_text: bool = False
    strip_local_absolute: bool = False
    stt_common: bool = False
    size_check: str = "error"
    multibyte: str = "allow"
    cie_version: int = 1
    build_notes: bool = False
    listing: Listing | None = None

    @property
    def bits(self) -> int:
        return 64 if self.abi.startswith("lp64") else 32

    def preprocesses(self, name: str) -> bool:
        return name.endswith(PREPROCESSED) if self.preprocess is None else self.preprocess

    def validate(self) -> None:
        machines = MACHINES[2:] if self.bits == 64 else MACHINES
        for what, value, allowed in (
            ("ABI", self.abi, tuple(ABI_FLAGS)),
            (f"machine for {self.abi}", self.machine, machines),
            ("alignment encoding", self.align_encoding, ALIGN_ENCODINGS),
            ("form of la.global", self.la_global, ("got", "pcrel", "abs")),
            ("form of la.local", self.la_local, ("pcrel", "abs")),
            ("DWARF version", self.dwarf_version, (2, 3, 4, 5)),
            ("compression", self.compress_debug_sections, COMPRESSIONS),
            ("size check", self.size_check, SIZE_CHECKS),
            ("handling of multibyte characters", self.multibyte, MULTIBYTE_HANDLINGS),
            ("CIE version", self.cie_version, CIE_VERSIONS),
            *(
                ("part of a listing", part, tuple(LISTING_LETTERS))
                for part in (self.listing or Listing()).parts
            ),
        ):
            if value is not None and value not in allowed:
                raise error("", f"the {what} must be one of {', '.join(map(str, allowed))}; not {value}")
