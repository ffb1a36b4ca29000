"""Checking that the inputs agree on an ABI."""

import numpy as np

from larch_relax.arch.abi import FLOAT_ABI_MASK, OBJECT_ABI_V1, abi_name
from larch_relax.columns import distinct
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.command.options import Options
from larch_relax.linker.load.inputs import Inputs
from larch_relax.linker.resolve.sections import NO_FILE, Sections

_DOUBLE_FLOAT = 3


def check_classes(inputs: Inputs, options: Options) -> None:
    bits, source = inputs.layouts.bits, inputs.objects[0].label if inputs.objects else "the output"
    output_format = options.output_format or inputs.script.output_format or ""
    if options.bits:
        bits, source = options.bits, f"-m elf{options.bits}loongarch"
    elif output_format.startswith("elf"):
        bits, source = int(output_format[3:5]), f"the format {output_format}"
    headers = [(file.label, file.header) for file in inputs.objects]
    headers += [(library.label, library.file.header) for library in inputs.libraries]
    raise_any(
        [
            Diagnostic(label, f"this file is {header.layouts.bits}-bit, but {source} is {bits}-bit")
            for label, header in headers
            if header.layouts.bits != bits
        ]
    )


def output_flags(inputs: Inputs, sections: Sections) -> int:
    """Objects of data alone, such as objcopy makes, fit any ABI."""
    code = sections.flagged(elf.SHF_EXECINSTR) & (sections.file != NO_FILE) & (sections.size > 0)
    with_code = [inputs.objects[index] for index in distinct(sections.file[np.flatnonzero(code)]).tolist()]
    declared = [(file.label, file.header.flags) for file in with_code]
    declared += [(library.label, library.file.header.flags) for library in inputs.libraries]
    declared = declared or [(file.label, file.header.flags) for file in inputs.objects[:1]]
    declared = [(label, flags & FLOAT_ABI_MASK) for label, flags in declared if flags & FLOAT_ABI_MASK]
    first, float_abi = declared[0] if declared else ("", _DOUBLE_FLOAT)
    bits = inputs.layouts.bits
    raise_any(
        [
            Diagnostic(
                label,
                f"its ABI is {abi_name(bits, other)}, but that of {first} is {abi_name(bits, float_abi)}",
            )
            for label, other in declared
            if other != float_abi
        ]
    )
    return OBJECT_ABI_V1 | float_abi
