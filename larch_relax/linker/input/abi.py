"""Checking that the inputs agree on an ABI, and what the output's ELF header says of it."""

from larch_relax.arch.abi import FLOAT_ABI_MASK, OBJECT_ABI_V1, abi_name
from larch_relax.columns import distinct
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import FileHeader
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.input.loader import Inputs
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.shared import Library
from larch_relax.linker.options.model import Options

_DOUBLE_FLOAT = 3


def check_elf_classes(options: Options, inputs: Inputs) -> None:
    bits, source = inputs.layouts.bits, inputs.objects[0].name if inputs.objects else "the output"
    output_format = options.output_format or inputs.script.output_format or ""
    if options.bits:
        bits, source = options.bits, f"-m elf{options.bits}loongarch"
    elif output_format.startswith("elf"):
        bits, source = int(output_format[3:5]), f"the format {output_format}"
    raise_any(
        Diagnostic(file.name, f"this file is {file.layouts.bits}-bit, but {source} is {bits}-bit")
        for file in (*inputs.objects, *(library.file for library in inputs.libraries))
        if file.layouts.bits != bits
    )


def merge_abi(options: Options, sections: InputSections, libraries: list[Library]) -> FileHeader:
    """Objects of data alone, such as objcopy makes, fit any float ABI."""
    objects, bits = sections.objects, sections.layouts.bits
    code = sections.flagged(elf.SHF_EXECINSTR) & ~sections.is_synthetic & (sections.size > 0)
    with_code = [objects[index] for index in distinct(sections.file[code]).tolist()]
    files = [*with_code, *(library.file for library in libraries)] or [*objects[:1]]
    declared = [(file.name, abi) for file in files if (abi := file.header.flags & FLOAT_ABI_MASK)]
    first, float_abi = declared[0] if declared else ("", _DOUBLE_FLOAT)
    raise_any(
        Diagnostic(
            name, f"its ABI is {abi_name(bits, abi)}, but that of {first} is {abi_name(bits, float_abi)}"
        )
        for name, abi in declared
        if abi != float_abi and options.warn_mismatch
    )
    uses_gnu_extensions = any(file.header.os_abi == elf.ELFOSABI_GNU for file in objects)
    return FileHeader(OBJECT_ABI_V1 | float_abi, os_abi=elf.ELFOSABI_GNU * uses_gnu_extensions)
